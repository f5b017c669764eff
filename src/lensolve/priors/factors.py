"""Determinants and inverses of the factors R that turn a scene into its innovations."""

import numpy as np
import scipy.linalg
from scipy import fft
from scipy.sparse.linalg import lsmr, splu

from .._typing import Array, Shape
from ..operators import Identity, Laplacian, Operator

_DENSE_LIMIT = 3000  # unknowns


def laplacian_eigenvalues(shape: Shape, boundary: str) -> Array:
    """Those of `Laplacian`, in the order of the sine, cosine or Fourier transform."""

    def angles(n: int) -> Array:
        if boundary == "zero":
            return np.pi * np.arange(1, n + 1) / (n + 1)
        return np.pi * np.arange(n) / n * (1 if boundary == "reflect" else 2)

    return sum(np.ix_(*[np.sin(angles(n) / 2) ** 2 * 2 / len(shape) for n in shape]))


def log_gram_determinant(factor: Operator) -> tuple[float, int]:
    """The log of the pseudo-determinant of ``R' R``, and the dimension of its null space."""
    rows, columns = factor.shape
    if isinstance(factor, Identity):
        return 0.0, 0
    if isinstance(factor, Laplacian):
        values = laplacian_eigenvalues(factor.domain_shape, factor.boundary)
    elif columns <= _DENSE_LIMIT:
        values = scipy.linalg.svdvals(factor.astype(float).tosparse().toarray())
        values[values < values[0] * max(rows, columns) * np.finfo(float).eps] = 0
    else:
        values = _pivots(factor)
    positive = values[values > 0]
    return 2 * float(np.log(positive).sum()), columns - positive.size


def undo(factor: Operator, innovations: Array) -> Array:
    """The scene of least norm whose innovations come nearest to those given."""
    if isinstance(factor, Identity):
        return innovations
    if isinstance(factor, Laplacian):
        there, back = {
            "zero": (lambda x: fft.dstn(x, 1), lambda x: fft.idstn(x, 1)),
            "reflect": (fft.dctn, fft.idctn),
        }.get(factor.boundary, (fft.fftn, fft.ifftn))
        values = laplacian_eigenvalues(factor.domain_shape, factor.boundary)
        return back(there(innovations) / np.where(values > 0, values, np.inf)).real.copy()
    limit = 100 * factor.shape[1]
    x, reason, *_ = lsmr(
        factor, innovations.ravel(), atol=1e-12, btol=1e-12, conlim=0, maxiter=limit
    )
    if reason > 5:
        raise ValueError("the prior's factor is too near singular to draw from it")
    return x


def _pivots(factor: Operator) -> Array:
    """Numbers whose product is that of the singular values of a sparse factor of full rank."""
    matrix = factor.astype(float).tosparse()
    rows, columns = matrix.shape
    if rows != columns:
        matrix = matrix @ matrix.T if rows < columns else matrix.T @ matrix
    try:
        pivots = np.abs(splu(matrix.tocsc()).U.diagonal())
    except RuntimeError:
        pivots = np.zeros(1)
    if pivots.min() <= 1e-12 * pivots.max():
        raise ValueError(
            f"a precision factor of more than {_DENSE_LIMIT} unknowns must have full rank "
            "for its prior to be normalised; drop its redundant rows"
        )
    return pivots if rows == columns else np.sqrt(pivots)
