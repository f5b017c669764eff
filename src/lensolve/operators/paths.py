"""Ways to compute one convolution, ``out[j] = sum(w[k] * x[j + shift - k])``.

Each knows its cost, in units of one multiply-add of the direct kernel.
"""

from dataclasses import dataclass
from functools import cached_property, partial, reduce
from math import log2, prod
from typing import Any

import numpy as np
from scipy.fft import next_fast_len

from .._kernels import Cpu
from .._typing import Array, Shape
from .boundaries import extend, fold, wrap

PASS_COST = 12  # reading and writing a sample once
FFT_COST = 10  # for each sample and each factor of two, there and back
CACHED = 1_000_000  # samples, from which a transform waits for memory
CALL_COST = 60_000  # of one call from Python
COMPLEX_COST = 1.4  # of a multiply-add whose weight changes along the row
SEGMENT_COST = 38  # for each sample and each short transform, with its share of the copies


@dataclass(frozen=True)
class Geometry:
    """Where a convolution reads and writes. `edge` is "zero", "periodic" or "reflect"."""

    inputs: Shape
    outputs: Shape
    shift: Shape
    edge: str

    def overhang(self, taps: Shape) -> list[tuple[int, int]]:
        """How far a kernel of this shape reads before and after the input, along each axis."""
        sides = zip(self.inputs, self.outputs, self.shift, taps, strict=True)
        return [(max(k - 1 - s, 0), max(m + s - n, 0)) for n, m, s, k in sides]


class Direct:
    """Sums over every weight."""

    def __init__(self, weights: Array, geometry: Geometry, device: Cpu) -> None:
        self.device, self.geometry = device, geometry
        taps, inputs, outputs = weights.shape, geometry.inputs, geometry.outputs
        self.before = tuple(k - 1 - s for k, s in zip(taps, geometry.shift, strict=True))
        self.extended = tuple(n + k - 1 for n, k in zip(outputs, taps, strict=True))
        axes = _three_axes(inputs, taps, outputs, self.before)
        self._forward = self._correlation(device.xp.flip(weights), axes, geometry.edge)
        if geometry.edge == "reflect":
            back = _three_axes(outputs, taps, self.extended, [k - 1 for k in taps]), "zero"
        else:
            back = _three_axes(outputs, taps, inputs, geometry.shift), geometry.edge
        self._backward = self._correlation(weights, *back)
        # Flat tiles, for under three rows, share no loads. Several planes overflow the cache.
        slow = axes[1][1] < 3 or axes[0][1] > 1
        self.cost = prod(outputs) * (PASS_COST + weights.size * (1.5 if slow else 1)) + CALL_COST

    def forward(self, x: Array, out: Array) -> None:
        self._forward(x, out)

    def adjoint(self, y: Array, out: Array) -> None:
        if self.geometry.edge == "reflect":
            self._backward(y, extended := self.device.xp.empty(self.extended, out.dtype))
            out[...] = fold(extended, self.before, out.shape, "reflect")
        else:
            self._backward(y, out)

    def _correlation(self, weights: Array, axes: tuple, edge: str) -> Any:
        """A function of the input and the output."""
        return partial(self.device.correlate, self.device.xp.array(weights, order="C"), axes, edge)


class Segments(Direct):
    """The same correlations by overlap-save: short transforms, and sums along the first axis."""

    def __init__(self, weights: Array, geometry: Geometry, device: Cpu) -> None:
        super().__init__(weights, geometry, device)
        transformed, sums = np.add(self._forward.work, self._backward.work) / 2
        self.cost = transformed * SEGMENT_COST * device.lead + sums * COMPLEX_COST
        self.cost += 30 * CALL_COST  # it makes about that many calls

    def _correlation(self, weights: Array, axes: tuple, edge: str) -> Any:
        return self.device.overlap_save(weights, axes, edge)


def _three_axes(inputs: Shape, taps: Shape, outputs: Shape, before: Shape | list[int]) -> tuple:
    """The axes for `Cpu.correlate`, with idle ones in front so that rows are long."""
    idle = (1, 1, 1, 0)
    axes = zip(inputs, taps, outputs, [-n for n in before], strict=True)
    return (idle, idle, idle, *[axis for axis in axes if axis != idle])[-3:]


class Separable:
    """One direct pass along each axis, for a kernel that is an outer product."""

    def __init__(self, factors: list[Array], geometry: Geometry, device: Cpu) -> None:
        self.device = device
        self.passes = []
        inputs = geometry.inputs
        for axis, factor in enumerate(factors):
            outputs = geometry.outputs[: axis + 1] + inputs[axis + 1 :]
            shift = tuple(s if a == axis else 0 for a, s in enumerate(geometry.shift))
            step = Geometry(inputs, outputs, shift, geometry.edge)
            self.passes.append(Direct(factor, step, device))
            inputs = outputs
        self.cost = sum(step.cost for step in self.passes)

    def forward(self, x: Array, out: Array) -> None:
        for step in self.passes[:-1]:
            x, source = self.device.xp.empty(step.geometry.outputs, out.dtype), x
            step.forward(source, x)
        self.passes[-1].forward(x, out)

    def adjoint(self, y: Array, out: Array) -> None:
        for step in self.passes[:0:-1]:
            y, source = self.device.xp.empty(step.geometry.inputs, out.dtype), y
            step.adjoint(source, y)
        self.passes[0].adjoint(y, out)


