"""Setting aside the readings that are defects, before anything is fitted."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._readings import PreparedData
from .._typing import Array
from ..defects import Predictors, filled_regions, find_spikes, smeared_saturation
from ..noise import ClippedGaussian, Gaussian, NoiseLaw, Poisson, PoissonGaussian


def without_fill(data: PreparedData, psf: Array) -> PreparedData:
    """This needs no noise law, which a fill value would mislead."""
    return data.rejecting(filled_regions(data.values, data.valid, data.saturated, psf))


def without_spikes(data: PreparedData, predictors: Predictors, law: NoiseLaw) -> PreparedData:
    """The same data if they have none, or if the law allows for outliers itself."""
    if not _is_light_tailed(law):
        return data
    found = find_spikes(
        data.values, data.valid, data.saturated, predictors, partial(_deviation, law)
    )
    return data.rejecting(found)


def with_smeared_saturation(data: PreparedData, psf: Array, law: NoiseLaw) -> PreparedData:
    """Each such reading means "at least this"."""
    if not _is_light_tailed(law):
        return data
    noise = float(np.min(_deviation(law, data.values.max(keepdims=True))))
    found = smeared_saturation(data.values, data.valid, psf, noise)
    return replace(data, saturation=np.where(found, data.values, np.inf)) if found.any() else data


def _is_light_tailed(law: NoiseLaw) -> bool:
    named = isinstance(law, Gaussian | ClippedGaussian | Poisson | PoissonGaussian)
    return named and not law.correlated


def _deviation(law: NoiseLaw, readings: Array, excess: Array = 0.0) -> Array:
    if isinstance(law, Gaussian | ClippedGaussian):
        # A sample that stands out would have its own shot noise, which a map leaves out.
        return np.sqrt(law.sigma**2 + law.growth * abs(excess)) if law.growth else law.sigma
    photon = law.photon()
    counts = ((readings + excess - law.offset) / photon).clip(1)
    return photon * np.sqrt(counts + getattr(law, "read_noise", 0) ** 2)
