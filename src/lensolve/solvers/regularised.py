"""Tikhonov regularisation."""

import warnings
from dataclasses import replace
from math import frexp
from typing import Any

import numpy as np

from .._typing import Array, Shape
from ..operators import Convolution, Identity, Laplacian, Operator, Stacked
from ..operators.base import working_dtype
from .banded import BandedCholesky
from .conjugate_gradients import cg
from .convergence import ConvergenceWarning, Product, Solution, checked_limits
from .least_squares import lsqr
from .spectral import SpectralPreconditioner

METHODS = ("auto", "lsqr", "cg")
#: Factor directly up to this many unknowns, or this many entries in a 1-D blur's band.
FEW_UNKNOWNS, NARROW_BAND = 256, 100_000
#: Past this condition number, iterating in float32 no longer makes progress.
FLOAT32_CONDITION = 1e9


def tikhonov(
    A: Any,
    y: Any,
    delta: float,
    R: Any = None,
    method: str = "auto",
    x0: Any = None,
    *,
    rtol: float = 1e-4,
    max_iterations: int | None = None,
) -> Solution:
    """Minimise ``|y - A x|² + delta² |R x|²``.

    Parameters
    ----------
    A, R
        Arrays, sparse matrices or operators: ours, SciPy's or PyLops'. `R` defaults to the
        identity. A `Convolution` with a `Laplacian`, the identity or another `Convolution` is
        preconditioned.
    y
        The data, flat or in the shape of the range of `A`. The solution is laid out likewise.
    method
        "cg" on the normal equations or "lsqr" on ``[A; delta R] x = [y; 0]``. "auto" factors
        small and narrow-banded problems, and otherwise takes "cg".
    x0
        Where to start. It does not change the answer.
    rtol
        The Euclidean error allowed in x, relative to x. Missing it warns.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}")
    system = Stacked(A, delta, R)
    xp = system.device.xp
    checked_limits(rtol, max_iterations, system.shape[1])
    y = xp.asarray(y)
    layout = system.domain_shape if y.shape == system.A.range_shape else (-1, *y.shape[1:])
    dtype = working_dtype(np.promote_types(system.dtype, y.dtype))
    y = _on_grid("y", y, system.A.range_shape)
    # A power of two rescales exactly, and keeps the squares of any data in range.
    exponent = frexp(max(float(y.max()), -float(y.min())))[1]
    y = xp.ldexp(y.astype(dtype, copy=False), -exponent, order="C")
    if x0 is not None:
        x0 = xp.ldexp(_on_grid("x0", xp.asarray(x0), system.domain_shape).astype(float), -exponent)

    solution = _solve(system.astype(dtype), y, method, x0, rtol, max_iterations)
    if not solution.converged:
        warnings.warn(
            f"tikhonov did not reach rtol={rtol:g} in {solution.iterations} iterations; "
            "raise delta, rtol or max_iterations",
            ConvergenceWarning,
            stacklevel=2,
        )
    x = xp.ldexp(solution.x, exponent, out=solution.x)
    return replace(solution, x=x.astype(dtype, copy=False).reshape(layout))


def _on_grid(name: str, values: Array, shape: Shape) -> Array:
    size = int(np.prod(shape))
    fits = values.shape in (shape, (size,), (size, 1)) or (len(shape) == 1 and values.size == size)
    if not fits:
        raise ValueError(f"{name} must have shape {shape} or be flat, not {values.shape}")
    working_dtype(values.dtype)
    if not np.isfinite(values).all():
        raise ValueError(f"{name} has NaN or infinite values; deconvolve can leave them out")
    return values.reshape(shape)


def _solve(
    system: Stacked, y: Array, method: str, x0: Array, rtol: float, max_iterations: int | None
) -> Solution:
    exact, spent = system.astype(float), 0
    limits: dict[str, Any] = {"rtol": rtol, "max_iterations": max_iterations}
    factor = _factor(exact) if method == "auto" else None
    if method != "lsqr" and not factor and rtol >= 1e-5 and (rough := _rough_spectral(system)):
        solution = _normal_cg(system, y, rough, x0=x0, **limits)
        if solution.converged or solution.iterations == max_iterations:
            return solution
        spent = solution.iterations
        del rough, solution
    precondition = factor or (_spectral(exact) if _is_spectral(exact) else None)
    if method == "lsqr":
        xp = system.device.xp
        b = xp.concatenate([y.ravel(), xp.zeros(system.R.shape[0])])
        return lsqr(exact, b, precondition, x0=x0, **limits)
    solution = _normal_cg(exact, y, precondition, x0=x0, **limits)
    return replace(solution, iterations=spent + solution.iterations)


def _normal_cg(system: Stacked, y: Array, precondition: Product | None, **options: Any) -> Solution:
    """Conjugate gradients on ``(A'A + delta² R'R) x = A'y``, with residuals taken in float64."""

    def half_gradient(system: Stacked, x: Array, y: Array | None, out: Array | None) -> Array:
        A, R = system.A, system.R
        misfit = A.apply(x)
        if y is not None:
            misfit -= y
        out = A.apply_adjoint(misfit, out)
        del misfit
        roughness = R.apply_adjoint(R.apply(x.reshape(R.domain_shape)))
        return system.device.axpby(system.delta**2, roughness, 1, out)

    def residual(x: Array) -> Array:
        gradient = half_gradient(system.astype(float), x.astype(float, copy=False), y, None)
        return system.device.xp.negative(gradient, dtype=system.dtype)

    return cg(
        lambda x, out: half_gradient(system, x, None, out),
        system.A.apply_adjoint(y.astype(system.dtype, copy=False)),
        precondition,
        residual=residual,
        device=system.device,
        **options,
    )


