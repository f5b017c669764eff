"""A prior laid on a grid: all that a solver sees of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import lru_cache
from math import inf, log, pi, prod
from typing import Any, Protocol

import numpy as np

from .._density import Density
from .._kernels import Cpu
from .._kernels.cpu import Step
from .._typing import Array, Shape
from ..operators import Laplacian, Operator
from ..solvers.preconditioners.pyramid import Pyramid
from ..solvers.symbols import Symbol, probed
from .factors import log_gram_determinant
from .fitting import Curvature

_laplacian = lru_cache(maxsize=16)(Laplacian)


@dataclass(frozen=True)
class Grid:
    """Where the unknowns live. A solver holds them in `dtype`, in units of `unit`."""

    shape: Shape
    boundary: str = "zero"
    dtype: Any = np.float64
    unit: float = 1.0
    device: Cpu = field(default_factory=Cpu)
    #: The slices that the user sees, where the grid may run on past them.
    frame: Any = None

    @property
    def size(self) -> int:
        return prod(self.shape)

    def laplacian(self) -> Laplacian:
        return _laplacian(self.shape, self.boundary, self.dtype, self.device.workers)

    def array(self, values: Any) -> Array:
        return self.device.xp.asarray(values, self.dtype)

    def fitted(self, values: Any, name: str) -> Array:
        """A number, or an array flat or on the grid, as an array that broadcasts to the grid.

        An array on the frame alone is continued past it by its edge values.
        """
        values = np.asarray(values, float)
        if self.frame and values.size > 1:
            seen = tuple(part.stop - part.start for part in self.frame)
            if values.shape in (seen, (prod(seen),)):
                ends = zip(self.frame, self.shape, strict=True)
                return np.pad(
                    values.reshape(seen), [(s.start, n - s.stop) for s, n in ends], "edge"
                )
        flat = 1 in (values.squeeze().ndim, len(self.shape)) and values.size == self.size
        if values.size != 1 and not flat and values.shape != self.shape:
            raise ValueError(f"{name} has shape {values.shape}, but {self.described()}")
        return values.reshape(self.shape if values.size > 1 else ())

    def described(self) -> str:
        """The end of a message about something that does not fit."""
        advice = "; an open scene runs past the frame, unlike one with boundary='zero'"
        text = f"there are {self.size} unknowns, of shape {self.shape}"
        return text + advice if self.boundary == "open" else text


class LevelError(Protocol):
    """An error of the scene that is independent of that which the curvature gives."""

    def variances(self) -> Array: ...
    def draw(self, rng: Any) -> Array: ...
    def product(self, weights: Array) -> Array:
        """Its covariance times `weights`."""


class Penalty(ABC):
    """The negative log-density of a prior, up to a constant."""

    grid: Grid
    #: Whether it is exactly its own `gaussian`.
    quadratic = False
    #: Whether it is `solvers.splitting.Splittable`.
    splittable = False

    @abstractmethod
    def add(self, x: Array, gradient: Array) -> float:
        """The value at `x`. Its gradient is added to `gradient`."""

    @abstractmethod
    def gaussian(self, x: Array) -> Quadratic:
        """A Gaussian that stands in for the prior, over the posterior's spread round `x`."""

    def for_errors(self, x: Array, data: Curvature) -> tuple[Quadratic, LevelError | None]:
        """The Gaussian for error bars, and any error that its curvature takes as known."""
        return self.gaussian(x), None

    def on(self, grid: Grid) -> Penalty | None:
        """The same in another precision, if it holds more than its prior could give again."""
        return None

    def value(self, x: Array) -> float:
        return self.add(x, self.grid.device.xp.zeros_like(x))

    def exact_value(self, x: Array) -> float:
        """The value without any smoothing for a solver's sake; infinite where x is impossible."""
        return self.value(x)

    @abstractmethod
    def log_ratio(self, x: Array) -> float:
        """The log of the prior's density at `x` over the peak density of `gaussian(x)`."""

    def log_density(self, x: Array) -> float:
        """The log-density of ``unit * x``; flat, with density 1, along any free mode."""
        log_determinant, free = self.gaussian(x).log_determinant()
        normaliser = (self.grid.size - free) * log(2 * pi * self.grid.unit**2)
        return self.log_ratio(x) + (log_determinant - normaliser) / 2


class Quadratic(Penalty):
    """``(x - mean)' P (x - mean) / 2``, for a precision matrix P."""

    quadratic = True
    #: Where P is near ``weight(position) * spectrum(frequency)``, that weight.
    weight: Array = None
    #: Whether that weight changes little over a length that the data resolve.
    varies_slowly = False
    #: The most unknowns from first to last that one of its `terms` couples.
    span: float = inf

    @abstractmethod
    def add_product(self, v: Array, out: Array) -> float:
        """Add ``P v`` to `out`, and return ``v' P v / 2``."""

    @abstractmethod
    def perturbation(self, rng: Any) -> Array:
        """A normal draw whose covariance is P."""

    @abstractmethod
    def terms(self) -> list[tuple[Any, Array]]:
        """Pairs of a matrix or operator B and weights w, with ``P = sum(B' diag(w) B)``."""

    @abstractmethod
    def log_determinant(self) -> tuple[float, int]:
        """The log of the product of P's positive eigenvalues, and how many others it has."""

    def spectrum(self, shape: Shape) -> Array:
        """The half spectrum that goes with `weight`, on a torus of any shape."""
        raise NotImplementedError

    def symbol(self, pyramid: Pyramid) -> Symbol:
        if self.weight is None:
            return probed(self.perturbation, pyramid)
        return Symbol(self.weight, pyramid.averages(self.spectrum(self.grid.shape)), self.spectrum)

    def gaussian(self, x: Array) -> Quadratic:
        return self

    def log_ratio(self, x: Array) -> float:
        return -self.value(x)


