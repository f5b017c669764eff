"""Blur by a kernel that changes over the grid."""

from functools import cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np
import scipy

from .._boxes import box_between
from .._typing import Array, Shape
from .base import Operator, working_dtype
from .boundaries import band_span, extend, fold, source_of
from .convolution import Convolution, checked_origin
from .interpolation import Interpolation, expanded
from .paths import PASS_COST, Fourier, Geometry, chosen_path, trimmed

_FEW = 64  # kernels on a line, beyond which a sparse matrix is faster
_MOST_SPECTRA = 12  # that are held at the size of the whole grid


class VaryingConvolution(Operator):
    """``A x = sum(Convolution(weights[k]) @ (share[k] * x) for k)``: a blur that varies.

    Each sample of x spreads by the kernel of its own place, so kernels that sum to one keep the
    flux (Hirsch et al. 2010; Denis et al. 2015). That kernel is interpolated linearly between the
    known ones, and stays the same beyond the outermost.

    Parameters
    ----------
    weights
        Kernels of one shape along a first axis, used as given.
    positions
        Where each holds, as ``(n, d)`` indices of the result. They may form a grid, with one
        coordinate on any axis along which nothing changes, or be scattered.
    shape, boundary, origin, workers, margin
        As for `Convolution`. The kernels share their origin.

    Examples
    --------
    >>> kernels = [lensolve.psf.gaussian(sigma, shape=(21, 21)) for sigma in (2.0, 3.0)]
    >>> A = VaryingConvolution(kernels, [(0, 0), (0, 255)], (256, 256))
    """

    def __init__(
        self,
        weights: Any,
        positions: Any,
        shape: Any,
        boundary: str = "zero",
        origin: Any = None,
        workers: int | None = None,
        margin: Any = None,
    ) -> None:
        if len({np.shape(kernel) for kernel in weights}) != 1:
            raise ValueError("weights must hold one or more kernels, all of one shape")
        weights = np.asarray(weights)
        weights = weights.astype(working_dtype(weights.dtype), order="C")
        # Its own weights have the support of them all, which sets an open domain.
        grids = Convolution(
            abs(weights).max(axis=0), shape, boundary, origin, workers, margin=margin
        )
        if not isinstance(positions, Interpolation):
            positions = Interpolation(positions, len(weights), weights.ndim - 1)
        self._set_up(grids, weights, positions, checked_origin(origin, weights.shape[1:]))

    @classmethod
    def between(
        cls, grids: Convolution, weights: Array, interpolation: Interpolation, origin: Shape
    ) -> VaryingConvolution:
        """One with the same domain, frame and boundary as a convolution."""
        self = cls.__new__(cls)
        self._set_up(grids, weights, interpolation, origin)
        return self

    def _set_up(
        self, grids: Convolution, weights: Array, interpolation: Interpolation, origin: Shape
    ) -> None:
        super().__init__(grids.domain_shape, grids.range_shape, weights.dtype, grids.device)
        self._grids, self.interpolation = grids, interpolation
        self.weights, self.origin = weights, origin
        self.boundary, self.frame, self.crop = grids.boundary, grids.frame, grids.crop
        self.span = band_span(weights[0].size, self.range_shape, self.boundary)

    @cached_property
    def typical(self) -> Convolution:
        return self._grids.with_weights(
            np.tensordot(self.mean_shares, self.weights, 1).astype(self.dtype), self.origin
        )

    @cached_property
    def members(self) -> list[tuple[float, Convolution]]:
        """Of many kernels, a sample."""
        shares = self.mean_shares
        if len(shares) > _MOST_SPECTRA:
            picked = shares.cumsum().searchsorted((np.arange(_MOST_SPECTRA) + 0.5) / _MOST_SPECTRA)
            shares = np.bincount(picked) / _MOST_SPECTRA
        return [
            (float(shares[k]), self._grids.with_weights(self.weights[k], self.origin))
            for k in np.flatnonzero(shares)
        ]

    @cached_property
    def mean_shares(self) -> Array:
        """That of each kernel over the frame."""
        most = round(4096 ** (1 / len(self.frame)))
        lines = [np.linspace(0, n - 1, min(n, most)) for n in self.range_shape]
        points = np.reshape(np.meshgrid(*lines, indexing="ij"), (len(lines), -1)).T
        return self.interpolation.at(points).mean(axis=0)

    def tosparse(self) -> scipy.sparse.csr_array:
        geometry, taps = self._geometry, self.weights.shape[1:]
        points = np.reshape(np.meshgrid(*self._lines, indexing="ij"), (len(taps), -1)).T
        local = self.interpolation.at(points).astype(self.dtype) @ self.weights.reshape(
            -1, prod(taps)
        )
        columns, inside = np.zeros((1, 1), np.intp), np.ones((1, 1), bool)
        for size, length, count, shift in zip(
            geometry.inputs, geometry.outputs, taps, geometry.shift, strict=True
        ):
            places = np.arange(length)[:, None] + shift - np.arange(count)
            source = source_of(places, size, geometry.edge)[:, None]
            flat = len(columns) * length, columns.shape[1] * count
            columns = (columns[:, None, :, None] * size + source).reshape(flat)
            inside = (inside[:, None, :, None] & (source >= 0)).reshape(flat)
        values = local[columns * inside, np.arange(prod(taps))]
        inside &= values != 0
        starts = np.append(0, inside.sum(axis=1).cumsum())
        matrix = scipy.sparse.csr_array((values[inside], columns[inside], starts), self.shape)
        matrix.sum_duplicates()
        return matrix

    @property
    def _geometry(self) -> Geometry:
        return self._grids.geometry_for(self.weights.shape[1:], self.origin)

    @property
    def _lines(self) -> list[Array]:
        """The coordinates of the domain's samples along each axis."""
        return [np.arange(n) - s.start for n, s in zip(self.domain_shape, self.frame, strict=True)]

    @cached_property
    def _path(self) -> _Patches | _Spectra | _Sparse:
        if len(self.frame) == 1 and len(self.weights) > _FEW:
            return _Sparse(self.tosparse())
        paths: list[_Patches | _Spectra] = [_Patches(self)]
        if len(self.weights) <= _MOST_SPECTRA:
            paths.append(_Spectra(self))
        return min(paths, key=lambda path: path.cost)

    def _forward(self, x: Array, out: Array) -> None:
        self._path.forward(x, out)

    def _backward(self, y: Array, out: Array) -> None:
        self._path.adjoint(y, out)

    def _cast(self, dtype: np.dtype) -> Operator:
        return self.between(
            self._grids, self.weights.astype(dtype), self.interpolation, self.origin
        )


