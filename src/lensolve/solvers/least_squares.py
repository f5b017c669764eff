"""Preconditioned LSQR, in place."""

from math import hypot, isfinite, sqrt

import numpy as np

from .._typing import Array
from ..operators import Operator
from .convergence import ErrorEstimate, Product, Solution, checked_limits


def lsqr(
    A: Operator,
    b: Array,
    precondition: Product | None = None,
    *,
    x0: Array | None = None,
    rtol: float = 1e-4,
    max_iterations: int | None = None,
) -> Solution:
    """Minimise ``|b - A x|``, to a relative error of `rtol` in x, by Paige and Saunders' method.

    ``precondition(r, out)`` approximates ``inv(A'A) r``. It is never factored: beside each
    basis vector v the iteration carries p, of which v is the preconditioned image.
    """
    device, xp = A.device, A.device.xp
    limit = checked_limits(rtol, max_iterations, A.shape[1])
    x = xp.zeros(A.domain_shape, A.dtype)
    if not A.apply_adjoint(b).any():
        return Solution(x, True, 0)
    if x0 is not None:
        x[...] = x0
    u, p, w = b - A.apply(x), xp.zeros_like(x), xp.zeros_like(x)
    v, image = xp.empty_like(x), xp.empty_like(u)

    def bidiagonalise() -> tuple[float, float]:
        """Normalise u, then find the next p and v. Returns the two norms."""
        beta = sqrt(device.dot(u, u))
        device.axpby(1 / (beta or 1), u, 0, u)
        device.axpby(1, A.apply_adjoint(u, v), -beta, p)
        z = precondition(p, v) if precondition else p
        alpha = sqrt(abs(device.dot(p, z)))
        device.axpby(1 / (alpha or 1), z, 0, v)
        device.axpby(1 / (alpha or 1), p, 0, p)
        return beta, alpha

    phi_bar, alpha = bidiagonalise()
    if alpha == 0:
        return Solution(x, True, 0)
    rho_bar, ratio = alpha, 0.0
    rounding = 4 * float(np.finfo(A.dtype).eps) * phi_bar * alpha
    error = ErrorEstimate()
    for count in range(1, limit + 1):
        device.axpby(1, v, -ratio, w)
        device.axpby(1, A.apply(v, image), -alpha, u)
        beta, alpha = bidiagonalise()
        rho = hypot(rho_bar, beta)
        if rho == 0 or not isfinite(rho * alpha):
            break
        cosine, sine = rho_bar / rho, beta / rho
        device.axpby(cosine * phi_bar / rho, w, 1, x)
        rho_bar, phi_bar, ratio = -cosine * alpha, sine * phi_bar, sine * alpha / rho
        gradient = abs(phi_bar * rho_bar)
        tolerance = rtol * sqrt(device.dot(x, x))
        within = error.within(tolerance, rho**-2, ratio**2, gradient * sqrt(device.dot(v, v)))
        if within or gradient <= rounding:
            return Solution(x, True, count)
    return Solution(x, False, count)
