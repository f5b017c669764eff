"""Tikhonov regularisation."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from math import frexp
from typing import Any

import numpy as np

from .._typing import Array, Shape
from .._warnings import warn
from ..operators import Convolution, Identity, Laplacian, Operator, Stacked
from ..operators.base import working_dtype
from .capacitance import Capacitance
from .cholesky.banded import BandedCholesky
from .conjugate_gradients import cg
from .convergence import ConvergenceWarning, Product, Solution, checked_limits
from .least_squares import lsqr
from .preconditioners.spectral import SpectralPreconditioner

METHODS = ("auto", "lsqr", "cg")
#: Factor directly up to this many unknowns, or this many entries in a 1-D blur's band.
FEW_UNKNOWNS, NARROW_BAND = 256, 100_000
#: Condition numbers past which solving on the rim repays its set-up, and float32 stalls.
HARD_CONDITION, FLOAT32_CONDITION = 5e2, 1e10
#: Iterations with a float32 preconditioner, after which float64 takes over.
PATIENCE = 1000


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
        small and narrow-banded problems, solves zero-boundary blurs on their rim, and otherwise
        takes "cg".
    x0
        Where to start. It does not change the answer.
    rtol
        The Euclidean error allowed in x, relative to x. Missing it warns.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}")
    system = Stacked(getattr(A, "convolution", None) or A, delta, R)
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

    solution = _solve(system.astype(dtype), y, method, x0, rtol, max_iterations, _spectral)
    if not solution.converged:
        warn(
            f"tikhonov did not reach rtol={rtol:g} in {solution.iterations} iterations; "
            "raise delta, rtol or max_iterations",
            ConvergenceWarning,
        )
    x = xp.ldexp(solution.x, exponent, out=solution.x)
    return replace(solution, x=x.astype(dtype, copy=False).reshape(layout))


def repeated_solver(system: Stacked, rtol: float) -> Callable[[Array], Solution]:
    """`tikhonov` of a blur for many y of order one, with its preconditioner set up once."""
    if _fits_float32(system) and Capacitance.suits(system, most_arrays=np.inf):
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            return partial(_solve_on_rim, system, rtol=rtol, rim=Capacitance(system))
    spectral = cache(_spectral)
    return lambda y: _solve(system, y, "cg", None, rtol, None, spectral)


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
    system: Stacked,
    y: Array,
    method: str,
    x0: Array,
    rtol: float,
    max_iterations: int | None,
    spectral: Callable[[Stacked], SpectralPreconditioner],
) -> Solution:
    """Try the fast solvers that need a moderate condition, then one that is all float64."""
    exact, spent = system.astype(float), 0
    options: dict[str, Any] = {"x0": x0, "rtol": rtol, "max_iterations": max_iterations}
    factor = _factor(exact) if method == "auto" else None
    if method != "lsqr" and not factor and _fits_float32(system):
        rough = spectral(system.astype(np.float32))
        is_hard = HARD_CONDITION < rough.condition < FLOAT32_CONDITION
        if method == "auto" and max_iterations is None and is_hard and Capacitance.suits(system):
            solution = _solve_on_rim(system, y, rtol)
            if solution.converged:
                return solution
            spent += solution.iterations
        if rtol >= 1e-5 and rough.condition < FLOAT32_CONDITION:
            is_easy = rough.condition <= HARD_CONDITION and _has_a_mild_rim(system.A.convolution)
            approximate = rough.circulant if is_easy else rough
            # The rounding of a preconditioner never reaches the answer, so float64 can use it too.
            solution = _normal_cg(
                system,
                y,
                lambda r, out: approximate(r.astype(np.float32, copy=False), out),
                **{**options, "max_iterations": min(max_iterations or PATIENCE, PATIENCE)},
            )
            spent += solution.iterations
            if solution.converged or solution.iterations == max_iterations:
                return replace(solution, iterations=spent)
            if np.isfinite(solution.x).all():
                options["x0"] = solution.x
    precondition = factor or (spectral(exact) if _is_spectral(exact) else None)
    if method == "lsqr":
        xp = system.device.xp
        b = xp.concatenate([y.ravel(), xp.zeros(system.R.shape[0])])
        return lsqr(exact, b, precondition, **options)
    solution = _normal_cg(exact, y, precondition, **options)
    return replace(solution, iterations=spent + solution.iterations)


def _half_gradient(system: Stacked, x: Array, y: Array | None, out: Array | None) -> Array:
    """``A'(A x - y) + delta² R'R x``, where `y` of None is zero."""
    A, R = system.A, system.R
    misfit = A.apply(x)
    if y is not None:
        misfit -= y
    out = A.apply_adjoint(misfit, out)
    del misfit
    roughness = R.apply_adjoint(R.apply(x.reshape(R.domain_shape)))
    return system.device.axpby(system.delta**2, roughness, 1, out)


def _residual(system: Stacked, y: Array, x: Array) -> Array:
    """The residual of the normal equations, taken in float64 and given in the type of `x`."""
    gradient = _half_gradient(system.astype(float), x.astype(float, copy=False), y, None)
    return system.device.xp.negative(gradient, dtype=x.dtype)


def _normal_cg(system: Stacked, y: Array, precondition: Product | None, **options: Any) -> Solution:
    return cg(
        lambda x, out: _half_gradient(system, x, None, out),
        system.A.apply_adjoint(y.astype(system.dtype, copy=False)),
        precondition,
        residual=partial(_residual, system, y),
        device=system.device,
        **options,
    )


def _solve_on_rim(system: Stacked, y: Array, rtol: float, rim: Any = None) -> Solution:
    with np.errstate(all="ignore"):  # a singular torus shows as a failure to converge
        try:
            return (rim or Capacitance(system)).solve(y, partial(_residual, system, y), rtol)
        except np.linalg.LinAlgError:
            return Solution(None, False, 0)


def _is_spectral(system: Stacked) -> bool:
    return (
        isinstance(system.A, Convolution)
        and isinstance(system.R, Convolution | Identity | Laplacian)
        and system.R.domain_shape == system.domain_shape
        and system.delta > 0
    )


def _has_a_mild_rim(blur: Convolution) -> bool:
    """A kernel that is not even about its origin can leave nearly null modes at a zero boundary."""
    centred = all(2 * o + 1 == n for o, n in zip(blur.origin, blur.weights.shape, strict=True))
    even = centred and np.allclose(blur.weights, np.flip(blur.weights), rtol=1e-5, atol=0)
    return blur.boundary == "zero" and even


def _spectral(system: Stacked) -> SpectralPreconditioner:
    return SpectralPreconditioner(
        system.A, lambda shape: abs(system.delta * system.R.spectrum(shape)) ** 2
    )


def _fits_float32(system: Stacked) -> bool:
    """Whether the system has spectra, whose squares are well within the range of float32."""
    blurs = [part for part in (system.A, system.R) if isinstance(part, Convolution)]
    scales = [system.delta] + [float(abs(blur.weights).sum()) for blur in blurs]
    return _is_spectral(system) and all(1e-6 < scale < 1e6 for scale in scales)


def _factor(system: Stacked) -> Product | None:
    """The exact inverse of the normal matrix, where that is cheaper than iterating."""
    rows, unknowns = system.shape
    entries = _band_entries(system.A) + _band_entries(system.R)
    is_small = unknowns <= FEW_UNKNOWNS and rows <= 16 * FEW_UNKNOWNS
    if system.delta == 0 or not (is_small or entries <= NARROW_BAND):
        return None
    try:
        factor = BandedCholesky([(system.A, 1), (system.R, system.delta**2)])
    except np.linalg.LinAlgError, ValueError:  # singular, or not finite: iterating will tell
        return None
    return lambda r, out: factor.solve(r.ravel()).reshape(r.shape)


def _band_entries(operator: Operator) -> float:
    if len(operator.domain_shape) == 1:
        if isinstance(operator, Convolution):
            return operator.shape[1] * operator.weights.size
        if isinstance(operator, Identity | Laplacian):
            return 3 * operator.shape[1]
    return np.inf
