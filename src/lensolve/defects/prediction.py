"""Predicting a sample from its neighbours, and how far a blurred scene can defy that."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from .._typing import Array, Shape
from ..operators.boundaries import wrap

_SIDE = {1: 9, 2: 7, 3: 5}  # of a window, by the number of axes
_NUGGETS = 0.3, 0.01  # the noise's variance over the scene's: for faint scenes, and for bright ones
_WIDEST = 2.5  # the deviation of a PSF, past which a window gains nothing from its width
_SAFETY, _SLACK = 1.2, 0.02  # on the sharpness of one point: as a factor, and added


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
        """The most that each filter gives of a scene, over the range of the data in the window."""
        found = []
        for psf in self.psf, narrowed(self.psf):
            padded = np.pad(psf / psf.max(), 2 * self.reach[:, None])
            bright = np.argwhere(padded > 0.3)
            near = bright[:: len(bright) // 500 + 1, None] + self._offsets[self._distances <= 1]
            corners = np.unique(near.reshape(-1, psf.ndim), axis=0) - self.reach
            rows = self.rows(padded, corners.T)
            ranges = np.ptp(rows, axis=1, keepdims=True).clip(0.1)
            found.append((abs(rows @ self.filters) / ranges).max(axis=0))
        return _SAFETY * np.max(found, axis=0) + _SLACK

    def rows(self, padded: Array, corners: Array) -> Array:
        """The flattened windows that start at these indices, of which each axis has a row."""
        return sliding_window_view(padded, self.window)[*corners].reshape(-1, len(self._offsets))

    @cached_property
    def _distances(self) -> Array:
        return abs(self._offsets).max(axis=1)

    def _supports(self) -> Iterator[Array]:
        offsets, distances = self._offsets, self._distances
        supports = [distances > 0, distances > 1]
        for step in offsets[len(offsets) // 2 + 1 :]:
            if abs(step).max() == 1 and abs(step).sum() <= 2:
                along = offsets @ step // (step @ step)
                line = (offsets == along[:, None] * step).all(axis=1)
                supports += [line & ~np.isin(along, gap) for gap in (0, (0, 1), (-1, 0), (-1, 0, 1))]
        return (support for support in np.unique(supports, axis=0) if support.any())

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
