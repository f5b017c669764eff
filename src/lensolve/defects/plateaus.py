"""Level regions whose rim is more abrupt than the PSF allows.

A fill value, an empty border or a run of dead channels looks inside like any level part of a
scene, and so does a saturated peak. But a blurred scene leaves a level gradually.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
import scipy

from .._typing import Array
from ..noise.estimation.lattice import lattice_step
from ..operators import Convolution
from ..operators.boundaries import along
from .prediction import narrowed

_BOX = {1: 5, 2: 3, 3: 3}  # the side of the least region, by the number of axes
_FOOT = 0.02, 0.15  # the share of an edge's height that may pass unseen: at least, and at most
_ABRUPT = 0.15  # the share of that height by which a rim must outrun the blur
_TELLING = 0.55  # the most of it that the blur may reach there, to be told from a step
_CONVINCING = 3.5  # deviations
_RARE = 0.15  # the share of the readings beside a region that may have its value
_FLAT_FIELD = 0.05, 0.3  # how far a flat field varies: among neighbours, and over a frame
_FULL_WELL = 40.0  # the least ratio of a saturated reading to its noise


def filled_regions(values: Array, valid: Array, saturated: Array, psf: Array) -> Array:
    """True in regions of one value that hold no measurements."""
    if not may_hold_fill(values[None])[0]:
        return np.zeros(values.shape, bool)
    sides = _sides(values)
    level = _eroded(values, sides, np.minimum) == _eroded(values, sides, np.maximum)
    regions = _dilated(level, sides) & valid
    found = _abrupt(values, valid, regions, psf, saturated)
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
    return _abrupt(values, valid, regions & valid, psf, None)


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


def _abrupt(values: Array, valid: Array, regions: Array, psf: Array, saturated: Array) -> Array:
    """Those of the `regions` whose rims outrun the sharpest blurred edge, on the whole.

    If it is None where they are `saturated`, they are tops, and need not have one value.
    """
    tops = saturated is None
    sharp, found = narrowed(psf), np.zeros(values.shape, bool)
    rims = list(_rims(values, valid, regions, sharp, tops))
    step = 0.0 if tops or not rims else lattice_step(values[valid])
    if not any((rim.start > 2 * step).any() for rim in rims):
        return found
    labels, count = scipy.ndimage.label(regions)
    # An edge that runs along a streak is sharper than the streak's extent on any axis suggests.
    edges = Convolution(sharp.astype("f4"), values.shape, "reflect").apply(regions.astype("f4"))
    totals = np.zeros((7, count + 1))
    highest = np.zeros(count + 1)
    np.maximum.at(highest, labels[regions], values[regions])
    for rim in rims:
        jump = edges[*rim.inner] - edges[*rim.outer]
        if tops:
            terms = rim.terms(highest[labels[*rim.inner]] - values[*rim.inner], jump)
        else:  # saturation may hide most of an edge
            terms = rim.terms(np.where(saturated[*rim.inner], np.inf, 0), jump)
        for total, term in zip(totals, terms, strict=True):
            total += np.bincount(labels[*rim.inner], term, count + 1)
    samples, start, bound, variance, height, ties, repeats = totals
    excess = start - bound - _ABRUPT * height
    # A lone rim is that of a run at a record's end, which is more often dead than dark.
    abrupt = np.where(
        samples == 1,
        (excess > 0) & (height > 2 * step) & (bound < height * _TELLING),
        (excess > 2 * step * samples) & ((start - bound) ** 2 > _CONVINCING**2 * variance),
    )
    # Faint counts and clipped noise are level by chance, and a drawing is level on both sides.
    return (abrupt & (ties < _RARE * samples) & (repeats < samples / 2))[labels]


class _Rim:
    """The lines that leave some regions in one direction.

    `profiles` has a row for each, of how far its samples depart from the region's value. `line` is
    the blur of a line that lies across them.
    """

    def __init__(self, inner: Array, outer: Array, profiles: Array, line: Array) -> None:
        self.inner, self.outer, self.profiles, self.line = inner, outer, profiles, line
        self.first = _foot_length(line)
        self.start = profiles[:, : self.first].mean(axis=1)

    def terms(self, hidden: Array, jump: Array) -> list[Array]:
        """What `_abrupt` sums. So much of each edge may lie `hidden` in the region, and `jump` is
        the greatest step of a blurred edge of unit height."""
        profiles, line, first = self.profiles, self.line, self.first
        steps = np.diff(profiles, axis=1)
        height = profiles[:, profiles.shape[1] // 2 :].mean(axis=1)
        height = np.maximum(height, 1e-6 * profiles.max(initial=1e-100))
        noise = np.median(np.diff(steps, axis=1) ** 2, axis=1) / (6 * 0.455)
        sums = np.cumsum(profiles, axis=1)
        wide = 2 * first
        peak = (sums[:, wide:] - sums[:, :-wide]).max(axis=1) / wide - height
        peak -= 2 * (noise / wide) ** 0.5
        photon = noise / height
        foot = np.maximum((photon / height).clip(*_FOOT), (hidden / height).clip(0, 0.9))
        ahead = np.arange(1, first + 1)
        bound = height * _rise(np.cumsum(line), foot, ahead)
        bound += peak.clip(0) * _rise(np.maximum.accumulate(line) / line.max(), foot, ahead)
        bound += height * (jump - line.max()).clip(0) * ahead.mean()
        ties, repeats = ((values == 0).mean(axis=1) for values in (profiles, steps))
        variance = photon * bound / first
        return [np.ones(len(bound)), self.start, bound, variance, height, ties, repeats]


def _foot_length(line: Array) -> int:
    """In samples: the deviation of a Gaussian that is as high as this blur of a line."""
    return max(round(0.4 / line.max()), 1)


def _rise(flank: Array, foot: Array, ahead: Array) -> Array:
    """The mean of a rising `flank` so many samples `ahead` of where it passes each `foot`."""
    flank, places = np.append(0, flank), np.arange(len(flank) + 1)
    starts: Array = np.interp(foot, flank, places)
    return np.interp(starts[:, None] + ahead, places, flank).mean(axis=1)


def _rims(values: Array, valid: Array, regions: Array, psf: Array, tops: bool) -> Iterator[_Rim]:
    for axis, size in enumerate(values.shape):
        line = np.moveaxis(psf, axis, 0).reshape(psf.shape[axis], -1).sum(axis=1)
        length = max(5 * _foot_length(line), 16 if values.ndim == 1 else 8)
        behind, ahead = regions[along(axis, slice(-1))], regions[along(axis, slice(1, None))]
        for sign, edge in (1, behind & ~ahead), (-1, ahead & ~behind):
            inner = np.array(np.nonzero(edge))
            inner[axis] += sign < 0
            room = size - 1 - inner[axis] if sign > 0 else inner[axis]
            inner = inner[:, room >= length]
            index = np.repeat(inner[..., None], length, axis=2)
            index[axis] += sign * np.arange(1, length + 1)
            # Masked samples read as the nearest valid one before them, or else spoil their line.
            last = np.maximum.accumulate(valid[*index] * np.arange(length), axis=1)
            profiles = np.take_along_axis(values[*index], last, 1) - values[*inner][:, None]
            kept = valid[*index[..., 0]]
            if kept.any():
                profiles = (-profiles if tops else abs(profiles))[kept].astype(float)
                yield _Rim(inner[:, kept], index[:, kept, 0], profiles.clip(0), line[::sign])
