"""Gaussian priors with any mean and covariance."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._covariance import Covariance
from .._typing import Array
from ..operators import Identity, as_operator
from .factors import undo
from .histogram import checked_samples
from .penalty import Grid, Penalty, Quadratic, Squares
from .prior import Prior


@dataclass(frozen=True, eq=False)
class Gaussian(Prior):
    """``x ~ N(mean, scale² C)``.

    Give C as `covariance` (a variance, a vector of them, or a dense, sparse or operator matrix),
    or give a `precision_factor` R with ``inv(C) = R' R``. With neither, C is the identity.
    A `scale` of None is estimated.
    """

    mean: Any = 0.0
    covariance: Any = None
    precision_factor: Any = None
    scale: Any = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("mean", "covariance", "precision_factor"):
            # A result reads them later. An operator may hold anything, so it is not copied.
            if not hasattr(given := getattr(self, name), "matvec"):
                object.__setattr__(self, name, copy.deepcopy(given))
        if self.covariance is not None and self.precision_factor is not None:
            raise ValueError("give Gaussian either covariance or precision_factor, not both")
        if not np.isfinite(self.mean).all():
            raise ValueError("the prior's mean must be finite")
        if self._is_correlated:
            if np.ndim(self.scale):
                raise ValueError("with a covariance matrix, scale must be a single number")
            object.__setattr__(self, "covariance", self._correlations.matrix)
        elif self.covariance is not None and not np.all(np.asarray(self.covariance) > 0):
            raise ValueError("the variances in covariance must be positive")

    @classmethod
    def from_samples(cls, past: Any) -> Self:
        """The mean and maximum-likelihood covariance of samples along the first axis of `past`.

        Where they are too few to fix the correlations, only their variances are kept.
        """
        past = checked_samples(past)
        mean = past.mean(axis=0)
        deviations = (past - mean).reshape(len(past), -1)
        count, unknowns = deviations.shape
        if 1 < unknowns < count and np.linalg.matrix_rank(deviations) == unknowns:
            return cls(mean, deviations.T @ deviations / count)
        return cls(mean, past.var(axis=0).ravel() if past.ndim > 1 else past.var())

    def penalty(self, grid: Grid) -> Penalty:
        mean = np.broadcast_to(grid.fitted(self.mean, "the prior's mean") / grid.unit, grid.shape)
        mean = grid.array(np.ascontiguousarray(mean))
        if self._is_correlated:
            return _Correlated(grid, self._correlations, (grid.unit / self.scale) ** 2, mean)
        factor, deviations = self._factor_and_deviations(grid)
        squares = Squares(grid, factor, (grid.unit / deviations) ** 2)
        squares.centre = squares.innovations(mean)
        return squares

    def _draw(self, grid: Grid, rng: np.random.Generator) -> Array:
        self.penalty(grid)  # checks the sizes
        if self._is_correlated:
            draw = self.scale * self._correlations.colour(rng.standard_normal(grid.size))
        else:
            factor, deviations = self._factor_and_deviations(grid)
            draw = undo(factor, deviations * rng.standard_normal(factor.range_shape))
        return grid.fitted(self.mean, "the prior's mean") + draw.reshape(grid.shape)

    def _factor_and_deviations(self, grid: Grid) -> tuple[Any, Array]:
        if self.precision_factor is not None:
            factor = as_operator(self.precision_factor)
            return factor, Grid(factor.range_shape).fitted(self.scale, "scale")
        variances = grid.fitted(1 if self.covariance is None else self.covariance, "covariance")
        return Identity(grid.shape), grid.fitted(self.scale, "scale") * np.sqrt(variances)

    @property
    def _is_correlated(self) -> bool:
        return np.ndim(self.covariance) > 1

    @cached_property
    def _correlations(self) -> Covariance:
        return Covariance(self.covariance)


class _Correlated(Quadratic):
    """``factor * (x - mean)' inv(C) (x - mean) / 2``."""

    def __init__(self, grid: Grid, covariance: Covariance, factor: float, mean: Array) -> None:
        if covariance.matrix.shape[0] != grid.size:
            shape = covariance.matrix.shape
            raise ValueError(f"the prior's covariance has shape {shape}, but {grid.described()}")
        self.grid, self.covariance, self.factor, self.mean = grid, covariance, factor, mean

    def add(self, x: Array, gradient: Array) -> float:
        return self.add_product(x - self.mean, gradient)

    def add_product(self, v: Array, out: Array) -> float:
        product = self.factor * self.covariance.solve(v.ravel().astype(float))
        out += product.reshape(out.shape)
        return float(product @ v.ravel()) / 2

    def perturbation(self, rng: Any) -> Array:
        draw = self.covariance.solve(self.covariance.colour(rng.standard_normal(self.grid.size)))
        return self.grid.array(self.factor**0.5 * draw.reshape(self.grid.shape))

    def terms(self) -> list[tuple[Any, Array]]:
        return [(self.covariance.whitener, self.factor)]

    def log_determinant(self) -> tuple[float, int]:
        return self.grid.size * np.log(self.factor) - self.covariance.log_determinant, 0
