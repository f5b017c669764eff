"""Predicting a sample from its neighbours, and how far a blurred scene can defy that."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from .._typing import Array, Shape
from ..operators.boundaries import along, wrap

_SIDE = {1: 9, 2: 7, 3: 5}  # of a window, by the number of axes
_NUGGETS = 0.3, 0.01  # the noise's variance over the scene's: for faint scenes, and for bright ones
_WIDEST = 2.5  # the deviation of a PSF, past which a window gains nothing from its width
#: Factors on the sharpness of one point, over a whole range and a trimmed one; and what is added.
_SAFETY, _SLACK = (1.25, 2.5), 0.02


def narrowed(psf: Array) -> Array:
    """As sharp as the true PSF may be: its square, which takes 30% off a Gaussian's width."""
    squares = (psf / psf.max()).clip(0) ** 2
    return squares / squares.sum()


class Predictors:
    """Filters that give a window's centre less its best linear prediction (ordinary kriging).

    The first uses all the other samples. The rest leave out a few next to the centre, or use one
    line through it, so that a cluster or a track does not vouch for itself.
    """

    def __init__(self, psf: Array, frame: Shape) -> None:
        self.psf, side = psf, _SIDE[max(sum(n > 1 for n in frame), 1)]
        self.window = tuple(min(side, n - 1 + n % 2) for n in frame)
        self.reach = np.array(self.window) // 2
        self._offsets = np.indices(self.window).reshape(psf.ndim, -1).T - self.reach

    @cached_property
    def first(self) -> Array:
        return self._filter(self._offsets.any(axis=1), _NUGGETS[0]).reshape(self.window)

    @cached_property
    def filters(self) -> Array:
        """A column for each."""
        return np.transpose([self._filter(*pair) for pair in product(self._supports(), _NUGGETS)])

    @cached_property
    def sharpness(self) -> Array:
        """The most that each filter (a column) gives of a scene, over each of its `ranges`."""
        found = []
        for point in self._points():
            padded = np.pad(point / point.max(), self.reach[:, None] + 1)
            bright = np.argwhere(padded > 0.1)
            near = bright[:: len(bright) // 300 + 1, None] + self._offsets[self._distances <= 1]
            index = np.ravel_multi_index(
                (near - self.reach).reshape(-1, point.ndim).T, padded.shape
            )
            rows = self.rows(padded, np.array(np.unravel_index(np.unique(index), padded.shape)))
            ranges = self.ranges(np.sort(rows, axis=1)).clip(1e-9)
            found.append((abs(rows @ self.filters) / ranges[..., None]).max(axis=1))
        safety = np.where(self._trims, _SAFETY[1], _SAFETY[0])[:, None]
        return safety * np.max(found, axis=0) + _SLACK

    def ranges(self, ordered: Array) -> Array:
        """Of sorted windows: the whole range, and that without a few samples at each end.

        Those tell a sample, a pair or a track from a point that raises its neighbours but little.
        """
        return (ordered[:, -1 - self._trims] - ordered[:, self._trims]).T

    def rows(self, padded: Array, corners: Array) -> Array:
        """The flattened windows that start at these indices, of which each axis has a row."""
        return sliding_window_view(padded, self.window)[*corners].reshape(-1, len(self._offsets))

    @cached_property
    def _trims(self) -> Array:
        trims = np.array([0, 1, 2, max(self.window)])
        return trims[4 * trims < len(self._offsets)]

    def _points(self) -> Iterator[Array]:
        """The PSF; that `narrowed`; and the same half way between samples, as for a Gaussian."""
        yield from (self.psf, narrowed(self.psf))
        heights = (self.psf / self.psf.max()).clip(0)
        for axis in range(heights.ndim):
            between = heights[along(axis, slice(-1))] * heights[along(axis, slice(1, None))]
            if between.any():
                yield between

    @cached_property
    def _distances(self) -> Array:
        return abs(self._offsets).max(axis=1)

    def _supports(self) -> list[Array]:
        offsets, distances = self._offsets, self._distances
        supports = [distances > 0, distances > 1]
        for step in offsets[len(offsets) // 2 + 1 :]:
            if abs(step).max() == 1 and abs(step).sum() <= 2:
                place = offsets @ step // (step @ step)
                line = (offsets == place[:, None] * step).all(axis=1)
                supports += [
                    line & ~np.isin(place, gap) for gap in (0, (0, 1), (-1, 0), (-1, 0, 1))
                ]
        return [support for support in np.unique(supports, axis=0) if support.sum() > 1]

    def _filter(self, support: Array, nugget: float) -> Array:
        covariance, centre = self._covariance, len(support) // 2
        among = covariance[np.ix_(support, support)] + nugget * np.eye(support.sum())
        weights = np.zeros(len(support))
        weights[support] = np.linalg.solve(among, covariance[support, centre])
        weights /= -weights.sum()
        weights[centre] = 1
        return weights

    @cached_property
    def _covariance(self) -> Array:
        """Between a window's samples, of blurred white noise on a level that is unknown."""
        torus = tuple(3 * n if n > 1 else 1 for n in self.window)
        squares = sum(np.ix_(*(np.fft.fftfreq(n) ** 2 for n in torus)))
        power = np.exp(-((2 * np.pi * _WIDEST) ** 2) * squares)
        for psf in self.psf / self.psf.sum(), narrowed(self.psf):
            wrapped = wrap(psf, (0,) * psf.ndim, torus, np)
            power = np.maximum(power, abs(scipy.fft.fftn(wrapped)) ** 2)
        by_lag = scipy.fft.ifftn(power).real
        return by_lag[*(self._offsets[:, None] - self._offsets).T] / by_lag.flat[0] + 1e3
