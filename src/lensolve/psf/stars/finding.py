"""Peaks in data whose PSF is unknown, and the width that most of them share."""

from typing import NamedTuple

import numpy as np
import scipy

from ..._typing import Array

_CANDIDATES, _BRIGHTEST = 300, 40  # peaks that are measured, and those of them that set the width
_SIGNIFICANT, _BRIGHT = 5.0, 8.0  # deviations: of a peak, and of one that shows its width
_SHARPEST = 1.3  # the full width, in samples, under which a peak is a cosmic ray
_ALIKE = 0.18  # in the logarithm of the width
_WIDEST = {1: 400, 2: 40, 3: 24}  # the full width that is looked for, by the number of axes
_FAINTEST_NEIGHBOUR = 0.05  # of a peak; anything fainter beside it may be part of the PSF


class Peaks(NamedTuple):
    """Highest first, with their full widths on each axis."""

    places: Array
    heights: Array
    widths: Array

    def are_like(self, width: Array) -> Array:
        return (abs(np.log(self.widths / width)) < 1.5 * _ALIKE).all(axis=1)

    def take(self, chosen: Array) -> Peaks:
        return Peaks(*(column[chosen] for column in self))


def white_noise(values: Array) -> float:
    """Its deviation, from the fourth differences along the last axis."""
    lines = values.reshape(-1, values.shape[-1])
    some = lines[:: max(values.size >> 16, 1)]
    rough = np.diff(some, min(4, some.shape[1] - 1))
    return float(1.48 * np.median(abs(rough)) / 70**0.5)


def smallest_step(readings: Array) -> float:
    """Between any two of them: a count, if they are whole numbers, and else next to nothing."""
    levels = np.unique(readings[: 2**14])
    return float(np.diff(levels).min()) if len(levels) > 1 else 0.0


def common_width(values: Array, usable: Array) -> Array | None:
    """The full width at half maximum, on each axis, of the commonest kind of bright peak."""
    smooth = scipy.ndimage.uniform_filter(values, 3)
    places = _maxima(smooth, smooth - scipy.ndimage.uniform_filter(smooth, 25), [3] * values.ndim)
    _, heights, widths = _measured(values, places[usable[*places.T]][:_CANDIDATES])
    # Few planes may cut across a bead, but it must be wider than a sample within them.
    bright = (heights > _BRIGHT * white_noise(values)) & (widths[:, -2:].min(axis=1) > _SHARPEST)
    chosen = np.flatnonzero(bright)[np.argsort(-heights[bright])[:_BRIGHTEST]]
    if not len(chosen):
        return None
    logs = np.log(widths[chosen])
    alike = abs(logs[:, None] - logs).max(axis=2) < _ALIKE
    votes = alike @ (
        heights[chosen] ** 0.5 / np.exp(logs.mean(axis=1))
    )  # nothing is sharper than a star
    return np.exp(np.median(logs[alike[votes.argmax()]], axis=0))


def band_pass(values: Array, width: Array) -> tuple[Array, Array]:
    """The detail on the scale of this full `width`, and the local deviation of its noise."""
    box = np.maximum(width // 2, 1).astype(int) * 2 + 1
    smooth = scipy.ndimage.gaussian_filter(values, width / 3.3, truncate=3)
    detail = smooth - scipy.ndimage.uniform_filter(smooth, 2 * box + 1)
    typical = np.median(abs(detail.ravel()[:: (detail.size >> 16) | 1])) * 1.48
    # Shot noise grows with the light, as the finest detail shows.
    rough = np.sqrt(
        abs(np.diff(values, 4, prepend=values[..., 2:0:-1], append=values[..., -2:-4:-1]))
    )
    rough = scipy.ndimage.uniform_filter(rough, 4 * box + 1) ** 2
    usual = np.median(rough.ravel()[:: (rough.size >> 16) | 1])
    return detail, typical * np.maximum(rough / (usual or 1), 1)


def find_peaks(
    values: Array, detail: Array, noise: Array, width: Array, reach: Array, most: int
) -> Peaks:
    """The `most` highest, but for cosmic rays, and rings and lobes within `reach` of another."""
    box = [int(max(w / 2, 1)) * 2 + 1 for w in width]
    found = _measured(values, _maxima(detail, detail - _SIGNIFICANT * noise, box)[:most])
    found = found.take((found.widths[:, -2:] > np.maximum(0.6 * width[-2:], _SHARPEST)).all(axis=1))
    places, heights = found.places, detail[*found.places.T]
    pairs = scipy.spatial.KDTree(places / reach).query_pairs(1, np.inf, output_type="ndarray")
    host, other = pairs.T
    opposite = (2 * places[host] - places[other]).clip(0, np.subtract(values.shape, 1))
    gaps = abs(places[host] - places[other]) / width
    part = (heights[other] < _FAINTEST_NEIGHBOUR * heights[host]) | (gaps.max(axis=1) < 0.7)
    part |= (detail[*opposite.T] > heights[other] / 2) & (heights[other] < heights[host] / 4)
    if values.ndim == 3:
        part |= gaps[:, 1:].max(axis=1) < 1
    return found.take(np.delete(np.arange(len(places)), other[part]))


def _measured(values: Array, places: Array) -> Peaks:
    places = _climbed(values, places)
    profiles = [_profile(values, places, axis) for axis in range(values.ndim)]
    widths, heights = np.moveaxis(np.array(profiles), 0, -1)
    return Peaks(places, heights.min(axis=1), widths)


def _maxima(values: Array, excess: Array, box: list[int]) -> Array:
    """The places of local maxima whose `excess` is positive, the greatest first."""
    tops = (excess > 0) & (values == scipy.ndimage.maximum_filter(values, box))
    return np.argwhere(tops)[np.argsort(-excess[tops], kind="stable")]


def _climbed(values: Array, places: Array) -> Array:
    """The highest sample beside each place."""
    steps = np.array(list(np.ndindex((3,) * values.ndim))) - 1
    near = (places[:, None] + steps).clip(0, np.subtract(values.shape, 1))
    return near[np.arange(len(near)), values[*np.moveaxis(near, -1, 0)].argmax(axis=1)]


def _profile(values: Array, places: Array, axis: int) -> tuple[Array, Array]:
    """The full width at half maximum of each peak along an axis, and its height."""
    size = values.shape[axis]
    reach = max(min(2 * _WIDEST[values.ndim], size // 2), 2)
    index = list(places.T[..., None])
    index[axis] = (index[axis] + np.arange(-reach, reach + 1)).clip(0, size - 1)
    lines = values[*index].astype(float)
    # Both sides together, so that a slope beneath cancels.
    drops = lines[:, reach, None] - (lines[:, reach:] + lines[:, reach::-1]) / 2
    # The drop over the root of the distance is greatest about one full width from the peak.
    rough = (drops[:, 1:] / np.arange(1, reach + 1) ** 0.5).argmax(axis=1) + 1
    rows = np.arange(len(lines))
    heights = np.maximum(drops[rows, rough], drops[rows, np.minimum(2 * rough, reach)])
    after = (drops > heights[:, None] / 2).argmax(axis=1).clip(1)
    low, high = drops[rows, after - 1], drops[rows, after]
    half = after - 1 + ((heights / 2 - low) / (high - low).clip(1e-300)).clip(0, 1)
    return 2 * half, heights
