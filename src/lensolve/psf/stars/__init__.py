"""The PSF that stars, beads or narrow lines show, with no PSF to start from."""

from .distilling import Distilled, distil, from_sources

__all__ = ["Distilled", "distil", "from_sources"]
