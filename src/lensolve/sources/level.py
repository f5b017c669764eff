"""Weighted local means over a frame, which never reach round its edges."""

import numpy as np

from .._typing import Array, Shape
from ..operators import Operator


class LocalMean:
    """By way of cubic B-splines whose knots are `spacing` samples apart on each axis."""

    def __init__(self, shape: Shape, spacing: Shape, like: Operator) -> None:
        """It works in the precision, and on the device, of the operator that it is `like`."""
        self.device, dtype = like.device, like.dtype
        self._down, self._up = [], []
        for axis, (size, step) in enumerate(zip(shape, spacing, strict=True)):
            knots = np.arange(-1, (size - 1) // step + 3)
            samples = knots[:, None] * step + np.arange(1 - 2 * step, 1 + 2 * step)
            weights = _spline(samples / step - knots[:, None]) * (samples >= 0) * (samples < size)
            self._down.append(
                (axis, samples.clip(0, size - 1).astype(np.intc), weights.astype(dtype))
            )
            near = np.arange(size)[:, None] // step + np.arange(4)
            weights = _spline(np.arange(size)[:, None] / step - knots[near])
            self._up.append((axis, near.astype(np.intc), weights.astype(dtype)))
        self._counts: Array = None

    def __call__(self, values: Array, weights: Array = None) -> Array:
        """The mean of `values` round each sample. Where no weight is near, it is 0."""
        if weights is None and self._counts is None:
            self._counts = self._sums(self.device.xp.ones_like(values))
        if weights is None:
            means = self._sums(values) / self._counts.clip(1e-30)
        else:
            means = self._sums(values * weights) / self._sums(weights).clip(1e-30)
        for table in reversed(self._up):
            means = self.device.resample(means, *table)
        return means

    def _sums(self, values: Array) -> Array:
        for table in self._down:
            values = self.device.resample(values, *table)
        return values


def spacing(window: Shape, on_a_line: int) -> Shape:
    """That of the knots for a mean round a `window`. A line needs more, to hold as many samples."""
    return window if len(window) > 1 else (on_a_line * window[0],)


def _spline(distance: Array) -> Array:
    distance = abs(distance)
    return (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6
