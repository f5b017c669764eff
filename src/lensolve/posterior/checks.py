"""Checks on the arguments of a result's methods."""

from typing import Any

import numpy as np

from .._typing import Array, Shape


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")


def check_draws(n: int) -> None:
    if not isinstance(n, int | np.integer) or n < 0:
        raise ValueError(f"n must be a whole number of draws, not {n!r}")


def checked_weights(region: Any, shape: Shape) -> Array:
    """The weights of a sum over `region`, which is everything if None."""
    if region is None:
        return np.broadcast_to(1.0, shape)
    weights = np.asarray(region)
    if weights.shape != shape or not np.isfinite(weights).all():
        raise ValueError(
            f"region must be a mask or finite weights of shape {shape}, "
            f"not of shape {weights.shape}"
        )
    return weights


def checked_labels(labels: Any, shape: Shape) -> Array:
    """A label image, in which masked samples are background."""
    labels = np.asarray(np.ma.filled(labels, 0))
    if labels.shape != shape:
        raise ValueError(f"labels must have the estimate's shape {shape}, not {labels.shape}")
    if labels.dtype.kind not in "iu":
        hint = "use sum() for a mask" if labels.dtype == bool else "convert them with astype(int)"
        raise ValueError(f"labels must be integers, not {labels.dtype}; {hint}")
    if labels.min() < 0:
        raise ValueError(f"labels cannot be negative, as {labels.min()} is; 0 is the background")
    return labels
