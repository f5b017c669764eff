"""From a forward map, a noise law, a prior and data to the posterior."""

from .forward import Nonlinear
from .problem import Problem
from .result import Result

__all__ = ["Nonlinear", "Problem", "Result"]
