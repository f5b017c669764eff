"""The tables that lensolve writes: one row of headings, then numbers with all their digits."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .._typing import Array

#: A heading and its values. Headings come from users' files, so two may be the same.
Column = tuple[str, Array]


def _delimiter(path: Path) -> str:
    return "," if path.suffix.lower() == ".csv" else "\t"


def write_columns(path: Path, columns: Sequence[Column]) -> None:
    # A spreadsheet would run a heading that starts like a formula.
    names = ["'" * name.startswith(("=", "+", "-", "@")) + name for name, _ in columns]
    cells = (values.astype(str).ravel().tolist() for _, values in columns)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=_delimiter(path), lineterminator="\n")
        writer.writerow(names)
        writer.writerows(zip(*cells, strict=True))


def read_columns(path: Path) -> tuple[list[str], Array]:
    """The headings, and an array with a row for each column."""
    with path.open(encoding="utf-8", newline="") as file:
        names = next(csv.reader(file, delimiter=_delimiter(path)))
        return names, np.loadtxt(file, delimiter=_delimiter(path), ndmin=2).T
