"""From the observations as given to their places on the scene's grid."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from ..._boxes import box_between
from ..._typing import Array, Shape
from ...deconvolution.observation import Placed
from ...deconvolution.registration import RELATIVE, Picture, Relation, registered
from ...deconvolution.request import Request
from ...psf.checks import prepare_psf
from ..frames import Frames
from .arguments import (
    OWN,
    check_alike,
    checked_shift,
    checked_step,
    listed,
    naming,
    observations_in,
    request_of,
)

_LEAST_MARGIN = 32  # samples of data past the first observation's frame that are always used


@dataclass(frozen=True, eq=False)
class Survey:
    """The checked `requests` of the observations, with their `shifts` from the first."""

    requests: list[Request]
    shifts: Array
    #: The scene's samples to one of theirs.
    step: Shape
    #: Whether they came as observations, and not as one array.
    is_list: bool
    #: For each, which of its shift, exposure and background are estimated against the first.
    unknown: list[list[str]]

    @classmethod
    def of(cls, arguments: dict[str, Any], oversample: Any) -> Survey:
        """`arguments` are the others of `deconvolve`."""
        observations, named = observations_in(arguments), bool(listed(arguments["data"]))
        requests, shifts = [], []
        for number, observation in enumerate(observations):
            with naming(number if named else None):
                requests.append(own := request_of(observation, arguments))
                check_alike(requests[0], own)
                shifts.append(checked_shift(observation.shift, requests[0], own))
        unknown = [[k for k in RELATIVE if getattr(one, k) is None] for one in observations[1:]]
        step = checked_step(oversample, requests[0])
        return cls(requests, np.array(shifts), step, named, [[], *unknown])

    @property
    def shape(self) -> Shape:
        """Of the estimate."""
        shape, first = np.array(self.requests[0].data.shape), self.requests[0]
        shape[list(first.axes)] *= self.step
        return tuple(shape.tolist())

    def frame(self, number: int) -> Survey:
        """That of one frame, with what was unknown of it estimated."""
        requests, shifts = list(self.requests), self.shifts.copy()
        if requests[0].batch_axes:
            requests = [Frames(one).frame(number) for one in requests]
        first = Picture.of(requests[0]) if any(self.unknown) else None
        for index, unknown in enumerate(self.unknown):
            if first and unknown:
                with naming(index):
                    found = registered(
                        first, Picture.of(requests[index]), Relation(shifts[index]), unknown
                    )
                levels = {name: getattr(found, name) for name in unknown if name != "shift"}
                if "background" in levels:  # it was found for the data over their exposure
                    levels["background"] *= float(np.nanmedian(requests[index].exposure))
                requests[index], shifts[index] = replace(requests[index], **levels), found.shift
        return replace(self, requests=requests, shifts=shifts)

    def scene(self) -> tuple[Request, tuple[slice, ...]]:
        """The request for a `frame`'s scene, and the part of that which the first observation sees.

        The scene runs on to hold the others, as far as they could bear on that part.
        """
        first, step = self.requests[0], np.array(self.step)
        size = step * first.frame_shape
        placed = [
            Placed(one, shift * step, self.step, n, box_between(0 * size, one.frame_shape))
            for n, (one, shift) in enumerate(zip(self.requests, self.shifts, strict=True))
        ]
        low, high = 0 * size, size
        if first.boundary == "open":
            reach = step * np.max([np.maximum(r.psf_core, _LEAST_MARGIN) for r in self.requests], 0)
            corners = np.array([one.lattice.corner for one in placed])
            ends = corners + step * [one.frame_shape for one in self.requests]
            low = np.maximum(corners.min(axis=0), -reach)
            high = np.minimum(ends.max(axis=0), size + reach)
            placed = [part for one in placed if (part := one.within(box_between(low, high)))]
        widest = max(self.requests, key=lambda one: prod(one.psf_core))
        psf = widest.special_psf or prepare_psf(widest.psf, widest.origin)
        dtype = np.result_type(*(one.dtype for one in self.requests))
        request = replace(
            first, data=np.broadcast_to(dtype.type(0), (high - low).tolist()),
            psf=abs(psf.kernels_on(self.step, 0 * step)).max(axis=0), special_psf=None,
            noise=None, noise_origin=None, chosen={}, observations=tuple(placed),
            sources=first.sources - low if first.has_positions else first.sources, **OWN,
        )  # fmt: skip
        return request, box_between(-low, size - low)

    def annotated(self, record: dict[str, Any]) -> dict[str, Any]:
        """The record of a scene, with its grid and with how each observation lies on it."""
        observations = [
            own
            | {
                "shift": self.shifts[own["number"]].tolist(),
                "estimated": self.unknown[own["number"]],
            }
            for own in record.get("observations", [])
        ]
        return record and record | {"observations": observations, "oversample": list(self.step)}
