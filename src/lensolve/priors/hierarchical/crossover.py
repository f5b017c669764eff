"""Where in frequency the data give way to a hierarchical prior."""

from typing import NamedTuple

import numpy as np

from ..factors import laplacian_eigenvalues
from ..fitting import Curvature
from ..penalty import Quadratic


class Crossover(NamedTuple):
    #: The share of the unknowns that the data determine.
    resolved: float
    #: Order 0's part in the prior at the frequencies that they determine.
    pointlike: float
    #: The ratio of the prior's weight to the data's at which the two weigh alike on fine detail.
    balance: float
    #: The `Laplacian`'s eigenvalue where data and prior weigh alike.
    roughness: float


def crossover(data: Curvature, prior: Quadratic, white: float, weight: float) -> Crossover:
    """For data of this typical `weight`, and a prior whose variances are all 1.

    `white` is the precision of its order 0.
    """
    torus, xp = data.torus, prior.grid.device.xp
    power, precision = data.symbol.spectrum(torus).astype(float), prior.spectrum(torus) + 1e-30
    determined = weight * power / (weight * power + precision)
    total = float(determined.sum()) or 1.0
    edge = determined * (1 - determined) + 1e-30
    logs = xp.log(prior.grid.laplacian().spectrum(torus) + 1e-9)
    return Crossover(
        max(total / determined.size, 1e-6),
        white * float((determined / precision).sum()) / total,
        float(power.mean()) * total / (float((determined * precision).sum()) or np.inf),
        float(np.exp(float((edge * logs).sum() / edge.sum()))),
    )


def counted(found: Crossover, prior: Quadratic, determined: float) -> Crossover:
    """The same if the data determine just so many of the smoothest modes.

    That count can be had for any operator, while only a convolution has a true spectrum.
    """
    grid = prior.grid
    resolved = min(max(determined / grid.size, 1e-6), 1.0)
    roughness = np.quantile(laplacian_eigenvalues(grid.shape, "zero"), resolved)
    return found._replace(resolved=resolved, roughness=float(roughness))
