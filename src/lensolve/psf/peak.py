"""The peak of a PSF that is too narrow to interpolate, as a Gaussian that can be moved exactly."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from .._boxes import box_between
from .._typing import Array

_WELL_SAMPLED = 2.5  # the variance of a peak from which interpolation alone is enough
_NARROWINGS = 1.0, 0.85, 0.7, 0.55  # of the variance, as a peak with wings is sharper than it looks
_REACH = 10  # samples


class Peak(NamedTuple):
    flux: float
    centre: Array
    variances: Array


def split_peak(psf: Array) -> tuple[Peak | None, Array]:
    """The Gaussian that takes most of the PSF's finest detail, if any is needed, and the rest."""
    top = np.array(np.unravel_index(psf.argmax(), psf.shape))
    near = np.pad(psf, _REACH)[box_between(top, top + 2 * _REACH + 1)]
    lines = np.array(
        [np.moveaxis(near, a, -1)[(_REACH,) * (psf.ndim - 1)] for a in range(psf.ndim)]
    )
    before, after = np.log((lines[:, [_REACH - 1, _REACH + 1]] / psf.max()).clip(1e-3)).T
    if -(before + after).min() < 1 / _WELL_SAMPLED or (before + after).max() > -1e-3:
        return None, psf
    variances = -1 / (before + after)
    centre = top + variances * (after - before) / 2

    def gaussian(places: list[Array], narrowing: float) -> Array:
        squares = [
            (x - c) ** 2 / (v * narrowing)
            for x, c, v in zip(places, centre, variances, strict=True)
        ]
        values = reduce(np.multiply.outer, [np.exp(-square / 2) for square in squares])
        return values / values.sum()

    places = list(top[:, None] + np.arange(-_REACH, _REACH + 1))
    detail = _detail(near)
    trials = np.array([_detail(gaussian(places, narrowing)) for narrowing in _NARROWINGS])
    fluxes = trials @ detail / np.sum(trials**2, axis=1)
    best = np.argmax(fluxes * (trials @ detail))
    if fluxes[best] * (trials[best] @ detail) < 0.7 * (detail @ detail):  # an edge, not a peak
        return None, psf
    peak = Peak(float(fluxes[best]), centre, variances * _NARROWINGS[best])
    return peak, psf - peak.flux * gaussian(list(map(np.arange, psf.shape)), _NARROWINGS[best])


def _detail(values: Array) -> Array:
    return np.concatenate([np.diff(values, 6, axis).ravel() for axis in range(values.ndim)])
