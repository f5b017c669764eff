"""Gaussian noise whose negative readings were set to zero."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from .._errors import DataError
from .._typing import Array
from .gaussian import Gaussian, normal_tail_cost
from .law import NoiseLaw
from .scatter import Scatter

_FEWEST, _MOST = 0.05, 0.6  # shares of zeros between which clipping is looked for
_WIDEST = 0.72  # variance over squared mean: 0.57 for half a normal, 1 for an exponential
_LOSS = 1.35  # of the variance for each share of zeros; it is nearly linear up to a half
_DENSITY_AT_ZERO = (2 * np.pi) ** -0.5


@dataclass(frozen=True)
class ClippedGaussian(NoiseLaw):
    """``reading = max(mean + error, 0)``, with normal errors of deviation `sigma`.

    A reading of zero counts by its probability, ``Phi(-mean / sigma)``. Taken at face value, such
    readings would raise an empty background by 0.4 `sigma`.
    """

    sigma: Any

    estimable, log_concave = ("sigma",), True

    def __post_init__(self) -> None:
        if self.sigma is None:
            raise ValueError("ClippedGaussian's sigma must be given; or leave noise out altogether")
        self._settle("sigma")

    def log_density(self, data: Array, mean: Array) -> Array:
        return -self.cost(data, mean)[0] - (data > 0) * np.log(self.sigma / _DENSITY_AT_ZERO)

    def simulate(self, mean: Array, rng: Any = None) -> Array:
        return np.maximum(Gaussian(self.sigma).simulate(mean, rng), 0)

    def check(self, data: Array) -> None:
        if (data < 0).any():
            raise DataError("ClippedGaussian readings cannot be negative; use Gaussian")

    def score(self, data: Array, mean: Array) -> Array:
        return -self.cost(data, mean)[1]

    def cost(self, data: Array, mean: Array) -> tuple[Array, Array]:
        slope = np.atleast_1d((mean - data) / self.sigma)
        cost, clipped = slope * slope / 2, np.broadcast_to(data <= 0, slope.shape)
        cost[clipped], slope[clipped] = normal_tail_cost(slope[clipped])
        return cost, slope / self.sigma

    def tail_cost(self, level: Array, mean: Array) -> tuple[Array, Array]:
        cost, slope = normal_tail_cost((level - mean) / self.sigma)
        return cost, slope / -self.sigma

    def moments(self, mean: Array) -> tuple[Array, Array]:
        centre, variance = _moments(np.maximum(mean / self.sigma, -5))
        return self.sigma * centre, self.sigma * np.sqrt(variance)

    def information(self, mean: Array) -> Array:
        """That without clipping, which takes at most a fifth of it at a mean of zero or more."""
        return np.broadcast_to(self.sigma**-2.0, np.shape(mean))

    def signal(self, data: Array) -> Array:
        """Zeros become the mean of negative errors, which leaves a bias under `sigma` / 20."""
        return np.where(data > 0, data, -2 * _DENSITY_AT_ZERO * self.sigma)

    def is_positive(self, probe: Array) -> bool:
        return False


def clipped_law(readings: Array, step: float, measure: Callable[[], Scatter]) -> NoiseLaw | None:
    """The law, if it suits these readings, which are multiples of `step` unless that is 0."""
    if readings.min() != 0 or not _FEWEST < (zeros := np.mean(readings == 0)) < _MOST:
        return None
    # Amplified single photons pile up at zero too, but their other readings have a long tail.
    lone = readings[1:-1][(readings[:-2] == 0) & (readings[1:-1] > 0) & (readings[2:] == 0)]
    if lone.size < 30 or lone.var(dtype=float) > _WIDEST * lone.mean(dtype=float) ** 2:
        return None
    sigma = _deviation(measure())
    # Few counts, even through a flat field, leave a gap above zero, which clipping does not.
    just_above = np.mean(readings < max(0.3 * sigma, 1.5 * step)) - zeros
    return ClippedGaussian(sigma) if sigma > 1.5 * step and just_above > 0.1 * zeros else None


def _deviation(scatter: Scatter) -> float:
    """That of Gaussian noise, if clipping it fits as well as any line of variances; else 0."""
    if scatter.level.size < 100 or np.mean(scatter.zeros) < _FEWEST:
        return 0.0
    shares = np.maximum(1 - _LOSS * scatter.zeros, 0.1)
    variance = max(float(scatter.power.mean() / shares.mean()), scatter.floor)
    if not 0.05 < scatter.darkest / variance**0.5 < 1:
        return 0.0
    slope, dark = scatter.line_from_darkest
    line = slope * np.maximum(scatter.level - scatter.darkest, 0) + dark
    # A group's level foretells its variance better, unless a bright feature covers part of it.
    by_level = np.interp(scatter.level / variance**0.5, *_moments(np.linspace(-3, 5, 81)))
    for curve in (variance * shares, variance * by_level):
        spread = np.maximum(curve, line) + scatter.leak
        clipped, linear = (np.mean(((scatter.power - fit) / spread) ** 2) for fit in (curve, line))
        if clipped < 1.1 * linear:
            return variance**0.5 * scatter.unit
    return 0.0


def _moments(z: Array) -> tuple[Array, Array]:
    """The mean and the variance of ``max(z + standard normal, 0)``."""
    above, density = ndtr(z), _DENSITY_AT_ZERO * np.exp(-z * z / 2)
    excess = density - z * ndtr(-z)
    return z + excess, above - excess * (z + excess)
