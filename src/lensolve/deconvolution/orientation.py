"""Noticing a PSF that is turned half round.

Such a PSF passes the same frequencies as the right one, so the residuals may show nothing. But it
smears each edge and point into ripples, which a hierarchical prior finds far less probable.
"""

import warnings

import numpy as np
import scipy

from .._typing import Array
from ..model.readings import PreparedData
from ..noise import NoiseLaw
from ..operators import Convolution
from ..posterior import Problem
from ..priors import Hierarchical

_LOPSIDED = 0.3  # the relative difference of a PSF from its half turn that is worth a trial
_PATCH = {1: 2048, 2: 96}
_DECISIVE = 30.0  # in the logarithm of the evidence


def seems_turned(weights: Array, data: PreparedData, law: NoiseLaw) -> bool:
    """Whether the busiest patch of the data has decisively more evidence with the PSF turned."""
    if weights.ndim not in _PATCH or max(weights.shape) > _PATCH[weights.ndim] // 2:
        return False
    if _lopsidedness(weights) < _LOPSIDED or not _is_uniform(law):
        return False
    patch = _busiest(np.where(data.measured, data.values, np.nan))
    evidences = []
    with warnings.catch_warnings(action="ignore"):
        for kernel in (weights, np.flip(weights)):
            problem = Problem(Convolution(kernel, patch.shape, "open"), law, Hierarchical())
            evidences.append(problem.solve(patch, rtol=0.03).log_evidence)
    return evidences[1] > evidences[0] + _DECISIVE


def _is_uniform(law: NoiseLaw) -> bool:
    return not any(getattr(value, "ndim", 0) for value in vars(law).values())


def _lopsidedness(weights: Array) -> float:
    """About the point at which the half turn fits best."""
    overlap = np.fft.irfftn(np.fft.rfftn(np.pad(weights, [(0, n) for n in weights.shape])) ** 2)
    return float(np.sqrt(max(2 - 2 * overlap.max() / np.sum(weights**2), 0)))


def _busiest(values: Array) -> Array:
    size = [min(n, _PATCH[values.ndim]) for n in values.shape]
    step = max(min(size) // 8, 1)
    slopes = np.nan_to_num(np.abs(np.diff(values, append=np.nan)))
    busy = scipy.ndimage.uniform_filter(
        slopes[(slice(None, None, step),) * values.ndim], 8, mode="constant"
    )
    centre = np.unravel_index(busy.argmax(), busy.shape)
    starts = np.clip(
        np.multiply(centre, step) - np.floor_divide(size, 2), 0, np.subtract(values.shape, size)
    )
    return values[tuple(slice(start, start + n) for start, n in zip(starts, size, strict=True))]
