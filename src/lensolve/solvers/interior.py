"""Minimisation within bounds by a primal-dual interior-point method, where a factor is cheap.

Projected steps stall when unknowns are strongly coupled, since a step that is cut off at one
bound is wrong for all the rest. The number of these steps hardly depends on the conditioning.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import norm

from .._typing import Array
from .convergence import Solution
from .minimise import Objective

_MOST_STEPS = 100
_SIDES = np.array([[1.0], [-1.0]])  # how the distance to each bound changes with x


def interior_minimum(
    objective: Objective,
    x: Array,
    factor_at: Callable[[Array, Array], Any],
    diagonal: Array,
    bounds: tuple[Any, Any],
    rtol: float,
) -> Solution:
    """Follow the minimum of ``objective - mu * sum(log(distance to each bound))`` as mu falls.

    ``factor_at(x, ridge)`` factors the Hessian plus a diagonal, and `diagonal` is roughly the
    Hessian's own. All arrays are on the host, in float64.
    """
    shape, diagonal = x.shape, np.ravel(diagonal)
    diagonal = np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)
    walls = np.array([np.broadcast_to(bound, shape).ravel() for bound in bounds], float)
    finite, stiffness = np.isfinite(walls), diagonal**0.5
    margin = np.minimum(
        (1 + 0.1 * abs(x.ravel() * stiffness).mean()) / stiffness, np.ptp(walls, 0) / 4
    )
    x, gradient = x.ravel().clip(*(walls + _SIDES * margin)), np.empty(x.size)

    def evaluate(x: Array) -> float:
        return objective(x.reshape(shape), gradient.reshape(shape))

    value = evaluate(x)
    # Distances are carried apart from x, in which rounding would make them zero.
    room = np.where(finite, _SIDES * (x - walls), 1.0)
    first_gap = mu = float((abs(gradient) * room)[finite].mean()) + 1
    push, least = finite * mu / room, 1e-6 * abs(x)
    count = 0
    while count < _MOST_STEPS:
        count += 1
        barrier, gap = (push / room).sum(0), float((push * room)[finite].mean())
        factor = factor_at(x.reshape(shape), (barrier + 1e-15 * x.size * diagonal).reshape(shape))
        remaining = factor.solve(-gradient)
        if converged := gap < min(1e-12 * first_gap, rtol**2 / x.size) and all(
            norm(remaining * w) < 0.05 * rtol * norm((abs(x) + least) * w) for w in (1, stiffness)
        ):
            break
        slope = gradient - mu * (_SIDES * finite / room).sum(0)
        step = factor.solve(-slope)
        closing = finite * _SIDES * step / room
        length, before = _within(closing), value
        for _ in range(30):
            value = evaluate(x + length * step)
            rise = value - before - mu * np.log1p(length * closing).sum()
            if rise <= 1e-4 * length * (slope @ step) + 1e-13 * (abs(before) + x.size):
                break
            length /= 2
        else:
            break
        change = finite * mu / room - push * (1 + closing)
        dual_length = _within(change[finite] / push[finite])
        x, room, push = (
            x + length * step,
            room * (1 + length * closing),
            push + dual_length * change,
        )
        # The barrier gives way once the step that it allowed has gained little more than it.
        if -slope @ step < 10 * mu * x.size or min(length, dual_length) == 1:
            mu = 0.1 * float((push * room)[finite].mean())
    held = push / room > diagonal
    x = np.where(held[0], walls[0], np.where(held[1], walls[1], x.clip(*walls)))
    return Solution(x.reshape(shape), bool(converged), count)


def _within(relative_change: Array) -> float:
    """The share of a step, at most all, that keeps these quantities positive."""
    return 0.995 / max(-float(relative_change.min()), 0.995)
