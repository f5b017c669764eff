"""The patches of a convolution's data from which the prior's spectrum is fitted."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from .._boxes import box_sums
from .._typing import Array
from ..model.model import Model
from ..priors import Grid
from ..solvers import cg
from .iterate import Iterate
from .mode import starting_point
from .periodogram import Periodogram, patch_windows, typical_parts

_BOX = {1: 25, 2: 9, 3: 5}  # the side over which the density of gaps is taken
_SPARSE = 0.75  # the least share of known samples round a known one, for gaps to be bridged
_BRIDGING = 0.03, 60  # the tolerance of a gap's filling, and its most iterations
_FEATURELESS = 0.008  # the share of a sky's unknowns that the data may determine


class Patches:
    """Those of a model near its `start`, and of `others` like it, all in that model's unit."""

    def __init__(self, start: Iterate, others: Sequence[Model]) -> None:
        model = start.model
        assert model.lens is not None
        self.law, self.blur = model.likelihood.law, model.lens.blur
        self.core = model.lens.response.core
        self.whole = all(bool(frame.measured.all()) for frame in (model, *others))
        self.noiseless = start.data.is_noiseless
        self.signals, variances = [], []
        for frame in (start, *(Iterate(other, starting_point(other)) for other in others)):
            signal, noise = map(model.grid.device.to_host, _evened(frame))
            ratio = frame.model.grid.unit / model.grid.unit
            for window in patch_windows(signal, self.blur.weights.shape):
                self.signals.append(signal[window] * ratio)
                variances.append(float(noise[window].mean(dtype=float)) * ratio**2)
        #: The mean variance of their noise.
        self.variance = float(np.mean(variances)) or 1 / start.data.typical_weight()

    def fit(
        self, orders: tuple[int, ...], free_noise: bool = False, known: Array = None
    ) -> tuple[Array, float]:
        """The precision of each order, and the noise's variance relative to the law's."""
        # Under other laws the data's variance may be far from what their curvature suggests.
        # Gaps and clipping add to it too, and must not pass for detail that the blur let through.
        # Nor must a patch's own edges, which show where there is no noise.
        free_noise = free_noise or not (self.law.quadratic or self.law.photon() is not None)
        leeway = (-12 * free_noise, 12 * (free_noise or not self.whole or self.noiseless))
        if len(orders) > 1 and (parts := typical_parts(self.signals, self.core)):
            # The parts lack the noise of what is bright, too.
            periodogram = Periodogram(parts, self.blur, self.law.colour)
            precisions, fitted = periodogram.fit(orders, self.variance, (-12, leeway[1]), known)
            if periodogram.determined(orders, precisions, fitted) > _FEATURELESS:
                return precisions, 1.0
        periodogram = Periodogram(self.signals, self.blur, self.law.colour)
        precisions, fitted = periodogram.fit(orders, self.variance, leeway, known)
        return precisions, fitted / self.variance if self.whole else 1.0


def _evened(start: Iterate) -> tuple[Array, Array]:
    """The signal with its gaps filled, and the variance of the noise that is left in it."""
    model, x, data = start.model, start.x, start.data
    assert model.lens is not None
    device, shape = model.grid.device, model.lens.blur.range_shape
    signal, trust = model.signal()
    noise = (model.measured & (data.weights > 0)) / data.weights.clip(1e-30, None)
    if model.catalogue:
        noise *= model.catalogue.calming.reshape(noise.shape)
    if trust.min() < trust.max():
        # Poor samples are drawn toward the smooth guess, so that their noise does not dominate.
        smooth = model.lens.blur.apply(x).reshape(signal.shape)
        kept = (10 * trust / float(device.xp.median(trust[trust > 0]))).clip(0, 1)
        kept[(signal - smooth) ** 2 * data.weights > 25] = 1  # unless it stands far above its noise
        noise *= kept * kept
        signal = (smooth + kept * (signal - smooth)).reshape(shape)
        if (gaps := trust.reshape(shape) == 0).any():
            box = [_BOX[len(shape)]] * len(shape)
            known = box_sums(model.grid.array(~gaps), box, "symmetric") / prod(box)
            # A bridge over dense gaps would colour the noise. There each sample stands for its
            # missing neighbours instead, which keeps the spectrum and adds white noise to it.
            if known.mean(where=~gaps) < _SPARSE:
                weights, smooth = ~gaps / known.clip(0.05), smooth.reshape(shape)
                return smooth + weights * (signal - smooth), noise.reshape(shape) * weights**2
            signal = _bridged(signal, gaps, replace(model.grid, shape=shape, boundary="reflect"))
    return signal.reshape(shape), noise.reshape(shape)


def _bridged(signal: Array, gaps: Array, grid: Grid) -> Array:
    """With a thin plate across the `gaps`."""
    stencil, (rtol, limit) = grid.laplacian(), _BRIDGING

    def bending(values: Array, out: Array) -> Array:
        stencil.apply(stencil.apply(values), out)
        out *= gaps
        return out

    pull = bending(-signal, grid.device.xp.empty_like(signal))
    return signal + cg(bending, pull, rtol=rtol, max_iterations=limit, device=grid.device).x
