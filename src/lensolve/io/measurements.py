"""The tables beside an estimate: its point sources, and its sums over regions."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured

from .._typing import Array
from .columns import Column, read_columns
from .dataset import UNKNOWN, Dataset, Restoration
lazy from .fits.world import world_coordinates  # Astropy is an extra

#: Stands where a heading has its unit.
INDEX = "0-based index"


def heading(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def axis_names(layout: Dataset) -> list[str]:
    """z, y, x and so on; or the number of an axis that has no label of its own."""
    return [
        f"axis{i}" if label == UNKNOWN or layout.labels.count(label) > 1 else label.lower()
        for i, label in enumerate(layout.labels)
    ]


def source_columns(sources: Array, layout: Dataset, axes: tuple[int, ...]) -> list[Column]:
    """`Result.sources`, in the order that `read_sources` relies on, then world coordinates."""
    if (ndim := sources["position"].shape[1]) != len(axes):  # an operator's scene, given flat
        layout, axes = Dataset.plain(np.empty((0,) * ndim)), tuple(range(ndim))
    names, batch = axis_names(layout), _batch_axes(layout, axes)
    frames = sources["frame"].reshape(len(sources), -1).T if batch else np.empty((0, 1))
    places, errors = np.zeros((2, len(names), len(sources)))
    places[batch], places[list(axes)] = frames, sources["position"].T
    errors[list(axes)] = sources["position_std"].T
    columns = _frame_columns(frames, layout, batch)
    columns += [(heading(names[i], INDEX), places[i]) for i in axes]
    columns += [(heading(f"{names[i]}_std", "samples"), errors[i]) for i in axes]
    columns += [(heading(name, layout.unit), sources[name]) for name in ("flux", "flux_std")]
    for name, unit, values, std in _world(layout, places, errors):
        columns.append((heading(name, unit), values))
        if std.any():  # the time of a frame has none
            columns.append((heading(f"{name}_std", unit), std))
    return columns


def read_sources(path: Path | None, batch: int, blurred: int) -> Array:
    """The table as `Result.sources` has it, for so many axes of each kind. With no path, empty."""
    width = batch + 2 * blurred + 2
    fields: list[tuple] = [(name, float, (blurred,)) for name in ("position", "position_std")]
    fields += [("flux", float), ("flux_std", float)]
    fields += [("frame", int, (batch,) if batch > 1 else ())] if batch else []
    rows = read_columns(path)[1][:width].T if path else np.empty((0, width))
    return unstructured_to_structured(np.roll(rows, -batch, axis=1), np.dtype(fields))


def region_columns(
    result: Restoration, labels: Array, layout: Dataset, axes: tuple[int, ...]
) -> list[Column]:
    """A row for each frame and each label in it. `labels` broadcast to the estimate's shape."""
    shape, batch = layout.values.shape, _batch_axes(layout, axes)
    frames = [shape[i] for i in batch]
    present = np.union1d(labels, np.zeros(1, labels.dtype))
    numbers = np.expand_dims(np.arange(np.prod(frames, dtype=int)).reshape(frames), axes)
    regions = np.where(labels, numbers * len(present) + np.searchsorted(present, labels), 0)
    sums = result.sums(np.broadcast_to(regions, shape))
    *index, label = np.unravel_index(sums["label"], (*frames, len(present)))
    values = [(heading(name, layout.unit), sums[name]) for name in ("value", "std")]
    return [*_frame_columns(index, layout, batch), ("label", present[label]), *values]


def _batch_axes(layout: Dataset, axes: tuple[int, ...]) -> list[int]:
    return [i for i in range(len(layout.axes)) if i not in axes]


def _frame_columns(frames: Array, layout: Dataset, batch: list[int]) -> list[Column]:
    names = [f"frame_{axis_names(layout)[i]}" if batch[1:] else "frame" for i in batch]
    return [(heading(name, INDEX), index) for name, index in zip(names, frames, strict=True)]


def _world(
    layout: Dataset, places: Array, errors: Array
) -> Iterator[tuple[str, str, Array, Array]]:
    """The name, unit, values and errors of each coordinate that the file gives."""
    if layout.header is not None:
        yield from world_coordinates(layout, axis_names(layout), places, errors)
        return
    for axis, name, place, std in zip(layout.axes, axis_names(layout), places, errors, strict=True):
        if axis.step or axis.is_uneven:
            step = abs(axis.at(place + 0.25) - axis.at(place - 0.25)) * 2
            yield axis.name or name, axis.unit, axis.at(place), std * step
