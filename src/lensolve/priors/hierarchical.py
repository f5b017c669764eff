"""The default prior: smoothness of fitted orders, with a variance for each innovation."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy.sparse

from .._typing import Array, Shape
from .factors import laplacian_eigenvalues
from .penalty import Grid, Quadratic
from .prior import Prior

_ORDERS = 4


class Baseline(NamedTuple):
    values: Array
    #: They are a spline whose knots are ``2 ** level`` samples apart.
    level: int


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

    @property
    def has_baseline(self) -> bool:
        return self.deviations is not None and self.deviations[0] < np.inf

    def penalty(
        self, grid: Grid, weight: Array = None, baseline: Baseline | None = None, lift: Array = None
    ) -> "Roughness":
        """The prior given ``weight = 1 / v`` and the baseline, by default 1 and 0.

        A `lift` adds ``-sum(lift * x)``.
        """
        if self.deviations is None:
            raise ValueError(
                f"{type(self).__name__} needs deviations for this; give them, or take the prior "
                "with its estimates filled in from a result's `prior`"
            )
        if weight is None:
            weight = grid.device.xp.ones(grid.shape, grid.dtype)
        precisions = tuple((grid.unit / (self.scale * s)) ** 2 for s in self.deviations)
        return Roughness(grid, precisions, weight, baseline, lift)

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


class Roughness(Quadratic):
    """`Hierarchical` given its variances: ``P = c0 Q + c1 D'QD + L (c2 Q + c3 D'QD) L``."""

    def __init__(
        self,
        grid: Grid,
        precisions: tuple[float, ...],
        weight: Array,
        baseline: Baseline | None,
        lift: Array,
    ) -> None:
        self.grid, self.precisions, self.weight = grid, precisions, weight
        self.baseline, self.lift = baseline if precisions[0] else None, lift
        self._laplacian = grid.laplacian()
        self._wraps = grid.boundary in ("open", "periodic")
        self._link = 1 / (2 * len(grid.shape))

    def on(self, grid: Grid) -> "Roughness":
        """The same in another precision."""
        weight, baseline = grid.array(self.weight), self.baseline
        baseline = baseline and baseline._replace(values=grid.array(baseline.values))
        lift = None if self.lift is None else grid.array(self.lift)
        return Roughness(grid, self.precisions, weight, baseline, lift)

    def add(self, x: Array, gradient: Array) -> float:
        value = self._add_about(self._centre, x, gradient)
        if self.lift is None:
            return value
        self.grid.device.axpby(-1.0, self.lift, 1.0, gradient)
        return value - self.grid.device.dot(self.lift, x)

    def add_product(self, v: Array, out: Array) -> float:
        return self._add_about(None, v, out)

    def energy(self, x: Array) -> Array:
        """The squared innovations at each sample, whose expectation is v under the prior."""
        device, total = self.grid.device, self.grid.device.xp.zeros_like(x)
        device.add_squares(x, self._centre, self._pair(0), total)
        if any(self.precisions[2:]):
            device.add_squares(self._laplacian.apply(x), None, self._pair(2), total)
        return total

    def perturbation(self, rng: Any) -> Array:
        xp, grid, draws = self.grid.device.xp, self.grid, []
        for own, linked in (self.precisions[:2], self.precisions[2:]):
            draw = xp.zeros(grid.shape, grid.dtype)
            if own:
                draw += rng.standard_normal(grid.shape, grid.dtype) * xp.sqrt(own * self.weight)
            for axis in range(len(grid.shape) if linked else 0):
                white = rng.standard_normal(grid.shape, grid.dtype)
                flux = white * xp.sqrt(linked * self._link_weights(axis))
                draw += xp.roll(flux, 1, axis) - flux
            draws.append(draw)
        return draws[0] + self._laplacian.apply(draws[1])

    def spectrum(self, shape: Shape) -> Array:
        eigenvalues = self._laplacian.spectrum(shape)
        c0, c1, c2, c3 = self.precisions
        return c0 + eigenvalues * (c1 + eigenvalues * (c2 + eigenvalues * c3))

    def terms(self) -> list[tuple[Any, Array]]:
        index = np.arange(self.grid.size).reshape(self.grid.shape)
        identity = scipy.sparse.eye_array(index.size, format="csr")
        terms = []
        for order, field in ((0, identity), (2, self._laplacian.tosparse())):
            own, linked = self.precisions[order : order + 2]
            terms.append((field, own * self.weight))
            for axis in range(index.ndim):
                following = np.arange(index.shape[axis]) + 1
                ahead = index.take(following, axis, mode="wrap" if self._wraps else "clip")
                terms.append((field[ahead.ravel()] - field, linked * self._link_weights(axis)))
        return terms

    def log_determinant(self) -> tuple[float, int]:
        """An approximation: that of the local spectrum at each sample."""
        eigenvalues = laplacian_eigenvalues(self.grid.shape, self.grid.boundary)
        spectrum: Array = np.polynomial.polynomial.polyval(eigenvalues, self.precisions)
        positive = spectrum[spectrum > 0]
        mean_log = float(self.grid.device.xp.log(self.weight).mean(dtype=float))
        return np.log(positive).sum() + positive.size * mean_log, spectrum.size - positive.size

    @property
    def _centre(self) -> Array:
        return self.baseline and self.baseline.values

    def _add_about(self, centre: Array, x: Array, out: Array) -> float:
        device, twice = self.grid.device, 0.0
        if any(self.precisions[:2]):
            twice += device.roughness(x, centre, self.weight, self._pair(0), out, add=True)
        if any(self.precisions[2:]):
            bends, work = self._laplacian.apply(x), device.xp.empty_like(x)
            twice += device.roughness(bends, None, self.weight, self._pair(2), work, add=False)
            self._laplacian.add(work, out)
        return twice / 2

    def _pair(self, order: int) -> tuple[float, float, str]:
        """The kernels' arguments for this order and the next."""
        own, linked = self.precisions[order : order + 2]
        return own, linked * self._link, "periodic" if self._wraps else "reflect"

    def _link_weights(self, axis: int) -> Array:
        following = self.grid.device.xp.roll(self.weight, -1, axis)
        links = (self.weight + following) * (self._link / 2)
        if not self._wraps:
            links.swapaxes(0, axis)[-1] = 0
        return links
