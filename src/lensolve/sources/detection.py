"""Peaks that may be sources: those that stand out of both the noise and the clutter near them."""

from itertools import product
from typing import Any

import numpy as np
import scipy

from .._boxes import box_between
from .._typing import Array
from ..operators import Convolution
from ..operators.boundaries import along
from .level import LocalMean, spacing
from .light import cropped
from .response import PointResponse

#: The share of a source's information that each filter keeps. The sharper see through texture.
_FILTERS = 1.0, 0.35, 0.08
_THRESHOLD = 3.5  # deviations
_MEAN_ROOT = 0.822  # the mean of sqrt(|z|) for a standard normal z
_SIDELOBE = 0.25  # of a peak, below which another in its window waits until the first is fitted
#: A ridge keeps this share of a peak's height, at one and two times so many deviations of the core.
_RIDGE, _FLANK = 0.4, 2.5
_APART = 1.2  # deviations of the core, within which two peaks are one
_LEAST_SEEN = 0.01  # the share of the energy of a source outside the frame that must fall inside
_RETRY = 1.3  # the factor by which a peak must grow to be tried again


class Detector:
    """Matched filters, each scaled by a robust local deviation of its own output."""

    #: The position and the score of each peak that was offered before.
    _tried: Array

    def __init__(self, response: PointResponse) -> None:
        self.response = response
        #: Between the samples from which the clutter is judged.
        self._stride = 2 if len(response.frame) > 1 else 1
        shape, knots = -(-np.array([response.frame, spacing(response.window, 5)]) // self._stride)
        self.local_mean = LocalMean(shape.tolist(), knots.tolist(), response.given)
        self._lines = _lines((_FLANK * response.core**0.5).clip(2))
        before, after = response.before, response.after
        psf, origin = cropped(response.psf, response.origin, before, after)
        stamp = np.zeros(tuple(before + after + 1))
        stamp[box_between(before - origin, before - origin + psf.shape)] = psf
        confusion, blur = response.confusion(stamp.shape), response.given
        origin = tuple(before.tolist())
        plain, *sharp = (confusion.matched_filter(stamp, k).astype(blur.dtype) for k in _FILTERS)
        self.sharp = [Convolution(k, response.frame, "zero", origin, blur.workers) for k in sharp]
        # The plain filter also looks for sources just outside the frame, by what they shed in it.
        self.plain = Convolution(plain, response.frame, "open", origin, blur.workers)
        squares = self.plain.with_weights(self.plain.weights**2)
        seen = squares.apply_adjoint(response.device.xp.ones(response.frame, blur.dtype))
        self._gain = (seen > _LEAST_SEEN) * seen.clip(_LEAST_SEEN) ** -0.5
        self.retry_all()

    def peaks(self, whitened: Array, known: Array) -> Array:
        """New positions in a `whitened` residual, away from the `known` ones."""
        outputs = [(f.apply_adjoint(whitened), f.frame) for f in (self.plain, *self.sharp)]
        outputs[0][0][...] *= self._gain
        plain, *sharp = (self._peaks_of(*output) for output in outputs)
        # A sharp filter rings at the frame's edge.
        found, frame = np.concatenate(sharp), np.array(self.response.frame)
        clearance = np.minimum(found[:, :-1], frame - 1 - found[:, :-1])
        inside = (clearance > self.response.core**0.5) | (frame <= self.response.window)
        found = np.vstack([plain, found[inside.all(axis=1)]])
        found[:, :-1] = self.response.folded(found[:, :-1])
        unit = np.append(_APART * self.response.core**0.5, 1).clip(1)
        if self.response.given.boundary == "periodic":  # a source on the seam shows at both ends
            shifts = [
                np.append(s, 0)
                for s in np.array([*product((0, -1, 1), repeat=len(frame))])[1:] * frame
            ]
            near = found[
                (np.minimum(found[:, :-1], frame - 1 - found[:, :-1]) < self.response.window).any(
                    axis=1
                )
            ]
            twins = np.vstack([near + shift for shift in shifts])
            found = found[~_outdone(found / unit, twins / unit, 1.0, 2.0)]
        found = found[~_outdone(found / unit, found / unit, 1.0)]
        found = found[~_outdone(found / unit, self._tried / unit, _RETRY)]
        known = np.column_stack([known, np.full(len(known), np.inf)])
        found = found[~_outdone(found / unit, known / unit, 1.0, 0.7)]
        self._tried = np.concatenate([self._tried, found])
        return found[:, :-1]

    def sees(self, positions: Array) -> Array:
        """Which of them shed enough of their light on the frame."""
        places = np.rint(positions).astype(int) + [side.start for side in self.plain.frame]
        return self._gain[*places.clip(0, np.subtract(self._gain.shape, 1)).T] > 0

    def retry_all(self) -> None:
        """Forget all the peaks that failed, as under another PSF they may fit."""
        self._tried = np.empty((0, len(self.response.frame) + 1))

    def retry_near(self, positions: Array) -> None:
        """Forget the peaks that failed near these new sources, which may have hidden them."""
        unit = np.append(self.response.window, 1)
        rivals = np.column_stack([positions, np.full(len(positions), np.inf)])
        self._tried = self._tried[~_outdone(self._tried / unit, rivals / unit, 1.0, 0.7)]

    def _peaks_of(self, output: Array, frame: tuple[slice, ...]) -> Array:
        """Rows of a position and a score."""
        xp, corner = self.response.device.xp, np.array([[side.start] for side in frame])
        some = tuple(slice(side.start, side.stop, self._stride) for side in frame)
        roots = self.local_mean(xp.sqrt(abs(output[some])))
        places = _summits(output, xp)
        near = ((places - corner) // self._stride).clip(0, np.array(roots.shape)[:, None] - 1)
        clutter = (roots[*near] / _MEAN_ROOT).clip(1) ** 2
        heights, last = output[*places], np.array(output.shape)[:, None] - 1
        kept = np.flatnonzero(heights > _THRESHOLD * clutter)
        for step in product((0, -1, 1), repeat=output.ndim):
            beside = (places[:, kept] + np.array(step)[:, None]).clip(0, last)
            kept = kept[heights[kept] >= output[*beside]]
        for steps in self._lines:  # an edge or a thread stays high along some line, on both sides
            beside = (places[:, None, kept] + steps[..., None]).clip(0, last[..., None])
            kept = kept[output[*beside].min(axis=0) < _RIDGE * heights[kept]]
        places, heights = places[:, kept], heights[kept]
        found = np.vstack([places - corner, heights]).T
        reach = found / np.append(np.array(self.response.window) * 0.6, 1)
        found[:, -1] /= clutter[kept]
        return found[~_outdone(reach, reach, _SIDELOBE)]


def _summits(output: Array, xp: Any) -> Array:
    """The indices of the samples above the threshold that are not below the next on any axis."""
    marked = output > _THRESHOLD
    for axis in range(output.ndim):
        behind, ahead = along(axis, slice(-1)), along(axis, slice(1, None))
        rises = output[ahead] > output[behind]
        marked[behind] &= ~rises
        marked[ahead] &= rises
    return np.array(np.unravel_index(xp.flatnonzero(marked), output.shape))


def _lines(radii: Array) -> Array:
    """Steps to four samples on each of many lines, with the shape (lines, axes, 4)."""
    directions = np.array([*product(range(-4, 5), repeat=len(radii))])
    directions = directions[directions.max(axis=1) == 4]
    steps = radii * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return np.unique(np.rint(steps[..., None] * [-2, -1, 1, 2]).astype(int), axis=0)


def saturated_cores(saturated: Array, response: PointResponse) -> tuple[Array, Array]:
    """The centre and the half-widths of each saturated patch that a source could have made."""
    ndim, boxes = saturated.ndim, []
    if saturated.any():
        labels, _ = scipy.ndimage.label(saturated, np.ones((3,) * ndim))
        boxes = [[(s.start, s.stop - 1) for s in box] for box in scipy.ndimage.find_objects(labels)]
    ends = np.array(boxes, int).reshape(-1, ndim, 2)
    margins = (ends[..., 1] - ends[..., 0] + 1) // 2
    compact = (margins <= response.window).all(axis=1)
    return ends.mean(axis=2)[compact], margins[compact]


def _outdone(peaks: Array, rivals: Array, share: float, radius: float = 1.0) -> Array:
    """Which `peaks` are under a `share` of the score of some rival within `radius`."""
    beaten = np.zeros(len(peaks), bool)
    if len(peaks) and len(rivals):
        trees = [scipy.spatial.KDTree(rows[:, :-1]) for rows in (peaks, rivals)]
        pairs = trees[0].sparse_distance_matrix(trees[1], radius, output_type="ndarray")
        i, j = pairs["i"], pairs["j"]
        own, other = peaks[i, -1], share * rivals[j, -1]
        beaten[i[(own < other) | ((own == other) & (j < i))]] = True
    return beaten
