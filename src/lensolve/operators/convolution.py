"""The lens: blur by a fixed kernel."""

import copy
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse
from scipy.fft import next_fast_len

from .._kernels import device_of
from .._typing import Array, Shape
from .base import Operator, working_dtype
from .boundaries import band_span, checked_boundary, checked_shape, convolution_matrix, wrap
from .paths import Fourier, Geometry, chosen_path, fast_length, trimmed

#: Unseen samples between opposite edges of an open domain, so that they do not pull on each other.
OPEN_MARGIN = 16
METHODS = ("auto", "direct", "separable", "fft")


class Convolution(Operator):
    """``(A x)[j] = sum(weights[k] * x[j + origin - k])``, for j on a grid of `shape`.

    The adjoint is ``(A' y)[i] = sum(weights[k] * y[i - origin + k])``, with whatever falls past
    an edge added back to the samples that the boundary repeats there.

    Parameters
    ----------
    weights
        The kernel, used as given. Its precision is the operator's; integers give float64.
    shape
        The shape of the result, with one to three axes.
    boundary
        What x is past the edges: "zero", "periodic", "reflect" (as in `scipy.ndimage`), or
        "open", where it is unknown too. An open `domain_shape` is the next fast FFT length from
        ``shape + kernel - 1 + 16``, once the kernel's all-zero margins are trimmed, and `crop`
        takes the frame out of it.
    origin
        The index of the weight that means no shift; by default ``size // 2`` on each axis.
    workers
        Threads; by default all that are allowed.
    method
        "direct", "separable" or "fft" (whole, or by overlap-save); by default the cheapest.
    margin
        For "open", the least number of samples that the domain has beyond the frame, in place of
        ``kernel - 1 + 16``: one number, or one for each axis. The domain is a torus, so that any
        wings of the kernel that reach past the margin fall on the opposite side.
    """

    def __init__(
        self,
        weights: Any,
        shape: Any,
        boundary: str = "zero",
        origin: Any = None,
        workers: int | None = None,
        method: str = "auto",
        margin: Any = None,
    ) -> None:
        shape, device = checked_shape(shape), device_of(weights, workers)
        self.boundary = checked_boundary(boundary)
        self.weights = _checked_weights(device.xp.asarray(weights), shape)
        self.origin = checked_origin(origin, self.weights.shape)
        self.workers, self._requested, self.margin = workers, method, margin
        domain, starts = shape, (0,) * len(shape)
        if boundary == "open":
            kernel, centre = trimmed(self.weights, self.origin)
            margins = _checked_margins(margin, kernel.shape)
            domain, starts = zip(
                *map(_open_axis, shape, kernel.shape, centre, margins, strict=True), strict=True
            )
        self.frame = tuple(slice(s, s + n) for s, n in zip(starts, shape, strict=True))
        super().__init__(domain, shape, self.weights.dtype, device)
        self._plan()

    @property
    def convolution(self) -> Convolution:
        return self

    def with_weights(self, weights: Array, origin: Shape | None = None) -> Convolution:
        """Another kernel between the same grids. Its `origin` is by default that of this one."""
        other = copy.copy(self)
        other.weights = _checked_weights(self.device.xp.asarray(weights), self.range_shape)
        other.origin, other.dtype, other._twin = origin or self.origin, other.weights.dtype, None
        # Weights that are an outer product in float32 need not be one in float64.
        other._requested = "auto" if self._requested == "separable" else self._requested
        other._plan()
        return other

    def geometry_for(self, taps: Shape, origin: Shape) -> Geometry:
        """Where a kernel of this shape reads and writes between the same grids."""
        shift = tuple(side.start + c for side, c in zip(self.frame, origin, strict=True))
        geometry = Geometry(self.domain_shape, self.range_shape, shift, self.boundary)
        if self.boundary != "open":
            return geometry
        # Where the frame never sees past its domain, any edge rule will do.
        return replace(geometry, edge="periodic" if np.any(geometry.overhang(taps)) else "zero")

    def _plan(self) -> None:
        shape, boundary, method = self.range_shape, self.boundary, self._requested
        kernel, centre = trimmed(self.weights, self.origin, shape if boundary == "zero" else None)
        if boundary == "open":
            self.weights, self.origin = kernel, centre
        self._kernel, self._centre = kernel, centre
        self._geometry = geometry = self.geometry_for(kernel.shape, centre)
        self.span = band_span(self.weights.size, shape, boundary)
        if method not in METHODS:
            raise ValueError(f"method must be one of {METHODS}, not {method!r}")
        if boundary != "open" or geometry.edge == "zero":
            self.method, self._path = chosen_path(kernel, geometry, self.device, method)
        elif method in ("auto", "fft"):
            self.method, self._path = "fft", Fourier(kernel, geometry, self.device)
        else:
            raise ValueError("a kernel that is wider than the margin needs method='fft'")

    def crop(self, x: Array) -> Array:
        """The part of `x`, flat or of `domain_shape`, that lies inside the frame."""
        if np.shape(x) not in (self.domain_shape, self.shape[1:]):
            raise ValueError(f"expected an array of shape {self.domain_shape}, not {np.shape(x)}")
        return self.device.xp.reshape(x, self.domain_shape)[self.frame]

    def spectrum(self, shape: Shape) -> Array:
        """The ``rfftn`` of the kernel wound round a torus of `shape`, with its origin at 0."""
        return self.device.rfftn(wrap(self.weights, self.origin, shape, self.device.xp))

    def frame_spectrum(self) -> Array:
        """The `spectrum` on the domain, shifted so that the frame starts at index 0."""
        if isinstance(self._path, Fourier) and self._path.torus == self.domain_shape:
            return self._path.spectrum
        kernel = wrap(self._kernel, self._geometry.shift, self.domain_shape, self.device.xp)
        return self.device.to_spectrum(kernel, self.domain_shape)

    @property
    def reach(self) -> list[tuple[int, int]]:
        """How far a sample spreads, backward and forward, along each axis."""
        return [(c, k - 1 - c) for c, k in zip(self._centre, self._kernel.shape, strict=True)]

    def on_torus(self, shape: Shape, dtype: Any) -> Convolution:
        """The same blur, periodic on another grid."""
        kernel = self._kernel.astype(dtype)
        return Convolution(kernel, shape, "periodic", self._centre, self.workers)

    def tosparse(self) -> scipy.sparse.csr_array:
        geometry = self._geometry
        return convolution_matrix(
            self._kernel, geometry.shift, geometry.inputs, geometry.outputs, geometry.edge
        )

    def _forward(self, x: Array, out: Array) -> None:
        self._path.forward(x, out)

    def _backward(self, y: Array, out: Array) -> None:
        self._path.adjoint(y, out)

    def _cast(self, dtype: np.dtype) -> Operator:
        return self.with_weights(self.weights.astype(dtype))


