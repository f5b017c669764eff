"""A covariance matrix, dense or sparse, with its Cholesky factor."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator, splu

from ._typing import Array

_INDEFINITE = "the covariance must be positive definite; add a small variance to its diagonal"


class Covariance:
    """A symmetric positive definite `matrix`. An operator is written out as a dense one."""

    def __init__(self, matrix: Any) -> None:
        self.sparse = scipy.sparse.issparse(matrix)
        if self.sparse:
            matrix = scipy.sparse.csc_array(matrix, dtype=np.float64, copy=True)
        elif hasattr(matrix, "matvec"):
            matrix = aslinearoperator(matrix) @ np.eye(matrix.shape[1])
        matrix = matrix if self.sparse else np.array(matrix, dtype=np.float64)
        self.matrix: Array = matrix
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise ValueError(
                f"the covariance must be a square matrix, not of shape {matrix.shape}; "
                "give independent samples' deviations as sigma"
            )
        if matrix.size and not abs(matrix - matrix.T).max() <= 1e-6 * abs(matrix).max():
            raise ValueError("the covariance must be finite and symmetric")
        try:
            self._factor, pivots = self._sparse_factor() if self.sparse else self._dense_factor()
        except np.linalg.LinAlgError, RuntimeError:
            raise ValueError(_INDEFINITE) from None
        self.log_determinant = float(np.log(pivots).sum())

    def __reduce__(self) -> tuple[Any, ...]:
        return Covariance, (self.matrix,)  # SuperLU's factor does not pickle

    def among(self, index: Array) -> Covariance:
        """The covariance of some of the samples."""
        whole = index.size == self.matrix.shape[0]
        return self if whole else Covariance(self.matrix[np.ix_(index, index)])

    def solve(self, v: Array) -> Array:
        if self.sparse:
            return self._factor.solve(v)
        return scipy.linalg.cho_solve((self._factor, True), v, check_finite=False)

    def colour(self, white: Array) -> Array:
        """Turn standard normal draws into draws with this covariance."""
        if self.sparse:
            factor = self._factor
            return (factor.L @ (np.sqrt(factor.U.diagonal()) * white))[factor.perm_r]
        return self._factor @ white

    @cached_property
    def whitener(self) -> Array:
        """A dense R with ``R' R = inv(matrix)``."""
        lower = scipy.linalg.cholesky(self.matrix.toarray(), True) if self.sparse else self._factor
        return scipy.linalg.lapack.dtrtri(lower, lower=True)[0]

    def _dense_factor(self) -> tuple[Any, Array]:
        lower = scipy.linalg.cholesky(self.matrix, lower=True)
        return lower, lower.diagonal() ** 2

    def _sparse_factor(self) -> tuple[Any, Array]:
        # Pivoting on the diagonal alone makes the LU factors those of L D L'.
        factor = splu(self.matrix, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        pivots = factor.U.diagonal()
        if (pivots <= 0).any() or (factor.perm_r != factor.perm_c).any():
            raise np.linalg.LinAlgError
        return factor, pivots
