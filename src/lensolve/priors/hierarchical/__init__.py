"""The default prior, and the inference of its variances."""

from .prior import Edges, Hierarchical, Points

__all__ = ["Edges", "Hierarchical", "Points"]
