"""Text columns: which is the axis, which the signal and which its deviation."""

import re
from pathlib import Path

import chardet
import numpy as np

from .._typing import Array
from .columns import read_columns, write_columns
from .dataset import Axis, Dataset
from .table import Table, parse

_DEVIATION = re.compile(
    r"err|sigma|σ|±|\+/?-|uncert|deviation|fehler|(?<![a-z])(std?|stde?v|s\.?d|sem|sig|unc|d[yi])(?![a-z])"
    r"|^[es]$",
    re.IGNORECASE,
)
#: A table has too few words to tell one code page from another, so only the Western one is offered.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_CHOOSE = "choose with --columns X,Y or X,Y,SIGMA, or as in FILE[1,2]"


def read(path: Path, part: str | None) -> Dataset:
    table = read_table(path)
    if part == "all" or (part is None and len(table.lines) == 1 and not table.names):
        image = np.column_stack(list(table.columns.values()))
        return Dataset.plain(image[0] if len(image) == 1 else image)
    x, y, sigma = _guess_roles(table) if part is None else _given_roles(table, part)
    return Dataset(
        table.columns[y],
        (Axis("X") if x is None else _axis(table, x),),
        sigma=None if sigma is None else table.columns[sigma],
        unit=table.names.get(y, ""),
    )


def read_table(path: Path) -> Table:
    content = path.read_bytes()
    if not content:
        raise ValueError("the file is empty")
    found = chardet.detect(content, max_bytes=len(content), include_encodings=_ENCODINGS)
    if found["encoding"] is None:
        raise ValueError(
            "a file with this suffix is read as text columns, but this is not text; the other "
            "formats are FITS, TIFF, PNG, JPEG, BMP, .npy, .zarr, Nikon .nd2, Zeiss .czi, Leica "
            ".lif, DeltaVision .dv, .mrc, Becker & Hickl .sdt and PicoQuant .ptu"
        )
    return parse(path.read_text(found["encoding"], errors="replace"))


def _listing(table: Table) -> str:
    return ", ".join(f"{i + 1} {table.names.get(i, '')}".strip() for i in list(table.columns)[:9])


def _given_roles(table: Table, part: str) -> tuple[int | None, int, int | None]:
    known = {str(i + 1): i for i in table.columns}
    known |= {name.casefold(): i for i, name in table.names.items()}
    wanted = [word.strip().casefold() for word in part.split(",")]
    if len(wanted) > 3 or not set(wanted) <= set(known):
        raise ValueError(
            f"{part!r} is not Y, X,Y or X,Y,SIGMA among its columns: {_listing(table)}"
        )
    chosen = [known[word] for word in wanted]
    if len(chosen) == 1:
        return None, chosen[0], None
    return chosen[0], chosen[1], chosen[2] if len(chosen) == 3 else None


def _guess_roles(table: Table) -> tuple[int | None, int, int | None]:
    """Axis, signal and deviation: by heading where there are headings, else in that order."""
    places = list(table.columns)
    errors = [i for i in places if _DEVIATION.search(table.names.get(i, ""))]
    if len(errors) == len(places):
        errors = []
    rest = [i for i in places if i not in errors]
    even = [i for i in rest if even_step(table.columns[i])]
    if not table.names and len(places) == 3 and places[1] not in even:
        return places[0], places[1], places[2]
    if len(rest) == 1 and len(errors) < 2:
        _check_lone_signal(table, rest[0], is_even=bool(even))
        return None, rest[0], errors[0] if errors else None
    if not table.names and len(places) == 2 or even == rest:
        even = rest[:1]

    # Of a channel number and a time, the later is the more telling.
    x = even[-1] if even else rest[0]
    signals = [i for i in rest if i != x and i not in even]
    if len(signals) > 1 and len(errors) == 1:
        signals = [i for i in signals if i == errors[0] - 1]
    if len(signals) != 1 or len(errors) > 1 or (not table.names and len(places) > 2):
        raise ValueError(
            f"cannot tell which of the columns ({_listing(table)}) is the signal; {_CHOOSE}, "
            "or FILE[all] for an image"
        )
    return x, signals[0], errors[0] if errors else None


def _check_lone_signal(table: Table, place: int, is_even: bool) -> None:
    """Refuse a table that has one column of numbers only because another could not be read."""
    row = table.first_row
    if is_even and (len(row.cells) > 1 or row.text.endswith("\t")):
        raise ValueError(f"{row} and those below have an axis, but no numbers for a signal")
    if any(re.search(r"\d", cell) for cell in row.cells[:place]):
        raise ValueError(
            f"{row} starts with text, whose spacing cannot be checked; if the rows are evenly "
            f"spaced, pass --columns {place + 1}"
        )


def _axis(table: Table, place: int) -> Axis:
    positions = table.columns[place]
    name = table.names.get(place) or "x"
    if not np.isfinite(positions).all():
        line = table.lines[np.argmin(np.isfinite(positions))]
        raise ValueError(f"line {line} has no finite value in the axis column {name!r}; fill it in")
    step = even_step(positions)
    steps = np.diff(positions)
    if step is None and len(steps) and not (steps.min() > 0 or steps.max() < 0):
        turn = np.argmax(steps * np.sign(np.median(steps)) <= 0)
        raise ValueError(
            f"the axis column {name!r} must only rise or only fall, but does not at line "
            f"{table.lines[turn + 1]}; if it is no axis, {_CHOOSE}; a lone column with decimal "
            "commas needs a heading"
        )
    return Axis("X", step, name=name, positions=positions)


def even_step(positions: Array) -> float | None:
    """The step of `positions`, if they are evenly spaced but for the rounding of their digits."""
    if len(positions) < 2 or not np.isfinite(positions).all():
        return None
    index = np.arange(len(positions)) - (len(positions) - 1) / 2
    centred = positions - positions.mean()
    step = float(index @ centred / (index @ index))
    if step == 0:
        return None
    miss = abs(centred - step * index).max()
    if miss <= 0.02 * abs(step):
        return step
    # Digits coarser than half a step could not be told from a missing row.
    digit = _last_digit(positions)
    return step if miss <= 0.75 * digit and digit <= 0.5 * abs(step) else None


def _last_digit(positions: Array) -> float:
    """The place value of the last digit written in the largest positions, where it is coarsest."""
    sizes = np.sort(abs(positions))
    decade = 10.0 ** np.floor(np.log10(sizes[-1]))
    largest = sizes[min(np.searchsorted(sizes, decade), max(len(sizes) - 4, 0)) :]
    for digit in decade * 10.0 ** -np.arange(12):
        if np.allclose(largest / digit, np.rint(largest / digit), rtol=0, atol=1e-3):
            return float(digit)
    return 0.0


def companions(path: Path) -> list[Path]:
    return []


def write(path: Path, layers: dict[str, Array], layout: Dataset) -> None:
    """One row for each sample: its position on each axis, then the layers."""
    shape = layout.values.shape
    columns = []
    for i, (axis, index) in enumerate(zip(layout.axes, np.indices(shape), strict=True)):
        name = axis.name or ("index" if len(shape) == 1 else f"index{i}")
        positions = index if axis.positions is None else axis.positions[index]
        is_whole = (positions % 1 == 0).all() and abs(positions).max() < 2**53
        columns.append((name, positions.astype(np.int64) if is_whole else positions))
    write_columns(path, [*columns, *layers.items()])


def read_layers(path: Path, labels: str) -> dict[str, Array]:
    names, columns = read_columns(path)
    first = len(names) - 1 - names[::-1].index("estimate")  # an axis may have any name
    return dict(zip(names[first:], columns[first:], strict=True))
