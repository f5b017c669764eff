"""What the laws that wrap a `scipy.stats` distribution share."""

from dataclasses import dataclass
from typing import Any

from .._density import Density
from .law import NoiseLaw


@dataclass(frozen=True)
class DistributionLaw(NoiseLaw):
    distribution: Any

    def __post_init__(self) -> None:
        density = Density(self.distribution)
        vars(self).update(_density=density, distribution=density.distribution)

    @property
    def density(self) -> Density:
        return vars(self)["_density"]

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"distribution": repr(self.density)}
