"""A PSF on another step than the data's, or with its origin between samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from .._arrays import as_real
from .._typing import Array, Shape
from .core import centroid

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
    """The sums over samples that are `factor` times as wide, and the one centred on `place`.

    They are differences of a spline through the cumulative sum, and so exact where edges meet.
    """
    weights = psf
    for axis, (size, centre, width) in enumerate(zip(psf.shape, place, factor, strict=True)):
        reach = int(np.ceil((max(centre, size - 1 - centre) + 0.5) / width - 0.5 - 1e-9))
        edges = (centre + 0.5 + width * (np.arange(2 * reach + 2) - reach - 0.5)).clip(0, size)
        totals = np.insert(weights.cumsum(axis), 0, 0, axis)
        spline = scipy.interpolate.CubicSpline(np.arange(size + 1), totals, axis)
        weights = np.diff(spline(edges), axis=axis)
    if psf.min() >= 0:
        weights[weights < 1e-12 * weights.max()] = 0
    return weights, tuple(size // 2 for size in weights.shape)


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
