"""From a forward map, a noise law, a prior and data to the posterior."""

from .problem import Problem
from .result import Result

__all__ = ["Problem", "Result"]
