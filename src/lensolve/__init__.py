"""Bayesian deconvolution and linear inverse problems."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

# Loaded now, because threadpoolctl can limit only an OpenMP that is already there.
from . import _kernels as _kernels

if TYPE_CHECKING:
    from . import examples as examples
    from . import noise as noise
    from . import priors as priors
    from . import psf as psf
    from . import solvers as solvers
    from ._errors import DataError as DataError
    from ._warnings import FitWarning as FitWarning
    from .api import deconvolve as deconvolve
    from .deconvolution.observation import Observation as Observation
    from .model.forward import Nonlinear as Nonlinear
    from .operators import Convolution as Convolution
    from .operators import Laplacian as Laplacian
    from .operators import Stacked as Stacked
    from .operators import VaryingConvolution as VaryingConvolution
    from .posterior import Problem as Problem
    from .posterior import Result as Result
    from .solvers import tikhonov as tikhonov

__version__ = Path(__file__).with_name("VERSION").read_text().strip()

# Names load on first use, so that `lensolve --help` does not wait for SciPy.
_MODULES = ("examples", "noise", "priors", "psf", "solvers")
_HOMES = {
    "Convolution": "operators",
    "DataError": "_errors",
    "FitWarning": "_warnings",
    "Laplacian": "operators",
    "Nonlinear": "model.forward",
    "Observation": "deconvolution.observation",
    "Problem": "posterior",
    "Result": "posterior",
    "Stacked": "operators",
    "VaryingConvolution": "operators",
    "deconvolve": "api",
    "tikhonov": "solvers",
}
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f".{name}", __name__)
    if name in _HOMES:
        globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
