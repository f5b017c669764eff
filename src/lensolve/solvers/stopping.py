"""When a minimisation has gone far enough."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, sqrt
from typing import Any

import numpy as np

from .._kernels import Cpu
from .._typing import Array

_MARGIN = 0.7  # for the error in estimating the error
_NOTHING = 1e-10  # a sample, in units that bring the data near one
_IMPERCEPTIBLE = 0.5  # in an objective that is a log-density
_MOST_UNDERSTATED = 100.0  # upper bound on (distance to the minimum) / (last step's length)


@dataclass(frozen=True)
class Stop:
    """When to stop: once both estimates of what remains are small, or at `max_iterations`."""

    #: Of the distance to the minimum inside `frame`, relative to the variation of x there; or 0.
    rtol: float
    #: Of the objective's height above its minimum.
    excess: float = inf
    max_iterations: int = 5000
    frame: Any = ...
    #: Stop at once when each of the last two steps has lowered the objective by less than this.
    least_gain: float = 0.0
    #: If given, this alone decides. It is asked of x after every step.
    is_near: Callable[[Array], bool] | None = None


class Displacement:
    """Whether x has moved less than is `allowed` over the last two spans of steps.

    A span is `span` steps, or the share `growth` of all so far if that is more, so that a slow
    tail is seen as one. The allowed distance may differ for each sample of ``x[window]``, and holds
    in the root mean square.
    """

    def __init__(self, x: Array, window: Any, allowed: Array, span: int, growth: float) -> None:
        self.window, self.allowed, self.span, self.growth = window, allowed, span, growth
        self._anchor, self._steps, self._due, self._distance = x[window].copy(), 0, span, inf

    def __call__(self, x: Array) -> bool:
        self._steps += 1
        if self._steps < self._due:
            return False
        self._due += max(int(self.growth * self._steps), self.span)
        moved, self._anchor = self._anchor, x[self.window].copy()
        moved -= self._anchor
        moved /= self.allowed
        before, self._distance = self._distance, sqrt(float((moved * moved).mean()))
        return before + self._distance < 1


class Progress:
    """Extrapolates the steps so far, as a geometric series, to what is still to come."""

    def __init__(self, stop: Stop, device: Cpu) -> None:
        self.stop, self.device = stop, device
        self.lengths: list[float] = []
        self.decreases: list[float] = []
        self.allowed = inf if stop.rtol else 0.0
        self._inside: Array = None

    def is_done(self, x: Array, step: Array, decrease: float) -> bool:
        if self.stop.is_near:
            return self.stop.is_near(x)
        self.decreases.append(decrease)
        if len(self.decreases) > 2 and max(self.decreases[-2:]) < self.stop.least_gain:
            return True
        self.lengths.append(self._norm(step) if self.stop.rtol else 0.0)
        distance, excess = _remainder(self.lengths), _remainder(self.decreases)
        # Where the rest of the way is lost in the noise, a pedestal may count toward the norm.
        plain = excess < _IMPERCEPTIBLE
        if excess > self.stop.excess or (distance > 2 * self.allowed and not plain):
            return False
        if distance < inf and self.stop.rtol:
            self.allowed = max(self._allowed(x), plain * _MARGIN * self.stop.rtol * self._norm(x))
        return distance < self.allowed and _by_hindsight(self.lengths) < self.allowed

    def is_negligible(self, x: Array, step: Array) -> bool:
        """Whether a step that rounding prevents was too short to matter."""
        return self._norm(step) <= 0.1 * self._allowed(x)

    def _allowed(self, x: Array) -> float:
        return _MARGIN * self.stop.rtol * variation(x[self.stop.frame], self.device)

    def _norm(self, x: Array) -> float:
        if self._inside is None:
            self._inside = self.device.xp.zeros(x.shape, bool)
            self._inside[self.stop.frame] = True
        return sqrt(*self.device.combine([(1, x)], self._inside, against=[x]))


def variation(x: Array, device: Cpu) -> float:
    """What a tolerance is relative to: a pedestal must not loosen it, nor flatness make it 0."""
    x = device.xp.ascontiguousarray(x)
    squares = device.dot(x, x)
    return sqrt(
        max(squares - float(x.sum(dtype=float)) ** 2 / x.size, 1e-3 * squares, _NOTHING**2 * x.size)
    )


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


def _by_hindsight(lengths: list[float]) -> float:
    """The way still to go, if the latest steps understate it as much as any earlier ones did.

    Steps shrink abruptly when the search loses its momentum, which a series would take for the end.
    """
    means = np.convolve(lengths, np.ones(3) / 3, "valid")
    gone_since = np.cumsum(lengths[::-1])[::-1][3:]
    return means[-1] * min((gone_since / (means[:-1] + 1e-100)).max(), _MOST_UNDERSTATED)
