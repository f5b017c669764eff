"""Fisher scoring, for a few parameters that are logarithms."""

from collections.abc import Callable

import numpy as np

from .._typing import Array

_LONGEST = 2.0  # about the most that a parameter moves in a step


def scoring_minimum(
    misfit: Callable[[Array], tuple[float, Array, Array]],
    start: Array,
    limits: Array,
    steps: int = 100,
) -> Array:
    """`misfit` gives its value, gradient and expected Hessian; `limits` has rows (low, high)."""
    low, high = np.transpose(limits)
    x = start.clip(low, high)
    value, gradient, information = misfit(x)
    for _ in range(steps):
        free = np.where(gradient > 0, x > low, x < high)
        damping = np.diag(np.abs(gradient) / _LONGEST + 1e-10 * information.diagonal() + 1e-30)
        step = -np.linalg.solve(information * np.outer(free, free) + damping, gradient * free)
        # A parameter that climbs off a plateau gains little at first, yet must go on.
        if -gradient @ step < 1e-8 and step.max() < 0.1:
            break
        for length in 1, 0.5, 0.1, 0.01:
            trial = (x + length * step).clip(low, high)
            if (found := misfit(trial))[0] < value:
                break
        else:
            break
        x, (value, gradient, information) = trial, found
    return x
