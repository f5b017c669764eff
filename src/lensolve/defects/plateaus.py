"""Level regions whose rim is more abrupt than the PSF allows.

A fill value, an empty border or a run of dead channels looks inside like any level part of a
scene, and so does a saturated peak. But a blurred scene leaves a level gradually.
"""

from functools import reduce
from typing import Any

import numpy as np

from .._typing import Array, Shape
from ..operators.boundaries import along
from .rims import abrupt

_BOX = {1: 4, 2: 3, 3: 3}  # the side of the least region, by the number of axes
_RUN = 8  # the length of a thinner one
_FLAT_FIELD = 0.05, 0.3  # how far a flat field varies: among neighbours, and over a frame
_FULL_WELL = 40.0  # the least ratio of a saturated reading to its noise


def filled_regions(values: Array, valid: Array, saturated: Array, psf: Array) -> Array:
    """True in regions of one value that hold no measurements."""
    if not may_hold_fill(values[None])[0]:
        return np.zeros(values.shape, bool)
    regions, *runs = (
        _dilated(_eroded(values, sides, np.minimum) == _eroded(values, sides, np.maximum), sides)
        for sides in _least_regions(values.shape)
    )
    if runs:  # a line that is neither a trough nor a crest is a contour of a noiseless slope
        padded, near = np.pad(values, 1, "edge"), [3] * values.ndim
        low, high = (_eroded(padded, near, extreme) for extreme in (np.minimum, np.maximum))
        regions |= reduce(np.logical_or, runs) & ((values == low) | (values == high))
    found = abrupt(values, valid, regions & valid, psf, saturated=saturated)
    for _ in range(_RUN if found.any() else 0):  # into tips that are too small by themselves
        for axis in range(values.ndim):
            behind, ahead = along(axis, slice(-1)), along(axis, slice(1, None))
            same = (values[behind] == values[ahead]) & (found[behind] | found[ahead])
            found[behind] |= same
            found[ahead] |= same
    return found & valid


def may_hold_fill(frames: Array) -> Array:
    """For each of a stack of frames, whether some run of one value ends in a jump."""
    found, axes = np.zeros(len(frames), bool), tuple(range(1, frames.ndim))
    for sides in _least_regions(frames.shape[1:]):
        axis, inside = 1 + int(np.argmax(sides)), np.array([1, *sides])
        inside[axis] -= 1
        same = frames[along(axis, slice(1, None))] == frames[along(axis, slice(-1))]
        level = _eroded(same, inside.tolist(), np.logical_and)
        some = np.flatnonzero(level.any(axes) & ~found)
        regions, values = _dilated(level[some], [1, *sides]), frames[some]
        for across in axes if some.size else ():
            behind, ahead = along(across, slice(-1)), along(across, slice(1, None))
            steps = abs(values[ahead] / 2 - values[behind] / 2)  # halved, lest they overflow
            jumps = (steps * (regions[ahead] ^ regions[behind])).max(axes, initial=0)
            # Faint counts are level often, but are left by single steps.
            found[some] |= jumps / 2 > steps.min(axes, where=steps > 0, initial=np.inf)
    return found


def smeared_saturation(values: Array, valid: Array, psf: Array, deviation: float) -> Array:
    """True on flat tops that were saturated before a flat field made their readings differ.

    `deviation` is that of the noise at the highest reading.
    """
    regions = _flat_tops(values) if values.max() > _FULL_WELL * deviation else None
    if regions is None or _flat_tops(np.pad(psf, 2)) is not None:  # then so has every star
        return np.zeros(values.shape, bool)
    found = abrupt(values, valid, regions & valid, psf)
    # Tops that are too small to judge have reached the same well.
    return valid & (values >= values.min(where=found, initial=np.inf))


def _flat_tops(values: Array) -> Array:
    sides = _box(values.shape)
    low = _eroded(values, sides, np.minimum) if sides else np.zeros(0)
    if not (bright := low > (1 - _FLAT_FIELD[1]) * values.max()).any():
        return None
    level = bright & (low > (1 - _FLAT_FIELD[0]) * _eroded(values, sides, np.maximum))
    return _dilated(level, sides) if level.any() else None


def _least_regions(shape: Shape) -> list[list[int]]:
    """The sides of a box, and of a run along each axis, as far as the data have room for them."""
    ndim, box = len(shape), _box(shape)
    runs = [[_RUN if a == axis else 1 for a in range(ndim)] for axis in range(ndim)]
    runs = [run for run, n in zip(runs, shape, strict=True) if n > 2 * _RUN and ndim > 1]
    return [box, *runs] if box else []


def _box(shape: Shape) -> list[int]:
    side = _BOX[max(sum(n > 1 for n in shape), 1)]
    return [min(side, n) for n in shape] if max(shape) > 2 * side else []


def _eroded(values: Array, sides: list[int], combine: Any) -> Array:
    """The samples of each box that lies wholly inside the array, combined."""
    for axis, side in enumerate(sides):
        count = values.shape[axis] - side + 1
        values = reduce(combine, (values[along(axis, slice(k, k + count))] for k in range(side)))
    return values


def _dilated(corners: Array, sides: list[int]) -> Array:
    return _eroded(np.pad(corners, [(n - 1, n - 1) for n in sides]), sides, np.logical_or)
