"""Common point-spread functions, centred on ``size // 2`` and summing to one.

A width is in pixels: one number, or one for each axis. The number of axes comes from the width,
else from `shape`, else from `ndim`. The default shape is odd, and holds nearly all the light.
"""

from .optics import confocal, light_sheet, widefield
from .resampling import oversampled
from .shapes import airy, disk, gaussian, moffat, motion

__all__ = ["airy", "disk", "gaussian", "moffat", "motion"]
