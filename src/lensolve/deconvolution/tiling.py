"""Cutting an array into overlapping tiles, under one noise law and one prior."""

import os
from dataclasses import replace
from itertools import product
from math import ceil, prod
from typing import Any

import numpy as np

from .._kernels import Cpu
from .._typing import Array, Shape
from ..inference.mode import starting_point
from ..inference.model import Information, Model
from ..inference.periodogram import patch_windows
from ..inference.solving import check_options
from ..operators.paths import fast_length
from ..priors import Hierarchical
from .bounds import goes_negative, is_automatic
from .frames import Frames
from .memory import budget, free_memory, in_bytes, in_words, workspace
from .pooling import pooled
from .request import Request, with_parameters
from .screening import readings_of

_TORUS = {1: 2**15, 2: 512, 3: 128}  # on which a response is traced, by the number of axes
_TAIL = 1e-3  # of the estimate's response to a reading, which may fall outside the overlap
_TASK = 2**28  # bytes for each task of a lazy result, unless a budget is given


class Tiling:
    """Regular cores that cover the data, each inside a window that is solved on its own."""

    def __init__(self, request: Request) -> None:
        check_options(request.sharpness, request.rtol)
        self.request, self.shape = request, request.data.shape
        #: How many tiles share the `room` at a time.
        self.threads = 1 if request.lazy else Cpu(request.workers).workers
        self.overlap, self.core = [0] * len(self.shape), list(self.shape)
        self.entropy = Frames(request).entropy
        if not request.lazy:
            self.room = budget(request)
        elif request.memory is None:
            self.room = _TASK
        else:  # Dask runs a task on each core, and holds some chunks besides
            self.room = in_bytes(request.memory) / (1.5 * (request.workers or os.cpu_count() or 1))
        chunks = request.data.chunksize if request.lazy else self.shape
        for axis in request.batch_axes:
            self.core[axis] = chunks[axis]
        if self._needed() > self.room or (not request.batch_axes and chunks != self.shape):
            self._cut_frames(chunks)
        self._limit_frames()
        if not self.overlaps:
            self.request, self.overlap = request, [0] * len(self.shape)
        self.cores = [
            [slice(start, min(start + core, size)) for start in range(0, size, core)]
            for size, core in zip(self.shape, self.core, strict=True)
        ]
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

    def tiles(self) -> list["Tile"]:
        return [
            Tile(self, number, core, window)
            for number, (core, window) in enumerate(
                zip(product(*self.cores), product(*self.windows), strict=True)
            )
        ]

    def _needed(self) -> int:
        request, wraps = self.request, self.request.boundary == "periodic"
        window = [
            min(core + 2 * more, np.inf if wraps and core < size else size)
            for core, more, size in zip(self.core, self.overlap, self.shape, strict=True)
        ]
        return workspace(request, tuple(int(window[axis]) for axis in request.axes))

    def _cut_frames(self, chunks: Shape) -> None:
        """Follow the data's chunks where overlaps stay cheap, and split until a tile fits."""
        request = self.request
        self.request, reach = _settled(request)
        for axis, more in zip(request.axes, reach, strict=True):
            self.overlap[axis] = more
            wanted = chunks[axis] * ceil(8 * more / chunks[axis])
            self.core[axis] = wanted if 1.5 * wanted <= self.shape[axis] else self.shape[axis]
        most = free_memory() if request.memory is None and request.lazy else self.room
        # Tiles that are mostly overlap are a last resort.
        for least, room in ((8, self.room / self.threads), (4, self.room), (0.5, most)):
            while self._needed() > room and self._split(least):
                pass
        if self._needed() > most:
            raise MemoryError(
                f"the smallest tile, with its overlap of {tuple(reach)} samples, needs "
                f"{in_words(self._needed())}, but there is only {in_words(most)} for it. Allow "
                "more with memory=, or crop the PSF to where it matters"
            )
        self.threads = int(max(min(self.threads, self.room // self._needed()), 1))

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
        frames = 1 if self.overlaps else max(int(self.room - self._needed()) // frame, 1)
        for axis in reversed(request.batch_axes):
            self.core[axis] = min(self.core[axis], frames)
            frames //= self.core[axis]


class Tile:
    def __init__(self, tiling: Tiling, number: int, core: Any, window: Any) -> None:
        self.tiling, self.number, self.core, self.window = tiling, number, core, window
        self.frames = tuple(core[axis] for axis in tiling.request.batch_axes)
        self.inside = tuple(
            slice(c.start + pad - w.start, c.stop + pad - w.start)
            for c, w, pad in zip(core, window, tiling.padding, strict=True)
        )

    def request(self, arrays: dict[str, Array], workers: int | None) -> Request:
        """Its own request, given its windows on the whole's arrays."""
        tiling, whole = self.tiling, self.tiling.request
        return whole.with_arrays(
            arrays, rng=(tiling.entropy, self.number), workers=workers, progress=False,
            memory=tiling.room, **whole.for_frames(self.frames),
        )  # fmt: skip

    def cut(self, array: Array) -> Array:
        """Its window on an array that is not yet padded."""
        tiling = self.tiling
        if not any(tiling.padding):
            return array[self.window]
        sides = zip(self.window, tiling.padding, tiling.shape, strict=True)
        return array[np.ix_(*(np.arange(w.start - pad, w.stop - pad) % n for w, pad, n in sides))]


def sample_patches(frame: Request) -> Frames:
    """Patches spread evenly over a frame, as a batch in memory."""
    windows = patch_windows(frame.data, frame.psf_shape)

    def stacked(array: Array) -> Array:
        patches = [array[window] for window in windows]
        if hasattr(array, "dask"):
            return np.stack(patches).compute()  # type: ignore[attr-defined]
        return (np.ma.stack if np.ma.isMaskedArray(array) else np.stack)(patches)

    return Frames(frame.cut(stacked, axes=tuple(range(1, 1 + len(frame.axes)))))


def _settled(request: Request) -> tuple[Request, list[int]]:
    """With one law and one prior for each frame, and the overlap that they need on each axis."""
    frames = Frames(request)
    bounds = request.bounds if isinstance(request.bounds, tuple | list) else ()
    prior = vars(request.prior) if hasattr(request.prior, "scale") else {}
    maps = [*bounds, *(value for name, value in prior.items() if name != "deviations")]
    if any(map(np.ndim, maps)) or getattr(request.noise, "covariance", None) is not None:
        raise ValueError(
            "a covariance, or bounds or a prior given sample by sample, cannot be cut into tiles; "
            "use numbers for them, or solve an array that fits in memory"
        )
    found, refusal = {}, None
    for number in range(frames.count):
        try:
            found[number] = _settle_frame(frames.frame(number))
        except ValueError as error:
            refusal = error
    if refusal and not found:
        raise refusal
    changes, reaches, negative = zip(*found.values(), strict=True)
    if request.batch_axes:
        parts = {name: np.full(frames.shape, None) for name in ("noise", "prior")}
        for (number, change), name in product(zip(found, changes, strict=True), parts):
            parts[name].flat[number] = change[name]
        if any(name.startswith("noise.") for name in request.arrays()):
            del parts["noise"]  # its maps have yet to be cut
        request = replace(request, **changes[0] | {"noise": request.noise} | parts)
    else:
        request = replace(request, **changes[0])
    return replace(request, bounds=None) if any(negative) else request, np.max(reaches, 0).tolist()


def _settle_frame(frame: Request) -> tuple[dict[str, Any], list[int], bool]:
    patches = sample_patches(frame)
    numbers = np.arange(patches.count)
    changes, model = pooled(patches, numbers, frame.noise, "estimated on sample patches")
    prior, stack = changes["prior"], patches.stack(numbers)
    reach = _reach(model, prior.with_scale(prior.scale * 2.0**frame.sharpness), frame.frame_shape)
    if not is_automatic(frame.bounds):
        return changes, reach, False
    law = changes["noise"]
    law = with_parameters(law, {k[6:]: v for k, v in stack.arrays().items() if "noise." in k})
    values, valid = readings_of(stack)
    valid = valid & np.isfinite(values)
    negative = goes_negative(law, values, valid, stack.background, len(frame.axes))
    return changes, reach, bool(negative.any())


def _reach(model: Model, prior: Any, shape: Shape) -> list[int]:
    """How far along each axis a reading sways the estimate, where the data are at their weakest.

    That is the extent of the Wiener filter ``w conj(a) / (w |a|² + P)``, plus the PSF's own.
    """
    assert model.lens is not None
    blur, x = model.lens.blur, starting_point(model)
    penalty = prior.penalty(model.grid).gaussian(x)
    torus = tuple(fast_length(max(_TORUS[len(shape)], 4 * taps)) for taps in blur.weights.shape)
    stiffness = 0.0 if penalty.weight is None else float(np.max(penalty.weight))
    stiffness /= Information(model, x).typical_weight()
    local = isinstance(prior, Hierarchical)
    spectrum, reach = blur.spectrum(torus), np.zeros(len(shape), int)
    roughness = penalty.spectrum(torus) * stiffness if stiffness else 1e-3
    for factor in (1, 30) if local else (1,):
        response = spectrum.conj() / (abs(spectrum) ** 2 + factor * roughness + 1e-12)
        power = blur.device.irfftn(response, torus) ** 2
        for axis, size in enumerate(torus):
            distance = np.minimum(np.arange(size), size - np.arange(size))
            line = np.moveaxis(power, axis, 0).reshape(size, -1).sum(axis=1)
            tail = np.bincount(distance, line)[::-1].cumsum()
            reach[axis] = max(reach[axis], np.count_nonzero(tail > _TAIL**2 * tail[-1]))
    return (reach + np.array(blur.weights.shape) // 2 + 2).tolist()
