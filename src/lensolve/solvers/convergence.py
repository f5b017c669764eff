"""When an iteration has gone far enough, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from .._typing import Array

#: ``f(x, out)`` returns a matrix times x. It may fill and return `out`, and must not change x.
type Product = Callable[[Array, Array], Array]


class ConvergenceWarning(RuntimeWarning):
    """A solve stopped before it reached its tolerance."""


@dataclass(frozen=True)
class Solution:
    """The last iterate, and whether it is within the tolerance of the exact solution."""

    x: Array
    converged: bool
    iterations: int


class ErrorEstimate:
    """Follows conjugate gradients on ``H x = b``, preconditioned by M, and judges the error in x.

    A small residual r is not enough, since the error is ``inv(M H) M r``. This takes it to be
    ``2 |M r| / lowest``, where `lowest` is the least eigenvalue of M H that the iteration has
    met, read from its step lengths as in the Lanczos method.
    """

    def __init__(self) -> None:
        self.lowest = inf
        self.restart()

    def restart(self) -> None:
        """Begin a new sequence of steps on the same matrix."""
        self._steps: list[tuple[float, float]] = []
        self._passes = 0

    def of(self, residual_norm: float) -> float:
        """The error that goes with this ``|M r|``."""
        return 2 * residual_norm / self.lowest

    def within(self, tolerance: float, alpha: float, beta: float, residual_norm: float) -> bool:
        """Record a step, and say whether the error after it is within `tolerance`."""
        self._steps.append((alpha, beta))
        before, self.lowest = self.lowest, min(self.lowest, 1 / alpha)
        if self.of(residual_norm) <= tolerance:
            self.lowest = min(self.lowest, self._lowest_ritz_value())
        if self.lowest < before / 2:  # a softer mode is coming into view
            self._passes = 0
        self._passes = self._passes + 1 if self.of(residual_norm) <= tolerance else 0
        # A cluster of small eigenvalues shows only once the rest are dealt with, so look further.
        return self._passes >= 2 + len(self._steps) // 32

    def _lowest_ritz_value(self) -> float:
        alpha, beta = np.transpose(self._steps)
        diagonal = 1 / alpha
        diagonal[1:] += beta[:-1] / alpha[:-1]
        beside = np.sqrt(beta[:-1]) / alpha[:-1]
        (lowest,) = eigvalsh_tridiagonal(diagonal, beside, select="i", select_range=(0, 0))
        return max(float(lowest), np.finfo(float).eps * diagonal.max())


def checked_limits(rtol: float, max_iterations: int | None, unknowns: int) -> int:
    """The most iterations to take, once both settings are known to be valid."""
    if not 0 < rtol < 1:
        raise ValueError(f"rtol must lie between 0 and 1, not {rtol!r}")
    if max_iterations is None:
        return min(max(20 * unknowns, 1000), 50_000)
    if max_iterations < 1:
        raise ValueError(f"max_iterations must be 1 or more, not {max_iterations!r}")
    return max_iterations
