"""Solvers. They see operators and callables, and know no statistics."""

from .banded import BandedCholesky
from .conjugate_gradients import cg
from .convergence import ConvergenceWarning, Solution
from .least_squares import lsqr
from .regularised import tikhonov
from .spectral import SpectralPreconditioner

__all__ = [
    "BandedCholesky",
    "ConvergenceWarning",
    "Solution",
    "SpectralPreconditioner",
    "cg",
    "lsqr",
    "tikhonov",
]
