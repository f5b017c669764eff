"""Sums over boxes of samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._typing import Array


def box_sums(values: Array, widths: Sequence[int], edge: Any = "constant") -> Array:
    """The sum over a box round each sample, on the last axes, padded as by `numpy.pad`.

    For narrow boxes this is several times faster than `scipy.ndimage.uniform_filter`.
    """
    widths = [1] * (values.ndim - len(widths)) + list(widths)
    sums = np.pad(values, [(width // 2, (width - 1) // 2) for width in widths], edge)
    for axis, width in enumerate(widths):
        if width > 1:
            lines, size = sums.swapaxes(0, axis), values.shape[axis]
            total = lines[:size] + lines[1 : 1 + size]
            for shift in range(2, width):
                total += lines[shift : shift + size]
            sums = total.swapaxes(0, axis)
    return sums


def box_between(start: Any, stop: Any) -> tuple[slice, ...]:
    """The slices from one corner up to another."""
    return tuple(slice(int(a), int(b)) for a, b in zip(start, stop, strict=True))
