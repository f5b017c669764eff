"""The stencil of the smoothness prior."""

from typing import Any

import numpy as np
import scipy.sparse

from .._kernels import device_of
from .._typing import Array, Shape
from .base import Operator, working_dtype
from .boundaries import band_span, checked_boundary, checked_shape, convolution_matrix


class Laplacian(Operator):
    """``(L x)[j] = x[j] - mean(x at the 2 d neighbours of j)``, on a grid of d dimensions.

    It is symmetric under every boundary. Under ``"open"``, `shape` is the `domain_shape` of an
    open `Convolution`, a torus on which the stencil is periodic.
    """

    def __init__(
        self, shape: Any, boundary: str = "zero", dtype: Any = float, workers: int | None = None
    ) -> None:
        shape = checked_shape(shape)
        super().__init__(shape, shape, working_dtype(dtype), device_of(None, workers))
        self.boundary = checked_boundary(boundary)
        self._edge = "periodic" if boundary == "open" else boundary
        self._workers, self.span = workers, band_span(3, shape, boundary)

    def spectrum(self, shape: Shape) -> Array:
        """The stencil's eigenvalues on a torus, real and laid out as by ``rfftn``."""
        xp = self.device.xp
        frequencies = [*map(xp.fft.fftfreq, shape[:-1]), xp.fft.rfftfreq(shape[-1])]
        terms = [
            (xp.sin(np.pi * f) ** 2 * (2 / len(shape))).astype(self.dtype) for f in frequencies
        ]
        return sum(xp.ix_(*terms))

    @property
    def reach(self) -> list[tuple[int, int]]:
        """How far a sample spreads, backward and forward, along each axis."""
        return [(1, 1)] * len(self.domain_shape)

    def on_torus(self, shape: Shape, dtype: Any) -> Laplacian:
        """The same stencil, periodic on another grid."""
        return Laplacian(shape, "periodic", dtype, self._workers)

    def add(self, x: Array, out: Array) -> None:
        """Add ``L x`` to `out`."""
        self.device.laplacian(x, self.domain_shape, self._edge, out, add=True)

    def tosparse(self) -> scipy.sparse.csr_array:
        shape = self.domain_shape
        centre = (1,) * len(shape)
        stencil = np.zeros((3,) * len(shape), self.dtype)
        for axis in range(len(shape)):
            stencil.swapaxes(axis, -1)[centre[1:]] = -0.5 / len(shape)
        stencil[centre] = 1
        return convolution_matrix(stencil, centre, shape, shape, self._edge)

    def _forward(self, x: Array, out: Array) -> None:
        self.device.laplacian(x, self.domain_shape, self._edge, out)

    def _backward(self, y: Array, out: Array) -> None:
        self._forward(y, out)

    def _cast(self, dtype: np.dtype) -> Operator:
        return Laplacian(self.domain_shape, self.boundary, dtype, self._workers)
