"""A `scipy.stats` distribution as something to minimise, for noise laws and priors alike."""

from functools import cached_property
from typing import Any

import numpy as np

from ._kernels import Cpu
from ._typing import Array, Shape

_STEP = 0.01  # the spacing of nodes near the median, in widths; it rounds a kink off this finely
_REACH = 1e9  # the last node, in widths from the median
_EDGE_GAP = 1e-3  # the last node's distance from an edge of the support, relative to the median's
_HIGHEST_COST = 1e12
_QUANTILES = (np.arange(2000) + 0.5) / 2000


class Density:
    """A continuous distribution on the line: frozen, new-style, or a family with no shapes.

    `log_pdf` is exact. `cost` is its negative made fit for a solver, and several times faster:
    a quadratic spline, which is continuously differentiable, convex if the density is
    log-concave, and finite outside the support, where it rises steeply.
    """

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution = _frozen(distribution)
        self._classic = hasattr(distribution, "ppf")
        quartiles = [self.quantile(level) for level in (0.25, 0.5, 0.75)]
        if np.shape(quartiles) != (3,) or not quartiles[0] < quartiles[2]:
            raise ValueError("the distribution needs valid parameters, each a single number")
        self.median = float(quartiles[1])
        #: The deviation of a Gaussian with the same quartiles.
        self.width = float(quartiles[2] - quartiles[0]) / 1.3489795003921634
        self.support = tuple(float(edge) for edge in distribution.support())

    def __repr__(self) -> str:
        if not self._classic:
            return " ".join(str(self.distribution).split())
        frozen = self.distribution
        arguments = [*map(str, frozen.args), *(f"{k}={v}" for k, v in frozen.kwds.items())]
        return f"{frozen.dist.name}({', '.join(arguments)})"

    def log_pdf(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.distribution.logpdf(x)

    def score(self, x: Array) -> Array:
        """The derivative of `log_pdf`, by a central difference that stays inside the support."""
        room = np.minimum(x - self.support[0], self.support[1] - x)
        step = 1e-5 * np.minimum(self.width + np.abs(x - self.median), room)
        above, below = x + step, x - step
        return (self.log_pdf(above) - self.log_pdf(below)) / (above - below)

    def log_survival(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return (self.distribution.logsf if self._classic else self.distribution.logccdf)(x)

    def quantile(self, level: Array) -> Array:
        return (self.distribution.ppf if self._classic else self.distribution.icdf)(level)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        if self._classic:
            return self.distribution.rvs(size=shape, random_state=rng)
        return self.distribution.sample(shape, rng=rng)

    def cost(self, x: Array) -> tuple[Array, Array]:
        """``-log_pdf(x)`` as a smooth, finite function, and its derivative."""
        return self._cost(x)

    def tail_cost(self, x: Array) -> tuple[Array, Array]:
        """``-log_survival(x)`` as a smooth, finite function, and its derivative."""
        return self._tail_cost(x)

    @cached_property
    def moments(self) -> tuple[float, float]:
        """Mean and deviation or, where the tails are too heavy for them, median and width."""
        mean, variance = self.distribution.mean(), self._variance()
        if np.isfinite(mean) and np.isfinite(variance):
            return float(mean), float(np.sqrt(variance))
        return self.median, self.width

    @cached_property
    def information(self) -> float:
        """The Fisher information about a shift, kept moderate where that is infinite or zero."""
        _, slope = self.cost(self.quantile(_QUANTILES))
        return _moderate(np.mean(slope**2), self.moments[1])

    @cached_property
    def scale_information(self) -> float:
        """The same about the logarithm of a stretch."""
        x = self.quantile(_QUANTILES)
        mean, deviation = self.moments
        relative = deviation / np.hypot(mean, deviation)
        return _moderate(np.mean((x * self.cost(x)[1] - 1) ** 2), relative, least=0.1)

    def _variance(self) -> float:
        return self.distribution.var() if self._classic else self.distribution.variance()

    @cached_property
    def _cost(self) -> _Spline:
        walls = tuple(np.isfinite(self.support))
        return _Spline(self._nodes, -self.log_pdf(self._nodes), self.width, walls)

    @cached_property
    def _tail_cost(self) -> _Spline:
        # Mirrored further down, so that the cost levels off below a bounded support.
        nodes = np.append(2 * self._nodes[0] - self._nodes[150:0:-1], self._nodes)
        walls = (False, np.isfinite(self.support[1]))
        return _Spline(nodes, -self.log_survival(nodes), self.width, walls)

    @cached_property
    def _nodes(self) -> Array:
        """Evenly spaced near the median, geometrically in the tails and towards any edge."""
        reach = self.width * np.sinh(np.arange(_STEP, np.arcsinh(_REACH), _STEP))
        sides = []
        for edge in self.support:
            room = abs(edge - self.median)
            kept = reach[reach * _EDGE_GAP < room]
            sides.append(kept / (1 + kept / room))
        return np.unique(self.median + np.concatenate([-sides[0], [0], sides[1]]))


class _Spline:
    """The function whose derivative joins the secants of ``(nodes, values)`` by straight lines.

    Past the last secant it continues as a parabola: on a side with a wall, a steep one.
    """

    def __init__(self, nodes: Array, values: Array, width: float, walls: tuple[Any, ...]) -> None:
        # Just short of underflow, a logarithm taken of the density itself is ragged.
        ragged = np.isposinf(values[[0, -1]]).any() and values[np.isfinite(values)].max() < 750
        usable = np.abs(values) < (700 if ragged else _HIGHEST_COST)
        nodes, values = nodes[usable], values[usable]
        self.knots = knots = (nodes[1:] + nodes[:-1]) / 2
        slopes = np.diff(values) / np.diff(nodes)
        bends = np.diff(slopes) / np.diff(knots)
        levels = np.empty_like(knots)
        anchor = np.argmin(np.abs(values[:-1]) + np.abs(slopes) * width)
        # Summed outwards from the anchor, so that huge tails do not swamp the core.
        steps = np.diff(knots) * (slopes[1:] + slopes[:-1]) / 2
        levels[anchor:] = np.append(0, np.cumsum(steps[anchor:]))
        levels[:anchor] = -np.cumsum(steps[:anchor][::-1])[::-1]
        levels += (values[anchor] + values[anchor + 1]) / 2
        ends = [
            max(bends[end], (_STEP * width) ** -2, abs(slopes[end]) / (_EDGE_GAP * width))
            if wall
            else max(bends[end], 0)
            for end, wall in zip((0, -1), walls, strict=True)
        ]
        self.pieces = np.column_stack(
            [
                np.append(knots[0], knots),
                np.append(levels[0], levels),
                np.append(slopes[0], slopes),
                np.concatenate([ends[:1], bends, ends[1:]]),
            ]
        )

    def __call__(self, x: Array) -> tuple[Array, Array]:
        return Cpu().parabolas(self.knots, self.pieces, x)


def _moderate(information: float, deviation: float, least: float = 1.0) -> float:
    return float(np.clip(information, least / deviation**2, 30 / deviation**2))


def _frozen(distribution: Any) -> Any:
    import scipy.stats  # slow to load, and most solves have no use for it

    if isinstance(distribution, scipy.stats.rv_continuous) and distribution.numargs == 0:
        return distribution()
    if type(distribution) is getattr(scipy.stats, "Normal", None):
        # SciPy 1.17 unpickles this class as the standard normal, whatever its parameters.
        return scipy.stats.norm(distribution.mu, distribution.sigma)
    classic = isinstance(getattr(distribution, "dist", None), scipy.stats.rv_continuous)
    modern = hasattr(distribution, "icdf") and not isinstance(distribution, type)
    if classic or (
        modern and not np.any(getattr(distribution, "pmf", np.isnan)(distribution.median()))
    ):
        return distribution
    raise TypeError(
        "expected a continuous scipy.stats distribution with its shape parameters given, "
        f"such as scipy.stats.t(4), not {distribution!r}"
    )
