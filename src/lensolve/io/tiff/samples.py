"""What the samples of a TIFF pixel stand for: measurements, colours of a palette, or opacity."""

import re
from typing import Any

import numpy as np
import tifffile

from ..._typing import Array
from ..dataset import UNKNOWN

_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
#: Series of a file that has no metadata beyond TIFF's own, as programs for pictures write it.
_PLAIN = ("generic", "uniform")
#: The largest usual change of colour, out of 255, between neighbours in a look-up table.
_SMOOTH_TABLE = 16


def measurements(values: Array, labels: str, series: Any) -> tuple[Array, str]:
    page = series.keyframe
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and "S" not in labels:
        palette = _palette(values, series)
        return (values, labels) if palette is None else (palette[values.view("u1")], labels + "S")
    if series.kind == "shaped" and page.planarconfig == tifffile.PLANARCONFIG.SEPARATE:
        if '"axes"' not in page.description:  # how tifffile stores any three or four planes
            labels = re.sub("S(?=YX)", UNKNOWN, labels)
        return values, labels
    if "S" in labels and page.extrasamples and page.extrasamples[-1] in _ALPHA:
        return _without_alpha(values, labels, is_picture=series.kind in _PLAIN)
    return values, labels


def _palette(indices: Array, series: Any) -> Array | None:
    """The colour of each index, unless the indices are measurements that a table only tints."""
    table = series.keyframe.colormap
    if table is None or indices.itemsize > 1:
        return None
    palette = (table.T >> 8 if table.max() > 255 else table.T).astype(np.uint8)
    changes = np.diff(palette[: int(indices.max()) + 1].astype(int), axis=0)
    is_ramp = (
        (changes >= 0).all() and (np.ptp(changes, axis=0) <= 1).all() if len(changes) else True
    )
    if is_ramp and not palette[0].any():
        return None
    # ImageJ saves both measurements under a table and pictures reduced to 256 colours.
    is_smooth = not len(changes) or np.median(abs(changes).max(axis=1)) <= _SMOOTH_TABLE
    return None if series.kind not in _PLAIN and is_smooth else palette


def _without_alpha(values: Array, labels: str, is_picture: bool) -> tuple[Array, str]:
    """Writers of arrays call any fourth sample alpha, so there it must also look like it."""
    axis = labels.index("S")
    colours, alpha = np.split(values, [-1], axis)
    clear = alpha == 0
    opaque = alpha == (np.iinfo(alpha.dtype).max if alpha.dtype.kind in "iu" else 1)
    if not (is_picture or (opaque.any() and (opaque | clear).all())):
        return values, labels
    if clear.any() and not clear.all():
        colours = np.where(clear, np.float32("nan"), colours)
    if colours.shape[axis] == 1:
        return colours.squeeze(axis), labels.replace("S", "")
    return colours, labels
