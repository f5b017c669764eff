"""Matrices and other libraries' operators, behind the interface of `Operator`."""

from math import prod
from typing import Any

import numpy as np
import scipy.sparse

from .._kernels import device_of
from .._typing import Array, Shape
from .base import Operator, working_dtype
from .boundaries import unwrapped


def as_operator(source: Any) -> Operator:
    """An array, a sparse matrix, a SciPy or PyLops operator, or one of ours, as an `Operator`."""
    if isinstance(source, Operator):
        return source
    if hasattr(source, "matvec"):
        return Foreign(source, working_dtype(getattr(source, "dtype", None)))
    return Matrix(source)


class Identity(Operator):
    """``I x = x`` on a grid."""

    span = 1

    def __init__(self, shape: Shape, dtype: Any = float) -> None:
        super().__init__(shape, shape, working_dtype(dtype), device_of(None))

    def spectrum(self, shape: Shape) -> Array:
        """The eigenvalues on a torus, in a shape that broadcasts against ``rfftn``."""
        return self.device.xp.ones((1,) * len(shape), self.dtype)

    @property
    def reach(self) -> list[tuple[int, int]]:
        """How far a sample spreads along each axis: nowhere."""
        return [(0, 0)] * len(self.domain_shape)

    def on_torus(self, shape: Shape, dtype: Any) -> Identity:
        """The identity on another grid."""
        return Identity(shape, dtype)

    def tosparse(self) -> scipy.sparse.csr_array:
        return scipy.sparse.eye_array(self.shape[0], dtype=self.dtype, format="csr")

    def _forward(self, x: Array, out: Array) -> None:
        out[...] = x

    def _backward(self, y: Array, out: Array) -> None:
        out[...] = y

    def _cast(self, dtype: np.dtype) -> Operator:
        return Identity(self.domain_shape, dtype)


class Matrix(Operator):
    """A dense or sparse matrix."""

    def __init__(self, matrix: Any) -> None:
        sparse = scipy.sparse.issparse(matrix)
        matrix = scipy.sparse.csr_array(matrix) if sparse else np.asarray(matrix)
        if matrix.ndim != 2 or 0 in matrix.shape:
            raise ValueError(
                f"expected an operator or a 2-D matrix, not an array of shape {matrix.shape}; "
                "for a blur, pass Convolution(weights, shape)"
            )
        self.matrix = matrix.astype(working_dtype(matrix.dtype), copy=False)
        if not np.isfinite(matrix.data if sparse else matrix).all():
            raise ValueError("the matrix has NaN or infinite entries")
        super().__init__(matrix.shape[1:], matrix.shape[:1], self.matrix.dtype, device_of(None))
        if sparse:
            self.span = unwrapped(self.matrix.copy())[1]

    def tosparse(self) -> scipy.sparse.csr_array:
        return scipy.sparse.csr_array(self.matrix, copy=True)

    def _forward(self, x: Array, out: Array) -> None:
        out[...] = self.matrix @ x

    def _backward(self, y: Array, out: Array) -> None:
        out[...] = self.matrix.T @ y

    def _cast(self, dtype: np.dtype) -> Operator:
        return Matrix(self.matrix.astype(dtype))


class Foreign(Operator):
    """Anything with `shape`, `matvec` and `rmatvec`. The grids of PyLops operators are kept."""

    def __init__(self, source: Any, dtype: np.dtype) -> None:
        rows, columns = map(int, source.shape)
        super().__init__(
            _grid(source, "dims", columns), _grid(source, "dimsd", rows), dtype, device_of(None)
        )
        self.source = source

    def tosparse(self) -> scipy.sparse.csr_array:
        """The matrix, at the cost of one product for each column."""
        units = (np.eye(1, self.shape[1], j, self.dtype)[0] for j in range(self.shape[1]))
        columns = [scipy.sparse.csr_array(self.matvec(unit)[None]) for unit in units]
        return scipy.sparse.vstack(columns).T.tocsr()

    def _forward(self, x: Array, out: Array) -> None:
        out[...] = np.reshape(self.source.matvec(x.ravel()), out.shape)

    def _backward(self, y: Array, out: Array) -> None:
        out[...] = np.reshape(self.source.rmatvec(y.ravel()), out.shape)

    def _cast(self, dtype: np.dtype) -> Operator:
        return Foreign(self.source, dtype)


def _grid(source: Any, name: str, size: int) -> Shape:
    shape = tuple(map(int, getattr(source, name, ())))
    return shape if shape and prod(shape) == size else (size,)
