"""The extended light beneath a source, as a Gaussian field in a window."""

from functools import reduce

import numpy as np
import scipy.fft

from .._typing import Array, Shape
from ..operators.boundaries import wrap

_MOST_MODES = {1: 32, 2: 64, 3: 80}  # by the number of axes
_DEGREE = 48  # of the polynomials from which the modes along an axis are made
_ORDERS = np.arange(4)  # the powers of the squared frequency by which a spectrum may fall
_STRENGTHS = 4.0 ** np.arange(21)  # the variance of the smoothest mode over the noise's
_NEGLIGIBLE = 0.05  # a mode's variance over the noise's
_DOUBT = 4.0  # in twice the log-probability, against any field at all


class Confusion:
    """Modes in which blurred fields are nearly independent, and a table of their variances.

    Attributes
    ----------
    modes
        Orthonormal rows: products of each axis's Karhunen-Loève modes, the strongest first.
    spectra
        A row of variances for no field, then one for each order and strength.
    costs, ranks
        For each row, minus twice its log-probability, and how many of the modes it needs.
    """

    def __init__(self, psf: Array, core: Array, window: Shape) -> None:
        torus = tuple(scipy.fft.next_fast_len(3 * n) if n > 1 else 1 for n in window)
        power = abs(scipy.fft.fftn(wrap(psf, (0,) * psf.ndim, torus, np))) ** 2
        waves = [(2 * np.pi * np.fft.fftfreq(n)) ** 2 * v for n, v in zip(torus, core, strict=True)]
        roughness = sum(np.ix_(*waves)) + 0.1  # a smooth level has been taken off already
        variances = power / roughness ** _ORDERS.reshape(-1, *[1] * psf.ndim)
        bases = [_axis_modes(variances[1], axis, n) for axis, n in enumerate(window)]
        for basis, size in zip(bases, torus, strict=True):
            variances = np.tensordot(variances, abs(scipy.fft.fft(basis, size)) ** 2, (1, 1))
        counts, variances = variances.shape[1:], variances.reshape(len(_ORDERS), -1)
        kept = np.argsort(-variances[1], kind="stable")[: _MOST_MODES[psf.ndim]]
        rows = [basis[i] for basis, i in zip(bases, np.unravel_index(kept, counts), strict=True)]
        self.modes = reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), rows)

        self.shapes = variances[:, kept] / variances.max(axis=1, keepdims=True)
        fields = (self.shapes[:, None] * _STRENGTHS[:, None]).reshape(-1, kept.size)
        self.spectra = np.vstack([np.zeros(kept.size), fields])
        self.costs: Array = _DOUBT * self.spectra.any(axis=1)
        self.ranks = ((self.spectra > _NEGLIGIBLE) * np.arange(1, kept.size + 1)).max(axis=1)

    def likeliest(self, coefficients: Array) -> Array:
        """The row of `spectra` for each row of a whitened residual's coefficients."""
        costs = coefficients**2 @ (1 / (1 + self.spectra)).T + np.log1p(self.spectra).sum(axis=1)
        return np.argmin(costs + self.costs, axis=-1)

    def matched_filter(self, stamp: Array, kept: float) -> Array:
        """The unit filter for a `stamp` over the smooth field that leaves this share of its
        information."""
        coefficients = self.modes @ stamp.ravel()
        variances = np.append(0, _STRENGTHS)[:, None] * self.shapes[2]
        taken = variances / (1 + variances) * coefficients
        row = np.argmin(abs(1 - taken @ coefficients / np.sum(stamp**2) - kept))
        weights = stamp - (taken[row] @ self.modes).reshape(stamp.shape)
        return weights / np.linalg.norm(weights)


def _axis_modes(spectrum: Array, axis: int, length: int) -> Array:
    """The eigenvectors, as rows, of a field's covariance along `length` samples of one axis."""
    line = np.moveaxis(spectrum, axis, 0).reshape(spectrum.shape[axis], -1).sum(axis=1)
    places = np.linspace(-1, 1, length)
    basis = np.linalg.qr(np.polynomial.legendre.legvander(places, min(length, _DEGREE) - 1))[0].T
    waves = scipy.fft.fft(basis, line.size)
    return np.linalg.eigh(((waves * line) @ waves.conj().T).real)[1][:, ::-1].T @ basis