class Squares(Quadratic):
    """``sum(weights * (R x - centre)²) / 2``, for a `factor` R."""

    def __init__(self, grid: Grid, factor: Operator, weights: Any, centre: Array = None) -> None:
        if factor.shape[1] != grid.size:
            raise ValueError(f"the prior is for {factor.shape[1]} unknowns, but {grid.described()}")
        self.grid, self.factor, self.centre = grid, factor.astype(grid.dtype), centre
        self.weights, self.span = grid.array(weights), factor.span
        if hasattr(factor, "spectrum") and factor.domain_shape == factor.range_shape == grid.shape:
            self.weight = self.weights
            self.splittable = not self.weights.ndim

    def add_pull(self, x: Array, duals: list[Array], out: Array, step: Step) -> None:
        """With one weight, which is then the stiffness, that is just minus the gradient."""
        self.add(x, gradient := self.grid.device.xp.zeros_like(x))
        out -= gradient

    def add(self, x: Array, gradient: Array) -> float:
        innovations = self.innovations(x)
        if self.centre is not None:
            innovations -= self.centre
        return self._add_squares(innovations, gradient)

    def add_product(self, v: Array, out: Array) -> float:
        return self._add_squares(self.innovations(v), out)

    def innovations(self, x: Array) -> Array:
        return self.factor.apply(x.reshape(self.factor.domain_shape))

    def pull_back(self, slopes: Array) -> Array:
        return self.factor.apply_adjoint(slopes).reshape(self.grid.shape)

    def perturbation(self, rng: Any) -> Array:
        white = rng.standard_normal(self.factor.range_shape, self.grid.dtype)
        return self.pull_back(white * self.weights**0.5)

    def spectrum(self, shape: Shape) -> Array:
        return abs(self.factor.spectrum(shape)) ** 2

    def terms(self) -> list[tuple[Any, Array]]:
        return [(self.factor, self.weights)]

    def log_determinant(self) -> tuple[float, int]:
        value, free = log_gram_determinant(self.factor)
        mean_log = float(self.grid.device.xp.log(self.weights.astype(float)).mean())
        return value + (self.grid.size - free) * mean_log, free

    def _add_squares(self, innovations: Array, out: Array) -> float:
        device = self.grid.device
        if self.weights.ndim:
            slopes, factor = innovations * self.weights, 1.0
        else:
            slopes, factor = innovations, float(self.weights)
        device.axpby(factor, self.pull_back(slopes), 1.0, out)
        return factor * device.dot(slopes, innovations) / 2


class Flat(Quadratic):
    """No prior."""

    span = 1

    def __init__(self, grid: Grid) -> None:
        self.grid, self.weight = grid, grid.array(0)

    def add(self, x: Array, gradient: Array) -> float:
        return 0.0

    def add_product(self, v: Array, out: Array) -> float:
        return 0.0

    def perturbation(self, rng: Any) -> Array:
        return self.grid.device.xp.zeros(self.grid.shape, self.grid.dtype)

    def spectrum(self, shape: Shape) -> Array:
        return self.grid.device.xp.ones((1,) * len(shape), self.grid.dtype)

    def terms(self) -> list[tuple[Any, Array]]:
        return []

    def log_determinant(self) -> tuple[float, int]:
        return 0.0, self.grid.size


class Innovations(Penalty):
    """``-sum(log q(R x / scale))``, for a `factor` R and any density q."""

    def __init__(self, grid: Grid, factor: Operator, density: Density, scale: float) -> None:
        self.grid, self.density = grid, density
        self._squares = Squares(grid, factor, 1.0)
        self._gain = grid.unit / scale

    def add(self, x: Array, gradient: Array) -> float:
        cost, slope = self.density.cost(self._standard(x))
        gradient += self._squares.pull_back(self.grid.array(slope * self._gain))
        return float(cost.sum())

    def exact_value(self, x: Array) -> float:
        return -float(self.density.log_pdf(self._standard(x)).sum())

    def gaussian(self, x: Array) -> Squares:
        centre = self.grid.array(self.density.moments[0] / self._gain)
        weights = self._weights(self._standard(x)) * self._gain**2
        return Squares(self.grid, self._squares.factor, weights, centre)

    def log_ratio(self, x: Array) -> float:
        standard = self._standard(x)
        peaks = np.log(self._weights(standard) / (2 * pi)) / 2
        return float(np.sum(self.density.log_pdf(standard) - peaks))

    def _standard(self, x: Array) -> Array:
        return self._squares.innovations(x).astype(float) * self._gain

    def _weights(self, standard: Array) -> Array:
        """The mean curvature of the cost, out to where each innovation may lie.

        A mode sits in the cusp of a sparse density, where the curvature itself would claim that
        the innovation is known. Under a Gaussian the two agree.
        """
        centre, deviation = self.density.moments
        reach = np.hypot(standard - centre, deviation)
        # Slopes at a wall say nothing of the spread within it.
        inner = self.density.quantile(np.array([1e-3, 1 - 1e-3]))
        low, high = np.where(np.isfinite(self.density.support), inner, self.density.support)
        above, below = np.minimum(centre + reach, high), np.maximum(centre - reach, low)
        secant = (self.density.cost(above)[1] - self.density.cost(below)[1]) / (above - below)
        return np.clip(secant, reach**-2 / 2, deviation**-2)
