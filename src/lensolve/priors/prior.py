"""What every prior offers."""

import copy
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from .._density import Density
from .._typing import Array, Shape
from ..operators import Identity, Operator
from ..operators.boundaries import checked_boundary
from .factors import undo
from .fitting import Calibration, Scene
from .penalty import Grid, Innovations, Penalty


class Prior(ABC):
    """A distribution of scenes. It holds no grid, so one object serves every shape."""

    #: What the prior's deviations are proportional to; None has it estimated.
    scale: Any = 1.0
    #: Whether that is true of its whole density, so that a sampler may change it.
    scalable: ClassVar[bool] = True
    #: Whether it follows the scene from place to place, by `adapted`.
    adaptive: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.scale is None:
            return
        if np.ndim(self.scale) and np.ptp(self.scale) == 0:
            object.__setattr__(self, "scale", np.ravel(self.scale)[0])
        scale = np.array(self.scale, float)
        if not np.all(np.isfinite(scale) & (scale > 0)):
            raise ValueError(
                f"{type(self).__name__}'s scale must be positive and finite, or None to "
                f"estimate it, not {scale.min():g}"
            )
        object.__setattr__(self, "scale", scale if scale.ndim else float(scale))

    @property
    def unknown(self) -> tuple[str, ...]:
        """The names of the parameters still to be estimated."""
        return ("scale",) if self.scale is None else ()

    @abstractmethod
    def penalty(self, grid: Grid) -> Penalty:
        """The prior on a grid, for a solver."""

    def estimated(self, data: Calibration) -> Prior:
        """The prior with its unknown parameters filled in."""
        if self.scale is not None:
            return data.by_evidence(self, free_scale=False, near=True)
        return data.by_evidence(self, free_scale=True, near=False)

    def adapted(self, scene: Scene) -> Penalty:
        """The penalty whose minimum is the estimate. It may move the `scene` toward that."""
        return self.penalty(scene.grid)

    def log_density(self, x: Any, boundary: str = "zero") -> float:
        """The normalised log-density of a scene. It is 0 along modes that the prior leaves free."""
        x = np.array(x, float, order="C", ndmin=1)
        return self.penalty(self._grid(x.shape, boundary)).log_density(x)

    def sample(self, shape: Any, rng: Any = None, boundary: str = "zero") -> Array:
        """One scene drawn from the prior, with no part along modes that it leaves free."""
        shape = tuple(map(int, np.atleast_1d(shape)))
        return self._draw(self._grid(shape, boundary), np.random.default_rng(rng))

    def with_scale(self, scale: Any) -> Self:
        """The same prior at another scale."""
        other = copy.copy(self)
        object.__setattr__(other, "scale", scale)
        return other

    def describe(self) -> dict[str, Any]:
        """The prior's name and parameters, fit for JSON. An array is given by its shape."""
        public = {k: _summary(v) for k, v in vars(self).items() if k[0] != "_" and v is not None}
        return {"name": type(self).__name__} | public

    def _draw(self, grid: Grid, rng: np.random.Generator) -> Array:
        raise NotImplementedError(f"{type(self).__name__} does not say how to draw from it")

    def _grid(self, shape: Shape, boundary: str) -> Grid:
        if self.scale is None:
            raise ValueError(
                f"{type(self).__name__} needs a scale for this; give one, or take the prior "
                "with its estimates filled in from a result's `prior`"
            )
        return Grid(shape, checked_boundary(boundary))


class InnovationPrior(Prior):
    """The innovations ``R x / scale`` are independent, each with `distribution`.

    A prior of your own sets `distribution` (a continuous one of `scipy.stats`) and may override
    `factor`, which is R.
    """

    distribution: Any

    def factor(self, grid: Grid) -> Operator:
        return Identity(grid.shape, grid.dtype)

    def penalty(self, grid: Grid) -> Penalty:
        if np.ndim(self.scale):
            raise ValueError(f"{type(self).__name__}'s scale must be a single number")
        return Innovations(grid, self.factor(grid), self._density, self.scale)

    @cached_property
    def _density(self) -> Density:
        return Density(self.distribution)

    def _draw(self, grid: Grid, rng: np.random.Generator) -> Array:
        innovations = self.scale * self._density.draw(grid.shape, rng)
        return undo(self.factor(grid), innovations).reshape(grid.shape)


def _summary(value: Any) -> Any:
    if isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple):
        return [_summary(item) for item in value]
    if hasattr(value, "shape"):
        return {"shape": list(value.shape)}
    return repr(Density(value)) if hasattr(value, "logpdf") else str(value)
