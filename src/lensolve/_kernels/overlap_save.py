"""Correlation by direct sums along the first axis, and by short transforms along the others.

For a kernel of a few dozen rows, those sums cost less than the two transforms that they replace,
and let the work stream through a small buffer that stays in cache.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from itertools import product
from math import ceil, inf, prod

import numpy as np
import scipy.fft

from .._typing import Array, Shape
from .dispatch import compiled, machine

_IDLE = (1, 1, 1, 0)
_BAND_BYTES = 2**20  # of the slabs that are transformed in one call
_LONGEST = {1: 512, 2: 1200, 3: 128}  # transforms, unless the kernel needs longer ones
_SAMPLES_FOR_A_THREAD = 60_000


class OverlapSave:
    """The same sums as `Cpu.correlate`, for fixed `weights`, `axes` and `edge`."""

    def __init__(
        self, weights: Array, axes: tuple[Shape, ...], edge: int, workers: int | None
    ) -> None:
        used = [axis for axis in axes if axis != _IDLE] or [_IDLE]
        self.is_line = len(used) == 1
        # A line is cut into stretches, which stand in for the slabs of the first axis.
        axes = (*used[:-1], _IDLE, _IDLE)[:2] + (used[-1],)
        self.inputs, self.taps, self.outputs, self.offsets = zip(*axes, strict=True)
        self.weights, self.edge, self.workers = weights.reshape(self.taps), edge, workers
        #: The outputs that any input reaches, on each axis.
        self.live = [_live(edge, *axis) for axis in axes]
        longest = _LONGEST[len(used)]
        self.lines, self.height = _stretches(len(self.live[1]), self.taps[1], longest, 1)
        self.length, self.half = _stretches(len(self.live[2]), self.taps[2], longest, 2)
        self.rows, self.columns = self.live[1][:: self.height], self.live[2][:: 2 * self.half]
        self.slabs, self.step = len(self.live[0]), (1, 0)
        if self.is_line:
            self.slabs, self.step = len(self.columns), (0, 2 * self.half)
            self.columns = self.columns[:1]

    @property
    def work(self) -> tuple[float, float]:
        """How many real numbers it transforms along one axis, and its multiply-adds."""
        if self.taps[0] > compiled("slabs").LONGEST_KERNEL:
            return inf, inf
        area = 2 * self.lines * self.length * len(self.rows) * len(self.columns)
        read = self.slabs + self.taps[0] - 1
        read = read if self.edge or self.is_line else min(read, self.inputs[0])
        return area * (read + self.slabs) * len(self._axes), area * self.slabs * 2 * self.taps[0]

    def __call__(self, x: Array, out: Array) -> None:
        if np.may_share_memory(x, out):
            raise ValueError("out must not overlap the input")
        grid = out.reshape(self.outputs)
        for axis, live in enumerate(self.live):
            lines = grid.swapaxes(0, axis)
            lines[: live.start] = lines[live.stop :] = 0
        workers = self.workers or machine.max_threads()
        threads = max(min(workers, out.size // _SAMPLES_FOR_A_THREAD), 1)
        tiles = list(product(self.rows, self.columns))
        cuts = 1 if len(tiles) >= 3 * threads else min(threads, ceil(self.slabs / self.taps[0]))
        jobs = [
            (x, out, *tile, range(self.slabs * cut // cuts, self.slabs * (cut + 1) // cuts))
            for tile in tiles
            for cut in range(cuts)
        ]
        others = [_pool().submit(self._run_all, jobs[i::threads]) for i in range(1, threads)]
        try:
            self._run_all(jobs[::threads])
        finally:
            for other in others:
                other.result()

    def _run_all(self, jobs: list[tuple]) -> None:
        spectra = self._spectra
        unit = 2 * compiled("slabs").SLABS_AT_ONCE  # also whole vectors of SciPy's transform
        band = min(max(_BAND_BYTES // spectra[0].nbytes, len(spectra)), self.slabs)
        buffer = _aligned_zeros((band + -band % unit + len(spectra) - 1, spectra.shape[1]), spectra)
        for job in jobs:
            self._run(buffer, *job)

    def _run(
        self, buffer: Array, x: Array, out: Array, row: int, column: int, slabs: range
    ) -> None:
        """Stream one tile through the `buffer`, whose last slabs are the next band's first."""
        kernels, overlap, kept = compiled("slabs"), self.taps[0] - 1, 0
        band, corner = len(buffer) - overlap, (self.live[0].start, row, column)
        source = tuple(map(sum, zip(corner, self.offsets, strict=True)))
        for first in slabs[::band]:
            count = min(band, slabs.stop - first)
            fresh, start = buffer[kept : count + overlap], self._moved(source, first + kept)
            layout = self.lines, self.length, self.half
            kernels.pack(x, self.inputs, start, self.step, layout, self.edge, fresh)
            if not (self.edge or self.is_line):  # slabs past the edges are zero
                fresh = fresh[max(-start[0], 0) : max(self.inputs[0] - start[0], 0)]
            self._transform(fresh, self.lines, inverse=False)
            kernels.mix(buffer, self._spectra, count)
            self._transform(buffer[:count], self.height, inverse=True)
            start, layout = self._moved(corner, first), (self.height, self.length, self.half)
            kernels.unpack(buffer[:count], self.outputs, start, self.step, layout, out)
            buffer[:overlap], kept = buffer[band:], overlap

    def _moved(self, start: Shape, slabs: int) -> Shape:
        return start[0] + slabs * self.step[0], start[1], start[2] + slabs * self.step[1]

    def _transform(self, slabs: Array, lines: int, inverse: bool) -> None:
        """In place and unscaled. Only the first `lines` are needed along the last axis."""
        z = self._as_complex(slabs)
        transform, norm = (scipy.fft.ifft, "forward") if inverse else (scipy.fft.fft, "backward")
        for axis in self._axes if len(z) else ():
            part = z[:, :lines] if axis == 2 else z
            done = transform(part, axis=axis, norm=norm, overwrite_x=True, workers=1)
            if not np.may_share_memory(done, part):  # SciPy may work in place, but need not
                part[...] = done

    def _as_complex(self, slabs: Array) -> Array:
        z = slabs.view(np.result_type(slabs.dtype, 1j))[:, : self.lines * self.length]
        return z.reshape(len(z), self.lines, self.length)

    @property
    def _axes(self) -> Shape:
        return (1, 2) if self.lines > 1 else (2,)

    @cached_property
    def _spectra(self) -> Array:
        """Each slab of the weights, transformed and laid out as in the buffer."""
        strip = compiled("slabs").STRIP_BYTES // self.weights.itemsize
        # An odd number of strips, so that successive slabs fall in different cache sets.
        stride = (ceil(2 * self.lines * self.length / strip) | 1) * strip
        spectra = _aligned_zeros((self.taps[0], stride), self.weights)
        self._as_complex(spectra)[...] = scipy.fft.ifft2(self.weights, (self.lines, self.length))
        return spectra


