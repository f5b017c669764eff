"""Whether the data leave a level region faster than any blurred edge could."""

from collections.abc import Iterator

import numpy as np
import scipy

from .._typing import Array
from ..noise import MEDIAN_SQUARE
from ..operators import Convolution
from ..operators.boundaries import along
from .prediction import narrowed

# The first four are shares of an edge's height.
_FOOT = 0.02, 0.15  # that may pass unseen: at least, and at most
_TELLING = 0.6  # that a blurred edge may reach at once, and still be told from a step
_ABRUPT = 0.15, 0.6  # by which a rim must outrun it: and if saturation may hide most of the edge
_ABRUPT_TOP = 0.04  # the same for a flat top, which must also tower
_STEEP = 0.5  # its least mean step outward, over the greatest of a blurred edge
_TOWERING = 0.4  # the least height of a saturated top, as a share of its readings
_CONVINCING = 3.5  # deviations
_CHANCE = 1e-3  # that a frame has such a region by accident
_RARE = 0.15  # the share of the readings beside a region that may have its value


def abrupt(
    values: Array, valid: Array, regions: Array, psf: Array, saturated: Array = None
) -> Array:
    """Those of the `regions` whose rims outrun the sharpest blurred edge, on the whole.

    Each has one value, and may be `saturated`. If that is None they are tops, which are left
    downward and need be only nearly level.
    """
    tops, (labels, count) = saturated is None, scipy.ndimage.label(regions)
    # Most regions are left by steps far too small, which is quick to see.
    if tops:
        step, least = 0.0, _STEEP * min(_line(psf, axis).max() for axis in range(psf.ndim)) * values
    else:
        steps = abs(np.diff(values.ravel() / 2))  # halved, lest they overflow
        step = 2 * float(steps.min(where=steps > 0, initial=steps.max(initial=0)))
        least = np.broadcast_to(1.5 * step * (values.ndim > 1), values.shape)
    if not (regions := _left_by_more(least, values, valid, labels, count)[labels]).any():
        return regions
    sharp = narrowed(psf)
    # An edge that runs along a streak is sharper than the streak's extent on any axis suggests.
    edges = Convolution(sharp.astype("f4"), values.shape, "reflect").apply(regions.astype("f4"))
    highest, totals = np.full(count + 1, -np.inf), np.zeros((8, count + 1))
    np.maximum.at(highest, labels[regions], values[regions])
    for rim in _rims(values, valid, regions, sharp, tops):
        own = labels[*rim.inner]
        hidden = highest[own] - values[*rim.inner] if tops else 0.0
        height, bound, variance = rim.limits(hidden, edges[*rim.inner] - edges[*rim.outer])
        margin = height * (_ABRUPT_TOP if tops else np.take(_ABRUPT, saturated[*rim.inner]))
        telling = bound < _TELLING * height
        terms = [telling * term for term in (1, rim.start - bound, margin, variance, height)]
        for total, term in zip(totals, [*terms, own > 0, *rim.levelness], strict=True):
            total += np.bincount(own, term, count + 1)
    telling, excess, margin, variance, height, lines, ties, repeats = totals
    found = (excess > margin + 2 * step * telling) & (excess**2 > _CONVINCING**2 * variance)
    if tops:  # a full well is far above its surroundings
        found &= height > _TOWERING * highest.clip(0) * telling
    elif values.ndim == 1:  # a run at a record's end is more often dead than dark
        found |= (lines == 1) & (excess > margin) & (height > 2 * step)
    # Rounded or clipped noise is level by chance, and a drawing is level on both sides.
    tie = (step * telling / (2 * height + 1e-300)).clip(0, 1)
    found &= tie ** (np.bincount(labels.ravel()) - 1).clip(0) < _CHANCE / values.size
    return (found & (ties < _RARE * lines) & (repeats < lines / 2))[labels]


