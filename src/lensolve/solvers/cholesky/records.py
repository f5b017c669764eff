"""A narrow 1-D system, laid out for the kernels that solve many records side by side."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import splu

from ..._kernels import Cpu
from ..._typing import Array

_NEGLIGIBLE = 1e-20  # beside the largest entry; smaller ones would only breed subnormals


class Recurrence:
    """The minimum of ``|A x - y|² + |R x|²`` as a fixed list of steps, to be run on every y."""

    def __init__(self, A: Any, R: Any) -> None:
        # Without pivoting or reordering, L U is Cholesky's factor and stays within the band.
        factor = splu((A.T @ A + R.T @ R).tocsc(), "NATURAL", 0, options={"SymmetricMode": True})
        size = A.shape[1]
        pivots = scipy.sparse.diags_array(1 / factor.U.diagonal(), format="csr")
        lower, upper = (
            _pruned(part) for part in (scipy.sparse.tril(factor.L, -1), pivots @ factor.U)
        )
        back = np.arange(size)[::-1]
        upper = scipy.sparse.triu(upper, 1, format="csr")[back][:, back]
        steps = [[A.T, -lower, None], [None, pivots[back], -upper]]
        self._steps = _compressed(scipy.sparse.block_array(steps), np.float64)
        self._picked = A.shape[0] + size + back

    def solve(self, y: Array) -> Array:
        """One x for each row of `y`, in its precision."""
        out = np.empty((len(y), len(self._picked)), y.dtype)
        return Cpu.recur(self._steps, np.ascontiguousarray(y), self._picked, out)


class Rows(NamedTuple):
    """A matrix B, with what turns a weight w for each of its rows into ``B' diag(w) B``."""

    forward: Any
    adjoint: Any
    #: From w to the lower triangle, whose row i starts at column first[i], and has column j at
    #: entry origin[i] + j.
    gram: Any
    first: Array
    origin: Array

    @classmethod
    def of(cls, matrix: Any) -> Rows:
        B = _compressed(matrix, np.float64)
        size, lengths = B.shape[1], np.diff(B.indptr)
        row = np.repeat(np.arange(B.shape[0]), lengths)
        # Each entry pairs with those up to it in its row.
        partners = np.arange(B.nnz) - B.indptr[row] + 1
        later = np.repeat(np.arange(B.nnz), partners)
        earlier = later - (np.repeat(partners.cumsum(), partners) - 1 - np.arange(later.size))
        first = np.arange(size)
        np.minimum.at(first, B.indices, B.indices[B.indptr[row]])
        ends = np.cumsum(np.arange(size) - first + 1)
        origin = ends - 1 - np.arange(size)
        places = origin[B.indices[later]] + B.indices[earlier], row[later]
        gram = scipy.sparse.coo_array(
            (B.data[later] * B.data[earlier], places), (ends[-1], B.shape[0])
        )
        adjoint, gram = (_compressed(part, np.float64) for part in (B.T, _pruned(gram)))
        return cls(B, adjoint, gram, first.astype(np.intc), origin.astype(np.intc))

    def astype(self, dtype: Any) -> Rows:
        forward, adjoint, gram = (matrix.astype(dtype) for matrix in self[:3])
        return Rows(forward, adjoint, gram, self.first, self.origin)


def _pruned(matrix: Any) -> Any:
    matrix = scipy.sparse.csr_array(matrix)
    matrix.data[abs(matrix.data) < _NEGLIGIBLE * abs(matrix.data).max(initial=0)] = 0
    matrix.eliminate_zeros()
    return matrix


def _compressed(matrix: Any, dtype: Any) -> Any:
    """In sorted rows with 32-bit indices, as the kernels take it."""
    matrix = scipy.sparse.csr_array(matrix, dtype=dtype)
    matrix.sum_duplicates()
    matrix.indices, matrix.indptr = matrix.indices.astype(np.intc), matrix.indptr.astype(np.intc)
    return matrix
