"""Markov priors: each sample is the mean of its neighbours plus an innovation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..operators import Operator
from .fitting import Calibration
from .penalty import Grid, Penalty, Squares
from .prior import InnovationPrior, Prior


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

    def estimated(self, data: Calibration) -> Prior:
        given = None if self.scale is None else [self.scale]
        if np.ndim(self.scale) or (found := data.spectrum((2,), given, with_noise=True)) is None:
            return super().estimated(data)
        prior = self if given else self.with_scale(float(found[0]))
        return data.by_evidence(prior, free_scale=not given, near=True)

    def penalty(self, grid: Grid) -> Penalty:
        return Squares(grid, self.factor(grid), (grid.unit / grid.fitted(self.scale, "scale")) ** 2)