def _left_by_more(least: Array, values: Array, valid: Array, labels: Array, count: int) -> Array:
    """For each label, whether the steps across its rim are over the `least`, in the mean."""
    excess = np.zeros(count + 1)
    for axis in range(values.ndim):
        behind, ahead = along(axis, slice(-1)), along(axis, slice(1, None))
        rim = (labels[behind] != labels[ahead]) & valid[behind] & valid[ahead]
        steps = abs(values[ahead][rim].astype(float) - values[behind][rim])
        own = np.maximum(labels[behind][rim], labels[ahead][rim])
        excess += np.bincount(own, steps - least[behind][rim], count + 1)
    return excess > 0


class _Rim:
    """The lines that leave some regions in one direction, from their `inner` to `outer` samples.

    Attributes
    ----------
    start
        How far each has departed from its region's value, over the foot of an edge.
    levelness
        The share of each one's readings that have that value, and that repeat the one before.
    """

    def __init__(
        self, inner: Array, outer: Array, readings: Array, away: Array, line: Array
    ) -> None:
        """The `readings` along each are so far `away`. `line` is the blur of a line across them."""
        self.inner, self.outer, self._away, self._line = inner, outer, away, line
        self._first, self._steps = _foot_length(line), np.diff(readings)
        self.start = away[:, : self._first].mean(axis=1)
        self.levelness = [(values == 0).mean(axis=1) for values in (away, self._steps)]

    def limits(self, hidden: Array, jump: Array) -> tuple[Array, Array, Array]:
        """Each edge's height, the greatest `start` that a scene could give, and its variance.

        So much of it may lie `hidden` in the region, and `jump` is the greatest step of a blurred
        edge of unit height.
        """
        away, line, wide = self._away, self._line, 2 * self._first
        height = away[:, away.shape[1] // 2 :].mean(axis=1).clip(1e-6 * away.max(initial=1e-100))
        noise = np.median(np.diff(self._steps) ** 2, axis=1) / (6 * MEDIAN_SQUARE)
        sums = np.cumsum(away, axis=1)
        peak = (sums[:, wide:] - sums[:, :-wide]).max(axis=1) / wide - 2 * (noise / wide) ** 0.5
        photon, ahead = noise / height, np.arange(1, self._first + 1)
        foot = np.maximum((photon / height).clip(*_FOOT), (hidden / height).clip(0, 0.9))
        # That of an edge, and of a line on it that gives the peak.
        bound = height * _rise(np.cumsum(line), foot, ahead)
        bound += (peak - height).clip(0) * _rise(
            np.maximum.accumulate(line) / line.max(), foot, ahead
        )
        bound += height * (jump - line.max()).clip(0) * ahead.mean()
        return height, bound, photon * bound / self._first


def _line(psf: Array, axis: int) -> Array:
    """The blur of a line, or of a plane, that lies across this axis."""
    return np.moveaxis(psf, axis, 0).reshape(psf.shape[axis], -1).sum(axis=1) / psf.sum()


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
        line = _line(psf, axis)
        length = max(5 * _foot_length(line), 16 if values.ndim == 1 else 8)
        behind, ahead = regions[along(axis, slice(-1))], regions[along(axis, slice(1, None))]
        for sign, edge in (1, behind & ~ahead), (-1, ahead & ~behind):
            inner = np.array(np.nonzero(edge))
            inner[axis] += sign < 0
            room = size - 1 - inner[axis] if sign > 0 else inner[axis]
            index = np.repeat(inner[:, room >= length, None], length + 1, axis=2)
            index[axis] += sign * np.arange(length + 1)
            if not (index := index[:, valid[*index[..., 1]]]).size:
                continue
            # A masked sample reads as the last valid one before it.
            last = np.maximum.accumulate(valid[*index] * np.arange(length + 1), axis=1)
            readings = np.take_along_axis(values[*index], last, 1).astype(float)
            away = readings[:, :1] - readings[:, 1:]
            away = away.clip(0) if tops else abs(away)
            yield _Rim(index[..., 0], index[..., 1], readings[:, 1:], away, line[::sign])
