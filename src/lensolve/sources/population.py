"""What all the sources together say of each one.

A faint source hardly shows its size, but a population does. Its distribution is estimated without
a form (Kiefer and Wolfowitz's maximum likelihood, by EM), and is then each one's prior.
"""

from typing import NamedTuple

import numpy as np

from .._typing import Array

#: The size up to which a source is a point under a PSF that is too narrow, by some 6%.
UNRESOLVED = 0.13
_NODES = np.concatenate(
    [[-0.3, -0.2, -0.12, -0.06, -0.03, 0, 0.03, 0.06, 0.1], np.geomspace(0.16, 4, 14)]
)
_WIDTHS = np.gradient(_NODES) / 2
#: What is believed before any source is seen, counted in sources.
_BELIEF = np.where(_NODES == 0, 0.5, np.where(_NODES < UNRESOLVED, 0.03, 0.1))
_UPDATES = 30
_ON_SAMPLES, _DECISIVE = 0.95, 10.0  # the share that may lie on samples; in log-evidence


class Sizes(NamedTuple):
    #: For each source, the probability that it is a point.
    pointlike: Array
    #: The mean and the variance of the sizes of resolved sources.
    mean: float
    variance: float


def judge_sizes(sizes: Array, variances: Array, limit: float) -> Sizes:
    """From measured `sizes`, of which those truly under `limit` are points."""
    spreads = variances[:, None] + _WIDTHS**2
    # Student's t on four degrees of freedom, as a size measured in a blend can be far out.
    likelihoods = (1 + (sizes[:, None] - _NODES) ** 2 / (4 * spreads)) ** -2.5 / spreads**0.5
    counts = _BELIEF
    for _ in range(_UPDATES):
        counts = _BELIEF + counts * ((1 / (likelihoods @ counts)) @ likelihoods)
    point = limit > _NODES
    mean = np.average(_NODES[~point], weights=counts[~point])
    variance = np.average((_NODES[~point] - mean) ** 2, weights=counts[~point])
    return Sizes(likelihoods @ (counts * point) / (likelihoods @ counts), mean, variance)


def judge_positions(positions: Array, deviations: Array) -> Array:
    """The posterior means of measured positions.

    They are as measured, unless the points clearly lie on whole samples, as simulated ones do.
    """
    nodes = np.rint(positions)[..., None] + np.arange(-3, 4)
    spread = deviations.clip(1e-4, 1)[..., None]
    densities = np.exp(-(((nodes - positions[..., None]) / spread) ** 2) / 2) + 1e-30
    densities /= spread * (2 * np.pi) ** 0.5
    odds = _ON_SAMPLES * densities.sum(axis=2).prod(axis=1, keepdims=True)
    if np.log(odds + 1 - _ON_SAMPLES).sum() < _DECISIVE:
        return positions
    means = np.average(nodes, axis=2, weights=densities)
    return positions + odds / (odds + 1 - _ON_SAMPLES) * (means - positions)
