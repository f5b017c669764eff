"""The coefficients of a periodogram, from patches of several views of one place."""

from functools import reduce
from math import prod
from typing import Any

import numpy as np
import scipy.fft

from .._boxes import box_between
from .._typing import Array, Shape
from ..noise.colour import radii
from ..operators.aliasing import Aliases
from ..operators.views import Views
from .periodogram import LEAST_NOISE, Coefficients

_LEAST_SHARED = 0.3  # of the first view, that those which are used must all see
_RAMP = 10  # samples; a longer one would favour whatever is in the middle
_MISMATCH = 0.01  # the share of the signal by which views may differ, through errors in their PSFs


class SharedPart:
    """The `boxes` of one size in which some of the views, by their `numbers`, see the same."""

    def __init__(self, views: Views) -> None:
        self.views, self.step, self.numbers = views, views.step, []
        places = np.array([[(s.start, s.stop) for s in box] for box in views.overlay.boxes])
        order = np.argsort(
            -views.shares * [prod(one.shape) for one in views.lattices], kind="stable"
        )
        low, high = places[order[0]].T
        least = _LEAST_SHARED * prod(high - low)
        for number in order.tolist():
            start, stop = (
                np.maximum(low, places[number, :, 0]),
                np.minimum(high, places[number, :, 1]),
            )
            if prod((stop - start).clip(0)) >= least:
                low, high = start, stop
                self.numbers.append(number)
        firsts = low - places[self.numbers, :, 0]
        self.boxes = [box_between(first, first + high - low) for first in firsts]
        starts = firsts * self.step + [views.lattices[number].corner for number in self.numbers]
        self._starts = starts - starts[0]

    def stacked(self, arrays: list[Array]) -> Array:
        """From one array for every view."""
        return np.array([arrays[n][box] for n, box in zip(self.numbers, self.boxes, strict=True)])

    def coefficients(
        self, signals: list[Array], noises: list[Array], colours: list[Any], variance: float
    ) -> Coefficients:
        """Of `stacked` patches and their noise's variances, scaled to have noise of `variance`."""
        size, axes = signals[0].shape[1:], tuple(range(1, signals[0].ndim))
        tapers = np.array([_taper(size, start / self.step) for start in self._starts])
        waves = radii([*map(np.fft.fftfreq, size[:-1]), np.fft.rfftfreq(size[-1])])
        levels = np.mean([np.mean(noise * tapers**2, axes) for noise in noises], axis=0)
        scales = []
        for number, level in zip(self.numbers, levels, strict=True):
            tint = colour.power(waves).clip(LEAST_NOISE) if (colour := colours[number]) else 1.0
            scales.append(
                np.broadcast_to(
                    (variance / ((level or variance) * tint)) ** 0.5, waves.shape
                ).ravel()
            )
        blurs = [self.views.blurs[number].typical for number in self.numbers]
        aliases = Aliases(blurs, self._starts, scales, size, self.step)
        observed: Array = 0.0
        total: Array = 0.0
        for signal in signals:
            signal = (
                signal - np.mean(signal * tapers, axes, keepdims=True) / tapers.mean()
            ) * tapers
            spectra = (
                scipy.fft.rfftn(signal, axes=axes, norm="ortho").reshape(len(scales), -1) * scales
            )
            observed = (
                observed + abs(np.einsum("mvf,vf->mf", aliases.directions.conj(), spectra)) ** 2
            )
            total = total + np.sum(abs(spectra) ** 2, axis=0)
        # Finer aliases are taken to fall as they do in natural images.
        roughness = aliases.roughness.clip(1e-12)
        own = roughness[: len(observed)]
        power = np.sum(aliases.power / roughness, axis=1) * own / prod(self.step)
        repeats = aliases.directions.any(axis=1) * 1.0
        # What is left over is noise alone.
        spare = len(scales) - repeats.sum(axis=0)
        rest = (total - observed.sum(axis=0)).clip(0) / spare.clip(1)
        rows = (observed, rest), (power, 0 * rest), (own, own[0]), (repeats, spare)
        observed, power, roughness, repeats = map(np.vstack, rows)
        observed /= len(signals)
        doubt = 1 + _MISMATCH**2 * observed[0] / variance
        observed[1:] /= doubt
        power[1:] /= doubt
        kept = (repeats > 0) & (waves.ravel() > 1.2 / max(size))
        return Coefficients(
            observed[kept], power[kept], roughness[kept], repeats[kept] * len(signals)
        )


def _taper(size: Shape, offset: Array) -> Array:
    """Tukey's, at a place of the scene that is the same for every view, with a mean square of 1."""
    lines = []
    for n, start in zip(size, offset, strict=True):
        places = np.arange(n) + 0.5 + start
        inward = np.minimum(places, n - places) / min(_RAMP, n / 2)
        lines.append(np.sin(np.pi / 2 * inward.clip(0, 1)) ** (2 * (n > 4)))
    taper = reduce(np.multiply.outer, lines)
    return (taper / np.mean(taper**2) ** 0.5).astype(np.float32)
