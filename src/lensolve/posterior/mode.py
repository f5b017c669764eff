"""The maximum of the posterior, under a prior with nothing left to estimate."""

from dataclasses import replace

from .._typing import Array
from ..model.hessian import AFFORDABLE, Hessian
from ..model.information import Information
from ..model.model import Model
from ..priors import Penalty, Prior
from ..priors.hierarchical.roughness import Roughness
from ..priors.hierarchical.variances import FLUX_ERROR
from ..priors.penalty import Flat
from ..solvers import Solution
from ..solvers.interior import interior_minimum
from ..solvers.stopping import Displacement, Stop, variation
from .iterate import Iterate

#: No search gives up sooner, so one that fails in fewer iterations has stalled.
LEAST_LIMIT = 1000
#: Unknowns, below which calls cost more than the work that they do.
FEW = 10_000
_WORK = 2e9  # unknowns times iterations, after which a large solve gives up
_PATIENCE = 400  # iterations after which an exact factor, if affordable, is the faster way
#: In error bars. On the development scenes, under half as much is then left to go.
_LAST_MOVES = 0.2
_MOST_SLUGGISH = 25.0
_HANDOVER = 30.0  # the last moves of splitting, in a given tolerance, before descent takes over
_HEAD_START = 100  # the most iterations of it on an image


def find_mode(iterate: Iterate, penalty: Penalty, rtol: float) -> bool:
    """Take the `iterate` to the mode, and say whether it came within `rtol` of it."""
    model, curvature = iterate.model, iterate.curvature(penalty)
    quadratic = model.quadratic and penalty.quadratic
    factorable = curvature.factor_cost <= AFFORDABLE
    if quadratic and (not model.bounded or model.lens is None or curvature.spectral):
        # With a factor it takes a few steps, or else only the bounds make the problem well posed.
        limit = 20 if model.bounded and factorable and model.lens is None else None
        found = _unbounded_minimum(curvature, iterate.x, rtol, limit)
        x = model.clip(found.x.copy()) if found.converged or not limit else iterate.x
        if iterate.move(replace(found, x=x)) and bool((x == found.x).all()):
            return True
        del found, x
    del curvature

    # Bright features dominate the norm, so the faint ones are also held to a share of their noise.
    limit = int(min(max(_WORK / iterate.x.size, LEAST_LIMIT), 10 * LEAST_LIMIT))
    stop = Stop(rtol, 200 * rtol**2 * model.likelihood.valid.size, limit, model.frame)
    if not factorable:
        came_near = _split_roughly(iterate, penalty, rtol)
        if iterate.x.ndim == 3:  # descent underrates what is left in the slow modes of a stack
            stop = replace(stop, rtol=rtol / 2)
        return iterate.descend(penalty, stop) and came_near
    brief = replace(stop, max_iterations=_PATIENCE)
    if model.lens and iterate.descend(penalty, brief):
        return True
    if model.bounded and iterate.move(_interior_minimum(model, penalty, iterate.x, rtol)):
        return True
    # The curvature only stands in for that of a cusp, so those take more iterations.
    smooth = penalty.quadratic and model.likelihood.law.quadratic
    return iterate.descend(penalty, brief if smooth else stop, exact=True)


def _split_roughly(iterate: Iterate, penalty: Penalty, rtol: float) -> bool:
    """Give descent a start by splitting, if that suits. False if descent cannot judge the rest,
    as it is blind to the slow modes of a stack's missing cone."""
    model, is_stack = iterate.model, iterate.x.ndim == 3
    scale = variation(iterate.x[model.frame], model.grid.device) / model.measured.size**0.5
    is_near = Displacement(iterate.x, model.frame, _HANDOVER * rtol * scale, span=3, growth=1 / 3)
    stop = Stop(0, max_iterations=LEAST_LIMIT if is_stack else _HEAD_START, is_near=is_near)
    return iterate.split(penalty, stop) is not False or not is_stack


def approach_mode(iterate: Iterate, penalty: Penalty) -> bool:
    """Take a blur's `iterate` to within a tenth of its error bars of the mode, if it can."""
    if iterate.needs_factor(penalty):
        return False
    curvature = Hessian(iterate.data, penalty.for_errors(iterate.x, iterate.data)[0])
    window = tuple(slice(side.start, side.stop, 2) for side in iterate.model.frame)
    w, q = (symbol.weight[window] for symbol in curvature.symbols)
    variance = curvature.local.variance(w, q)
    # A small part with wide error bars may hold most of the scene's squared error.
    allowed = _LAST_MOVES * (variance / (1 + variance / variance.mean())) ** 0.5
    # Descent creeps where the error bar is far above the noise, and under a spectrum with zeros.
    conditioning = iterate.curvature(penalty).conditioning
    notches = conditioning.condition / 10 if conditioning else 0.0
    sluggishness = (1 + w * variance / 2 + notches).clip(None, _MOST_SLUGGISH) ** 0.5
    del curvature, w, q, variance

    def until_still(allowed: Array, span: int, growth: float = 0.0) -> Stop:
        is_near = Displacement(iterate.x, window, allowed, span, growth)
        return Stop(0, max_iterations=LEAST_LIMIT, is_near=is_near)

    if (came_near := iterate.split(penalty, until_still(allowed, span=3))) is not None:
        # A few steps settle the bounds, and the places whose weights are far from the typical.
        return iterate.descend(penalty, until_still(allowed, span=2)) and came_near
    # A search may stall for a few steps, which a small problem can afford to sit out.
    stop = until_still(allowed / sluggishness, 2 if iterate.x.size > FEW else 6, growth=1 / 3)
    return iterate.descend(penalty, stop) and _has_its_flux(iterate, penalty)


