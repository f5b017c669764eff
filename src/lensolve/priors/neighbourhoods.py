"""Means over neighbourhoods."""

from functools import reduce

import numpy as np

from .._typing import Array
from ..operators import Convolution
from .penalty import Grid


class Pool:
    """A Gaussian mean of deviation `width`."""

    def __init__(self, grid: Grid, width: float) -> None:
        lines = []
        for size in grid.shape:
            reach = min(round(2.5 * width), size // 2)
            line = np.exp(-((np.arange(-reach, reach + 1) / max(width, 0.1)) ** 2) / 2)
            lines.append(line / line.sum())
        edge = "periodic" if grid.boundary in ("open", "periodic") else "reflect"
        # Not by FFT, whose rounding would swamp values many decades below the largest.
        method = "separable" if len(lines) > 1 else "direct"
        weights = grid.array(reduce(np.multiply.outer, lines))
        self._blur = Convolution(weights, grid.shape, edge, None, grid.device.workers, method)

    def __call__(self, x: Array) -> Array:
        return self._blur.apply(x)
