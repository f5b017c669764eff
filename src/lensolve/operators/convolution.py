"""The lens: blur by a fixed kernel."""

from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse
from scipy.fft import next_fast_len

from .._kernels import device_of
from .._typing import Array, Shape
from .base import Operator, working_dtype
from .boundaries import band_span, checked_boundary, checked_shape, convolution_matrix, wrap
from .paths import Direct, Fourier, Geometry, Segments, Separable, fast_length, outer_factors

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
        self.origin = _checked_origin(origin, self.weights.shape)
        self.workers, self._requested, self.margin = workers, method, margin
        kernel, centre = _trimmed(self.weights, self.origin, shape if boundary == "zero" else None)
        domain, starts, edge = shape, (0,) * len(shape), boundary
        if boundary == "open":
            self.weights, self.origin = kernel, centre
            margins = _checked_margins(margin, kernel.shape)
            domain, starts = zip(
                *map(_open_axis, shape, kernel.shape, centre, margins), strict=True
            )
            # Where the frame never sees past its domain, any edge rule will do.
            edge = "periodic" if (np.subtract(domain, shape) + 1 < kernel.shape).any() else "zero"
        super().__init__(domain, shape, kernel.dtype, device)
        self.frame = tuple(slice(s, s + n) for s, n in zip(starts, shape, strict=True))
        shift = tuple(s + c for s, c in zip(starts, centre, strict=True))
        geometry = Geometry(domain, shape, shift, edge)
        self._kernel, self._centre, self._geometry = kernel, centre, geometry
        self.method, self._path = self._choose_path(method)
        self.span = band_span(self.weights.size, shape, boundary)

    @property
    def convolution(self) -> "Convolution":
        return self

    def with_weights(self, weights: Array) -> "Convolution":
        """The same geometry, for other weights of the same shape."""
        # Weights that are an outer product in float32 need not be one in float64.
        method = "auto" if self._requested == "separable" else self._requested
        return Convolution(
            weights, self.range_shape, self.boundary, self.origin, self.workers, method, self.margin
        )

    def _choose_path(self, method: str) -> tuple[str, Direct | Separable | Fourier]:
        if method not in METHODS:
            raise ValueError(f"method must be one of {METHODS}, not {method!r}")
        parts = self._kernel, self._geometry, self.device
        if self.boundary == "open" and self._geometry.edge == "periodic":
            if method not in ("auto", "fft"):
                raise ValueError("a kernel that is wider than the margin needs method='fft'")
            return "fft", Fourier(*parts)
        transforms: list[Fourier | Segments] = [Fourier(*parts), Segments(*parts)]
        paths: dict[str, Direct | Separable | Fourier] = {
            "direct": Direct(*parts),
            "fft": min(transforms, key=lambda path: path.cost),
        }
        if factors := outer_factors(self._kernel):
            paths["separable"] = Separable(factors, self._geometry, self.device)
        if method == "auto":
            method = min(paths, key=lambda name: paths[name].cost)
        if method not in paths:
            raise ValueError("the weights are not an outer product; use method='auto'")
        return method, paths[method]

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

    def on_torus(self, shape: Shape, dtype: Any) -> "Convolution":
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
        weights = self.weights.astype(dtype)
        if self.boundary == "open":  # tails that underflow to zero would shrink the domain
            weights[(weights == 0) & (self.weights != 0)] = np.finfo(dtype).tiny
        return self.with_weights(weights)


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


def _checked_origin(origin: Any, taps: Shape) -> Shape:
    if origin is None:
        return tuple(size // 2 for size in taps)
    index = tuple(origin) if np.iterable(origin) else (origin,) * len(taps)
    if len(index) != len(taps) or not all(
        isinstance(i, Integral) and 0 <= int(i) < size for i, size in zip(index, taps, strict=True)
    ):
        raise ValueError(f"origin must be an index into weights of shape {taps}, not {origin!r}")
    return tuple(map(int, index))


def _trimmed(weights: Array, origin: Shape, reach: Shape | None) -> tuple[Array, Shape]:
    """The kernel without its all-zero margins, or weights `reach` or more from the origin."""
    window = []
    for axis, centre in enumerate(origin):
        others = tuple(a for a in range(weights.ndim) if a != axis)
        (used,) = weights.any(axis=others).nonzero()
        if reach:
            used = used[abs(used - centre) < reach[axis]]
        window.append(slice(int(used.min(initial=centre)), int(used.max(initial=centre)) + 1))
    return weights[tuple(window)], tuple(c - w.start for c, w in zip(origin, window, strict=True))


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
