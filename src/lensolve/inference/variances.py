"""The diagonal of the inverse of the curvature, by the cheapest way that is good enough."""

import warnings
from typing import Any, NamedTuple

from .._typing import Array
from ..solvers import ConvergenceWarning
from .curvature import AFFORDABLE, Curvature
from .pooling import Pool

K = dict(rtol=0.3, n=12)
_TARGET = 0.02  # standard error of a deviation, relative
_FEWEST, _MOST = 6, 1200  # draws
_WORK = 1.5e7  # unknowns times draws


class Variances(NamedTuple):
    values: Array
    method: str
    #: The root-mean-square relative standard error of the deviations.
    precision: float
    draws: int = 0


def draw(curvature: Curvature, rng: Any, rtol: float) -> tuple[Array, Array]:
    """A draw x from ``N(0, inv(H))``, and ``H x``."""
    forcing = curvature.perturbation(rng)
    return solved(curvature, forcing, rtol), forcing


def solved(curvature: Curvature, b: Array, rtol: float) -> Array:
    solution = curvature.solve(b, rtol)
    if not solution.converged:
        warnings.warn(
            "a solve for the uncertainty did not converge, so the error bars are too narrow; "
            "the posterior may have no finite spread, which a proper prior would give it",
            ConvergenceWarning,
            stacklevel=2,
        )
    return solution.x


def marginal_variances(curvature: Curvature, rng: Any, exact_model: bool) -> Variances:
    """Unless the Gaussian is the `exact_model`, its own error outweighs that of a few draws."""
    grid, model = curvature.grid, curvature.model
    if curvature.factor_cost <= AFFORDABLE:
        values = curvature.factor.inverse_diagonal().reshape(grid.shape)
        return Variances(grid.device.xp.asarray(values), "factorisation", 0.0)

    guide = _guide(curvature)
    work = _WORK if exact_model or guide is None else _WORK / 50
    most = int(min(max(work / grid.size, _FEWEST if curvature.spectral else K["n"]), _MOST))
    total, squares = (grid.device.xp.zeros(grid.shape, float) for _ in range(2))
    for count in range(1, most + 1):
        x, forcing = draw(curvature, rng, 0.01 if exact_model else K["rtol"])
        if curvature.spectral:
            # With M the preconditioner, (M H x) * x has mean diag(M), and is nearly x * x.
            term = (x - curvature.spectral(forcing)) * x + guide
        else:
            term = x * x
        total += term
        squares += term * term
        if count >= _FEWEST and (count % 8 == _FEWEST or count == most):
            mean = total / count
            scale = mean if guide is None or not curvature.spectral else guide
            noise = (squares / count - mean * mean).clip(0, None) / ((count - 1) * scale * scale)
            precision = float(noise[model.frame].mean()) ** 0.5 / 2
            if precision <= _TARGET and (
                count > 20 or not curvature.spectral or count == most or precision < _TARGET / 2
            ):
                break
    if curvature.spectral:
        return Variances(
            mean.clip(guide / 4, None), "spectral formula, corrected by draws", precision, count
        )
    if guide is None or precision <= _TARGET:
        return Variances(mean, "draws", precision, count)
    values, precision = _pooled(curvature, mean, guide, count)
    return Variances(values, "local spectral formula, corrected by draws", precision, count)


def _guide(curvature: Curvature) -> Array:
    """An approximation to the variances that costs no solve, if there is one."""
    if curvature.spectral:
        return curvature.spectral.diagonal()
    data, prior = curvature.symbols
    if curvature.model.lens is None or curvature.prior.weight is None:
        return None
    guide = curvature.local.variance(data.weight, prior.weight).astype(float)
    return guide if curvature.barrier is None else guide / (1 + guide * curvature.barrier)


def _pooled(curvature: Curvature, mean: Array, guide: Array, count: int) -> tuple[Array, float]:
    """Shrink each sample's noisy ratio of `mean` to `guide` toward its neighbours', as far as
    their scatter is no more than the noise of `count` draws explains."""
    grid, xp = curvature.grid, curvature.grid.device.xp
    noise = 2 / (count - 1)  # the variance of the logarithm of a mean of squares
    ratio = grid.array(xp.log(mean / guide)) + 1 / count
    pool = Pool(grid, {1: 16.0, 2: 3.0, 3: 1.5}[ratio.ndim])
    around = pool(ratio)
    departure = (ratio - around) ** 2
    real = (xp.maximum(pool(departure), departure / 9) - noise).clip(0, None)
    kept = real / (real + noise)
    error = float((noise * (kept + (1 - kept) / 12))[curvature.model.frame].mean()) ** 0.5 / 2
    return guide * xp.exp(around + kept * (ratio - around)), error
