"""From the observations as given to their places on the scene's grid."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from ..._errors import DataError
from ..._typing import Array, Shape
from ...deconvolution.observation import Observation, Placed
from ...deconvolution.registration import Picture, registered
from ...deconvolution.request import Request
from ...psf.checks import prepare_psf
from ..frames import Frames
from ..memory import check_room
from ..psfs import with_known_psf

_FINEST = 16  # samples of the scene to one of the data, along an axis
_LEAST_MARGIN = 32  # samples of data past the first observation's frame that are always used
#: The keywords of `deconvolve` that each observation has for itself, with their defaults.
_OWN = {"psf": None, "background": 0.0, "exposure": 1.0, "mask": None, "saturation": None}


def is_joint(data: Any, oversample: Any) -> bool:
    items = data if isinstance(data, list | tuple) else [data]
    return any(isinstance(item, Observation) for item in items) or bool(
        np.any(np.not_equal(oversample, 1))
    )


@dataclass(frozen=True, eq=False)
class Survey:
    """The checked `requests` of the observations, with their `shifts` from the first."""

    requests: list[Request]
    shifts: Array
    #: The scene's samples to one of theirs.
    step: Shape
    #: Whether they came as observations, and not as one array.
    is_list: bool
    #: For each, the factor on its exposure if that was estimated, and whether its shift was.
    estimates: list[tuple[float | None, bool]]

    @classmethod
    def of(cls, arguments: dict[str, Any], oversample: Any) -> Survey:
        """`arguments` are the others of `deconvolve`."""
        observations, is_list = _observations(arguments)
        shared = {name: value for name, value in arguments.items() if name not in _OWN}
        requests = [_named(_checked, n, is_list, one, shared) for n, one in enumerate(observations)]
        first = requests[0]
        _check_alike(requests)
        step = _checked_step(oversample, len(first.axes))
        size = first.data.size * prod(step) * first.dtype.itemsize
        check_room(size, "the estimate on this grid", "Lower oversample, or crop the data")
        shifts = [_checked_shift(one.shift, len(step)) for one in observations]
        wanted = [
            (one.exposure is None, s is None) for one, s in zip(observations, shifts, strict=True)
        ]
        if shifts[0] is not None and shifts[0].any():
            raise ValueError("shifts count from the first observation, so its own must be 0")
        shifts[0], estimates = np.zeros(len(step)), [(None, False)] * len(requests)
        reference = None
        for number, (open_exposure, open_shift) in list(enumerate(wanted))[1:]:
            if not open_shift:
                _named(_check_overlap, number, True, first, requests[number], shifts[number])
            if open_exposure or open_shift:
                reference = reference or _picture(first)
                own = _named(_picture, number, True, requests[number])
                shifts[number], factor = _named(
                    registered, number, True, reference, own, shifts[number],
                    None if open_exposure else 1.0,
                )  # fmt: skip
                if open_exposure:
                    requests[number] = replace(requests[number], exposure=factor)
                estimates[number] = factor if open_exposure else None, open_shift
        return cls(requests, np.array(shifts), step, is_list, estimates)

    @property
    def shape(self) -> Shape:
        """Of the estimate."""
        shape, first = np.array(self.requests[0].data.shape), self.requests[0]
        shape[list(first.axes)] *= self.step
        return tuple(shape.tolist())

    def frame(self, number: int) -> Survey:
        """That of one frame of a batch."""
        return replace(self, requests=[Frames(one).frame(number) for one in self.requests])

    def scene(self) -> tuple[Request, tuple[slice, ...]]:
        """The request for one frame's scene, and the part of that which the first observation sees.

        The scene runs on to hold the others, as far as they could bear on that part.
        """
        first, step = self.requests[0], np.array(self.step)
        size = step * first.frame_shape
        placed = [
            Placed(one, shift * step, self.step, n, tuple(slice(0, m) for m in one.frame_shape))
            for n, (one, shift) in enumerate(zip(self.requests, self.shifts, strict=True))
        ]
        low, high = 0 * size, size
        if first.boundary == "open":
            reach = step * np.max([np.maximum(r.psf_core, _LEAST_MARGIN) for r in self.requests], 0)
            corners = np.array([one.lattice.corner for one in placed])
            ends = corners + step * [one.frame_shape for one in self.requests]
            low, high = (
                np.maximum(corners.min(axis=0), -reach),
                np.minimum(ends.max(axis=0), size + reach),
            )
            box = tuple(map(slice, low.tolist(), high.tolist(), strict=False))
            placed = [part for one in placed if (part := one.within(box))]
        widest = max(self.requests, key=lambda one: prod(one.psf_core))
        psf = (widest.special_psf or prepare_psf(widest.psf, widest.origin)).kernels_on(
            self.step, 0 * step
        )
        dtype = np.result_type(*(one.dtype for one in self.requests))
        request = replace(
            first, data=np.broadcast_to(dtype.type(0), (high - low).tolist()), psf=abs(psf).max(axis=0),
            noise=None, special_psf=None, noise_origin=None, chosen={}, observations=tuple(placed),
            sources=first.sources - low if first.has_positions else first.sources,
            **{name: value for name, value in _OWN.items() if name != "psf"},
        )  # fmt: skip
        return request, tuple(map(slice, (-low).tolist(), (size - low).tolist(), strict=False))

    def annotated(self, record: dict[str, Any]) -> dict[str, Any]:
        """The record of a scene, with the grid and the observations' shifts and whole shapes."""
        observations = []
        for own in record.get("observations", []):
            factor, open_shift = self.estimates[number := own["number"]]
            how = {"shift": open_shift, "exposure": factor is not None}
            observations.append(own | {
                "shift": self.shifts[number].tolist(),
                "exposure": own["scene"]["exposure"],
                "estimated": [name for name in how if how[name]],
            })  # fmt: skip
        return record and record | {"observations": observations, "oversample": list(self.step)}