def _has_its_flux(iterate: Iterate, penalty: Penalty) -> bool:
    """Whether the scene is not to be raised. Faint counts climb back from zero by tiny steps."""
    model, x, device = iterate.model, iterate.x, iterate.grid.device
    if not model.likelihood.positive:
        return True
    mean, gradient = iterate.data.mean, device.xp.empty_like(x)
    model.misfit(x, gradient, mean)
    penalty.add(x, gradient)
    weights = iterate.data.weights
    allowed = _LAST_MOVES * float(weights.sum()) ** 0.5 + FLUX_ERROR * device.dot(weights, mean)
    return -float(gradient.sum(dtype=float)) < allowed


def _interior_minimum(model: Model, penalty: Penalty, x: Array, rtol: float) -> Solution:
    grid, to_host = model.grid, model.grid.device.to_host

    def curvature_at(x: Array) -> Hessian:
        return Hessian(Information(model, grid.array(x)), penalty.gaussian(grid.array(x)))

    def objective(x: Array, gradient: Array) -> float:
        value = model.objective(penalty)(point := grid.array(x), slopes := 0 * point)
        gradient[...] = to_host(slopes)
        return value

    found = interior_minimum(
        objective,
        to_host(x).astype(float),
        lambda x, ridge: curvature_at(x).factorise(grid.device.xp.asarray(ridge)),
        to_host(curvature_at(x).diagonal()).astype(float),
        (to_host(model.bounds[0]), to_host(model.bounds[1])),
        rtol,
    )
    return replace(found, x=model.clip(grid.array(found.x)))


def _unbounded_minimum(curvature: Hessian, x: Array, rtol: float, limit: int | None) -> Solution:
    device = curvature.grid.device
    objective = curvature.model.objective(curvature.prior)

    def residual(x: Array) -> Array:
        gradient = device.xp.empty_like(x)
        objective(x, gradient)
        return device.xp.negative(gradient, out=gradient)

    inside = x[curvature.model.frame]
    rtol *= min(variation(inside, device) / (device.dot(x, x) ** 0.5 or 1e-30), 1.0)
    return curvature.solve(residual(0 * x), rtol, x0=x, residual=residual, max_iterations=limit)


def penalty_of(prior: Prior | None, model: Model) -> Penalty:
    return Flat(model.grid) if prior is None else prior.penalty(model.grid)


def starting_point(model: Model, penalty: Penalty | None = None) -> Array:
    """A scene that roughly explains the data, from which even a non-convex search ends well."""
    grid, forward = model.grid, model.forward
    x = grid.device.xp.zeros(grid.shape, grid.dtype)
    if model.start is not None:
        return model.clip(x + model.start)
    if model.lens is not None:
        return model.first_guess()
    # Weighted least squares on the rough readings, with a Gaussian for the prior.
    readings = model.likelihood.signal().reshape(forward.shape)
    data = Information(model, x, readings)
    slopes = model.likelihood.precision(readings, readings - forward.mean(x))
    target = forward.pull_back(data.jacobian, slopes)
    if penalty is None:  # the best multiple of the back-projection
        curvature = grid.device.dot(target, data.apply(target, x))
        return model.clip(target * (grid.device.dot(target, target) / (curvature or 1.0)))
    prior = penalty.gaussian(x)
    prior.add(x, pull := 0 * x)
    return model.clip(Hessian(data, prior).solve(target - pull, 0.01, max_iterations=100).x)


def ease_lift(iterate: Iterate, penalty: Penalty) -> bool:
    """Take from the lift what it gives beyond the data's flux at the mode, and say if that counts.

    The lift was set on the way to the mode, where a stiff scene still lacked flux that it gains.
    """
    if not isinstance(penalty, Roughness) or penalty.lift is None:
        return False
    model, x, device = iterate.model, iterate.x, iterate.grid.device
    model.misfit(x, gradient := device.xp.empty_like(x), iterate.data.mean)
    surplus, given = device.dot(gradient, x), device.dot(penalty.lift, x)
    counts = device.dot(iterate.data.weights, iterate.data.mean**2)
    if given <= 0 or surplus < 4 * FLUX_ERROR * counts + _LAST_MOVES * counts**0.5:
        return False
    penalty.lift = penalty.lift * max(1 - 1.5 * surplus / given, 0)
    return True
