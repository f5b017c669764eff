"""Markov priors: each sample is the mean of its neighbours plus an innovation."""

from dataclasses import dataclass
from typing import Any

from ..operators import Operator
from .penalty import Grid, Penalty, Squares
from .prior import InnovationPrior


@dataclass(frozen=True, eq=False)
class Autoregressive(InnovationPrior):
    """``p(x) = q(L x / scale) |det(L / scale)|``, with L the `Laplacian`.

    `distribution` is q, any continuous one of `scipy.stats`. A `scale` of None is estimated.
    """

    distribution: Any
    scale: Any = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "distribution", self._density.distribution)

    def factor(self, grid: Grid) -> Operator:
        return grid.laplacian()


@dataclass(frozen=True)
class Smoothness(InnovationPrior):
    """Gaussian innovations ``L x`` of deviation `scale`: a number, a map, or None to estimate."""

    scale: Any = None

    @property
    def distribution(self) -> Any:
        import scipy.stats  # slow to load, and only draws need it

        return scipy.stats.norm

    def factor(self, grid: Grid) -> Operator:
        return grid.laplacian()

    def penalty(self, grid: Grid) -> Penalty:
        return Squares(grid, self.factor(grid), (grid.unit / grid.fitted(self.scale, "scale")) ** 2)
