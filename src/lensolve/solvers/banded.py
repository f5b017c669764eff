"""The exact factor of a normal matrix with a narrow band, as 1-D problems have."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg import cho_solve_banded, cholesky_banded

from .._kernels import Cpu
from .._typing import Array
from ..operators import as_operator

_PANEL = 128  # columns


class BandedCholesky:
    """The Cholesky factor of ``H = sum(B' diag(w) B for B, w in terms)``, in float64 on the CPU.

    Each B is a matrix or operator, and each w a number or one weight for each of its rows.
    A band that wraps round, as periodic ones do, is unwrapped by taking the unknowns from the two
    ends in turn. Raises `numpy.linalg.LinAlgError` unless H is positive definite.
    """

    def __init__(self, terms: Sequence[tuple[Any, Any]]) -> None:
        matrices = [as_operator(B).astype(float).tosparse() for B, _ in terms]
        size = matrices[0].shape[1]
        if any(B.shape[1] != size for B in matrices):
            raise ValueError("every term must act on the same number of unknowns")
        self._place, matrices, width = band_layout(matrices)
        band = np.zeros((size, width))
        for B, (_, weights) in zip(matrices, terms, strict=True):
            Cpu.add_gram(B, np.broadcast_to(np.ravel(weights), B.shape[:1]), band)
        self._factor = cholesky_banded(band.T, overwrite_ab=True, lower=True)

    @property
    def log_determinant(self) -> float:
        """``log(det(H))``."""
        return 2 * float(np.log(self._factor[0]).sum())

    def solve(self, b: Array) -> Array:
        """``inv(H) b`` in float64, for a vector or for each row of a matrix."""
        placed = np.empty(np.shape(b))
        placed[..., self._place] = b
        x = cho_solve_banded((self._factor, True), placed.T, overwrite_b=True, check_finite=False)
        return x.T[..., self._place]

    def inverse_diagonal(self) -> Array:
        """``diag(inv(H))``, at the cost of the factor itself."""
        return Cpu.invert_band(self._factor.T.copy())[self._place, 0]


class PanelCholesky(BandedCholesky):
    """The same factor in dense panels, so that a wide band solves many rows by matrix products."""

    def __init__(self, terms: Sequence[tuple[Any, Any]]) -> None:
        super().__init__(terms)
        width, size = self._factor.shape
        #: For each run of columns, the inverse of its triangle, and what lies below that.
        self._panels = []
        for start in range(0, size, _PANEL):
            columns = self._factor[:, start : start + _PANEL].T
            count, rows = len(columns), width + len(columns) - 1
            # Reading rows one shorter than they were written shifts each along by one.
            skewed = np.pad(columns, ((0, 0), (0, count))).ravel()[: count * rows]
            panel = skewed.reshape(count, rows)[:, : size - start].T
            self._panels.append((start, np.linalg.inv(panel[:count]), panel[count:]))

    def solve(self, b: Array) -> Array:
        x = np.empty(np.shape(b)[::-1])
        x[self._place] = b.T
        for start, inverse, below in self._panels:
            end = start + len(inverse)
            x[start:end] = inverse @ x[start:end]
            x[end : end + len(below)] -= below @ x[start:end]
        for start, inverse, below in reversed(self._panels):
            end = start + len(inverse)
            x[start:end] = inverse.T @ (x[start:end] - below.T @ x[end : end + len(below)])
        return np.ascontiguousarray(x[self._place].T)


def band_layout(matrices: list[Any]) -> tuple[Array, list[Any], int]:
    """The better place for each unknown, the matrices with their columns so, and their width."""
    size = matrices[0].shape[1]
    place, width = np.arange(size), max(map(_width, matrices))
    if width > size // 2:
        ends_first = np.minimum(2 * place, 2 * (size - place) - 1)
        folded = [
            scipy.sparse.csr_array((B.data.copy(), ends_first[B.indices], B.indptr), B.shape)
            for B in matrices
        ]
        if (narrower := max(map(_width, folded))) < width:
            return ends_first, folded, narrower
    return place, matrices, width


def _width(matrix: scipy.sparse.csr_array) -> int:
    """The most columns that any row spans. Sorts the rows."""
    matrix.sum_duplicates()
    used = np.diff(matrix.indptr) > 0
    first, last = matrix.indptr[:-1][used], matrix.indptr[1:][used] - 1
    return int((matrix.indices[last] - matrix.indices[first]).max(initial=0)) + 1
