"""Grids, and how they continue past their edges."""

from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse

from .._typing import Array, Shape

BOUNDARIES = ("open", "zero", "periodic", "reflect")


def checked_boundary(boundary: str) -> str:
    """`boundary`, if it is one of `BOUNDARIES`."""
    if not isinstance(boundary, str) or boundary not in BOUNDARIES:
        raise ValueError(f"boundary must be one of {BOUNDARIES}, not {boundary!r}")
    return boundary


def checked_shape(shape: Any) -> Shape:
    """`shape` as a tuple of one to three positive integers."""
    sizes = tuple(shape) if np.iterable(shape) else (shape,)
    if not 1 <= len(sizes) <= 3 or not all(isinstance(n, Integral) and int(n) > 0 for n in sizes):
        raise ValueError(f"shape must be one to three positive integers, not {shape!r}")
    return tuple(map(int, sizes))


def band_span(taps: int, shape: Shape, boundary: str) -> float:
    """The width of the band that a kernel on a line fills. A ring is folded, which doubles it."""
    return taps * (2 if boundary in ("open", "periodic") else 1) if len(shape) == 1 else np.inf


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The subscript that applies `index` to one axis."""
    return (slice(None),) * axis + (index,)


def source_of(index: Array, size: int, boundary: str) -> Array:
    """The sample that stands at each index of a continued axis, or -1 where the value is zero."""
    if boundary == "zero":
        return np.where((index >= 0) & (index < size), index, -1)
    if boundary == "reflect":
        index = index % (2 * size)
        return np.minimum(index, 2 * size - 1 - index)
    return index % size


def extend(x: Array, widths: list[tuple[int, int]], boundary: str, xp: Any) -> Array:
    """`x` continued by (before, after) samples along each axis."""
    return xp.pad(x, widths, "symmetric" if boundary == "reflect" else "wrap")


def fold(extended: Array, before: Shape, shape: Shape, boundary: str) -> Array:
    """The adjoint of `extend`: add each margin onto the samples that it repeats, in place."""
    for axis, (margin, size) in enumerate(zip(before, shape, strict=True)):
        line = extended.swapaxes(0, axis)
        inside = line[margin : margin + size]
        for copy in range(-margin // size, -((margin - len(line)) // size)):
            if copy != 0:
                start = margin + copy * size
                first, last = max(start, 0), min(start + size, len(line))
                image = inside[::-1] if boundary == "reflect" and copy % 2 else inside
                image[first - start : last - start] += line[first:last]
        extended = inside.swapaxes(0, axis)
    return extended


def wrap(weights: Array, origin: Shape, torus: Shape, xp: Any) -> Array:
    """`weights` wound round a torus, with `origin` at index 0."""
    widths = [(0, max(n - taps, 0)) for n, taps in zip(torus, weights.shape, strict=True)]
    wound = fold(xp.pad(weights, widths), (0,) * len(torus), torus, "periodic")
    return xp.roll(wound, [-index for index in origin], tuple(range(len(torus))))


def convolution_matrix(
    weights: Array, shift: Shape, domain: Shape, shape: Shape, boundary: str
) -> scipy.sparse.csr_array:
    """The matrix of ``out[j] = sum(weights[k] * x[j + shift - k])``, for j in `shape`."""
    taps = np.nonzero(weights)
    columns = np.zeros((1, len(taps[0])), np.intp)
    inside = np.ones_like(columns, bool)
    for size, length, tap, offset in zip(domain, shape, taps, shift, strict=True):
        source = source_of(np.arange(length)[:, None] + offset - tap, size, boundary)
        flat = (len(columns) * length, len(tap))
        columns = (columns[:, None] * size + source).reshape(flat)
        inside = (inside[:, None] & (source >= 0)).reshape(flat)
    values = np.broadcast_to(weights[taps], inside.shape)[inside]
    starts = np.concatenate([[0], np.cumsum(inside.sum(axis=1))])
    matrix = scipy.sparse.csr_array(
        (values, columns[inside], starts), shape=(len(columns), int(np.prod(domain)))
    )
    matrix.sum_duplicates()
    return matrix


def unwrapped(matrix: scipy.sparse.csr_array) -> tuple[scipy.sparse.csr_array, int]:
    """The matrix with any rows that wrap round run on past its last column, and its band's width.

    Sorts the rows of `matrix`.
    """
    rows, size = matrix.shape
    spans = _spans(matrix)
    width = int(spans.max(initial=1))
    if width <= size // 2:
        return matrix, width
    wrapped = np.repeat(spans > size // 2, np.diff(matrix.indptr)) & (matrix.indices < size // 2)
    parts = matrix.data.copy(), matrix.indices + size * wrapped, matrix.indptr
    longer = scipy.sparse.csr_array(parts, (rows, 2 * size))
    narrower = int(_spans(longer).max())
    return (longer, narrower) if narrower <= size // 2 else (matrix, width)


def _spans(matrix: scipy.sparse.csr_array) -> Array:
    """How many columns each row spans. Sorts the rows."""
    matrix.sum_duplicates()
    starts, stops = matrix.indptr[:-1], matrix.indptr[1:]
    columns = np.pad(matrix.indices, (0, 1))
    return np.where(stops > starts, columns[stops - 1] - columns[starts] + 1, 0)