class _Patches:
    """Overlap-add: each kernel blurs only the box in which it has a share."""

    def __init__(self, operator: VaryingConvolution) -> None:
        self.device, self.geometry = operator.device, (geometry := operator._geometry)
        widths = geometry.overhang(operator.weights.shape[1:])
        self.widths = widths if geometry.edge != "zero" and np.any(widths) else None
        lines, shift = operator._lines, np.array(geometry.shift) - operator.origin
        if self.widths:
            lines = [extend(x, [w], geometry.edge, np) for x, w in zip(lines, widths, strict=True)]
            shift += [before for before, _ in widths]
        self.extended, self.cost = tuple(map(len, lines)), 0.0
        self._patches = []
        for whole, (table, factors) in zip(
            operator.weights, operator.interpolation.over(lines), strict=True
        ):
            kernel, centre = trimmed(whole, operator.origin)
            for box in product(*(_runs(factor.any(axis=1)) for factor in factors)):
                first, last = np.array([(side.start, side.stop) for side in box]).T - shift - centre
                low, high = first.clip(0), np.minimum(last + kernel.shape - 1, geometry.outputs)
                if (low < high).all():
                    inputs, outputs, moved = map(
                        tuple, np.array([last - first, high - low, low - first]).tolist()
                    )
                    _, path = chosen_path(
                        kernel, Geometry(inputs, outputs, moved, "zero"), self.device
                    )
                    shares = _shares(table, factors, box, operator.dtype)
                    self._patches.append((box, shares, path, box_between(low, high)))
                    self.cost += path.cost + 2 * PASS_COST * prod(last - first)

    def forward(self, x: Array, out: Array) -> None:
        xp = self.device.xp
        x = extend(x, self.widths, self.geometry.edge, xp) if self.widths else x
        out[...] = 0
        for box, shares, path, reached in self._patches:
            path.forward(x[box] * shares, light := xp.empty_like(out[reached]))
            out[reached] += light

    def adjoint(self, y: Array, out: Array) -> None:
        xp = self.device.xp
        total = xp.empty(self.extended, out.dtype) if self.widths else out
        total[...] = 0
        for box, shares, path, reached in self._patches:
            path.adjoint(xp.ascontiguousarray(y[reached]), part := xp.empty_like(total[box]))
            part *= shares
            total[box] += part
        if self.widths:
            before = tuple(before for before, _ in self.widths)
            out[...] = fold(total, before, out.shape, self.geometry.edge)


