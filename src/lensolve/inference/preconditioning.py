"""The multilevel preconditioner of a model, with the extra terms that its blur calls for."""

from .._typing import Array
from ..solvers.clusters import Clusters
from ..solvers.multilevel import Multilevel, Notches
from .model import Model
from .symbols import Symbol

#: The ratios of curvatures from which an FFT, or two stencils, in each iteration pay.
_DEEP_NOTCH, _SOFT_RIPPLES = 15.0, 8.0
_WHITE = 0.05  # a prior's precision at the lowest frequencies over its mean, if it is for points
_LOOSE, _OUTSTANDING = 0.3, 15.0  # the data's curvature over the prior's, and that over its median
_CLUSTERED = 50_000  # unknowns that may be in clusters, or an eighth of all if that is more


def multilevel(
    model: Model, data: Symbol, prior: Symbol, barrier: Array, thorough: bool
) -> Multilevel:
    """For the sum of the two symbols and, unless it is None, a diagonal `barrier`.

    A `thorough` one costs more for each iteration, which pays only in a solve that proves slow.
    """
    terms = [(symbol.weight, symbol.averages) for symbol in (data, prior)]
    if barrier is not None:
        terms.append((barrier, [1.0] * len(data.averages)))
    if model.lens is None or not prior.weight.any():
        return Multilevel(model.pyramid, terms)
    parts = model, data, prior, barrier
    if clusters := _clusters(*parts, thorough):
        return Multilevel(model.pyramid, terms, clusters=clusters)
    return Multilevel(model.pyramid, terms, _notches(*parts), _ripples(*parts))


def _clusters(
    model: Model, data: Symbol, prior: Symbol, barrier: Array, thorough: bool
) -> Clusters | None:
    """Where a prior for point sources leaves the unknowns to the data."""
    if not prior.weight.ndim or prior.averages[-1] < _WHITE * prior.averages[0]:
        return None
    xp, device = model.grid.device.xp, model.grid.device
    looseness = data.weight * (data.averages[0] / prior.averages[0])
    looseness /= prior.weight
    typical = float(xp.median(looseness[model.frame][(slice(None, None, 5),) * looseness.ndim]))
    index = xp.flatnonzero(looseness > max(_LOOSE, 0 if thorough else _OUTSTANDING * typical))
    if not index.size:
        return None
    index = index[xp.argsort(-looseness.take(index))[: max(_CLUSTERED, looseness.size // 8)]]
    diagonal = prior.weight.take(index) * prior.averages[0]
    if barrier is not None:
        diagonal += barrier.take(index)
    lags = device.irfftn(data.spectrum(model.torus).astype(float), model.torus)
    return Clusters(index, data.weight, lags, diagonal, device)


def _notches(model: Model, data: Symbol, prior: Symbol, barrier: Array) -> Notches | None:
    """What a blur with zeros in its spectrum needs, at the typical ratio of data to prior."""
    xp, shape = model.grid.device.xp, model.grid.shape
    some = (slice(None, None, 5),) * len(shape)
    w, q = (xp.broadcast_to(s.weight, shape)[model.frame][some] for s in (data, prior))
    if not (typical := float(xp.median(w / q))) > 0:
        return None
    softest = 1 / min(typical * a + b for a, b in zip(data.averages, prior.averages, strict=True))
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
