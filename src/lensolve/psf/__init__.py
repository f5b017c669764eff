"""Point-spread functions: by formula, from the optics, from stars or beads, or left to estimate.

Each is centred on ``size // 2`` and sums to one. A shape's width is in pixels: one number, or one
for each axis. The number of axes comes from the width, else from `shape`, else from `ndim`. The
default shape is odd, and holds nearly all the light. With None for a parameter, a shape is a
family, from which `deconvolve` picks the member that suits the data.
"""

from .fields import on_axis, varying
from .optics import confocal, light_sheet, widefield
from .resampling import oversampled
from .shapes import airy, disk, gaussian, moffat, motion
from .stars import from_sources
from .unknown import near

__all__ = [
    "airy",
    "confocal",
    "disk",
    "from_sources",
    "gaussian",
    "light_sheet",
    "moffat",
    "motion",
    "near",
    "on_axis",
    "oversampled",
    "varying",
    "widefield",
]
