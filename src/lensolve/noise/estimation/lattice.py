"""Readings that are whole multiples of one step."""

import numpy as np

from ..._typing import Array


def lattice_step(readings: Array) -> float:
    """The step of which all readings are whole multiples, or 0 if they have none."""
    sample = readings[:: 1 + readings.size // 2**15]
    values = np.unique(np.concatenate([sample, [0, readings.max()]], dtype=np.float64))
    if values.size < 2:
        return 0.0
    nearest = np.argmin(np.diff(values))
    offsets = values - values[nearest]
    for parts in 1, 2, 3:
        step = offsets[nearest + 1] / parts
        if np.abs(values).max() > 1e7 * step:
            break
        # Each round's step is accurate enough to count the steps of the next.
        for reach in 8.0 ** np.arange(1, 9):
            near = offsets[np.abs(offsets) < reach * step]
            multiples = np.rint(near / step)
            step *= (near / step) @ multiples / (multiples @ multiples)
        multiples = values / step
        if np.all(
            np.abs(multiples - np.rint(multiples)) < 1e-3 + 2e-7 * np.abs(multiples).clip(0, 1e6)
        ):
            return float(step)
    # A few scattered values need not come within three steps of each other.
    whole = np.abs(values).max() < 2**24 and np.array_equal(values, np.rint(values))
    return float(np.gcd.reduce(values.astype(int))) if whole else 0.0