def outer_factors(weights: Array) -> list[Array] | None:
    """One factor for each axis whose product is `weights` to within rounding, if there are any."""
    peak = np.unravel_index(int(abs(weights).argmax()), weights.shape)
    if weights.ndim == 1 or weights[peak] == 0:
        return None
    through_peak = [slice(index, index + 1) for index in peak]
    factors = [
        weights[(*through_peak[:axis], slice(None), *through_peak[axis + 1 :])]
        for axis in range(weights.ndim)
    ]
    factors[1:] = [factor / weights[peak] for factor in factors[1:]]
    error = abs(reduce(np.multiply, factors) - weights).sum()
    return factors if error <= 4 * np.finfo(weights.dtype).eps * abs(weights).sum() else None


class Fourier:
    """A product of spectra, on a torus wide enough that nothing wraps unless it should."""

    def __init__(self, weights: Array, geometry: Geometry, device: Cpu) -> None:
        self.weights, self.geometry, self.device = weights, geometry, device
        self.widths, torus = [], []
        for size, outputs, taps, shift in zip(
            geometry.inputs, geometry.outputs, weights.shape, geometry.shift, strict=True
        ):
            before, after = taps - 1 - shift, outputs + shift - size
            if geometry.edge == "zero":
                self.widths.append((0, 0))
                torus.append(fast_length(size + max(before, after, 0)))
            elif geometry.edge == "periodic" and size == next_fast_len(size):
                self.widths.append((0, 0))
                torus.append(size)
            else:
                self.widths.append((before, after))
                torus.append(fast_length(before + size + after))
        self.torus = tuple(torus)
        self.before = tuple(before for before, _ in self.widths)
        self.extended = tuple(n + sum(w) for n, w in zip(geometry.inputs, self.widths, strict=True))
        size = prod(torus)
        rate = FFT_COST * device.lead * (1 if size < CACHED else 1.3)
        rate *= 2 if size == max(torus) else 1  # a single row is not vectorised
        self.cost = size * rate * log2(2 * size) + 8 * len(torus) * CALL_COST

    @cached_property
    def spectrum(self) -> Array:
        origin = tuple(s + b for s, b in zip(self.geometry.shift, self.before, strict=True))
        return self.device.rfftn(wrap(self.weights, origin, self.torus, self.device.xp))

    def forward(self, x: Array, out: Array) -> None:
        if self.extended != x.shape:
            x = extend(x, self.widths, self.geometry.edge, self.device.xp)
        self.device.filter(x, self._blur, self.torus, out.shape, out)

    def adjoint(self, y: Array, out: Array) -> None:
        if self.extended == out.shape:
            self.device.filter(y, self._blur_adjoint, self.torus, out.shape, out)
        else:
            extended = self.device.filter(y, self._blur_adjoint, self.torus, self.extended)
            out[...] = fold(extended, self.before, out.shape, self.geometry.edge)

    def _blur(self, transform: Array) -> None:
        self.device.multiply_spectra(transform, self.spectrum)

    def _blur_adjoint(self, transform: Array) -> None:
        self.device.multiply_spectra(transform, self.spectrum, conjugate=True)


def chosen_path(
    weights: Array, geometry: Geometry, device: Cpu, method: str = "auto"
) -> tuple[str, Direct | Separable | Fourier]:
    """The name of the `method` or else of the cheapest, and its path."""
    parts = weights, geometry, device
    transforms: list[Fourier | Segments] = [Fourier(*parts), Segments(*parts)]
    paths: dict[str, Direct | Separable | Fourier] = {
        "direct": Direct(*parts),
        "fft": min(transforms, key=lambda path: path.cost),
    }
    if factors := outer_factors(weights):
        paths["separable"] = Separable(factors, geometry, device)
    if method == "auto":
        method = min(paths, key=lambda name: paths[name].cost)
    if method not in paths:
        raise ValueError("the weights are not an outer product; use method='auto'")
    return method, paths[method]


def trimmed(weights: Array, origin: Shape, reach: Shape | None = None) -> tuple[Array, Shape]:
    """The kernel without its all-zero margins, or weights `reach` or more from the origin."""
    window = []
    for axis, centre in enumerate(origin):
        others = tuple(a for a in range(weights.ndim) if a != axis)
        (used,) = weights.any(axis=others).nonzero()
        if reach:
            used = used[abs(used - centre) < reach[axis]]
        window.append(slice(int(used.min(initial=centre)), int(used.max(initial=centre)) + 1))
    return weights[tuple(window)], tuple(c - w.start for c, w in zip(origin, window, strict=True))


def fast_length(size: int) -> int:
    """The next length, from `size` up, whose FFT is fast."""
    return next_fast_len(size, real=True)
