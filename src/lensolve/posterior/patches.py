"""The patches of a convolution's data from which the prior's spectrum is fitted."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from .._boxes import box_sums
from .._typing import Array
from ..model.model import Model
from ..operators.views import Views
from ..priors import Grid
from ..solvers import cg
from .iterate import Iterate
from .joint_spectrum import SharedPart
from .mode import starting_point
from .periodogram import Periodogram, cosine_coefficients, patch_windows, typical_parts

_BOX = {1: 25, 2: 9, 3: 5}  # the side over which the density of gaps is taken
_SPARSE = 0.75  # the least share of known samples round a known one, for gaps to be bridged
_BRIDGING = 0.03, 60  # the tolerance of a gap's filling, and its most iterations
_FEATURELESS = 0.008  # the share of a sky's unknowns that the data may determine


class Patches:
    """Those of a model near its `start`, and of `others` like it, all in that model's unit.

    Each has a first axis of views.
    """

    def __init__(self, start: Iterate, others: Sequence[Model]) -> None:
        model = start.model
        assert model.lens is not None
        lens, self.law, self.blur = model.lens, model.likelihood.law, model.lens.operator
        self.core = lens.response.core / np.square(lens.step)
        self.whole = all(bool(frame.measured.all()) for frame in (model, *others))
        self.noiseless = start.data.is_noiseless
        self._shared = SharedPart(self.blur) if isinstance(self.blur, Views) else None
        stacked: Any = self._shared.stacked if self._shared else np.array
        taps = tuple(np.floor_divide(lens.blur.weights.shape, lens.step).tolist())
        self.signals, self.noises = [], []
        for frame in (start, *(Iterate(other, starting_point(other)) for other in others)):
            ratio, evened = frame.model.grid.unit / model.grid.unit, _evened(frame)
            if frame is start and self._shared:
                variances = [float(noise.mean(dtype=float)) for _, noise in evened]
            signal, noise = (stacked(list(parts)) for parts in zip(*evened, strict=True))
            for window in patch_windows(signal[0], taps, lens.step):
                self.signals.append(signal[:, *window] * ratio)
                self.noises.append(noise[:, *window] * ratio**2)
        if not self._shared:
            variances = [float(np.mean([noise.mean(dtype=float) for noise in self.noises]))]
        weights = [1 / v if v else start.data.typical_weight() / lens.density for v in variances]
        #: That of the noise, if all the data were one to each sample of the scene.
        self.variance = prod(lens.step) / sum(weights)

    def fit(
        self, orders: tuple[int, ...], free_noise: bool = False, known: Array = None
    ) -> tuple[Array, float]:
        """The precision of each order, and the noise's variance relative to the law's."""
        # Under other laws the data's variance may be far from what their curvature suggests.
        # Gaps and clipping add to it too, and must not pass for detail that the blur let through.
        # Nor must a patch's own edges, which show where there is no noise.
        free_noise = free_noise or not (self.law.quadratic or self.law.photon() is not None)
        leeway = (-12 * free_noise, 12 * (free_noise or not self.whole or self.noiseless))
        if len(orders) > 1 and (parts := typical_parts([s[0] for s in self.signals], self.core)):
            # The parts lack the noise of what is bright, too.
            periodogram = self._periodogram(
                [self.signals[n][:, *w] for n, w in parts],
                [self.noises[n][:, *w] for n, w in parts],
            )
            precisions, fitted = periodogram.fit(orders, self.variance, (-12, leeway[1]), known)
            if periodogram.determined(orders, precisions, fitted) > _FEATURELESS:
                return precisions, 1.0
        periodogram = self._periodogram(self.signals, self.noises)
        precisions, fitted = periodogram.fit(orders, self.variance, leeway, known)
        return precisions, fitted / self.variance if self.whole else 1.0

    def noise_ratio(self) -> float:
        """The variance that the spectrum has room for, over the law's; at most one."""
        periodogram = self._periodogram(self.signals, self.noises)
        return periodogram.fit((0, 1, 2, 3), self.variance, (-3, 0), None)[1] / self.variance

    def _periodogram(self, signals: list[Array], noises: list[Array]) -> Periodogram:
        if self._shared is None:
            return Periodogram(
                cosine_coefficients([s[0] for s in signals], self.blur, self.law.colour)
            )
        colours = [law.colour for law in self.law.members]
        return Periodogram(self._shared.coefficients(signals, noises, colours, self.variance))


def _evened(start: Iterate) -> list[tuple[Array, Array]]:
    """Each observation's signal with its gaps filled, and the variance of the noise left in it."""
    model, data = start.model, start.data
    assert model.lens is not None
    signal, trust = model.signal()
    noise = (model.measured & (data.weights > 0)) / data.weights.clip(1e-30, None)
    if model.catalogue:
        noise *= model.catalogue.calming.reshape(noise.shape)
    parts = list(zip(*map(model.lens.split, (signal, noise, trust, data.weights)), strict=True))
    if all(trust.min() == trust.max() for _, _, trust, _ in parts):
        return [(signal, noise) for signal, noise, _, _ in parts]
    guesses = model.lens.split(model.lens.operator.apply(start.x))
    return [_toward(model.grid, guess, *part) for guess, part in zip(guesses, parts, strict=True)]


def _toward(
    grid: Grid, smooth: Array, signal: Array, noise: Array, trust: Array, weights: Array
) -> tuple[Array, Array]:
    """Poor samples are drawn toward a `smooth` guess, so that their noise does not dominate."""
    kept = (10 * trust / float(grid.device.xp.median(trust[trust > 0]))).clip(0, 1)
    kept[(signal - smooth) ** 2 * weights > 25] = 1  # unless it stands far above its noise
    signal, noise = smooth + kept * (signal - smooth), noise * kept * kept
    if not (gaps := trust == 0).any():
        return signal, noise
    box = [_BOX[gaps.ndim]] * gaps.ndim
    known = box_sums(grid.array(~gaps), box, "symmetric") / prod(box)
    # A bridge over dense gaps would colour the noise. There each sample stands for its
    # missing neighbours instead, which keeps the spectrum and adds white noise to it.
    if known.mean(where=~gaps) < _SPARSE:
        weights = ~gaps / known.clip(0.05)
        return smooth + weights * (signal - smooth), noise * weights**2
    return _bridged(signal, gaps, replace(grid, shape=gaps.shape, boundary="reflect")), noise


def _bridged(signal: Array, gaps: Array, grid: Grid) -> Array:
    """With a thin plate across the `gaps`."""
    stencil, (rtol, limit) = grid.laplacian(), _BRIDGING

    def bending(values: Array, out: Array) -> Array:
        stencil.apply(stencil.apply(values), out)
        out *= gaps
        return out

    pull = bending(-signal, grid.device.xp.empty_like(signal))
    return signal + cg(bending, pull, rtol=rtol, max_iterations=limit, device=grid.device).x
