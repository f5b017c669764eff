"""How far past its frame an open scene runs."""

import numpy as np

from .._typing import Array, Shape
from ..operators.convolution import OPEN_MARGIN

_CORE = 0.02  # of the PSF's peak; whatever is fainter may wrap round the torus
_SHARE = 0.25  # of the frame, that the margin may take for the sake of the PSF's wings
_LEAST = 24  # samples that it may always take
_SEAM = 4  # unseen samples between opposite edges, under a prior that is loosened there


def open_margin(psf: Array, shape: Shape, adaptive: bool) -> Shape | None:
    """Room for the whole PSF if that is small beside the frame, and else for its core.

    Faint wings that wrap round bring in the opposite side of the scene. That is as good a guess at
    the distant light as the data allow, and the margin's own samples correct it.
    """
    if len(shape) == 1:  # a line's margin costs little
        return None
    spans = _extents(psf != 0), _extents(abs(psf) >= _CORE * abs(psf).max())
    gap = _SEAM if adaptive else OPEN_MARGIN
    return tuple(
        gap + min(whole, max(core, int(_SHARE * size), _LEAST))
        for size, whole, core in zip(shape, *spans, strict=True)
    )


def _extents(marked: Array) -> list[int]:
    """The distance from the first marked sample to the last, along each axis."""
    axes = range(marked.ndim)
    return [int(np.ptp(np.flatnonzero(marked.any(tuple({*axes} - {axis}))))) for axis in axes]
