"""Zero-boundary least squares, solved for the forces on the rim instead of for the scene.

Put the frame on a torus, where ``G = inv(A'A + delta² R'R)`` is a circulant. The true problem
differs in that x is zero in the gap round the frame, and that A and R have no rows there. Let B
stack those constraints and rows, and D be 0 on the former and 1 on the latter. Then

    x = G (b - B' v),    (B G B' - D) v = B G b.

This capacitance system is symmetric but indefinite. Each axis' share of it is solved exactly, which
leaves GMRES only the corners and the coupling between axes.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement
from math import inf, sqrt
from operator import imul
from typing import Any

import numpy as np
from scipy.fft import next_fast_len

from .._typing import Array, Shape
from ..operators import Identity, Stacked
from ..operators.boundaries import along
from .convergence import Solution

#: Limits on the dense blocks: their order, and their memory in arrays of the grid.
LARGEST_BLOCK, MOST_ARRAYS = 100, 7
RESTART = 50


class _Strip:
    """One axis' share of B. It needs only the gap, and the planes that reach into it."""

    def __init__(self, system: Stacked, torus: Shape, planes: list[Array], axis: int) -> None:
        self.axis, self.torus, self.xp = axis, torus, system.device.xp
        margin = _margin(system, axis)
        first = system.domain_shape[axis] - margin
        self.window = np.arange(first, torus[axis] + margin) % torus[axis]
        self.shape = (*torus[:axis], len(self.window), *torus[axis + 1 :])
        parts: tuple[Any, ...] = (Identity(self.shape), system.A, system.R)
        self.operators = [part.on_torus(self.shape, np.float32) for part in parts]
        self.operators[2] = system.delta * self.operators[2]
        self.planes = [along(axis, index - first) for index in planes]
        self.splits = np.cumsum([len(index) for index in planes[:-1]])

    def restrict(self, x: Array) -> Array:
        """``B x``, with this axis last."""
        strip = x.take(self.window, self.axis)
        parts = [B.apply(strip)[at] for B, at in zip(self.operators, self.planes, strict=True)]
        return self.xp.moveaxis(self.xp.concatenate(parts, self.axis), self.axis, -1)

    def extend(self, v: Array) -> Array:
        """The adjoint of `restrict`."""
        xp = self.xp
        parts = xp.split(xp.moveaxis(v, -1, self.axis), self.splits, self.axis)
        total, grid = xp.zeros(self.shape, np.float32), xp.zeros(self.torus, np.float32)
        for B, at, part in zip(self.operators, self.planes, parts, strict=True):
            strip = xp.zeros_like(total)
            strip[at] = part
            total += B.apply_adjoint(strip)
        grid[along(self.axis, self.window)] = total
        return grid