class _Spectra:
    """A sum of products of spectra, for a few kernels that are as wide as the grid.

    The trailing axes along which nothing changes are transformed once for all the kernels.
    """

    def __init__(self, operator: VaryingConvolution) -> None:
        self.device, self._operator, geometry = operator.device, operator, operator._geometry
        self._terms = [Fourier(kernel, geometry, self.device) for kernel in operator.weights]
        self.first = first = self._terms[0]
        ndim, sizes = len(first.torus), operator.interpolation.shape
        leading = 1 + max((axis for axis in range(ndim) if sizes[axis] > 1), default=0)
        self._own, self._shared = (
            (list(axes), [first.torus[axis] for axis in axes])
            for axes in (range(leading), range(leading, ndim))
        )
        each = first.cost * leading / ndim / 2 + 3 * PASS_COST * prod(first.torus)
        self.cost = first.cost + (len(self._terms) - 1) * each

    @cached_property
    def _shares(self) -> list[Array]:
        edge, operator = self.first.geometry.edge, self._operator
        sides = zip(operator._lines, self.first.widths, strict=True)
        lines = [extend(line, [(max(a, 0), max(b, 0))], edge, np) for line, (a, b) in sides]
        whole = (slice(None),) * len(lines)
        return [
            _shares(table, factors, whole, operator.dtype)
            for table, factors in operator.interpolation.over(lines)
        ]

    def forward(self, x: Array, out: Array) -> None:
        first, device, (axes, sizes) = self.first, self.device, self._own
        if first.extended != x.shape:
            x = extend(x, first.widths, first.geometry.edge, device.xp)
        if self._shared[0]:
            x = device.transform("rfftn", x, *self._shared[::-1])
        total: Array = None
        for shares, term in zip(self._shares, self._terms, strict=True):
            part = device.transform(
                "fftn" if self._shared[0] else "rfftn", x * shares, sizes, axes, overwrite_x=True
            )
            device.multiply_spectra(part, term.spectrum)
            total = part if total is None else device.xp.add(total, part, out=total)
        device.from_spectrum(total, first.torus, out)

    def adjoint(self, y: Array, out: Array) -> None:
        first, device, (axes, sizes) = self.first, self.device, self._own
        spectrum, kept = device.to_spectrum(y, first.torus), [*map(slice, first.extended)]
        total: Array = None
        for shares, term in zip(self._shares, self._terms, strict=True):
            device.multiply_spectra(part := spectrum.copy(), term.spectrum, conjugate=True)
            part = device.transform(
                "ifftn" if self._shared[0] else "irfftn", part, sizes, axes, overwrite_x=True
            )
            part = part[*kept[: len(axes)]]
            part *= shares
            total = part if total is None else device.xp.add(total, part, out=total)
        if self._shared[0]:
            total = device.transform("irfftn", total, *self._shared[::-1])[*kept]
        out[...] = fold(total, first.before, out.shape, first.geometry.edge)


class _Sparse:
    def __init__(self, matrix: scipy.sparse.csr_array) -> None:
        self._matrix = matrix

    def forward(self, x: Array, out: Array) -> None:
        out[...] = self._matrix @ x

    def adjoint(self, y: Array, out: Array) -> None:
        out[...] = self._matrix.T @ y


def _runs(marked: Array) -> list[slice]:
    ends = np.flatnonzero(np.diff(marked, prepend=False, append=False))
    return [slice(*pair) for pair in ends.reshape(-1, 2).tolist()]


def _shares(table: Array, factors: list[Array], box: tuple[slice, ...], dtype: Any) -> Array:
    """In a box, with one sample along any axis on which they are constant."""
    parts = [factor[side] for factor, side in zip(factors, box, strict=True)]
    parts = [part[:1] if (part == part[0]).all() else part for part in parts]
    return np.ascontiguousarray(expanded(table, parts), dtype)
