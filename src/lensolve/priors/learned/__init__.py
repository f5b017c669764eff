"""A prior whose filters and potentials come from past samples."""

from .prior import Learned

__all__ = ["Learned"]
