"""The default prior: smoothness of fitted orders, with a variance for each innovation."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from ..._typing import Array
from ..fitting import Calibration, Scene
from ..penalty import Grid
from ..prior import Prior
from .baseline import Baseline
from .roughness import Roughness
from .variances import infer_variances

_ORDERS = 4


@dataclass(frozen=True)
class Hierarchical(Prior):
    """Innovations of four orders, whose variances share a factor v that changes over the scene.

        -2 log p(x | v) = sum(((x - baseline)²/s0² + |Dx|²/s1² + (Lx)²/s2² + |DLx|²/s3²) / v)

    L is the `Laplacian`, and D takes differences of neighbours, scaled so that ``D'D = L``.
    The `deviations` s0 to s3 set the spectrum: inf drops an order, and None has them estimated.
    v and a slowly varying baseline are inferred with the scene, so that edges and stars get the
    freedom that they need. `scale` multiplies the deviations once v is known. `noise_level` is
    the noise's typical deviation in units of x, from which the neighbourhoods that share a
    variance are sized; None takes it from the data.
    """

    deviations: tuple[float, ...] | None = None
    scale: Any = 1.0
    noise_level: float | None = None

    #: The orders among which an estimate chooses.
    orders: ClassVar[tuple[int, ...]] = (0, 1, 2, 3)
    adaptive, scalable = True, False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scale is None:
            object.__setattr__(self, "scale", 1.0)
        if self.noise_level is not None and not 0 < self.noise_level < np.inf:
            raise ValueError(f"noise_level must be positive or None, not {self.noise_level!r}")
        if self.deviations is not None:
            values = np.array(self.deviations, float)
            if values.shape != (_ORDERS,) or not values.min() > 0 or np.isinf(values).all():
                raise ValueError(
                    f"deviations must be {_ORDERS} positive numbers, not all inf, or None to "
                    f"estimate them, not {self.deviations!r}"
                )
            object.__setattr__(self, "deviations", tuple(values.tolist()))

    @property
    def unknown(self) -> tuple[str, ...]:
        return ("deviations",) if self.deviations is None else ()

    def estimated(self, data: Calibration) -> Prior:
        prior = replace(self, noise_level=self.noise_level or data.noise_level())
        if self.deviations is not None:
            return prior
        orders, found = self.orders, data.spectrum(self.orders, None, with_noise=False)
        if found is None:  # then one order is fitted, by its scale
            orders = (min(max(orders), 2),)
            single = prior._with_deviations(orders, 1.0).with_scale(data.spread())
            found = data.by_evidence(single, free_scale=True, near=False).scale
        return prior._with_deviations(orders, found)

    def adapted(self, scene: Scene) -> Roughness:
        assert self.noise_level is not None
        plain = self.with_scale(1.0).penalty(scene.grid)
        return infer_variances(scene, plain, self.noise_level / scene.grid.unit, self.scale)

    def _with_deviations(self, orders: tuple[int, ...], values: Any) -> Hierarchical:
        deviations = np.full(_ORDERS, np.inf)
        deviations[list(orders)] = values
        return replace(self, deviations=tuple(deviations))

    def penalty(
        self, grid: Grid, weight: Array = None, baseline: Baseline | None = None
    ) -> Roughness:
        """The prior given ``weight = 1 / v`` and the baseline, by default 1 and 0."""
        if self.deviations is None:
            raise ValueError(
                f"{type(self).__name__} needs deviations for this; give them, or take the prior "
                "with its estimates filled in from a result's `prior`"
            )
        if weight is None:
            weight = grid.device.xp.ones(grid.shape, grid.dtype)
        precisions = tuple((grid.unit / (self.scale * s)) ** 2 for s in self.deviations)
        return Roughness(grid, precisions, weight, baseline)

    def log_density(self, x: Any, boundary: str = "zero", variances: Any = 1.0) -> float:
        """``log p(x | v)`` about a baseline of zero, up to a constant of the variances v."""
        x = np.array(x, float, order="C", ndmin=1)
        grid = self._grid(x.shape, boundary)
        return -self.penalty(grid, np.ones(x.shape) / grid.fitted(variances, "variances")).value(x)

    def _draw(self, grid: Grid, rng: np.random.Generator) -> Array:
        raise ValueError(
            f"{type(self).__name__} leaves the local level of its variances free, so it cannot be "
            "drawn from; Autoregressive(scipy.stats.t(3)) is a proper prior of the same kind"
        )


@dataclass(frozen=True)
class Edges(Hierarchical):
    """`Hierarchical` with differences alone: flat regions between sharp edges."""

    orders = (1,)


@dataclass(frozen=True)
class Points(Hierarchical):
    """`Hierarchical` with order 0 alone: point sources on a smooth baseline."""

    orders = (0,)
