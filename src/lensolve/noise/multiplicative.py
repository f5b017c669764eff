"""Noise that multiplies the mean, as a noisy amplifier's gain does."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import log_ndtr

from .._errors import DataError
from .._typing import Array
from .distribution import DistributionLaw
from .law import NoiseLaw
from .likelihood import KernelForm
from .scatter import Scatter

_LEAST_SIGMA = 1e-4


@dataclass(frozen=True)
class Multiplicative(DistributionLaw):
    """``reading = gain * mean``, with gains from a `scipy.stats` distribution of density p.

    A reading's density is ``p(reading / mean) / abs(mean)``. A solve keeps the mean positive.
    """

    positive = True

    def log_density(self, data: Array, mean: Array) -> Array:
        with np.errstate(all="ignore"):
            density = self.density.log_pdf(data / mean) - np.log(np.abs(mean))
        return np.where(mean == 0, -np.inf, density)

    def simulate(self, mean: Array, rng: Any = None) -> Array:
        return mean * self.density.draw(np.shape(mean), np.random.default_rng(rng))

    def check_solvable(self, data: Array) -> None:
        low, high = self.density.support
        _refuse((data == 0) | ((data < 0) & (low >= 0)) | ((data > 0) & (high <= 0)), self)

    def score(self, data: Array, mean: Array) -> Array:
        gain = data / mean
        return -(gain * self.density.score(gain) + 1) / mean

    def moments(self, mean: Array) -> tuple[Array, Array]:
        centre, deviation = self.density.moments
        return mean * centre, np.abs(mean) * deviation

    def information(self, mean: Array) -> Array:
        return self.density.scale_information / mean**2

    def cost(self, data: Array, mean: Array) -> tuple[Array, Array]:
        gain = data / mean
        cost, slope = self.density.cost(gain)
        return cost - np.log(np.abs(gain)), (1 - gain * slope) / mean

    def tail_cost(self, level: Array, mean: Array) -> tuple[Array, Array]:
        gain = level / mean
        cost, slope = self.density.tail_cost(gain)
        return cost, -gain * slope / mean

    def signal(self, data: Array) -> Array:
        centre, deviation = self.density.moments
        # Gains that straddle zero show the mean only in the readings' size.
        if abs(centre) < deviation / 4:
            return np.abs(data) / deviation
        return data / centre


@dataclass(frozen=True)
class LogNormal(NoiseLaw):
    """``reading = median * exp(sigma * normal) * mean``: multiplicative noise with a fast kernel.

    `sigma` may be a map, or None to estimate it.
    """

    sigma: Any = None
    median: Any = 1.0

    positive = True
    estimable = ("sigma",)

    def __post_init__(self) -> None:
        if self.median is None:
            raise ValueError("LogNormal's median must be given: it only rescales the unknown")
        self._settle("sigma")
        self._settle("median")

    def log_density(self, data: Array, mean: Array) -> Array:
        with np.errstate(all="ignore"):
            density = self.baseline(data) - self._standardised(data, mean) ** 2 / 2
        return np.where((mean <= 0) | (data <= 0), -np.inf, density)

    def simulate(self, mean: Array, rng: Any = None) -> Array:
        mean, rng = self._drawing(mean, rng)
        return self.median * mean * rng.lognormal(0, self.sigma, mean.shape)

    def check(self, data: Array) -> None:
        _refuse(data <= 0, self)

    def score(self, data: Array, mean: Array) -> Array:
        return self._standardised(data, mean) / (self.sigma * mean)

    def moments(self, mean: Array) -> tuple[Array, Array]:
        centre = self.median * np.exp(self.sigma**2 / 2) * mean
        return centre, centre * np.sqrt(np.expm1(self.sigma**2))

    def information(self, mean: Array) -> Array:
        return 1 / (self.sigma * mean) ** 2

    def tail_cost(self, level: Array, mean: Array) -> tuple[Array, Array]:
        log_tail = log_ndtr(-self._standardised(level, mean))
        return -log_tail, -np.exp(self.log_density(level, mean) - log_tail) * level / mean

    def signal(self, data: Array) -> Array:
        return data / self.moments(1.0)[0]

    def filled(self, data: Array, valid: Array, measure: Callable[[Array], Scatter]) -> Self:
        scatter = measure(self._logarithm(data, valid, float(np.max(data[valid]))))
        return replace(self, sigma=max(np.sqrt(scatter.constant()) * scatter.unit, _LEAST_SIGMA))

    def refitted(self, data: Array, mean: Array, valid: Array, leverage: float) -> Self:
        # A mean that is all but zero would otherwise decide the result alone.
        errors = self._logarithm(data, valid, np.maximum(self.median * mean, 1e-5 * data))[valid]
        return replace(self, sigma=max(np.sqrt(np.mean(errors**2) / (1 - leverage)), _LEAST_SIGMA))

    def kernel_form(self, data: Array, unit: float) -> KernelForm:
        with np.errstate(divide="ignore"):
            scale = np.where(data > 0, unit * self.median / data, np.nan)
        return KernelForm("log_normal", data if unit == 1 else data / unit, scale, self.sigma**2)

    def baseline(self, data: Array) -> Array:
        return -np.log(np.sqrt(2 * np.pi) * self.sigma * data)

    def _logarithm(self, data: Array, valid: Array, reference: Array) -> Array:
        self.check(data[valid])
        return np.log(np.divide(data, reference, out=np.ones(data.shape), where=valid))

    def _standardised(self, data: Array, mean: Array) -> Array:
        return np.log(data / (self.median * mean)) / self.sigma


def _refuse(impossible: Array, law: NoiseLaw) -> None:
    if impossible.any():
        raise DataError(
            f"{type(law).__name__} noise cannot turn a positive mean into {impossible.sum()} of "
            "these readings, which are zero or of the wrong sign. Mask them, or use Poisson "
            "for counts, or PoissonGaussian or Gaussian for readings that go negative"
        )
