"""The multilevel preconditioner of a model, with the extra terms that its blur calls for."""

from .._typing import Array
from ..solvers.preconditioners.damping import Damping
from ..solvers.preconditioners.multilevel import COARSE_GAIN, Multilevel, Notches
from ..solvers.symbols import Symbol
from .information import Information
from .model import Model

#: The ratios of curvatures from which an FFT, or two stencils, in each iteration pay.
_DEEP_NOTCH, _SOFT_RIPPLES = 15.0, 8.0
_OVERSHOOT = 12.0  # on smooth modes, from which damping pays; the others have about 4
_MISSED = 5.0  # the overshoot on one spline of the level at which the damping works


def multilevel(information: Information, data: Symbol, prior: Symbol, barrier: Array) -> Multilevel:
    """For the sum of the two symbols and, unless it is None, a diagonal `barrier`."""
    model = information.model
    terms = [(symbol.weight, symbol.averages) for symbol in (data, prior)]
    if barrier is not None:
        terms.append((barrier, [1.0] * len(data.averages)))
    if model.lens is None or not prior.weight.any():
        return Multilevel(model.pyramid, terms)
    parts = model, data, prior, barrier
    ratio = _typical(model, data.weight, prior.weight)
    if not ratio > 0:
        return Multilevel(model.pyramid, terms, ripples=_ripples(*parts))
    curvatures = [ratio * a + b for a, b in zip(data.averages, prior.averages, strict=True)]
    damping, notches = _damping(information, ratio, curvatures), None
    if damping is None or barrier is None:
        notches = _notches(*parts, ratio, 1 / min(curvatures))
    return Multilevel(model.pyramid, terms, notches, _ripples(*parts), damping=damping)


def _typical(model: Model, w: Array, q: Array) -> float:
    """The median of ``w / q`` inside the frame."""
    xp, shape = model.grid.device.xp, model.grid.shape
    some = (slice(None, None, 5),) * len(shape)
    w, q = (xp.broadcast_to(weight, shape)[model.frame][some] for weight in (w, q))
    return float(xp.median(w / q))


def _damping(data: Information, ratio: float, curvatures: list[float]) -> Damping | None:
    """Where splines overshoot on smooth modes. Only in 3-D is a coarse level cheap enough."""
    lens, grid, averages = data.model.lens, data.model.grid, data.symbol.averages
    assert lens is not None
    overshoot = COARSE_GAIN * ratio * averages[-1] / min(curvatures)
    if len(grid.shape) < 3 or not overshoot > _OVERSHOOT:
        return None
    # The coarsest level that still holds the modes at fault.
    levels = range(1, min(curvatures.index(min(curvatures)) + 2, len(averages)))
    level = max((k for k in levels if overshoot * averages[k] < _MISSED * averages[-1]), default=0)
    if not level:
        return None
    weights = grid.device.xp.zeros(grid.shape, grid.dtype)
    weights[lens.blur.frame] = data.weights.reshape(lens.blur.range_shape)
    pyramid = lens.pyramid
    return Damping(pyramid, level, lens.coarse_spectrum(level), pyramid.to_level(weights, level))


def _notches(
    model: Model, data: Symbol, prior: Symbol, barrier: Array, typical: float, softest: float
) -> Notches | None:
    """What a blur with zeros in its spectrum needs, at the `typical` ratio of data to prior."""
    xp, shape = model.grid.device.xp, model.grid.shape
    least = float((typical * data.spectrum(model.torus) + prior.spectrum(model.torus)).min())
    if least * softest * _DEEP_NOTCH > 1:
        return None
    response = 1 / (typical * data.spectrum(shape) + prior.spectrum(shape)) - softest
    # A rough reach would leak the notches' gain to other frequencies.
    reach = xp.sqrt(1.5 / model.pyramid.smooth(data.weight / typical + prior.weight, 3))
    if barrier is not None:
        reach *= model.pyramid.smooth((barrier == 0).astype(reach.dtype), 2) ** 4
    return Notches(reach, response.clip(0, None))


def _ripples(model: Model, data: Symbol, prior: Symbol, barrier: Array) -> Array:
    """Where a prior is locally weak, fine ripples are far softer than single samples."""
    if not prior.weight.ndim:
        return None
    stencil = model.grid.laplacian().spectrum(model.torus) ** 2
    a, b = (float((stencil * s.spectrum(model.torus)).mean()) for s in (data, prior))
    w, q = (s.weight[(slice(None, None, 3),) * stencil.ndim] for s in (data, prior))
    single = w * data.averages[0] + q * prior.averages[0]
    if not (single > _SOFT_RIPPLES * (a * w + b * q)).any():
        return None
    curvature = a * data.weight + b * prior.weight
    return model.pyramid.smooth(curvature if barrier is None else curvature + barrier, 1)
