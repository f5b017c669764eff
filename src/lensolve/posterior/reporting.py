"""What the result of one solve shares with that of a batch or of tiles."""

from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from .._typing import Array, Shape
from ..io import Restoration, save_result


class Sum(NamedTuple):
    value: float
    std: float


class Reportable:
    """Gives a `Restoration` its picture and its files."""

    def plot(self: Restoration) -> Any:
        """One page, as a Matplotlib figure: data, estimate, uncertainty and residuals."""
        from ..plots import report  # Matplotlib is slow to load

        return report(self)

    def save(self: Restoration, path: str | PathLike[str], overwrite: bool = False) -> list[Any]:
        """Write the estimate, its errors and `record` in the format of the suffix."""
        return save_result(self, path, overwrite=overwrite)


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")


def check_draws(n: int) -> None:
    if not isinstance(n, int | np.integer) or n < 0:
        raise ValueError(f"n must be a whole number of draws, not {n!r}")


def region_weights(region: Any, shape: Shape, xp: Any = np) -> Array:
    """The weights of a sum over `region`, which is everything if None."""
    if region is None:
        return xp.broadcast_to(1.0, shape)
    weights = xp.asarray(region)
    if weights.shape != shape or not xp.isfinite(weights).all():
        raise ValueError(
            f"region must be a mask or finite weights of shape {shape}, "
            f"not of shape {weights.shape}"
        )
    return weights
