"""The gap between opposite edges of a frame on a torus, seen from the frequency domain."""

from typing import Any

import numpy as np

from ..._kernels import Cpu
from ..._typing import Array
from ...operators.boundaries import along
from .toeplitz import SlabInverse

#: Up to this width, a partial Fourier matrix reaches a gap in the last axis sooner than an FFT.
NARROW = 40


class Rim:
    """``U inv(U' K U) U'``, where U selects the gap on one axis and K is a symmetric circulant."""

    def __init__(self, kernel: Array, axis: int, frame: slice, dtype: Any, device: Cpu) -> None:
        xp, size = device.xp, kernel.shape[axis]
        self.axis, self.torus, self.device = axis, kernel.shape, device
        self.gap = xp.arange(frame.stop, frame.start + size) % size
        self.slab = SlabInverse(kernel, axis, len(self.gap), device)
        self.spread = None
        if axis < kernel.ndim - 1:
            return
        # The missing half of a spectrum is the conjugate of this one at opposite frequencies.
        index = xp.arange(kernel.size // size).reshape(self.slab.extent or 1)
        opposite = xp.roll(xp.flip(index), 1, tuple(range(index.ndim)))
        kept = slice(index.shape[-1] // 2 + 1)
        self.half, self.mirror = index[..., kept].ravel(), opposite[..., kept].ravel()
        self.shares = xp.ones(size // 2 + 1, dtype)
        self.shares[[0] if size % 2 else [0, -1]] = 0.5  # these are in both halves
        if len(self.gap) <= min(NARROW, index.size // 4):
            roots = xp.exp(-2j * np.pi / size * xp.arange(size)).astype(np.result_type(dtype, 1j))
            self.spread = roots[self.gap[:, None] * xp.arange(size // 2 + 1) % size]
            self.gather = self.spread.conj() * (self.shares / size)

    def solve(self, transform: Array) -> Array:
        """Apply the matrix to a half spectrum, and return another."""
        if self.axis == len(self.torus) - 1:
            lines = transform.reshape(-1, transform.shape[-1])
            return self._solve_last(lines).reshape(transform.shape)
        xp, gap = self.device.xp, along(self.axis, self.gap)
        whole = self.device.transform("ifft", transform, axis=self.axis)
        rows = xp.moveaxis(whole[gap], self.axis, -1)
        rows = self.slab.solve(rows.reshape(-1, len(self.gap))).reshape(rows.shape)
        whole[...] = 0
        whole[gap] = xp.moveaxis(rows, -1, self.axis)
        return self.device.transform("fft", whole, axis=self.axis, overwrite_x=True)

    def _solve_last(self, lines: Array) -> Array:
        if self.spread is not None:
            return self._solve_mirrored(lines @ self.gather.T) @ self.spread
        xp, frequencies = self.device.xp, lines.shape[1]
        whole = xp.zeros((len(lines), self.torus[-1]), lines.dtype)
        xp.multiply(lines, self.shares, out=whole[:, :frequencies])
        whole = self.device.transform("ifft", whole, overwrite_x=True)
        rows = self._solve_mirrored(whole[:, self.gap])
        whole[...] = 0
        whole[:, self.gap] = rows
        return self.device.transform("fft", whole, overwrite_x=True)[:, :frequencies]

    def _solve_mirrored(self, rows: Array) -> Array:
        solved = self.slab.solve(rows[self.half] + rows[self.mirror].conj())
        rows[self.mirror], rows[self.half] = solved.conj(), solved
        return rows

    def diagonal(self, kernel: Array) -> Array:
        """The diagonal of B times the matrix times B', where B convolves with `kernel`."""
        size = self.torus[self.axis]
        middle = int(self.gap[len(self.gap) // 2]) + size // 2
        profile = self.slab.sandwich_diagonal(kernel, int(self.gap[0]), middle % size)
        return profile.reshape([size if a == self.axis else 1 for a in range(len(self.torus))])
