"""Priors: belief about the scene before the data are seen."""

from .autoregressive import Autoregressive, Smoothness
from .gaussian import Gaussian
from .hierarchical import Edges, Hierarchical, Points
from .histogram import Histogram
from .learned import Learned
from .penalty import Grid, Penalty, Quadratic
from .prior import InnovationPrior, Prior

__all__ = [
    "Autoregressive",
    "Edges",
    "Gaussian",
    "Grid",
    "Hierarchical",
    "Histogram",
    "InnovationPrior",
    "Learned",
    "Penalty",
    "Points",
    "Prior",
    "Quadratic",
    "Smoothness",
]
