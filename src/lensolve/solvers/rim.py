"""The gap between opposite edges of a frame on a torus, seen from the frequency domain."""

from typing import Any

import numpy as np

from .._kernels import Cpu
from .._typing import Array
from ..operators.boundaries import along
from .toeplitz import SlabInverse

#: Up to this width, a partial Fourier matrix reaches the gap sooner than a whole FFT.
NARROW = 100


class Rim:
    """``U inv(U' K U) U'``, where U selects the gap on one axis and K is a symmetric circulant."""

    def __init__(self, kernel: Array, axis: int, frame: slice, dtype: Any, device: Cpu) -> None:
        xp, size = device.xp, kernel.shape[axis]
        self.axis, self.torus, self.dtype, self.device = axis, kernel.shape, dtype, device
        self.gap = xp.arange(frame.stop, frame.start + size) % size
        self.slab = SlabInverse(kernel, axis, len(self.gap), device)
        self.is_last = axis == kernel.ndim - 1
        self.narrow = kernel.ndim > 1 and len(self.gap) <= min(NARROW, kernel.size // size)
        if self.narrow:
            frequencies = xp.arange(size // 2 + 1 if self.is_last else size)
            roots = xp.exp(-2j * np.pi / size * xp.arange(size)).astype(np.result_type(dtype, 1j))
            self.spread = roots[frequencies[:, None] * self.gap % size]
            self.gather = self.spread.T.conj() / size
            if self.is_last:  # these columns of a half spectrum stand for their conjugates too
                self.gather[:, 1 : (size + 1) // 2] *= 2

    def solve(self, transform: Array) -> Array:
        """Apply the matrix to a half spectrum, and return another."""
        return self._to_spectrum(self.slab.solve(self._on_gap(transform)).astype(self.dtype))

    def diagonal(self, kernel: Array) -> Array:
        """The diagonal of B times the matrix times B', where B convolves with `kernel`."""
        size = self.torus[self.axis]
        middle = int(self.gap[len(self.gap) // 2]) + size // 2
        profile = self.slab.sandwich_diagonal(kernel, int(self.gap[0]), middle % size)
        return profile.reshape([size if a == self.axis else 1 for a in range(len(self.torus))])

    def _on_gap(self, transform: Array) -> Array:
        if not self.narrow:
            return self.device.irfftn(transform, self.torus)[along(self.axis, self.gap)]
        slab = self._product(self.gather, transform)
        if self.is_last:
            return self.device.transform("ifftn", slab, axes=self.slab.others).real
        return self.device.transform("irfftn", slab, self.slab.extent, self.slab.others)

    def _to_spectrum(self, slab: Array) -> Array:
        if not self.narrow:
            whole = self.device.xp.zeros(self.torus, self.dtype)
            whole[along(self.axis, self.gap)] = slab
            return self.device.rfftn(whole)
        name = "fftn" if self.is_last else "rfftn"
        return self._product(self.spread, self.device.transform(name, slab, axes=self.slab.others))

    def _product(self, matrix: Array, array: Array) -> Array:
        """`matrix` times `array` along this rim's axis."""
        before, after = array.shape[: self.axis], array.shape[self.axis + 1 :]
        if self.is_last:
            result = array.reshape(-1, matrix.shape[1]) @ matrix.T
        else:
            result = matrix @ array.reshape(*before, matrix.shape[1], -1)
        return result.reshape(*before, len(matrix), *after)
