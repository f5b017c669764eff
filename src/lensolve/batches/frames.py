"""A request seen as a numbered list of frames."""

import copy
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from .._typing import Array
from ..deconvolution.defaults import Optics, solve_frame
from ..deconvolution.request import Request
from ..posterior.solved_frame import SolvedFrame


class Frames:
    def __init__(self, request: Request) -> None:
        self.request, self.shape = request, request.batch_shape
        self.count, self.size = prod(self.shape), prod(request.frame_shape)
        #: The transposition that puts the frames' axes first.
        self.order = request.batch_axes + request.axes
        self.entropy = int(request.generator().integers(2**62))

    def changed(self, **changes: Any) -> Frames:
        """The same frames under another noise law or prior, still sharing their set-up."""
        other = copy.copy(self)
        other.request, vars(other)["optics"] = replace(self.request, **changes), self.optics
        return other

    @cached_property
    def optics(self) -> Optics | None:
        """What every frame shares, unless each has its own PSF."""
        request = self.request
        return Optics.of(request) if request.psf.ndim == len(request.axes) else None

    @property
    def share_a_convolution(self) -> bool:
        return self.optics is not None and self.optics.psf.field is None

    @property
    def psf(self) -> Array:
        """That of the `optics`, which they must share."""
        assert self.optics is not None
        return self.optics.psf.weights

    def where(self, numbers: Any) -> tuple[Any, ...]:
        """The index, on the frames' axes, of a frame or of an ascending array of them."""
        if len(self.shape) == 1 and np.ndim(numbers) and np.ptp(numbers) < len(numbers):
            return (slice(numbers[0], numbers[-1] + 1),)  # a view, where an array would copy
        return np.unravel_index(numbers, self.shape)

    def frame(self, number: int) -> Request:
        where = self.where(number)
        axes = tuple(range(len(self.request.axes)))
        own = self.request.for_frames(where)
        return self._cut(where, axes=axes, rng=(self.entropy, number), **own)

    def stack(self, numbers: Array) -> Request:
        """Some frames along one first axis. What differs by frame, beyond maps, is not kept."""
        axes = tuple(range(1, 1 + len(self.request.axes)))
        return self._cut(self.where(numbers), axes=axes)

    def solve(self, number: int) -> SolvedFrame:
        return solve_frame(self.frame(number), self.optics)

    def _cut(self, where: tuple[Any, ...], **changes: Any) -> Request:
        request = self.request
        arrays = {k: v.transpose(self.order)[where] for k, v in request.arrays().items()}
        for name, array in arrays.items():
            if name != "data" and isinstance(array, np.ndarray) and array.min() == array.max():
                arrays[name] = array.flat[0].item()
        return request.with_arrays(arrays, progress=False, **changes)
