"""Minimisation within bounds, by projected L-BFGS over a preconditioner."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from math import inf, isfinite, sqrt
from operator import mul
from typing import Any, Protocol

import numpy as np

from .._errors import DataError
from .._kernels import Cpu
from .._kernels.cpu import Terms
from .._typing import Array
from .convergence import Solution
from .stopping import Progress, Stop

#: Returns the value at its first argument, and writes the gradient to its second.
Objective = Callable[[Array, Array], float]

_BACKTRACKS = 6
_RESTARTS = 6
_CRAMPED = 0.2  # of the largest scale that the steps have had
_HOLD_EVERY = 3  # iterations between tellings of which samples are at a bound
_SMALL = 50_000  # unknowns up to which a long memory costs nothing that matters


class Metric(Protocol):
    """An approximate inverse of the Hessian."""

    def hold(self, free: Array | None) -> None: ...
    def apply(self, v: Array, out: Array) -> Array: ...


@dataclass(eq=False)
class _Pair:
    step: Array
    change: Array  # of the gradient over that step
    #: The dot products of the step: with its own change and each later one, and with the gradient.
    overlaps: list[float]
    slope: float = 0.0


def minimise(
    objective: Objective,
    x: Array,
    metric_at: Callable[[Array], Metric],
    bounds: tuple[Any, Any],
    stop: Stop,
    device: Cpu,
    keep: float = 0.0,
    rebuild: int = 12,
) -> Solution:
    """Descend from `x`, which is overwritten and must lie within `bounds`.

    `metric_at` is called again at the iteration `rebuild`, and then ever more rarely. If the
    objective is steep near the lower bound, each step should `keep` a share of each sample's
    height above it.
    """
    search = _Search(objective, x, bounds, keep, device)
    progress = Progress(stop, device)
    metric, largest, is_probing = metric_at(x), 0.0, False
    for iteration in range(stop.max_iterations):
        if iteration == rebuild:
            del metric  # frees its arrays before the next one's are made
            metric, rebuild = metric_at(search.x), 3 * iteration
            # One remembered step serves a quick solve, but a slow one may lose its momentum.
            search.held, search.memory = False, max(search.memory, 2)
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
            device.combine(search.direction(metric, blocked := 0 * x), search.free, blocked)
            return Solution(search.x, progress.is_negligible(search.x, blocked), iteration)
        largest = max(largest, search.scale) if iteration >= 3 else search.scale
        is_done = progress.is_done(search.x, *taken)
        if is_done and (is_probing or not stop.rtol or search.scale > _CRAMPED * largest):
            return Solution(search.x, True, iteration + 1)
        # Steps also shrink when the search is in trouble, so a fresh one must confirm the end.
        if is_probing := is_done:
            search.pairs.clear()
            search.scale = largest
    return Solution(search.x, False, stop.max_iterations)


class _Search:
    """The current point, and what the last few steps showed of the curvature."""

    def __init__(
        self, objective: Objective, x: Array, bounds: tuple[Any, Any], keep: float, device: Cpu
    ) -> None:
        self.objective, self.keep, self.device = objective, keep, device
        self.bounds = [device.xp.ascontiguousarray(bound, x.dtype) for bound in bounds]
        self.x, self.gradient = x, device.xp.empty_like(x)
        self.pairs: deque[_Pair] = deque()
        self.value = objective(x, self.gradient)
        if not isfinite(self.value):
            raise DataError("the model is not finite at the starting point; pass another x0")
        bounded = any(np.isfinite(bound).any() for bound in bounds)
        self.free = device.xp.empty(x.shape, bool) if bounded else None
        self._find_free()
        #: Whether the metric was last told of any sample at a bound.
        self.held = False
        self.memory = 8 if x.size <= _SMALL else 1
        self.scale = 0.5
        #: Takes each trial point. It trades places with x, whose first array the caller holds.
        self._trial = device.xp.empty_like(x)

    def tell(self, metric: Metric) -> None:
        held = self.free is not None and not bool(self.free.all())
        if held or self.held:
            metric.hold(self.free if held else None)
        self.held = held

    def restart(self, metric: Metric) -> None:
        """Go on with no memory and a shorter reach, at which bounds bend the step less."""
        self.scale *= 0.03 if not self.pairs else 0.5
        self.pairs.clear()
        self.tell(metric)

    def direction(self, metric: Metric, work: Array) -> Terms:
        """Minus the approximate inverse Hessian times the gradient, to be taken among the free.

        This is the two-loop recursion, with its dot products taken out of the loops.
        """
        pairs, shares = list(self.pairs), [0.0] * len(self.pairs)
        for k, pair in reversed(list(enumerate(pairs))):
            own, *later = pair.overlaps
            shares[k] = (pair.slope - sum(map(mul, later, shares[k + 1 :], strict=False))) / own
        changes = [pair.change for pair in pairs]
        terms = [(-1.0, self.gradient), *zip(shares, changes, strict=True)]
        self.device.combine(terms, self.free, work)
        metric.apply(work, work)
        terms = [(self.scale, work)]
        products = self.device.combine(terms, self.free, None, changes) if pairs else []
        for k, pair in enumerate(pairs):
            earlier = sum(terms[1 + j][0] * pairs[j].overlaps[k - j] for j in range(k))
            terms.append((-shares[k] - (products[k] + earlier) / pair.overlaps[0], pair.step))
        return terms

    def advance(self, metric: Metric) -> tuple[Array, float] | None:
        """Take a step downhill, and return it with the decrease; None if none can be found."""
        device, x, step = self.device, self._trial, self.device.xp.empty_like(self.x)
        terms, length = self.direction(metric, step), 1.0
        is_full = len(self.pairs) == self.memory
        gradient = self.pairs.popleft().change if is_full else device.xp.empty_like(step)
        noise = 10 * float(np.finfo(step.dtype).eps) * (abs(self.value) + step.size)
        for _ in range(_BACKTRACKS):
            before = device.bounded_step(
                self.x, terms, self.free, self.bounds, self.keep, self.gradient, step, x
            )
            terms = []  # frees the steps that have been forgotten
            if not before < 0:
                return None
            value = self.objective(x, gradient)
            if value < self.value + 1e-4 * before:
                break
            after = device.dot(step, gradient)
            # Near the minimum the values drown in rounding, while the slopes still tell.
            if value < self.value + noise and after < -0.8 * before:
                break
            shrink = min(max(before / (before - after), 0.1), 0.5) if after > before else 0.1
            terms, length = [(shrink, step)], length * shrink
        else:
            return None
        self.x, self._trial, self.value = x, self.x, value
        rise = self._remember(step, gradient)
        best = -before / rise if rise > 0 else inf
        self.scale = max(self.scale * sqrt(min(max(length * best, 0.1), 4.0)), 1e-30)
        return step, max(-before - rise / 2, 0.0)

    def _remember(self, step: Array, gradient: Array) -> float:
        """Move on to a new gradient, and return how much the slope along the step has risen."""
        change, self.gradient = self.gradient, gradient
        steps = [pair.step for pair in self.pairs] + [step]
        *overlaps, rise = self.device.combine(
            [(1, gradient), (-1, change)], self.free, change, steps
        )
        if rise > 0:
            for pair, overlap in zip(self.pairs, overlaps, strict=True):
                pair.overlaps.append(overlap)
            self.pairs.append(_Pair(step, change, [rise]))
        self._find_free()
        return rise

    def _find_free(self) -> None:
        steps = [pair.step for pair in self.pairs]
        if self.free is None:
            slopes = self.device.combine([(1, self.gradient)], against=steps)
        else:
            slopes = self.device.find_free(self.x, self.gradient, self.bounds, self.free, steps)
        for pair, slope in zip(self.pairs, slopes, strict=True):
            pair.slope = slope
