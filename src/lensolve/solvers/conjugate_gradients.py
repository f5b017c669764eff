"""Preconditioned conjugate gradients, in place."""

from collections.abc import Callable
from math import inf, sqrt

import numpy as np

from .._kernels import Cpu, device_of
from .._typing import Array
from .convergence import ErrorEstimate, Product, Solution, checked_limits


def cg(
    apply: Product,
    b: Array,
    precondition: Product | None = None,
    *,
    x0: Array | None = None,
    rtol: float = 1e-4,
    max_iterations: int | None = None,
    residual: Callable[[Array], Array] | None = None,
    device: Cpu | None = None,
) -> Solution:
    """Solve ``H x = b`` for a symmetric positive definite H, to a relative error of `rtol` in x.

    ``apply(v, out)`` returns ``H v``, and ``precondition(r, out)`` a symmetric positive definite
    approximation to ``inv(H) r``. The arrays have the shape and precision of `b`.

    Where rounding could matter, the answer is checked against its true residual, and refined.
    ``residual(x)`` can give a more accurate ``b - H x``, in a new array, for that purpose.
    Stopping short, or meeting negative curvature, shows in `converged` and does not warn.
    """
    device = device or device_of(b)
    limit = checked_limits(rtol, max_iterations, b.size)
    x = device.xp.zeros(b.shape, b.dtype)
    if not b.any():
        return Solution(x, True, 0)
    trusted = residual is None and rtol > 10 * sqrt(np.finfo(b.dtype).eps)
    residual = residual or (lambda x: b - apply(x, device.xp.empty_like(x)))
    if x0 is not None:
        x[...] = x0
    r = device.xp.array(b, order="C") if x0 is None else residual(x)
    iteration = _Iteration(apply, precondition or (lambda r, out: r), rtol, limit, device)
    if trusted:
        return Solution(x, iteration.run(x, r), iteration.count)

    moved, before = inf, None
    while iteration.run(x, r):
        tolerance = rtol * iteration.norm(x)
        if before is not None:
            previous, moved = moved, iteration.norm(device.axpby(-1, x, 1, before))
            if moved <= tolerance or moved > previous / 2:
                return Solution(x, moved <= tolerance, iteration.count)
        drift, r = r, residual(x)
        drift -= r
        if iteration.error_from(drift if iteration.within else r) <= tolerance / 2:
            return Solution(x, True, iteration.count)
        before = device.axpby(1, x, 0, drift)
    return Solution(x, False, iteration.count)


class _Iteration:
    def __init__(
        self, apply: Product, precondition: Product, rtol: float, limit: int, device: Cpu
    ) -> None:
        self.apply, self.precondition, self.device = apply, precondition, device
        self.rtol, self.limit, self.count = rtol, limit, 0
        self.error = ErrorEstimate()
        #: Whether the last run met the tolerance, rather than the limit of its precision.
        self.within = False

    def norm(self, x: Array) -> float:
        return sqrt(self.device.dot(x, x))

    def error_from(self, r: Array) -> float:
        return self.error.of(self.norm(self.precondition(r, self.device.xp.empty_like(r))))

    def run(self, x: Array, r: Array) -> bool:
        """Improve `x` and its residual `r` in place. False if that had to stop short."""
        device = self.device
        work = device.xp.empty_like(r)
        z = self.precondition(r, work)
        direction = z.copy()
        energy = device.dot(r, z)
        rounding = energy * (4 * float(np.finfo(r.dtype).eps)) ** 2
        self.error.restart()
        if energy == 0:
            return not r.any()
        while self.count < self.limit:
            image = self.apply(direction, work)
            curvature = device.dot(direction, image)
            if not (0 < curvature < inf and 0 < energy < inf):
                break
            self.count += 1
            alpha = energy / curvature
            device.axpby(alpha, direction, 1, x)
            device.axpby(-alpha, image, 1, r)
            z = self.precondition(r, work)
            previous, energy = energy, device.dot(r, z)
            beta = energy / previous
            self.within = self.error.within(self.rtol * self.norm(x), alpha, beta, self.norm(z))
            if self.within or abs(energy) <= rounding:
                return True
            device.axpby(1, z, beta, direction)
        return False
