"""Gaussian noise, independent or correlated."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse.linalg import LinearOperator
from scipy.special import erfcx, log_ndtr

from .._covariance import Covariance
from .._typing import Array
from .law import NoiseLaw
from .likelihood import KernelForm, Likelihood
from .scatter import Scatter, residual_scatter


@dataclass(frozen=True)
class Gaussian(NoiseLaw):
    """``reading = mean + error``, with normal errors.

    Give their deviation `sigma` (a number, a map, or None to estimate it), or else their
    `covariance` over the flattened data (dense, sparse or an operator). A map may hold anything
    at samples that are masked.
    """

    sigma: Any = None
    covariance: Any = None

    quadratic = log_concave = True
    estimable = ("sigma",)

    def __post_init__(self) -> None:
        if self.sigma is not None and self.covariance is not None:
            raise ValueError("give Gaussian either sigma or covariance, not both")
        self._settle("sigma")
        if self.covariance is not None:
            object.__setattr__(self, "covariance", self._errors.matrix)

    @property
    def unknown(self) -> tuple[str, ...]:
        return super().unknown if self.covariance is None else ()

    def require(self, shape: tuple[int, ...], known: bool = True) -> None:
        super().require(shape, known)
        if self.covariance is not None and self.covariance.shape[0] != np.prod(shape):
            raise ValueError(
                f"the covariance has shape {self.covariance.shape}, "
                f"but the data have {np.prod(shape)} samples"
            )

    def log_likelihood(self, data: Array, mean: Array) -> float:
        if self.covariance is None:
            return super().log_likelihood(data, mean)
        data, mean = self._aligned(data, mean)
        return self.observe(data).log_likelihood(mean)

    def misfit(self, data: Array, mean: Array) -> tuple[float, Array]:
        if self.covariance is None:
            return super().misfit(data, mean)
        data, mean = self._aligned(data, mean)
        gradient = np.empty_like(mean)
        return self.observe(data).misfit(mean, gradient), gradient

    def curvature(self, data: Array, mean: Array) -> LinearOperator:
        if self.covariance is None:
            return super().curvature(data, mean)
        data, mean = self._aligned(data, mean)
        likelihood = self.observe(data)

        def apply(v: Array) -> Array:
            return likelihood.precision(mean, v)

        return LinearOperator((mean.size, mean.size), apply, apply, dtype=np.float64)

    def observe(
        self,
        data: Array,
        valid: Array | None = None,
        saturation: Array | None = None,
        unit: float = 1.0,
        dtype: Any = np.float64,
        workers: int | None = None,
    ) -> Likelihood:
        kind = Likelihood if self.covariance is None else CorrelatedLikelihood
        return kind(self, data, valid, saturation, unit, dtype, workers)

    def log_density(self, data: Array, mean: Array) -> Array:
        return self.baseline(data) - ((data - mean) / self.sigma) ** 2 / 2

    def simulate(self, mean: Array, rng: Any = None) -> Array:
        mean, rng = self._drawing(mean, rng)
        white = rng.standard_normal(mean.shape)
        if self.covariance is None:
            return mean + self.sigma * white
        return mean + self._errors.colour(white.ravel()).reshape(mean.shape)

    def score(self, data: Array, mean: Array) -> Array:
        return (data - mean) / self.sigma / self.sigma

    def moments(self, mean: Array) -> tuple[Array, Array]:
        if self.covariance is None:
            return mean, self.sigma
        return mean, np.sqrt(self.covariance.diagonal()).reshape(np.shape(mean))

    def information(self, mean: Array) -> Array:
        return np.broadcast_to(self.sigma**-2.0, np.shape(mean))

    def tail_cost(self, level: Array, mean: Array) -> tuple[Array, Array]:
        cost, slope = normal_tail_cost((level - mean) / self.sigma)
        return cost, slope / -self.sigma

    def filled(self, data: Array, valid: Array, measure: Callable[[Array], Scatter]) -> Self:
        scatter = measure(data)
        return replace(self, sigma=np.sqrt(scatter.constant()) * scatter.unit)

    def refitted(self, data: Array, mean: Array, valid: Array, leverage: float) -> Self:
        scatter = residual_scatter((data - mean)[valid], mean[valid], leverage)
        return replace(self, sigma=np.sqrt(max(scatter.power.mean(), scatter.floor)) * scatter.unit)

    def kernel_form(self, data: Array, unit: float) -> KernelForm:
        return KernelForm("gaussian", data if unit == 1 else data / unit, unit / self.sigma)

    def baseline(self, data: Array) -> Array:
        return -np.log(np.sqrt(2 * np.pi) * self.sigma)

    @cached_property
    def _errors(self) -> Covariance:
        return Covariance(self.covariance)


def normal_tail_cost(z: Array) -> tuple[Array, Array]:
    """``-log P(standard normal >= z)`` and its derivative."""
    return -log_ndtr(-z), np.sqrt(2 / np.pi) / erfcx(z / np.sqrt(2))


class CorrelatedLikelihood(Likelihood):
    """Gaussian errors with a covariance, from which masked samples are marginalised.

    Censored samples count as independent of the rest, each with its own variance.
    """

    correlated = True

    def __init__(self, law: Gaussian, data: Array, *settings: Any) -> None:
        law.require(np.shape(data))
        _, deviations = law.moments(data)
        super().__init__(Gaussian(deviations), data, *settings)
        self._errors = law._errors.among(self._index)

    def misfit(self, mean: Array, gradient: Array) -> float:
        gradient[...] = 0
        value, slope = self._quadratic_form(mean)
        gradient.flat[self._index] = slope * self.unit
        return value + self._censored_misfit(mean, gradient)

    def precision(self, mean: Array, v: Array) -> Array:
        result = super().precision(mean, v)
        result.flat[self._index] = (
            self._errors.solve(v.flat[self._index].astype(float)) * self.unit**2
        )
        return result

    def perturbation(self, mean: Array, rng: np.random.Generator) -> Array:
        draw = super().perturbation(mean, rng)
        measured = self._errors.colour(rng.standard_normal(self._index.size))
        draw.flat[self._index] = self._errors.solve(measured) * self.unit
        return draw

    def whiten(self, mean: Array, columns: Array) -> Array:
        whitened = super().whiten(mean, columns)
        whitened[self._index] = self._errors.whitener @ columns[self._index] * self.unit
        return whitened

    def log_likelihood(self, mean: Array) -> float:
        normaliser = self._errors.log_determinant + self._index.size * np.log(2 * np.pi)
        return float(-normaliser / 2 - self.misfit(mean, np.empty(mean.shape)))

    def _quadratic_form(self, mean: Array) -> tuple[float, Array]:
        error = mean.flat[self._index].astype(np.float64) * self.unit - self._readings
        slope = self._errors.solve(error)
        return float(error @ slope) / 2, slope
