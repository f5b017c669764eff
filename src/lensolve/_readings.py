"""From any array-like to readings that a solve can use, and what was found in them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ._arrays import as_real
from ._errors import DataError
from ._typing import Array


@dataclass(frozen=True, eq=False)
class PreparedData:
    """Readings in the result's precision, of which those that are not `valid` are zero."""

    values: Array
    valid: Array
    #: The level from which readings mean "at least this", if any reading reaches it.
    saturation: Any
    #: True where a reading was found to be a defect, and so is not valid; None if none was.
    rejected: Array = None

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def saturated(self) -> Array:
        if self.saturation is None:
            return np.broadcast_to(False, self.valid.shape)
        return self.valid & (self.values >= self.saturation)

    @property
    def measured(self) -> Array:
        """True where a sample is neither masked nor saturated."""
        return self.valid if self.saturation is None else self.valid & ~self.saturated

    def rejecting(self, defects: Array) -> PreparedData:
        """The same without these samples; itself if there are none."""
        if not defects.any():
            return self
        rejected = defects if self.rejected is None else defects | self.rejected
        valid = self.valid & ~defects
        rest = PreparedData(self.values * valid, valid, self.saturation, rejected)
        return rest if rest.saturated.any() else replace(rest, saturation=None)

    def record(self) -> dict[str, Any]:
        return {
            "shape": list(self.values.shape),
            "masked": int(self.valid.size - np.count_nonzero(self.valid)),
            "rejected": 0 if self.rejected is None else int(np.count_nonzero(self.rejected)),
            "saturation": None if self.saturation is None else float(np.nanmin(self.saturation)),
            "saturated": int(np.count_nonzero(self.saturated)),
        }


def prepare_data(
    data: Any, mask: Any = None, saturation: Any = None, detect: bool = True
) -> PreparedData:
    """Check and copy the data. `saturation` is detected when None, and ignored when infinite.

    With `detect` off, saturation is not looked for.
    """
    readings = as_real(data, "data")
    values = np.array(np.ma.getdata(readings), dtype=result_dtype(readings.dtype), order="C")
    valid = ~np.isnan(values)
    if np.ma.is_masked(readings):
        valid &= ~np.ma.getmask(readings)
    if mask is not None:
        valid &= ~_fitted(np.ma.filled(as_real(mask, "mask", 0), 1), values, "mask").astype(bool)
    if not valid.any():
        raise DataError("every sample is masked or NaN; in a mask, True marks a bad sample")
    values[~valid] = 0
    if (infinite := np.isinf(values)).any():
        raise DataError(
            f"{infinite.sum()} samples are infinite; mask them or set them to NaN to leave them out"
        )

    if saturation is None:
        found = (
            find_saturation(values.ravel() if valid.all() else values[valid]) if detect else None
        )
        return PreparedData(values, valid, found)
    # In the data's own precision, or a reading clipped to the level may round to just below it.
    with np.errstate(over="ignore"):
        level = as_real(saturation, "saturation", 0).astype(values.dtype)
    saturated = valid & (values >= _fitted(level, values, "saturation"))
    if (np.isnan(level) & valid).any() or np.array_equal(saturated, valid):
        raise DataError(
            f"saturation must lie above some of the readings, which start at "
            f"{values[valid].min():g}; pass inf to turn it off"
        )
    level = level.astype(float) if level.ndim else float(level)
    return PreparedData(values, valid, level if saturated.any() else None)


def result_dtype(dtype: Any) -> np.dtype:
    """float32 for all that it holds exactly, else float64."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def find_saturation(readings: Array) -> float | None:
    """The largest reading, if far more samples have it than any of the values just below."""
    top = readings.max()
    piled = np.count_nonzero(readings == top)
    if piled < 3:
        return None
    rest = readings[readings < top]
    # Eight levels that each hold under a third of the pile lie within three piles of the top.
    kept = min(3 * piled + 8, rest.size)
    if kept < 8:
        return None
    _, counts = np.unique(np.partition(rest, -kept)[-kept:], return_counts=True)
    if counts.size < 8 or piled < 3 * counts[-8:].max():
        return None
    # A noiseless plateau is approached ever more closely, whereas a clipped peak is cut across.
    depth = (float(top) - rest) / (float(top) - float(rest.min()))
    near = max(1e-3, 2.5 * depth.min())  # rounding empties the first level
    if np.count_nonzero(depth < near) > 5 + np.count_nonzero(depth < max(0.05, 12 * near)) / 4:
        return None
    return float(top)


def _fitted(array: Array, values: Array, name: str) -> Array:
    try:
        return np.broadcast_to(array, values.shape)
    except ValueError:
        raise ValueError(
            f"{name} has shape {array.shape}, but the data have {values.shape}"
        ) from None
