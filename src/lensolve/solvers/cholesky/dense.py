"""The exact factor of a small normal matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import blas, cho_solve, cholesky, lapack

from ..._typing import Array
from ...operators import as_operator


class DenseCholesky:
    """As `BandedCholesky`, for a matrix with no band."""

    def __init__(self, terms: Sequence[tuple[Any, Any]]) -> None:
        total: Array = 0.0
        for B, weights in terms:
            rows = as_operator(B).astype(float).tosparse()
            rows.data *= np.repeat(
                np.broadcast_to(np.sqrt(np.ravel(weights), dtype=float), rows.shape[:1]),
                np.diff(rows.indptr),
            )
            if rows.nnz < np.prod(rows.shape) / 30:
                total = total + (rows.T @ rows).toarray()
            else:
                total = total + blas.dsyrk(1.0, rows.toarray().T, lower=True)
        self._factor = cholesky(total, lower=True, overwrite_a=True)

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self._factor.diagonal()).sum())

    def solve(self, b: Array) -> Array:
        return cho_solve((self._factor, True), np.transpose(b), check_finite=False).T

    def inverse_diagonal(self) -> Array:
        inverse, _ = lapack.dtrtri(self._factor, lower=True)
        return np.einsum("ij,ij->j", inverse, inverse)