def _is_spectral(system: Stacked) -> bool:
    return (
        isinstance(system.A, Convolution)
        and isinstance(system.R, Convolution | Identity | Laplacian)
        and system.R.domain_shape == system.domain_shape
        and system.delta > 0
    )


def _spectral(system: Stacked) -> SpectralPreconditioner:
    return SpectralPreconditioner(
        system.A, lambda shape: abs(system.delta * system.R.spectrum(shape)) ** 2
    )


def _rough_spectral(system: Stacked) -> Product | None:
    """The preconditioner in float32, where that will do. Its rounding never reaches the answer."""
    if not _is_spectral(system):
        return None
    blurs = [part for part in (system.A, system.R) if isinstance(part, Convolution)]
    scales = [system.delta] + [float(abs(blur.weights).sum()) for blur in blurs]
    if not all(1e-6 < scale < 1e6 for scale in scales):
        return None
    spectral = _spectral(system.astype(np.float32))
    if spectral.condition > FLOAT32_CONDITION:
        return None
    return lambda r, out: spectral(r.astype(np.float32, copy=False), out)


def _factor(system: Stacked) -> Product | None:
    """The exact inverse of the normal matrix, where that is cheaper than iterating."""
    rows, unknowns = system.shape
    entries = _band_entries(system.A) + _band_entries(system.R)
    is_small = unknowns <= FEW_UNKNOWNS and rows <= 16 * FEW_UNKNOWNS
    if system.delta == 0 or not (is_small or entries <= NARROW_BAND):
        return None
    try:
        factor = BandedCholesky([(system.A, 1), (system.R, system.delta**2)])
    except (np.linalg.LinAlgError, ValueError):  # singular, or not finite: iterating will tell
        return None
    return lambda r, out: factor.solve(r.ravel()).reshape(r.shape)


def _band_entries(operator: Operator) -> float:
    if len(operator.domain_shape) == 1:
        if isinstance(operator, Convolution):
            return operator.shape[1] * operator.weights.size
        if isinstance(operator, Identity | Laplacian):
            return 3 * operator.shape[1]
    return np.inf
