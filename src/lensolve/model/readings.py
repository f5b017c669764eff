"""From any array-like to readings that a solve can use, and what was found in them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import as_real
from .._boxes import box_sums
from .._errors import DataError
from .._typing import Array

_NEIGHBOURS = 16  # the samples next to a run of zeros that show what it should have read


@dataclass(frozen=True, eq=False)
class PreparedData:
    """Readings in the result's precision, of which those that are not `valid` are zero."""

    values: Array
    valid: Array
    #: The level from which readings mean "at least this", if any reading reaches it.
    saturation: Any
    #: How many samples at the start and at the end of a 1-D record were left out as dead.
    dead_ends: tuple[int, int]
    #: How many were left out as hot or dead pixels.
    outliers: int = 0

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def measured(self) -> Array:
        """True where a sample is neither masked nor saturated."""
        return (
            self.valid if self.saturation is None else self.valid & (self.values < self.saturation)
        )

    def record(self) -> dict[str, Any]:
        level = np.inf if self.saturation is None else self.saturation
        return {
            "shape": list(self.values.shape),
            "masked": int(self.valid.size - np.count_nonzero(self.valid)),
            "dead_ends": list(self.dead_ends),
            "outliers": self.outliers,
            "saturation": None if self.saturation is None else float(np.min(level)),
            "saturated": int(np.count_nonzero(self.valid & (self.values >= level))),
        }


def prepare_data(
    data: Any, mask: Any = None, saturation: Any = None, detect: bool = True
) -> PreparedData:
    """Check and copy the data. `saturation` is detected when None, and ignored when infinite.

    With `detect` off, neither saturation nor dead ends are looked for.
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

    start, end = dead_ends(values, valid) if detect and values.ndim == 1 else (0, 0)
    valid[:start] = valid[len(valid) - end :] = False
    if saturation is None:
        found = (
            find_saturation(values.ravel() if valid.all() else values[valid]) if detect else None
        )
        return PreparedData(values, valid, found, (start, end))
    # In the data's own precision, or a reading clipped to the level may round to just below it.
    with np.errstate(over="ignore"):
        level = as_real(saturation, "saturation", 0).astype(values.dtype)
    saturated = valid & (values >= _fitted(level, values, "saturation"))
    if np.isnan(level).any() or np.array_equal(saturated, valid):
        raise DataError(
            f"saturation must lie above some of the readings, which start at "
            f"{values[valid].min():g}; pass inf to turn it off"
        )
    level = level.astype(float) if level.ndim else float(level)
    return PreparedData(values, valid, level if saturated.any() else None, (start, end))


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
    if np.count_nonzero(depth < 1e-3) > 5 + np.count_nonzero(depth < 0.05) / 4:
        return None
    return float(top)


def dead_ends(record: Array, valid: Array) -> tuple[int, int]:
    """The lengths of the runs of zeros at each end of a record that cannot be measurements.

    Such a run stops abruptly at level, noisy readings that are themselves rarely zero.
    """
    live = np.flatnonzero(record)
    if not live.size or (record[0] and record[-1]):
        return 0, 0
    runs = int(live[0]), int(record.size - 1 - live[-1])
    inside = slice(live[0], live[-1] + 1)
    size = np.abs(record[inside][valid[inside]], dtype=float)
    if size.size < 4 * _NEIGHBOURS:
        return 0, 0
    size /= size.max()
    edges = size[: 2 * _NEIGHBOURS], size[::-1][: 2 * _NEIGHBOURS]
    abrupt = [_ends_abruptly(edge, run) for edge, run in zip(edges, runs, strict=True)]
    # A jump to the record's full height may be the signal's own onset.
    height = box_sums(size, [_NEIGHBOURS], "symmetric").max() / _NEIGHBOURS
    start, end = (
        run if found and edge.mean() < height / 2 else 0
        for run, found, edge in zip(runs, abrupt, edges, strict=True)
    )
    return start, end


def _ends_abruptly(edge: Array, run: int) -> bool:
    near, far = edge.reshape(2, -1).mean(axis=1)
    # A true edge is blurred, so its first readings fall short of the level by more than the noise.
    ramp = near - edge[:2].mean() > 2.5 * edge[4:].std()
    level = far / 2 < near < 2 * far and edge[:3].mean() > 0.3 * near and not ramp
    noisy = np.count_nonzero(np.diff(np.sign(np.diff(edge)))) > edge.size / 4
    chance_of_zero = (np.count_nonzero(edge == 0) + 1) / (edge.size + 1)
    return bool(level and noisy and chance_of_zero < 0.25 and chance_of_zero**run < 1e-6)


def _fitted(array: Array, values: Array, name: str) -> Array:
    try:
        return np.broadcast_to(array, values.shape)
    except ValueError:
        raise ValueError(
            f"{name} has shape {array.shape}, but the data have {values.shape}"
        ) from None
