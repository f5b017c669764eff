"""Starting positions of sources, from a table of lensolve's or of the user's own."""

from pathlib import Path

import numpy as np
lazy from scipy.spatial import KDTree  # slow to load

from .._typing import Array
from .dataset import Dataset, with_labels
from .formats import format_name, read
from .measurements import INDEX, axis_names, heading
from .table import Table
from .text import read_table


def read_positions(path: Path, data: Dataset, axes: tuple[int, ...]) -> Array:
    """A row of array indices for each source, with a column for each of the blurred `axes`."""
    names = [axis_names(with_labels(data, axes))[i] for i in axes]
    wanted = f"give a row for each source, with its {', '.join(names)} as array indices from 0"
    if format_name(path) != "text":
        positions = np.asarray(read(path).values, float)
        positions = positions.reshape(len(positions), -1)
    else:
        try:
            # Beside data with an axis column, x may well be in that column's unit.
            has_column = bool(data.axes[axes[0]].name)
            positions = _from_table(read_table(path), names, ["index"] if has_column else names)
        except ValueError as error:
            raise ValueError(f"{path}: {error}; {wanted}") from error
    if positions.shape[1] != len(axes):
        raise ValueError(f"{path} has {positions.shape[1]} column(s); {wanted}")
    shape = tuple(data.values.shape[i] for i in axes)
    inside = ((positions >= -0.5) & (positions + 0.5 <= shape)).all(axis=1)
    if not inside.all():
        stray = ", ".join(f"{index:g}" for index in positions[~inside][0])
        raise ValueError(f"{path}: ({stray}) is not within a frame of shape {shape}; {wanted}")
    return positions


def _from_table(table: Table, names: list[str], short: list[str]) -> Array:
    """Columns go by their headings, since other programs put x first."""
    if not table.names:
        return np.column_stack(list(table.columns.values()))
    columns = {name.casefold(): table.columns[i] for i, name in table.names.items()}
    choices = [heading(name, INDEX) for name in names], short, ["index"]
    chosen = next((c for c in choices if len(c) == len(names) and set(c) <= set(columns)), None)
    if chosen is None:
        raise ValueError(f"its headings ({', '.join(columns)}) lack {' and '.join(short)}")
    positions = np.column_stack([columns[name] for name in chosen])
    if any(name.startswith("frame") for name in columns) and np.isfinite(positions).all():
        # Positions hold for every frame, so a source that several frames list is taken once.
        repeats = KDTree(positions).query_pairs(1.0, output_type="ndarray")[:, 1]
        return np.delete(positions, repeats, axis=0)
    return positions
