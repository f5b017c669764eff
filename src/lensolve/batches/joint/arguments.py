"""The arguments of a joint fit, checked."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np

from ..._errors import DataError
from ..._typing import Array, Shape
from ...deconvolution.observation import Observation
from ...deconvolution.request import Request
from ...io.labelled import Labels
from ..memory import check_room
from ..psfs import with_known_psf

_FINEST = 16  # samples of the scene to one of the data, along an axis
#: The keywords of `deconvolve` that each observation has for itself, with their defaults.
OWN: dict[str, Any] = {"background": 0.0, "exposure": 1.0, "mask": None, "saturation": None}


def is_joint(data: Any, oversample: Any) -> bool:
    return bool(listed(data) or np.any(np.array(oversample, object) != 1))


def listed(data: Any) -> list[Observation]:
    """The observations, or none if the data are one array."""
    items = list(data) if isinstance(data, list | tuple) else [data]
    if not any(isinstance(item, Observation) for item in items):
        return []
    if not all(isinstance(item, Observation) for item in items):
        raise TypeError("wrap every array of the list in lensolve.Observation(data, psf)")
    return items


@contextmanager
def naming(number: int | None) -> Iterator[None]:
    """Say which observation any refusal is of."""
    try:
        yield
    except ValueError as error:
        if number is None:
            raise
        kind = DataError if isinstance(error, DataError) else ValueError
        raise kind(f"in observation {number}, {error}") from None


def observations_in(arguments: dict[str, Any]) -> list[Observation]:
    data, defaults = arguments["data"], OWN | {"psf": None}
    if not (items := listed(data)):
        return [Observation(data, **{name: arguments[name] for name in defaults})]
    for name, default in defaults.items():
        given = arguments[name]
        if given is not default and not (isinstance(given, int | float) and given == default):
            raise ValueError(f"give {name} to each Observation, and not to deconvolve")
    return items


def request_of(observation: Observation, arguments: dict[str, Any]) -> Request:
    """With the defaults for whatever is to be estimated against the first, and with its PSF."""
    own = {name: value for name, value in vars(observation).items() if name != "shift"}
    fallbacks = OWN | {"noise": arguments["noise"]}
    own |= {name: value for name, value in fallbacks.items() if own[name] is None}
    labels = Labels.of(observation.data)
    request = Request(**labels.plain(arguments | own) if labels else arguments | own).checked()
    if any(law and law.correlated for law in np.ravel(request.noise)):
        raise ValueError("a joint fit needs independent noise, so leave out the covariance")
    if request.lazy:
        size = request.data.size * request.dtype.itemsize
        check_room(size, "a joint fit reads its data, which", "Crop them")
        request = request.cut(np.asanyarray)
    return with_known_psf(request).snapshot()


def check_alike(first: Request, other: Request) -> None:
    if (other.axes, other.batch_shape) != (first.axes, first.batch_shape):
        raise ValueError(
            f"the shape is {other.data.shape} and the first's {first.data.shape}; they need the "
            "same axes, and the same frames along any that are not blurred"
        )
    if first.boundary != "open" and other.data.shape != first.data.shape:
        raise ValueError('the shape is not the first\'s, which needs boundary="open"')


def checked_shift(shift: Any, first: Request, own: Request) -> Array:
    """NaN if it is to be estimated."""
    ndim = len(first.axes)
    if shift is None:
        return np.full(ndim, 0.0 if own is first else np.nan)
    values = np.asarray(shift)
    if not _is_one_or_each(values, ndim) or not np.isfinite(values).all():
        raise ValueError(f"the shift must be None, a finite number or {ndim} such, not {shift!r}")
    values = np.broadcast_to(values, ndim).astype(float)
    if own is first and values.any():
        raise ValueError("the shift must be 0, since those of the others count from it")
    if np.any((values + 1 > first.frame_shape) | (values + own.frame_shape < 1)):
        raise ValueError(f"a shift of {values.tolist()} leaves nothing in common with the first")
    return values


def checked_step(oversample: Any, first: Request) -> Shape:
    step, ndim = np.asarray(oversample), len(first.axes)
    if not _is_one_or_each(step, ndim) or not np.isin(step, range(1, _FINEST + 1)).all():
        raise ValueError(
            f"oversample must be a whole number from 1 to {_FINEST}, or one for each of the "
            f"{ndim} blurred axes, not {oversample!r}"
        )
    if first.pool:
        raise ValueError("the frames of a joint fit cannot be pooled; leave pool out")
    steps = tuple(np.broadcast_to(step, ndim).astype(int).tolist())
    size = first.data.size * prod(steps) * first.dtype.itemsize
    check_room(size, "the estimate on this grid", "Lower oversample, or crop the data")
    return steps


def _is_one_or_each(values: Array, ndim: int) -> bool:
    return values.shape in ((), (ndim,)) and values.dtype.kind in "iuf"
