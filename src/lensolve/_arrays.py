"""Checks on the arrays that a user passes."""

from typing import Any

import numpy as np

from ._typing import Array


def as_real(given: Any, name: str, least_axes: int = 1) -> Array:
    """An array of real numbers, masked if `given` is, and not copied."""
    array = given if np.ma.isMaskedArray(given) else np.asarray(given)
    if array.dtype.kind not in "biuf":
        hint = "; solve the real and imaginary parts apart" if array.dtype.kind == "c" else ""
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}{hint}")
    if array.ndim < least_axes or not array.size:
        raise ValueError(f"{name} must be an array that is not empty, not of shape {array.shape}")
    return array