@cache
def _pool() -> ThreadPoolExecutor:
    """Kept between calls, as starting a thread takes as long as a small transform."""
    return ThreadPoolExecutor(os.cpu_count())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # the child has none of its threads


def _live(edge: int, inputs: int, taps: int, outputs: int, offset: int) -> range:
    if edge:
        return range(outputs)
    return range(max(1 - taps - offset, 0), min(inputs - offset, outputs))


def _stretches(outputs: int, taps: int, longest: int, parts: int) -> tuple[int, int]:
    """The length of a transform, and the outputs of each of its `parts`, to cover an axis."""
    if outputs == taps == 1:
        return 1, 1
    fewest = ceil(outputs / (parts * (max(longest, 8 * taps) - taps + 1)))
    lengths = {
        n: _fast_length(ceil(outputs / (n * parts)) + taps - 1) for n in range(fewest, fewest + 3)
    }
    length = lengths[min(lengths, key=lambda n: n * lengths[n])]
    return length, length - taps + 1


def _fast_length(size: int) -> int:
    """A multiple of four, since transforms of other lengths are slower by more than they save."""
    return 4 * scipy.fft.next_fast_len(ceil(size / 4), real=True)


def _aligned_zeros(shape: Shape, like: Array) -> Array:
    memory = np.zeros(prod(shape) + 16, like.dtype)
    start = -memory.ctypes.data % 64 // memory.itemsize
    return memory[start : start + prod(shape)].reshape(shape)
