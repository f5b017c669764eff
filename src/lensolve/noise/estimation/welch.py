"""Welch's spectrum of the calmer patches of the data."""

from functools import lru_cache, reduce
from math import prod

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from ..._boxes import box_sums
from ..._typing import Array, Shape
from ...operators.boundaries import wrap
from ..colour import radii

_SIDE = {1: 96, 2: 32, 3: 16}  # of a patch, by the number of axes
_LARGE = {1: 1024, 2: 192, 3: 48}
_MOST_SAMPLES, _FEWEST, _ENOUGH = 2**16, 7, 24  # the last two in patches
_MISSING = 0.03  # the share of a patch that may be filled in


def spread_evenly(total: int, most: int) -> Array:
    """Up to `most` indices under `total`. Multiples of the golden ratio suit any row length."""
    index = np.arange(min(total, most))
    return (index * 0.6180339887498949 % 1 * total).astype(int) if total > most else index


class Welch:
    """Spectra are on the full grid of a patch's frequencies.

    Attributes
    ----------
    typical
        The mean spectrum, with each patch in units of its own finest detail.
    usable
        False at the lowest frequencies, which the patches' trends reach.
    levels
        The mean of each patch.
    """

    def __init__(self, patches: Array, samples: int) -> None:
        """The `patches` were cut from so many `samples`, and are near 1 in size."""
        shape = patches.shape[1:]
        self.frequency = radii([np.fft.fftfreq(n) for n in shape])
        self.usable = self.frequency > 1.9 / max(shape)
        self.independent = min(len(patches), 2.0 ** len(shape) * samples / prod(shape))
        power, levels = _spectra(patches)
        fine, busy = (
            power[:, band].mean(axis=1, dtype=float) + 1e-30
            for band in (
                self.frequency > 0.3,
                (self.frequency * max(shape) > 1) & (self.frequency < 0.25),
            )
        )
        calm = busy / fine <= np.median(busy / fine)
        self.levels, self._power = levels[calm], power[calm]
        self.typical = np.tensordot(1 / fine[calm], self._power, 1)

    @classmethod
    def of(cls, data: Array, valid: Array, ndim: int, unit: float) -> Welch | None:
        """Along the last axes of the data, in this `unit`. None if they hold too few patches."""
        shape = tuple(min(_SIDE[ndim], n) for n in data.shape[data.ndim - ndim :])
        most = max(_MOST_SAMPLES // prod(shape), _ENOUGH)
        if min(shape) < 8 or len(patches := _patches(data, valid, shape, most)) < _FEWEST:
            return None
        return cls(patches / unit, int(np.count_nonzero(valid)))

    def means(self, weights: Array) -> Array:
        """The weighted sum of each patch's spectrum."""
        return np.tensordot(self._power, weights, weights.ndim)

    def blur(self, psf: Array) -> Array:
        """The blur's power as a patch of a natural scene shows it, with the taper's leaks."""
        torus = tuple(2 * n for n in self.frequency.shape)
        return _tapered_power(wrap(psf / psf.sum(), (0,) * psf.ndim, torus, np).tobytes(), torus)


def holds(shape: Shape, psf: Array) -> bool:
    """Whether most of a point's light falls in a patch of this shape."""
    sides = zip(np.unravel_index(psf.argmax(), psf.shape), shape, strict=True)
    inside = psf[*(slice(max(peak - n // 2, 0), peak + n // 2) for peak, n in sides)]
    return bool(inside.sum() > 0.8 * psf.sum())


def fine_spectra(data: Array, valid: Array, ndim: int, unit: float) -> tuple[Array, Array]:
    """Those of a few patches that are large enough to resolve a blur's zeros, and their levels."""
    shape = tuple(min(_LARGE[ndim], n) for n in data.shape[data.ndim - ndim :])
    return _spectra(_patches(data, valid, shape, _FEWEST) / unit)


def _spectra(patches: Array) -> tuple[Array, Array]:
    """The power of each, and its level."""
    axes, taper = tuple(range(1, patches.ndim)), _taper(patches.shape[1:])
    levels = np.sum(patches * taper, axes, keepdims=True) / taper.sum()
    power = abs(scipy.fft.fftn(((patches - levels) * taper).astype("f4"), axes=axes)) ** 2
    return power, levels.ravel()


def _taper(shape: Shape) -> Array:
    taper = reduce(np.multiply.outer, [np.hanning(n + 2)[1:-1] for n in shape])
    return taper / np.linalg.norm(taper)


def _patches(data: Array, valid: Array, shape: Shape, most: int) -> Array:
    """Some that vary, from all over the data, with their few gaps filled."""
    window = np.array((1,) * (data.ndim - len(shape)) + shape)
    steps = (window // 3).clip(1)
    places = (data.shape - window) // steps + 1
    index = spread_evenly(int(places.prod()), most)
    corners = np.array(np.unravel_index(index, places)) * steps[:, None]
    patches, known = (
        sliding_window_view(array, window)[*corners].reshape(-1, *shape) for array in (data, valid)
    )
    axes = tuple(range(1, patches.ndim))
    kept = known.mean(axes) >= 1 - _MISSING
    patches, known = patches[kept].astype(float), known[kept]
    if not known.all():
        patches[~known] = 0
        sums, counts = (box_sums(1.0 * array, [3] * len(shape)) for array in (patches, known))
        patches = np.where(known, patches, sums / counts.clip(1))[counts.all(axes)]
    patches = patches[np.ptp(patches, axes) > 1e-6 * abs(patches).max(initial=0)]
    # One that is level far more than the others lies on the rim of an empty or clipped part.
    level = np.mean(patches[..., 1:] == patches[..., :-1], axes)
    return patches[level <= 2 * np.quantile(level, 0.25) + 0.1] if len(patches) else patches


@lru_cache(maxsize=4)  # the frames of a batch share it
def _tapered_power(wrapped: bytes, torus: Shape) -> Array:
    squares = radii([np.fft.fftfreq(n) for n in torus]) ** 2
    scene = 1 / (squares + 0.25 / max(torus) ** 2)
    blur = abs(scipy.fft.fftn(np.frombuffer(wrapped).reshape(torus))) ** 2
    lags = scipy.fft.ifftn(abs(scipy.fft.fftn(_taper(tuple(n // 2 for n in torus)), torus)) ** 2)
    blurred, plain = (scipy.fft.fftn(scipy.fft.ifftn(s) * lags).real for s in (blur * scene, scene))
    return (blurred / plain)[(slice(None, None, 2),) * len(torus)].clip(1e-12)