def _observations(arguments: dict[str, Any]) -> tuple[list[Observation], bool]:
    data = arguments["data"]
    items = list(data) if isinstance(data, list | tuple) else [data]
    if not any(isinstance(item, Observation) for item in items):
        return [Observation(data, **{name: arguments[name] for name in _OWN})], False
    if not all(isinstance(item, Observation) for item in items):
        raise TypeError("wrap every array of the list in lensolve.Observation(data, psf)")
    for name, default in _OWN.items():
        given = arguments[name]
        if given is not default and not (isinstance(given, int | float) and given == default):
            raise ValueError(f"give {name} to each Observation, and not to deconvolve")
    return items, True


def _named(function: Callable[..., Any], number: int, is_named: bool, *arguments: Any) -> Any:
    """Its result, or its refusal with the observation's number."""
    try:
        return function(*arguments)
    except ValueError as error:
        kind = DataError if isinstance(error, DataError) else ValueError
        raise kind(f"in observation {number}, " * is_named + str(error)) from None


def _checked(observation: Observation, shared: dict[str, Any]) -> Request:
    own = {name: value for name, value in vars(observation).items() if name != "shift"}
    own["exposure"] = 1.0 if own["exposure"] is None else own["exposure"]
    own["noise"] = shared["noise"] if own["noise"] is None else own["noise"]
    request = Request(**shared | own).checked()
    if any(law and law.correlated for law in np.ravel(request.noise)):
        raise ValueError("a joint fit needs independent noise, so leave out the covariance")
    if request.lazy:
        size = request.data.size * request.dtype.itemsize
        check_room(size, "a joint fit reads its data, which", "Crop them")
        request = request.cut(np.asanyarray)
    return with_known_psf(request).snapshot()


def _check_alike(requests: list[Request]) -> None:
    first = requests[0]
    if first.pool:
        raise ValueError("the frames of a joint fit cannot be pooled; leave pool out")
    for number, one in enumerate(requests):
        if (one.axes, one.batch_shape) != (first.axes, first.batch_shape):
            raise ValueError(
                f"observation {number} has shape {one.data.shape} and the first {first.data.shape}; "
                "they need the same axes, and the same frames along any that are not blurred"
            )
        if first.boundary != "open" and one.data.shape != first.data.shape:
            raise ValueError('observations of different shapes need boundary="open"')


def _check_overlap(first: Request, other: Request, shift: Array) -> None:
    if np.any((shift > np.subtract(first.frame_shape, 1)) | (shift + other.frame_shape < 1)):
        raise ValueError(f"a shift of {shift.tolist()} leaves nothing in common with the first")


def _checked_step(oversample: Any, ndim: int) -> Shape:
    step = np.asarray(oversample)
    if (
        step.shape not in ((), (ndim,))
        or step.dtype.kind not in "iuf"
        or not np.isin(step, range(1, _FINEST + 1)).all()
    ):
        raise ValueError(
            f"oversample must be a whole number from 1 to {_FINEST}, or one for each of the "
            f"{ndim} blurred axes, not {oversample!r}"
        )
    return tuple(np.broadcast_to(step, ndim).astype(int).tolist())


def _checked_shift(shift: Any, ndim: int) -> Array | None:
    if shift is None:
        return None
    values = np.asarray(shift)
    if (
        values.shape not in ((), (ndim,))
        or values.dtype.kind not in "iuf"
        or not np.isfinite(values).all()
    ):
        raise ValueError(f"a shift must be None, a finite number or {ndim} such, not {shift!r}")
    return np.broadcast_to(values, ndim).astype(float)


def _picture(request: Request) -> Picture:
    """Of the middle frame, if there are several."""
    frames = Frames(request)
    frame = frames.frame(frames.count // 2) if request.batch_axes else request
    return Picture.of(replace(frame, sources=False, bounds=None))
