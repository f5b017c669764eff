"""Where in frequency the data give way to a hierarchical prior, and what lies beyond."""

from typing import NamedTuple

import numpy as np

from ..model.information import Information
from ..priors.hierarchical import Roughness

_STEEP, _ROUGH = 2.7, 2.1  # orders of a spectrum, between which the scene is taken for textured


class Crossover(NamedTuple):
    #: The share of the unknowns that the data determine.
    resolved: float
    #: Order 0's part in the prior at the frequencies that they determine.
    pointlike: float
    #: The ratio of the prior's weight to the data's at which the two weigh alike on fine detail.
    balance: float
    #: The `Laplacian`'s eigenvalue where data and prior weigh alike.
    roughness: float


def crossover(data: Information, prior: Roughness, weight: float) -> Crossover:
    """For data of this typical `weight`, and a prior whose variances are all 1."""
    torus, xp = data.model.torus, prior.grid.device.xp
    power, precision = data.symbol.spectrum(torus).astype(float), prior.spectrum(torus) + 1e-30
    determined = weight * power / (weight * power + precision)
    total = float(determined.sum()) or 1.0
    edge = determined * (1 - determined) + 1e-30
    logs = xp.log(prior.grid.laplacian().spectrum(torus) + 1e-9)
    return Crossover(
        max(total / determined.size, 1e-6),
        prior.precisions[0] * float((determined / precision).sum()) / total,
        float(power.mean()) * total / (float((determined * precision).sum()) or np.inf),
        float(np.exp(float((edge * logs).sum() / edge.sum()))),
    )


def cautious(data: Information, prior: Roughness) -> Roughness:
    """The prior for error bars, which must also allow for detail that the data cannot show.

    The fitted spectrum is known only up to the crossover, and the variances only from coarse
    structure. Unless that spectrum falls steeply, the scene may well have texture beyond it. So
    from there on the spectrum falls as that of natural images does, by order 1, and no variance
    is let far below those around it.
    """
    grid, xp = prior.grid, prior.grid.device.xp
    roughness = crossover(data, prior, data.noise_level() ** -2).roughness
    precisions = np.array(prior.precisions)
    parts = precisions * roughness ** np.arange(precisions.size)
    order = parts @ np.arange(parts.size) / parts.sum()
    textured = float(np.clip((_STEEP - order) / (_STEEP - _ROUGH), 0, 1))
    precisions[1:] *= 1 - textured
    precisions[1] += textured * parts[1:].sum() / roughness
    around = xp.exp(-data.model.pyramid.smooth(xp.log(prior.weight), 5))
    variance = (1 / prior.weight + textured / 2 * around) * (0.85 + 0.45 * textured)
    return Roughness(grid, tuple(precisions.tolist()), 1 / variance, None, None)
