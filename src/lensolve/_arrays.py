"""The arrays that a user passes and is given: their types and checks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._typing import Array

#: An array of a result, in float32 or float64.
type Floats = NDArray[np.floating[Any]]
type Seed = int | Sequence[int] | np.random.SeedSequence | np.random.Generator | None


def as_real(given: Any, name: str, least_axes: int = 1) -> Array:
    """An array of real numbers, masked if `given` is, and not copied."""
    array = given if np.ma.isMaskedArray(given) else np.asarray(given)
    if array.dtype.kind not in "biuf":
        hint = "; solve the real and imaginary parts apart" if array.dtype.kind == "c" else ""
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}{hint}")
    if array.ndim < least_axes or not array.size:
        raise ValueError(f"{name} must be an array that is not empty, not of shape {array.shape}")
    return array
