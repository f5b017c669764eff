"""The diagonal of the inverse of the curvature, by the cheapest way that is good enough."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..._typing import Array
from ..._warnings import warn
from ...model.hessian import AFFORDABLE, CHEAP, Hessian
from ...priors.neighbourhoods import Pool
from ...solvers import ConvergenceWarning

_TARGET = 0.022  # standard error of a deviation, relative
#: That of the formula, measured against many draws. Zeros in a spectrum carry errors further.
_FORMULA = 0.07, 0.25
_LEAST_SEEN = 0.05  # of an unknown's light, under which it lies in a gap
_FEWEST, _MOST = 8, 1500  # draws
_WORK = 1.5e7  # unknowns times draws


class Variances(NamedTuple):
    values: Array
    method: str
    #: The root-mean-square relative standard error of the deviations.
    precision: float
    draws: int = 0


def draw(curvature: Hessian, rng: Any, rtol: float) -> tuple[Array, Array]:
    """A draw x from ``N(0, inv(H))``, and ``H x``."""
    forcing = curvature.perturbation(rng)
    return solved(curvature, forcing, rtol), forcing


def solved(curvature: Hessian, b: Array, rtol: float) -> Array:
    solution = curvature.solve(b, rtol)
    if not solution.converged:
        warn(
            "a solve for the uncertainty did not converge, so the error bars are too narrow; "
            "the posterior may have no finite spread, which a proper prior would give it",
            ConvergenceWarning,
        )
    return solution.x


def marginal_variances(
    curvature: Hessian, forcing: Callable[[Any], Array], rng: Any, exact_model: bool
) -> Variances:
    """Unless the Gaussian is the `exact_model`, its own error outweighs that of a few draws.

    Where draws are needed, they are solves with ``forcing(rng)``.
    """
    grid = curvature.grid
    is_blur, has_formula = curvature.model.lens is not None, curvature.prior.weight is not None
    correlated = curvature.model.likelihood.correlated
    rough = has_formula and not (exact_model and is_blur)
    if curvature.factor_cost <= (CHEAP if rough and is_blur else AFFORDABLE):
        values = curvature.factor.inverse_diagonal().reshape(grid.shape)
        return Variances(grid.device.xp.asarray(values), "factorisation", 0.0)

    if rough and curvature.model.wraps and curvature.prior.varies_slowly and not correlated:
        notched = curvature.is_spectral
        if curvature.is_hazy:
            # Such a stack's gradient has not settled, and would overstate the hold of the bounds.
            # In a gap the formula errs wide, but draws would take minutes.
            curvature = Hessian(curvature.data, curvature.prior)
            return Variances(_local_formula(curvature), "local spectral formula", _FORMULA[True])
        if _has_no_gap(curvature):
            return Variances(_local_formula(curvature), "local spectral formula", _FORMULA[notched])

    most = int(min(max(_WORK / grid.size / (200 if rough else 1), _FEWEST), _MOST))
    if exact_model and (spectral := curvature.spectral):
        guide = spectral.diagonal()

        def term() -> Array:
            # With M the preconditioner, (M H x) * x has the mean diag(M), and is nearly x * x.
            x, forcing = draw(curvature, rng, 0.03)
            return (x - spectral.additive(forcing)) * x + guide

        mean, precision, count = _average(term, most, curvature.model.frame)
        method = "spectral formula, corrected by draws"
        return Variances(
            grid.device.xp.maximum(mean, 1 / curvature.diagonal()), method, precision, count
        )

    # A solve to 0.2 leaves the variances 1 or 2% short, and one to 0.05 a tenth of that.
    rtol = 0.2 if rough else 0.05
    mean, precision, count = _average(
        lambda: solved(curvature, forcing(rng), rtol) ** 2, most, curvature.model.frame
    )
    if not has_formula or precision <= _TARGET:
        return Variances(mean, "draws", precision, count)
    values, precision = _pooled(curvature, mean, _local_formula(curvature), count)
    return Variances(values, "local spectral formula, corrected by draws", precision, count)


def _average(term: Callable[[], Array], most: int, frame: Any) -> tuple[Array, float, int]:
    """The mean of variance estimates, the precision of its root, and how many it took."""
    total: Array = 0.0
    squares: Array = 0.0
    for count in range(1, most + 1):
        value = term().astype(float)
        total += value
        squares += value * value
        if count % _FEWEST == 0 or count == most:
            inside = total[frame]
            relative = (squares[frame] * count / (inside * inside) - 1).clip(0, 4) / (count - 1)
            precision = float(relative.mean()) ** 0.5 / 2
            if precision <= _TARGET * min(1, count / 32):  # few draws judge their error poorly
                break
    return total / count, precision, count


def _has_no_gap(curvature: Hessian) -> bool:
    model = curvature.model
    return bool(model.measured.all()) or curvature.data.coverage()[model.frame].min() > _LEAST_SEEN


def _local_formula(curvature: Hessian) -> Array:
    data, prior = curvature.symbols
    guide = curvature.local.variance(data.weight, prior.weight).astype(float)
    return guide if curvature.barrier is None else guide / (1 + guide * curvature.barrier)


def _pooled(curvature: Hessian, mean: Array, guide: Array, count: int) -> tuple[Array, float]:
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
