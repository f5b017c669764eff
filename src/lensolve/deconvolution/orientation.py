"""Noticing a PSF that is turned half round.

Such a PSF passes the same frequencies as the right one, so the residuals may show nothing. But it
smears each edge and point into ripples, which a hierarchical prior finds far less probable.
"""

import warnings

import numpy as np

from .._readings import PreparedData
from .._typing import Array
from ..noise import NoiseLaw
from ..operators import Convolution
from ..posterior import Problem
from ..priors import Hierarchical
from ..psf.estimation import busiest

_LOPSIDED = 0.3  # the relative difference of a PSF from its half turn that is worth a trial
_PATCH = {1: 2048, 2: 96}
_DECISIVE = 30.0  # in the logarithm of the evidence


def seems_turned(weights: Array, data: PreparedData, law: NoiseLaw) -> bool:
    """Whether the busiest patch of the data has decisively more evidence with the PSF turned."""
    if weights.ndim not in _PATCH or max(weights.shape) > _PATCH[weights.ndim] // 2:
        return False
    if _lopsidedness(weights) < _LOPSIDED or not _is_uniform(law):
        return False
    values = np.where(data.measured, data.values, np.nan)
    patch = values[busiest(values, (_PATCH[weights.ndim],) * weights.ndim)]
    evidences = []
    with warnings.catch_warnings(action="ignore"):
        for kernel in (weights, np.flip(weights)):
            problem = Problem(Convolution(kernel, patch.shape, "open"), law, Hierarchical())
            evidences.append(problem.solve(patch, rtol=0.03).posterior.log_evidence())
    return evidences[1] > evidences[0] + _DECISIVE


def _is_uniform(law: NoiseLaw) -> bool:
    return not any(getattr(value, "ndim", 0) for value in vars(law).values())


def _lopsidedness(weights: Array) -> float:
    """About the point at which the half turn fits best."""
    overlap = np.fft.irfftn(np.fft.rfftn(np.pad(weights, [(0, n) for n in weights.shape])) ** 2)
    return float(np.sqrt(max(2 - 2 * overlap.max() / np.sum(weights**2), 0)))
