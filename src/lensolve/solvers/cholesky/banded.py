"""The exact factor of a normal matrix with a narrow band, as 1-D problems have."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import cholesky, cholesky_banded, lapack

from ..._kernels import Cpu
from ..._typing import Array
from .bands import gram_band

_WIDE = 180  # diagonals, from which matrix products outrun a recurrence


class BandedCholesky:
    """The Cholesky factor of ``H = sum(B' diag(w) B for B, w in terms)``, in float64 on the CPU.

    Each B is a matrix or operator, and each w a number or one weight for each of its rows.
    Where the band wraps round, the first few unknowns are set apart as a dense border:

        H = [[D, C'], [C, L L']],   Y = inv(L) C,   S = D - Y'Y.

    Raises `numpy.linalg.LinAlgError` unless H is positive definite.
    """

    def __init__(self, terms: Sequence[tuple[Any, Any]]) -> None:
        band = gram_band(terms)
        columns = _border_columns(band)
        self._border = border = columns.shape[1]
        self._factor = cholesky_banded(band[border:].T, overwrite_ab=True, lower=True)
        if border:
            self._coupling = self._forward(columns[border:])
            schur = columns[:border] - self._coupling.T @ self._coupling
            #: The inverse of the Cholesky factor of S.
            self._corner = _inverted(cholesky(schur, lower=True))

    @property
    def log_determinant(self) -> float:
        """``log(det(H))``."""
        corner = np.log(self._corner.diagonal()).sum() if self._border else 0.0
        return 2 * float(np.log(self._factor[0]).sum() - corner)

    def solve(self, b: Array) -> Array:
        """``inv(H) b`` in float64, for a vector or for each row of a matrix."""
        x = np.array(b, float, order="C")
        head, rest = np.split(x.reshape(-1, x.shape[-1]).T, [self._border])
        forward = self._forward(rest)
        if self._border:
            head[...] = self._corner.T @ (self._corner @ (head - self._coupling.T @ forward))
            forward -= self._coupling @ head
        rest[...] = self._backward(forward)
        return x

    def inverse_diagonal(self) -> Array:
        """``diag(inv(H))``, at about the cost of the factor itself."""
        if len(self._factor) < _WIDE:
            diagonal = Cpu.invert_band(self._factor.T.copy())[:, 0]
        else:
            diagonal = self._inverse_diagonal_by_panels()
        if not self._border:
            return diagonal
        spread = self._backward(self._coupling @ self._corner.T)
        return np.append((self._corner**2).sum(axis=0), diagonal + (spread**2).sum(axis=1))

    def _forward(self, columns: Array) -> Array:
        """``inv(L) columns``."""
        return lapack.dtbtrs(self._factor, columns, "L", "N")[0]

    def _backward(self, columns: Array) -> Array:
        """``inv(L') columns``, which it may overwrite."""
        return lapack.dtbtrs(self._factor, columns, "L", "T", overwrite_b=True)[0]

    def _inverse_diagonal_by_panels(self) -> Array:
        """Takahashi's equations, which need the inverse only on the rows below each panel."""
        width, size = self._factor.shape
        diagonal, window = np.empty(size), np.empty((0, 0))
        for start, inverse, below in self._panels_from_last(48):
            count, gain = len(inverse), below @ inverse
            across = -(window @ gain)
            own = inverse.T @ inverse - gain.T @ across
            diagonal[start : start + count] = own.diagonal()
            kept = min(width - 1, size - start) - count
            later, window = window, np.empty((count + kept, count + kept))
            window[:count, :count], window[count:, count:] = own, later[:kept, :kept]
            window[count:, :count], window[:count, count:] = across[:kept], across[:kept].T
        return diagonal

    def _panels_from_last(self, step: int) -> Iterator[tuple[int, Array, Array]]:
        """For each run of columns of L: its start, its triangle's inverse, and what lies below."""
        width, size = self._factor.shape
        for start in reversed(range(0, size, step)):
            columns = self._factor[:, start : start + step].T
            count, rows = len(columns), width + len(columns) - 1
            padded = np.zeros((count, rows + 1))
            padded[:, :width] = columns
            # Reading rows one shorter than they were written shifts each along by one.
            panel = padded.ravel()[: count * rows].reshape(count, rows)[:, : size - start].T
            yield start, _inverted(panel[:count]), panel[count:]


class PanelCholesky(BandedCholesky):
    """The same factor in dense panels, so that a wide band solves many rows by matrix products."""

    @cached_property
    def _panels(self) -> list[tuple[int, Array, Array]]:
        return list(self._panels_from_last(128))

    def _forward(self, columns: Array) -> Array:
        x = np.array(columns, order="C")
        for start, inverse, below in reversed(self._panels):
            end = start + len(inverse)
            x[start:end] = inverse @ x[start:end]
            x[end : end + len(below)] -= below @ x[start:end]
        return x

    def _backward(self, columns: Array) -> Array:
        x = columns
        for start, inverse, below in self._panels:
            end = start + len(inverse)
            x[start:end] = inverse.T @ (x[start:end] - below.T @ x[end : end + len(below)])
        return x


def _border_columns(band: Array) -> Array:
    """The first columns of H, as many as its last unknowns reach by wrapping round."""
    size, width = band.shape
    rows, lags = np.nonzero(band[size - width :])
    rows += size - width
    wraps = rows + lags >= size
    rows, lags = rows[wraps], lags[wraps]
    border = int((rows + lags - size).max(initial=-1)) + 1
    lower = np.zeros((size, border), order="F")
    for column in range(border):
        lower[column : column + width, column] = band[column, : size - column]
    lower[rows, rows + lags - size] += band[rows, lags]
    lower[:border] += np.tril(lower[:border], -1).T
    return lower


def _inverted(triangle: Array) -> Array:
    return lapack.dtrtri(triangle, lower=True)[0]
