"""Solvers. They see operators and callables, and know no statistics."""

from .cholesky.banded import BandedCholesky
from .conjugate_gradients import cg
from .convergence import ConvergenceWarning, Solution
from .least_squares import lsqr
from .preconditioners.spectral import SpectralPreconditioner
from .regularised import tikhonov

__all__ = [
    "BandedCholesky",
    "ConvergenceWarning",
    "Solution",
    "SpectralPreconditioner",
    "cg",
    "lsqr",
    "tikhonov",
]
