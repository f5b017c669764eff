"""Noise laws: how readings scatter about their mean."""

from .additive import Additive
from .clipped import ClippedGaussian
from .estimation.laws import estimate
from .gaussian import Gaussian
from .law import NoiseLaw
from .likelihood import Likelihood
from .multiplicative import LogNormal, Multiplicative
from .poisson import HighCount, Poisson
from .poisson_gaussian import PoissonGaussian, QuasiPoisson
from .scatter import MEDIAN_SQUARE

__all__ = [
    "MEDIAN_SQUARE",
    "Additive",
    "ClippedGaussian",
    "Gaussian",
    "HighCount",
    "Likelihood",
    "LogNormal",
    "Multiplicative",
    "NoiseLaw",
    "Poisson",
    "PoissonGaussian",
    "QuasiPoisson",
    "estimate",
]
