"""Bayesian deconvolution and linear inverse problems."""

from pathlib import Path

# Loaded now, because threadpoolctl can limit only an OpenMP that is already there.
from . import _kernels as _kernels

# The rest load on first use, so that `lensolve --help` does not wait for SciPy.
lazy from . import examples, noise, priors, psf, solvers
lazy from ._errors import DataError
lazy from ._warnings import FitWarning
lazy from .api import deconvolve
lazy from .deconvolution.observation import Observation
lazy from .model.forward import Nonlinear
lazy from .operators import Convolution, Laplacian, Stacked, VaryingConvolution
lazy from .posterior import Problem, Result
lazy from .solvers import tikhonov

__version__ = Path(__file__).with_name("VERSION").read_text().strip()

__all__ = [
    "Convolution",
    "DataError",
    "FitWarning",
    "Laplacian",
    "Nonlinear",
    "Observation",
    "Problem",
    "Result",
    "Stacked",
    "VaryingConvolution",
    "deconvolve",
    "examples",
    "noise",
    "priors",
    "psf",
    "solvers",
    "tikhonov",
]
