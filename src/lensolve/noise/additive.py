"""Additive noise of any distribution."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._density import Density
from .._typing import Array
from .law import NoiseLaw


@dataclass(frozen=True)
class Additive(NoiseLaw):
    """``reading = mean + scale * error``, with errors from a `scipy.stats` distribution.

    `scale` may be a map, or None to estimate it.
    """

    distribution: Any
    scale: Any = 1.0

    estimable = ("scale",)

    def __post_init__(self) -> None:
        self._settle("scale")
        density = Density(self.distribution)
        vars(self).update(_density=density, distribution=density.distribution)

    @property
    def density(self) -> Density:
        return vars(self)["_density"]

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"distribution": repr(self.density)}

    def log_density(self, data: Array, mean: Array) -> Array:
        return self.density.log_pdf((data - mean) / self.scale) - np.log(self.scale)

    def simulate(self, mean: Array, rng: Any = None) -> Array:
        mean, rng = self._drawing(mean, rng)
        return mean + self.scale * self.density.draw(mean.shape, rng)

    def score(self, data: Array, mean: Array) -> Array:
        return -self.density.score((data - mean) / self.scale) / self.scale

    def moments(self, mean: Array) -> tuple[Array, Array]:
        centre, deviation = self.density.moments
        return mean + self.scale * centre, self.scale * deviation

    def information(self, mean: Array) -> Array:
        return np.broadcast_to(self.density.information / self.scale**2, np.shape(mean))

    def cost(self, data: Array, mean: Array) -> tuple[Array, Array]:
        cost, slope = self.density.cost((data - mean) / self.scale)
        return cost, slope / -self.scale

    def tail_cost(self, level: Array, mean: Array) -> tuple[Array, Array]:
        cost, slope = self.density.tail_cost((level - mean) / self.scale)
        return cost, slope / -self.scale

    def signal(self, data: Array) -> Array:
        return data - self.scale * self.density.moments[0]

    def is_positive(self, probe: Array) -> bool:
        return False
