"""A PSF on another step than the data's, or with its origin between samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from .._arrays import as_real
from .._typing import Array, Shape
from .centring import centred
from .core import centroid
from .peak import split_peak

_FACTORS = 1 / 16, 1000


@dataclass(frozen=True, eq=False)
class Oversampled:
    """What `oversampled` returns. As an array, it is the PSF on the data's step."""

    values: Array
    factor: tuple[float, ...]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        weights, _ = binned(self.values, fine_centre(self.values), self.factor)
        return np.asarray(weights / weights.sum(), dtype)


def oversampled(array: ArrayLike, factor: float | Sequence[float]) -> Oversampled:
    """A PSF with `factor` samples to each of the data's, which `deconvolve` sums over those.

    Parameters
    ----------
    array
        The PSF as it comes. `origin` counts its own samples.
    factor
        One number, or one for each axis. It need not be whole, and is below one for a PSF that
        is coarser than the data.

    Returns
    -------
    An object for `deconvolve`. `numpy.asarray` turns it into the PSF on the data's step.
    """
    values, factors = np.array(as_real(array, "the PSF"), float), np.asarray(factor, float)
    if factors.shape not in ((), (values.ndim,)) or not np.all(
        (factors >= _FACTORS[0]) & (factors <= _FACTORS[1])
    ):
        raise ValueError(
            f"factor must be one number from 1/16 to 1000, or one for each of the PSF's "
            f"{values.ndim} axes, not {factor!r}"
        )
    return Oversampled(values, tuple(np.broadcast_to(factors, values.ndim).tolist()))


def fine_centre(psf: Array) -> Array:
    """``size // 2``, or the middle of an even axis if that is where the core lies."""
    shape = np.array(psf.shape)
    core = centroid(np.maximum(psf - psf.max() / 2, 0))
    return np.where(abs(core - (shape - 1) / 2) < 0.2, (shape - 1) / 2, shape // 2)


def binned(psf: Array, place: Array, factor: Sequence[float]) -> tuple[Array, Shape]:
    """The sums over samples that are `factor` times as wide, and the one centred on `place`."""
    weights = _unsigned_like(psf, _cell_sums(psf, place, factor, (1,) * psf.ndim, 0 * place))
    return weights, tuple(size // 2 for size in weights.shape)


def interpolated(
    psf: Array,
    step: Shape,
    offset: Array,
    place: Array = None,
    factor: Sequence[float] | None = None,
) -> Array:
    """What a datum reads of a point at every ``m / step + offset`` of its samples away, centred.

    The `psf` has its origin at `place`, and `factor` samples to the data's if it is oversampled.
    Either way the result includes the datum's own width, and sums to as much as the PSF.
    """
    place = np.array(psf.shape) // 2 if place is None else place
    if factor:
        values = _cell_sums(psf, place, factor, step, offset)
    elif prod(step) == 1 and not np.any(offset):
        return centred(psf, tuple(place))
    else:
        peak, rest = split_peak(psf) if psf.max() < 0.9 * psf.sum() else (None, psf)
        values = _cell_sums(rest, place, (1,) * psf.ndim, step, offset)
        if peak:
            axes = zip(
                values.shape, step, offset + place - peak.centre, peak.variances, strict=True
            )
            lines = [
                np.exp(-(((np.arange(n) - n // 2) / k + c) ** 2) / (2 * v)) for n, k, c, v in axes
            ]
            lines = [line / line.sum() for line in lines]
            values += peak.flux * prod(step) * reduce(np.multiply.outer, lines)
    kept = _unsigned_like(psf, values.copy())
    return kept * (values.sum() / kept.sum() if psf.min() >= 0 else 1) / prod(step)


def _cell_sums(
    psf: Array, place: Array, factor: Sequence[float], step: Shape, offset: Array
) -> Array:
    axes = zip(psf.shape, place, factor, step, offset, strict=True)
    for axis, (size, centre, width, count, away) in enumerate(axes):
        farthest = (max(centre, size - 1 - centre) + 0.5) / width + abs(away) + 0.5
        reach = int(np.ceil(count * farthest - 1 - 1e-9))
        middles = centre + width * (np.arange(-reach, reach + 1) / count + away)
        totals = cumulative(psf, axis)
        psf = totals(middles + width / 2) - totals(middles - width / 2)
    return psf


def cumulative(psf: Array, axis: int) -> Callable[[Array], Array]:
    """The light up to any places along an axis: a spline, which is exact at the samples' edges."""
    size, totals = psf.shape[axis], np.insert(psf.cumsum(axis), 0, 0, axis)
    spline = scipy.interpolate.CubicSpline(np.arange(size + 1), totals, axis)
    return lambda places: spline((places + 0.5).clip(0, size))


def _unsigned_like(psf: Array, weights: Array) -> Array:
    """Without the spline's ringing, unless the PSF has negative values of its own."""
    if psf.min() >= 0:
        weights[weights < 1e-12 * weights.max()] = 0
    return weights


def shifted(psf: Array, shift: Array) -> Array:
    """The PSF padded by one sample, and moved by a cubic spline, which keeps its width."""
    psf = np.pad(psf, 1)
    reach, goal = scipy.ndimage.maximum_filter(psf != 0, 3), centroid(psf) + shift
    asked = shift.copy()
    for _ in range(3):  # dropping the spline's ringing moves the centroid a little
        moved = scipy.ndimage.shift(psf, asked, mode="grid-constant") * reach
        if psf.min() >= 0:
            moved[moved < 1e-12 * moved.max()] = 0
        asked += (goal - centroid(moved)) * (shift != 0)
    return moved