class Capacitance:
    """The solver for a `system` that it `suits`. It works in float32, refined in float64."""

    def __init__(self, system: Stacked) -> None:
        self.device, self.shape = system.device, system.domain_shape
        self.torus, self.planes = _layout(system)
        xp = self.device.xp
        parts: tuple[Any, Any] = (system.A, system.R)
        self.A, R = (part.on_torus(self.torus, np.float32) for part in parts)
        spectra = [xp.float32(1), self.A.spectrum(self.torus), R.spectrum(self.torus)]
        spectra[2] *= system.delta
        self.inverse = 1 / (abs(spectra[1]) ** 2 + abs(spectra[2]) ** 2)

        # v holds the samples of x, A and R in turn. A slab indexes one axis' share, that axis last.
        ends = [0]
        slabs: list[list[Array]] = [[] for _ in self.torus]
        for planes in self.planes:
            place = xp.zeros(self.torus, np.int32)
            for axis, index in enumerate(planes):
                place[along(axis, index)] = 1
            samples = xp.flatnonzero(place)
            place.flat[samples] = ends[-1] + xp.arange(samples.size)
            for axis, index in enumerate(planes):
                slabs[axis].append(xp.moveaxis(place[along(axis, index)], axis, -1))
            ends.append(ends[-1] + samples.size)
        #: The part of v on which D is 1.
        self.rows = slice(ends[1], ends[-1])
        self.strips = [
            _Strip(system, self.torus, [channel[axis] for channel in self.planes], axis)
            for axis in range(len(self.torus))
        ]
        self.slabs = [
            xp.concatenate(pieces, axis=-1).astype(np.intp, order="C") for pieces in slabs
        ]
        self.along_slab = range(len(self.torus) - 1)
        self.blocks = self._inverse_blocks(spectra)

    @staticmethod
    def suits(system: Stacked, most_arrays: float = MOST_ARRAYS) -> bool:
        """Whether a `system` of convolutions has the zero boundary and a rim thin enough."""
        if any(getattr(part, "boundary", "zero") != "zero" for part in (system.A, system.R)):
            return False
        if len(system.domain_shape) != 2 or min(system.domain_shape) == 1:
            return False  # a line has no corners, and a volume so many that this gains nothing
        if any(n < 2 * _margin(system, axis) for axis, n in enumerate(system.domain_shape)):
            return False
        torus, planes = _layout(system)
        orders = [sum(map(len, channels)) for channels in zip(*planes, strict=True)]
        arrays = sum(order**2 / size for order, size in zip(orders, torus, strict=True))
        return max(orders) <= LARGEST_BLOCK and arrays <= most_arrays * system.dtype.itemsize / 4

    def solve(self, y: Array, residual: Callable[[Array], Array], rtol: float) -> Solution:
        """Correct x from its true `residual`, until a correction is within the tolerance."""
        xp, frame = self.device.xp, tuple(map(slice, self.shape))
        x, count, moved = xp.zeros(self.shape), 0, inf
        b = xp.zeros(self.torus, np.float32)
        b[frame] = y
        b = self.A.apply_adjoint(b)
        while True:
            size = self._norm(x)
            b, steps = self._correction(b, size, rtol)
            x += b[frame]
            count += steps
            previous, moved = moved, self._norm(b)
            converged = steps < RESTART and moved <= rtol * size
            if converged or not moved < previous / 2:
                return Solution(x, converged, count)
            b[...] = 0
            b[frame] = residual(x)

    def _correction(self, b: Array, size: float, rtol: float) -> tuple[Array, int]:
        """One cycle of GMRES on v, and the x that it gives, to add to one of norm `size`."""
        device = self.device
        x = self._smooth(b)
        first = self._restrict(x)
        start = self._norm(first)
        if not 0 < start < inf:
            return x, 0
        basis, gain = [first / start], 0.0
        hessenberg, target = np.zeros((RESTART + 1, RESTART)), start * np.eye(RESTART + 1)[0]
        for steps in range(1, RESTART + 1):
            change, image = self._sweep(basis[-1])
            if steps == 1 and size == 0:
                size = self._norm(x - start * change) / 2
            gain = max(gain, self._norm(change))
            del change
            for k, vector in enumerate(basis):
                hessenberg[k, steps - 1] = overlap = device.dot(vector, image)
                device.axpby(-overlap, vector, 1, image)
            hessenberg[steps, steps - 1] = length = self._norm(image)
            if not length < inf:
                raise np.linalg.LinAlgError("the system is singular on the torus")
            known = hessenberg[:, :steps]
            weights = np.linalg.lstsq(known, target)[0]
            # What is left of the residual, times the most that x has moved for a unit of it.
            if length == 0 or gain * np.linalg.norm(target - known @ weights) <= rtol * size / 2:
                break
            basis.append(image / length)
        first[...] = 0
        for weight, vector in zip(weights, basis, strict=False):
            device.axpby(weight, vector, 1, first)
        del basis
        return device.axpby(-1, self._sweep(first)[0], 1, x), steps

    def _sweep(self, r: Array) -> tuple[Array, Array]:
        """Meet `r` on each axis in turn. For the resulting v, give ``G B' v`` and its image."""
        device, total, image = self.device, None, self.device.xp.zeros_like(r)
        for slab, strip, blocks in zip(self.slabs, self.strips, self.blocks, strict=True):
            lines = device.transform("rfftn", (r - image)[slab], axes=self.along_slab)
            lines = (blocks @ lines[..., None])[..., 0]
            v = device.xp.zeros_like(r)
            v[slab] = lines = device.transform("irfftn", lines, slab.shape[:-1], self.along_slab)
            change = self._smooth(strip.extend(lines))
            image += self._restrict(change)
            image[self.rows] -= v[self.rows]
            total = change if total is None else device.axpby(1, change, 1, total)
        return total, image

    def _norm(self, x: Array) -> float:
        return sqrt(self.device.dot(x, x))

    def _smooth(self, b: Array) -> Array:
        """``G b``."""
        return self.device.filter(b, lambda z: imul(z, self.inverse), self.torus, self.torus)

    def _restrict(self, x: Array) -> Array:
        """``B x``."""
        v = self.device.xp.empty(self.rows.stop, np.float32)
        for slab, strip in zip(self.slabs, self.strips, strict=True):
            v[slab] = strip.restrict(x)
        return v

    def _inverse_blocks(self, spectra: list[Array]) -> list[Array]:
        """For each axis and each frequency along it, the inverse of the system across it."""
        device, xp = self.device, self.device.xp
        blocks = []
        for slab in self.slabs:
            *extent, last, order = slab.shape
            blocks.append(xp.empty((*extent, last // 2 + 1, order, order), np.complex64))
        for i, j in combinations_with_replacement(range(3), 2):
            if i == j > 0:  # |B|² G - 1, without the cancellation
                spectrum = -(abs(spectra[3 - i]) ** 2) * self.inverse
            else:
                spectrum = spectra[i] * spectra[j].conj() * self.inverse
            kernel = device.irfftn(spectrum, self.torus)
            for axis, block in enumerate(blocks):
                planes = [channel[axis] for channel in self.planes]
                ends = np.cumsum([0, *map(len, planes)])
                rows, columns = slice(*ends[i : i + 2]), slice(*ends[j : j + 2])
                gap = len(planes[0])
                which = planes[i][:, None] - planes[j] + gap
                slab = kernel[along(axis, np.arange(-gap, gap) % self.torus[axis])]
                slab = xp.moveaxis(slab, axis, -1)
                slab = device.transform("rfftn", slab, axes=self.along_slab)
                block[..., rows, columns] = slab[..., which]
                block[..., columns, rows] = slab.conj()[..., which.T]
        for block in blocks:
            flat = block.reshape(-1, *block.shape[-2:])
            for start in range(0, len(flat), 16):  # a few at a time, as NumPy widens them
                flat[start : start + 16] = xp.linalg.inv(flat[start : start + 16])
        return blocks


def _margin(system: Stacked, axis: int) -> int:
    """How far A or R reaches along an axis."""
    parts: tuple[Any, Any] = (system.A, system.R)
    return max(max(part.reach[axis]) for part in parts)


def _layout(system: Stacked) -> tuple[Shape, list[list[Array]]]:
    """The torus, and for x, A and R, on each axis, the planes of its gap that B takes."""
    shape = system.domain_shape
    parts: tuple[Any, Any] = (system.A, system.R)
    reaches = [part.reach for part in parts]
    gaps = [max(sum(a), sum(r), 1) for a, r in zip(*reaches, strict=True)]
    torus = tuple(next_fast_len(n + gap) for n, gap in zip(shape, gaps, strict=True))
    planes = [[np.arange(n, size) for n, size in zip(shape, torus, strict=True)]]
    for reach in reaches:
        planes.append(
            [
                np.r_[n : n + after, size - before : size]
                for n, size, (before, after) in zip(shape, torus, reach, strict=True)
            ]
        )
    return torus, planes