def _checked_weights(weights: Array, shape: Shape) -> Array:
    if weights.ndim != len(shape) or weights.size == 0:
        raise ValueError(
            f"weights of shape {weights.shape} cannot blur a grid of shape {shape}: "
            "they need at least one sample along each of its axes"
        )
    weights = weights.astype(working_dtype(weights.dtype), order="C")
    if not np.isfinite(weights).all():
        raise ValueError("the weights have NaN or infinite values")
    return weights


def checked_origin(origin: Any, taps: Shape) -> Shape:
    if origin is None:
        return tuple(size // 2 for size in taps)
    index = tuple(origin) if np.iterable(origin) else (origin,) * len(taps)
    if len(index) != len(taps) or not all(
        isinstance(i, Integral) and 0 <= int(i) < size for i, size in zip(index, taps, strict=True)
    ):
        raise ValueError(f"origin must be an index into weights of shape {taps}, not {origin!r}")
    return tuple(map(int, index))


def _checked_margins(margin: Any, taps: Shape) -> Shape:
    if margin is None:
        return tuple(size - 1 + OPEN_MARGIN for size in taps)
    margins = tuple(margin) if np.iterable(margin) else (margin,) * len(taps)
    if len(margins) != len(taps) or not all(
        isinstance(m, Integral) and int(m) >= 0 for m in margins
    ):
        raise ValueError(f"margin must be a number of samples, or one an axis, not {margin!r}")
    return tuple(map(int, margins))


def _open_axis(size: int, taps: int, origin: int, margin: int) -> tuple[int, int]:
    """The length of an open domain along one axis, and where the frame starts in it."""
    if size == taps == 1:
        return 1, 0
    # The default length is fast for any transform. A given margin is rounded up less.
    default = margin == taps - 1 + OPEN_MARGIN
    length = fast_length(size + margin) if default else 4 * next_fast_len(-(-(size + margin) // 4))
    unseen, behind = length - size - (taps - 1), taps - 1 - origin
    return length, unseen // 2 + behind if unseen >= 0 else (length - size) * behind // (taps - 1)
