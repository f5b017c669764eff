"""A grid and its ever coarser copies, joined by cubic B-splines."""

from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from ..._kernels import Cpu
from ..._typing import Array, Shape
from ...operators.boundaries import source_of

_DEPTH = 10
_SHORTEST = 5  # an axis of fewer samples is not halved again


class Pyramid:
    """Level 0 is the grid; each further level halves its axes.

    The grid is a torus if it `wraps`, and otherwise is mirrored at its edges.
    """

    def __init__(self, shape: Shape, dtype: Any, device: Cpu, wraps: bool = True) -> None:
        self.device = device
        self.shapes = [shape]
        self._up: list[list[tuple]] = []
        self._down: list[list[tuple]] = []
        while len(self._up) < _DEPTH and max(shape) >= _SHORTEST:
            halved = [(axis, _splines(n, wraps)) for axis, n in enumerate(shape) if n >= _SHORTEST]
            for steps, side in ((self._up, 0), (self._down, 1)):
                tables = [(axis, *pair[side]) for axis, pair in halved]
                steps.append(
                    [(a, device.xp.asarray(i), device.xp.asarray(w, dtype)) for a, i, w in tables]
                )
            shape = tuple((n + 1) // 2 if n >= _SHORTEST else n for n in shape)
            self.shapes.append(shape)

    def coarsen(self, x: Array, level: int) -> Array:
        """Local means of `x` on the next level: the adjoint of `refine`, up to a factor."""
        for step in self._down[level]:
            x = self.device.resample(x, *step)
        return x

    def refine(self, x: Array, level: int) -> Array:
        """The spline on `level` whose coefficients on the next level are `x`."""
        for step in reversed(self._up[level]):  # the costly last axis, while the array is small
            x = self.device.resample(x, *step)
        return x

    def refine_onto(self, x: Array, level: int, base: Array, scale: Array, out: Array) -> Array:
        """Set `out`, which may be `base`, to ``base * scale + refine(x, level)``."""
        (axis, index, weights), *others = self._up[level]
        for step in reversed(others):
            x = self.device.resample(x, *step)
        return self.device.resample_onto(x, axis, index, weights, base, scale, out)

    def cycle_line(self, v: Array, scales: list[Array], out: Array) -> Array:
        """``sum(from_level(scale * to_level(v)))`` over the levels of a line, in one call."""
        depth = len(scales) - 1
        tables = ([step for (step,) in steps[:depth]] + [None] for steps in (self._down, self._up))
        return self.device.cycle_line(v, list(zip(scales, *tables, strict=True)), out)

    def to_level(self, x: Array, level: int) -> Array:
        """Local means of `x` on `level`, or on the last level if there are fewer."""
        for finer in range(min(level, len(self._down))):
            x = self.coarsen(x, finer)
        return x

    def from_level(self, x: Array, level: int) -> Array:
        """The spline on the grid whose coefficients on that level are `x`."""
        for finer in reversed(range(min(level, len(self._up)))):
            x = self.refine(x, finer)
        return x

    def smooth(self, x: Array, level: int) -> Array:
        """Local means of `x` over about ``2 ** level`` samples along each axis."""
        return self.from_level(self.to_level(x, level), level)

    def fill(self, weighted: Array, weights: Array, level: int = 0) -> Array:
        """``weighted / weights``, on `level`, running on smoothly to where the weights vanish."""
        if level >= len(self._down):
            around = float(weighted.sum()) / (float(weights.sum()) or 1.0)
        else:
            coarse = self.fill(
                self.coarsen(weighted, level), self.coarsen(weights, level), level + 1
            )
            around = self.refine(coarse, level)
        lacking = ((1e-3 * float(weights.max()) or 1.0) - weights).clip(0, None)
        lacking *= 10  # so that the last traces of weight, which are rounding, count for little
        return (weighted + lacking * around) / (weights + lacking)

    def averages(self, spectrum: Array) -> list[float]:
        """For each level, the mean of a half spectrum under the power of that level's splines."""
        *others, last = self._powers
        total = self.device.xp.broadcast_to(spectrum, [power.shape[1] for power in self._powers])
        total = total @ last.T.astype(spectrum.dtype)
        for power in reversed(others):
            total = (total * power.T).sum(axis=-2)
        return total.tolist()

    @cached_property
    def _powers(self) -> list[Array]:
        """For each axis, a row for each level: its splines' power by frequency, summing to 1."""
        grid, powers = self.shapes[0], []
        for axis, sizes in enumerate(zip(*self.shapes, strict=True)):
            is_half = axis == len(grid) - 1
            waves = np.fft.rfftfreq(grid[axis]) if is_half else np.fft.fftfreq(grid[axis])
            rows = [np.where(is_half & (waves > 0) & (waves < 0.5), 2.0, 1.0)]
            for fine, coarse in pairwise(sizes):
                rows.append(
                    rows[-1] * (np.sinc(waves * grid[axis] / coarse) ** 8 if coarse < fine else 1)
                )
                rows[-1][rows[-1] < 1e-20] = 0  # subnormal products are slow
            powers.append(self.device.xp.asarray(rows / np.sum(rows, axis=1, keepdims=True)))
        return powers


@lru_cache(maxsize=256)
def _splines(fine: int, wraps: bool) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Indices and weights that refine a line to `fine` samples, and those that coarsen it."""
    coarse = (fine + 1) // 2
    ratio = coarse / fine

    def table(positions: Array, count: int, size: int, stretch: float) -> tuple[Array, Array]:
        index = np.floor(positions)[:, None] + np.arange(1 - count // 2, 1 + count // 2)
        distance = np.abs(index - positions[:, None]) * stretch
        spline = (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6
        return source_of(index, size, "periodic" if wraps else "reflect").astype(
            np.intc
        ), spline * stretch

    half = 0 if wraps else 0.5  # a mirror stands half a sample past each end, on every level
    up = table((np.arange(fine) + half) * ratio - half, 4, coarse, 1.0)
    return up, table((np.arange(coarse) + half) / ratio - half, 8, fine, ratio)
