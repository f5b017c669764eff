"""Gaussian noise whose negative readings were set to zero."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from .._errors import DataError
from .._typing import Array
from .gaussian import Gaussian, normal_tail_cost
from .law import NoiseLaw
from .scatter import Scatter

_FEWEST, _MOST = 0.05, 0.6  # shares of zeros between which clipping is looked for
_WIDEST = 0.8  # variance over squared mean: 0.57 for half a normal, 1 for an exponential
_DARK = 0.2  # the share of zeros from which a patch tells of the noise at zero
_AGREEMENT = 1.5  # between the variance that the dark readings imply, and that of such patches
_DENSITY_AT_ZERO = (2 * np.pi) ** -0.5


@dataclass(frozen=True)
class ClippedGaussian(NoiseLaw):
    """``reading = max(mean + error, 0)``, with normal errors of deviation `sigma`.

    A reading of zero counts by its probability, ``Phi(-mean / sigma)``. Taken at face value, such
    readings would raise an empty background by 0.4 `sigma`. If they were rounded to multiples of
    `step`, a zero stands for anything under half of that.
    """

    sigma: Any
    step: float = 0.0

    estimable, log_concave = ("sigma",), True

    def __post_init__(self) -> None:
        if self.sigma is None:
            raise ValueError("ClippedGaussian's sigma must be given; or leave noise out altogether")
        self._settle("sigma")

    def log_density(self, data: Array, mean: Array) -> Array:
        return -self.cost(data, mean)[0] - (data > 0) * np.log(self.sigma / _DENSITY_AT_ZERO)

    def simulate(self, mean: Array, rng: Any = None) -> Array:
        readings = np.maximum(Gaussian(self.sigma).simulate(mean, rng), 0)
        return np.rint(readings / self.step) * self.step if self.step else readings

    def check(self, data: Array) -> None:
        if (data < 0).any():
            raise DataError("ClippedGaussian readings cannot be negative; use Gaussian")

    def score(self, data: Array, mean: Array) -> Array:
        return -self.cost(data, mean)[1]

    def cost(self, data: Array, mean: Array) -> tuple[Array, Array]:
        slope = np.atleast_1d((mean - np.maximum(data, self.step / 2)) / self.sigma)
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
        return np.where(data > 0, data, self.step / 3 - 2 * _DENSITY_AT_ZERO * self.sigma)

    def is_positive(self, probe: Array) -> bool:
        return False


def clipping(
    readings: Array, step: float, measure: Callable[[], Scatter]
) -> tuple[float, float] | None:
    """The noise's variance at zero and its growth with the level, if it was clipped there.

    The readings are multiples of `step`, unless that is 0.
    """
    if readings.min() != 0 or not _FEWEST < (zeros := np.mean(readings == 0)) < _MOST:
        return None
    # Amplified single photons pile up at zero too, but their other readings have a long tail.
    middle = readings[1:-1][(readings[:-2] == 0) & (readings[2:] == 0)]  # these lie in the dark
    lone = middle[middle > 0]
    if lone.size < 30 or lone.var(dtype=float) > _WIDEST * lone.mean(dtype=float) ** 2:
        return None
    # They are the upper part of a normal, which is cut half a step above zero.
    above = lone.size / middle.size
    sigma = float((lone.mean(dtype=float) - step / 2) * above / _moments(ndtri(above))[0])
    # Few counts, even through a flat field, leave a gap above zero, which clipping does not.
    just_above = np.mean(readings < max(0.3 * sigma, 1.5 * step)) - zeros
    if not sigma > 1.5 * step or just_above <= 0.1 * zeros:
        return None
    dark = (scatter := measure()).zeros > _DARK
    if scatter.level.size < 100 or dark.mean() < _FEWEST:
        return None
    shown = scatter.power[dark].mean() / _moments(-ndtri(scatter.zeros[dark].mean()))[1]
    if not _AGREEMENT**-1 < shown * (scatter.unit / sigma) ** 2 < _AGREEMENT:
        return None
    variance, bright = sigma**2, scatter.level * scatter.unit > 2 * sigma
    if bright.sum() < 30:
        return variance, 0.0
    rest = replace(scatter, level=scatter.level[bright], power=scatter.power[bright], leak=0.0)
    return variance, rest.line(base=variance / scatter.unit**2)[0] * scatter.unit


def _moments(z: Array) -> tuple[Array, Array]:
    """The mean and the variance of ``max(z + standard normal, 0)``."""
    above, density = ndtr(z), _DENSITY_AT_ZERO * np.exp(-z * z / 2)
    excess = density - z * ndtr(-z)
    return z + excess, above - excess * (z + excess)
