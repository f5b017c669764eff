"""Cutting an array into overlapping tiles."""

from collections.abc import Callable
from itertools import product
from math import ceil, prod
from typing import Any

import numpy as np

from ..._kernels import Cpu
from ..._typing import Shape
from ...deconvolution.request import Request
from ..frames import Frames
from ..memory import budget, free_memory, in_bytes, in_words, retained, workspace
from ..threads import dask_threads
from .parameters import shared_parameters

_TASK = 2**28  # bytes for each task of a lazy result, unless a budget is given


class Tiling:
    """Regular cores that cover the data, each inside a window that is solved on its own."""

    def __init__(self, request: Request, share: Callable[..., Any] = shared_parameters) -> None:
        """`share` gives the parameters and the overlap that the tiles of a frame have in common."""
        self._share = share
        self.request, self.shape = request, request.data.shape
        #: How many tiles share the `room` at a time.
        self.threads = 1 if request.lazy else Cpu(request.workers).workers
        self.overlap, self.core = [0] * len(self.shape), list(self.shape)
        self.entropy = Frames(request).entropy
        self.unbounded = np.zeros(request.batch_shape, bool)
        if not request.lazy:
            self.room = budget(request)
        elif request.memory is None:
            self.room = _TASK
        else:  # Dask runs a task on each thread, and holds some chunks besides
            self.room = in_bytes(request.memory) / (1.5 * dask_threads(request.workers))
        chunks = request.data.chunksize if request.lazy else self.shape
        for axis in request.batch_axes:
            self.core[axis] = chunks[axis]
        if self.needed() > self.room or (not request.batch_axes and chunks != self.shape):
            self._cut_frames(chunks)
        self._limit_frames()
        if not self.overlaps:
            self.request, self.overlap = request, [0] * len(self.shape)
            self.unbounded[...] = False
        self.cores = [
            [slice(start, min(start + core, size)) for start in range(0, size, core)]
            for size, core in zip(self.shape, self.core, strict=True)
        ]
        count = prod(map(len, self.cores))
        self.threads = self.threads if count >= self.threads else 1
        #: The threads of one tile's solve.
        self.workers = 1 if self.threads > 1 or (request.lazy and count > 1) else request.workers
        #: A periodic array is padded with its own far side, so that windows need not wrap.
        self.padding = [
            overlap * (request.boundary == "periodic" and core < size)
            for overlap, core, size in zip(self.overlap, self.core, self.shape, strict=True)
        ]
        self.windows = [
            [slice(max(c.start + pad - more, 0), min(c.stop + more, size + pad) + pad) for c in row]
            for row, more, pad, size in zip(
                self.cores, self.overlap, self.padding, self.shape, strict=True
            )
        ]

    @property
    def overlaps(self) -> bool:
        return any(self.core[axis] < self.shape[axis] for axis in self.request.axes)

    def retained(self) -> float:
        """The bytes that keeping every solved tile takes."""
        windows = product(*(self.windows[axis] for axis in self.request.axes))
        shapes = (tuple(side.stop - side.start for side in window) for window in windows)
        return prod(self.request.batch_shape) * sum(retained(self.request, s) for s in shapes)

    def needed(self) -> int:
        """The bytes that the solve of one tile takes."""
        request, wraps = self.request, self.request.boundary == "periodic"
        window = [
            min(core + 2 * more, np.inf if wraps and core < size else size)
            for core, more, size in zip(self.core, self.overlap, self.shape, strict=True)
        ]
        return workspace(request, tuple(int(window[axis]) for axis in request.axes))

    def _cut_frames(self, chunks: Shape) -> None:
        """Follow the data's chunks where overlaps stay cheap, and split until a tile fits."""
        request = self.request
        self.request, reach, self.unbounded = self._share(request)
        for axis, more in zip(request.axes, reach, strict=True):
            self.overlap[axis] = more
            wanted = chunks[axis] * ceil(8 * more / chunks[axis])
            self.core[axis] = wanted if 1.5 * wanted <= self.shape[axis] else self.shape[axis]
        most = free_memory() if request.memory is None and request.lazy else self.room
        # Tiles that are mostly overlap are a last resort.
        for least, room in ((8, self.room / self.threads), (4, self.room), (0.5, most)):
            while self.needed() > room and self._split(least):
                pass
        if self.needed() > most:
            raise MemoryError(
                f"the smallest tile, with its overlap of {tuple(reach)} samples, needs "
                f"{in_words(self.needed())}, but there is only {in_words(most)} for it. Allow "
                "more with memory=, or crop the PSF to where it matters"
            )
        self.threads = int(max(min(self.threads, self.room // self.needed()), 1))

    def _split(self, least: float) -> bool:
        """Add a tile on the axis that can best afford it, keeping cores `least` overlaps wide."""
        axis = max(self.request.axes, key=lambda axis: self.core[axis] / self.overlap[axis])
        size, core = self.shape[axis], self.core[axis]
        smaller = min(ceil(size / (ceil(size / core) + 1)), core - 1)
        if smaller < max(least * self.overlap[axis], 1):
            return False
        self.core[axis] = smaller
        return True

    def _limit_frames(self) -> None:
        """A block of frames holds its data and a few results for each, beside one workspace."""
        request = self.request
        frame = 8 * request.dtype.itemsize * prod(self.core[axis] for axis in request.axes)
        frames = 1 if self.overlaps else max(int(self.room - self.needed()) // frame, 1)
        for axis in reversed(request.batch_axes):
            self.core[axis] = min(self.core[axis], frames)
            frames //= self.core[axis]
