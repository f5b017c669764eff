"""How far past its frame an open scene runs."""

import numpy as np

from .._typing import Array, Shape
from ..operators.convolution import OPEN_MARGIN

_CORE = 0.02  # of the PSF's peak; whatever is fainter may wrap round the torus
_SHARE = 0.25  # of the frame, that the margin may take for the sake of the PSF's wings
_LEAST = 24  # samples that it may always take
_SEAM = 4  # unseen samples between opposite edges, under a prior that is loosened there


def open_margin(psf: Array, origin: Shape, shape: Shape, adaptive: bool) -> Shape | None:
    """Room for the whole PSF if that is small beside the frame, and else for its core.

    Faint wings that wrap round bring in the opposite side of the scene. That is as good a guess at
    the distant light as the data allow, and the margin's own samples correct it.
    """
    if len(shape) == 1:
        return None
    gap, room = _SEAM if adaptive else OPEN_MARGIN, most_room(core_extents(psf, origin), shape)
    return tuple(
        gap + int(min(pair)) for pair in zip(_extents(psf != 0, origin), room, strict=True)
    )


def most_room(core: Shape, shape: Shape) -> list[float]:
    """The most that a PSF with this `core` takes on each axis. On a line, a margin costs little."""
    if len(shape) == 1:
        return [np.inf]
    return [max(extent, int(_SHARE * n), _LEAST) for extent, n in zip(core, shape, strict=True)]


def core_extents(psf: Array, origin: Shape) -> Shape:
    heights = np.nan_to_num(abs(psf))
    return _extents(heights >= _CORE * heights.max(), origin)


def _extents(marked: Array, origin: Shape) -> Shape:
    """The distance from the first marked sample to the last, along each axis. The origin counts."""
    marked[origin] = True
    axes = range(marked.ndim)
    return tuple(int(np.ptp(np.flatnonzero(marked.any(tuple({*axes} - {a}))))) for a in axes)
