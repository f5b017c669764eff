"""Level regions whose rim is more abrupt than the PSF allows.

A fill value, an empty border or a run of dead channels looks inside like any level part of a
scene, and so does a saturated peak. But a blurred scene leaves a level gradually.
"""

from functools import reduce
from typing import Any

import numpy as np

from .._typing import Array
from ..operators.boundaries import along
from .rims import abrupt

_BOX = {1: 5, 2: 3, 3: 3}  # the side of the least region, by the number of axes
_FLAT_FIELD = 0.05, 0.3  # how far a flat field varies: among neighbours, and over a frame
_FULL_WELL = 40.0  # the least ratio of a saturated reading to its noise


def filled_regions(values: Array, valid: Array, saturated: Array, psf: Array) -> Array:
    """True in regions of one value that hold no measurements."""
    if not may_hold_fill(values[None])[0]:
        return np.zeros(values.shape, bool)
    sides = _sides(values)
    level = _eroded(values, sides, np.minimum) == _eroded(values, sides, np.maximum)
    regions = _dilated(level, sides) & valid
    found = abrupt(values, valid, regions, psf, saturated=saturated)
    for _ in range(max(sides) if found.any() else 0):  # into tips that are too narrow for a box
        for axis in range(values.ndim):
            behind, ahead = along(axis, slice(-1)), along(axis, slice(1, None))
            same = (values[behind] == values[ahead]) & (found[behind] | found[ahead])
            found[behind] |= same
            found[ahead] |= same
    return found & valid


def may_hold_fill(frames: Array) -> Array:
    """For each of a stack of frames, whether some run of one value ends in a jump."""
    axis = int(np.argmax(frames.shape[1:])) + 1
    lines = np.moveaxis(frames, axis, -1)
    if not (sides := _sides(frames[0])):
        return np.zeros(len(frames), bool)
    same, run = lines[..., 1:] == lines[..., :-1], sides[axis - 1] - 1
    level = _eroded(same, [1] * (frames.ndim - 1) + [run], np.logical_and)
    found = level.reshape(len(frames), -1).any(axis=1)
    # Faint counts are level often, but are left by single steps.
    steps = abs(np.diff(lines[found]))
    rims = np.maximum(
        steps[..., run:] * level[found, ..., :-1], steps[..., :-run] * level[found, ..., 1:]
    )
    axes = tuple(range(1, frames.ndim))
    found[found] = rims.max(axes, initial=0) > 2 * steps.min(axes, where=steps > 0, initial=np.inf)
    return found


def smeared_saturation(values: Array, valid: Array, psf: Array, deviation: float) -> Array:
    """True on flat tops that were saturated before a flat field made their readings differ.

    `deviation` is that of the noise at the highest reading.
    """
    regions = _flat_tops(values) if values.max() > _FULL_WELL * deviation else None
    if regions is None or _flat_tops(np.pad(psf, 2)) is not None:  # then so has every star
        return np.zeros(values.shape, bool)
    return abrupt(values, valid, regions & valid, psf)


def _flat_tops(values: Array) -> Array:
    sides = _sides(values)
    low = _eroded(values, sides, np.minimum) if sides else np.zeros(0)
    if not (bright := low > (1 - _FLAT_FIELD[1]) * values.max()).any():
        return None
    level = bright & (low > (1 - _FLAT_FIELD[0]) * _eroded(values, sides, np.maximum))
    return _dilated(level, sides) if level.any() else None


def _sides(values: Array) -> list[int]:
    """Those of the least region; none if the data have no room for one."""
    side = _BOX[max(sum(n > 1 for n in values.shape), 1)]
    return [min(side, n) for n in values.shape] if max(values.shape) > 2 * side else []


def _eroded(values: Array, sides: list[int], combine: Any) -> Array:
    """The samples of each box that lies wholly inside the array, combined."""
    for axis, side in enumerate(sides):
        count = values.shape[axis] - side + 1
        values = reduce(combine, (values[along(axis, slice(k, k + count))] for k in range(side)))
    return values


def _dilated(corners: Array, sides: list[int]) -> Array:
    return _eroded(np.pad(corners, [(n - 1, n - 1) for n in sides]), sides, np.logical_or)
