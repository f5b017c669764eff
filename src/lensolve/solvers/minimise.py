"""Minimisation within bounds, by projected L-BFGS over a preconditioner."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from math import inf, isfinite, sqrt
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._kernels import Cpu
from .._typing import Array
from .convergence import Solution

#: Returns the value at its first argument, and writes the gradient to its second.
Objective = Callable[[Array, Array], float]

_BACKTRACKS = 6
_MARGIN = 0.7  # for the error in estimating the error
_IMPERCEPTIBLE = 0.5  # in an objective that is a log-density
_RESTARTS = 6
_HOLD_EVERY = 3  # iterations between tellings of which samples are at a bound
_SMALL = 50_000  # unknowns up to which a long memory costs nothing that matters


class Metric(Protocol):
    """An approximate inverse of the Hessian."""

    def hold(self, free: Array | None) -> None: ...
    def apply(self, v: Array, out: Array) -> Array: ...


@dataclass(frozen=True)
class Stop:
    """When to stop: once both estimates of what remains are small, or at `max_iterations`."""

    #: Of the distance to the minimum inside `frame`, relative to the variation of x there.
    rtol: float
    #: Of the objective's height above its minimum.
    excess: float = inf
    max_iterations: int = 5000
    frame: Any = ...


class _Pair(NamedTuple):
    step: Array
    change: Array  # of the gradient over that step
    overlap: float


def minimise(
    objective: Objective,
    x: Array,
    metric_at: Callable[[Array], Metric],
    bounds: tuple[Any, Any],
    stop: Stop,
    device: Cpu,
    keep: float = 0.0,
) -> Solution:
    """Descend from `x`, which is overwritten and must lie within `bounds`.

    `metric_at` is called again, ever more rarely, as x moves on. If the objective is steep near
    the lower bound, each step should `keep` a share of each sample's height above it.
    """
    search = _Search(objective, x, bounds, keep, device)
    progress = _Progress(stop, device)
    metric, rebuild = metric_at(x), 12
    for iteration in range(stop.max_iterations):
        if iteration == rebuild:
            del metric  # frees its arrays before the next one's are made
            metric, rebuild = metric_at(search.x), 3 * iteration
            search.held = False
        if iteration % _HOLD_EVERY == 0:
            search.tell(metric)
        taken, scale = search.advance(metric), search.scale
        for _ in range(_RESTARTS):
            if taken is not None:
                break
            search.restart(metric)
            taken = search.advance(metric)
        if taken is None:
            search.scale = scale
            blocked = search.direction(metric)
            return Solution(search.x, progress.is_negligible(search.x, blocked), iteration)
        if progress.is_done(search.x, *taken):
            return Solution(search.x, True, iteration + 1)
    return Solution(search.x, False, stop.max_iterations)


class _Search:
    """The current point, and what the last few steps showed of the curvature."""

    def __init__(
        self, objective: Objective, x: Array, bounds: tuple[Any, Any], keep: float, device: Cpu
    ) -> None:
        self.objective, self.bounds, self.keep, self.device = objective, bounds, keep, device
        self.x, self.gradient = x, device.xp.empty_like(x)
        self.value = objective(x, self.gradient)
        if not isfinite(self.value):
            raise ValueError("the model is not finite at the starting point; pass another x0")
        bounded = any(np.isfinite(bound).any() for bound in bounds)
        self.free = device.xp.empty(x.shape, bool) if bounded else None
        self._find_free()
        #: Whether the metric was last told of any sample at a bound.
        self.held = False
        self.pairs: deque[_Pair] = deque()
        self.memory = 8 if x.size <= _SMALL else 2
        self.scale = 0.5

    def tell(self, metric: Metric) -> None:
        held = self.free is not None and not bool(self.free.all())
        if held or self.held:
            metric.hold(self.free if held else None)
        self.held = held

    def restart(self, metric: Metric) -> None:
        """Go on with no memory and a shorter reach, at which bounds bend the step less."""
        self.scale *= 0.5 if self.pairs else 0.03
        self.pairs.clear()
        self.tell(metric)

    def direction(self, metric: Metric) -> Array:
        """The approximate inverse Hessian times the gradient, among the free samples."""
        device = self.device
        direction = self._on_free(self.gradient, device.xp.empty_like(self.x))
        shares = []
        for pair in reversed(self.pairs):
            shares.append(device.dot(pair.step, direction) / pair.overlap)
            device.axpby(-shares[-1], pair.change, 1.0, direction)
        metric.apply(self._on_free(direction), direction)
        self._on_free(direction)
        scale = self.scale
        for pair, share in zip(self.pairs, reversed(shares), strict=True):
            back = scale * device.dot(pair.change, direction) / pair.overlap
            device.axpby(share - back, pair.step, scale, direction)
            scale = 1.0
        return (
            self._on_free(direction) if self.pairs else device.axpby(scale, direction, 0, direction)
        )

    def advance(self, metric: Metric) -> tuple[Array, float] | None:
        """Take a step downhill, and return it with the decrease; None if none can be found."""
        device, step = self.device, self.direction(metric)
        if len(self.pairs) == self.memory:
            self.pairs.popleft()
        x, gradient = device.xp.empty_like(step), device.xp.empty_like(step)
        noise = 10 * float(np.finfo(step.dtype).eps) * (abs(self.value) + step.size)
        shrink, length = -1.0, 1.0
        for _ in range(_BACKTRACKS):
            device.bounded_step(self.x, shrink, step, *self.bounds, self.keep, x)
            before = device.dot(step, self.gradient)
            if not before < 0:
                return None
            value = self.objective(x, gradient)
            after = device.dot(step, gradient)
            # Near the minimum the values drown in rounding, while the slopes still tell.
            if value < self.value + 1e-4 * before or (
                value < self.value + noise and after < -0.8 * before
            ):
                break
            shrink = min(max(before / (before - after), 0.1), 0.5) if after > before else 0.1
            length *= shrink
        else:
            return None
        change = device.axpby(1.0, gradient, -1.0, self.gradient)
        self._on_free(change)
        device.axpby(1.0, x, 0.0, self.x)  # the caller holds on to its array in any case
        self.gradient, self.value = gradient, value
        self._find_free()
        best = before / (before - after) if after > before else inf
        self.scale *= sqrt(min(max(length * best, 0.1), 4.0))
        if after > before:
            self.pairs.append(_Pair(step, change, after - before))
        return step, max(-(before + after) / 2, 0.0)

    def _find_free(self) -> None:
        if self.free is not None:
            self.device.find_free(self.x, self.gradient, *self.bounds, self.free)

    def _on_free(self, v: Array, out: Array | None = None) -> Array:
        if self.free is not None:
            return self.device.select(v, self.free, v if out is None else out)
        return v if out is None else self.device.axpby(1.0, v, 0.0, out)


class _Progress:
    """Extrapolates the steps so far, as a geometric series, to what is still to come."""

    def __init__(self, stop: Stop, device: Cpu) -> None:
        self.stop, self.device = stop, device
        self.lengths: list[float] = []
        self.decreases: list[float] = []
        self.allowed = inf

    def is_done(self, x: Array, step: Array, decrease: float) -> bool:
        self.decreases.append(decrease)
        self.lengths.append(self._norm(step) if self.stop.rtol < inf else 0.0)
        distance, excess = _remainder(self.lengths), _remainder(self.decreases)
        # Where the rest of the way is lost in the noise, a pedestal may count toward the norm.
        plain = excess < _IMPERCEPTIBLE
        if excess > self.stop.excess or (distance > 2 * self.allowed and not plain):
            return False
        if distance < inf and self.stop.rtol < inf:
            self.allowed = _MARGIN * self.stop.rtol * self._norm(x) if plain else self._allowed(x)
        return distance < self.allowed

    def is_negligible(self, x: Array, step: Array) -> bool:
        """Whether a step that rounding prevents was too short to matter."""
        return self._norm(step) <= 0.1 * self._allowed(x)

    def _allowed(self, x: Array) -> float:
        return _MARGIN * self.stop.rtol * variation(x[self.stop.frame], self.device)

    def _norm(self, x: Array) -> float:
        inside = self.device.xp.ascontiguousarray(x[self.stop.frame])
        return sqrt(self.device.dot(inside, inside))


def variation(x: Array, device: Cpu) -> float:
    """What a tolerance is relative to: a pedestal must not loosen it, nor flatness make it 0."""
    x = device.xp.ascontiguousarray(x)
    squares = device.dot(x, x)
    return sqrt(max(squares - float(x.sum(dtype=float)) ** 2 / x.size, 1e-3 * squares, 1e-60))


def _remainder(terms: list[float]) -> float:
    """The sum of the terms to come. The window grows, so that a slow tail is seen as one."""
    window = max(3, len(terms) // 5)
    if len(terms) < 2 * window:
        return inf
    earlier, latest = sum(terms[-2 * window : -window]), sum(terms[-window:])
    # A quick fall over the first few steps may hide a slow tail.
    least = max(0.3, 1.05 - 0.15 * window)
    ratio = min(max(latest / earlier, least), 0.9) if earlier else 0.9
    return latest * ratio / (1 - ratio)
