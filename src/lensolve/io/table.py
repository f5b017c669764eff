"""Find the table of numbers in a text file, as instruments and spreadsheets save it."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from .._typing import Array
from .._warnings import warn
from .cells import Row, kind_of, split_cells, split_rows, to_numbers


@dataclass(frozen=True, eq=False)
class Table:
    #: The columns of numbers, by their place in the file counted from 0. Missing values are NaN.
    columns: dict[int, Array]
    #: Their headings, or nothing if the file has none.
    names: dict[int, str]
    #: The line number of each row.
    lines: list[int]
    #: The first row, with the cells that are not numbers too.
    first_row: Row


def parse(text: str) -> Table:
    """The one table in `text`, less the header above it and the footer below."""
    rows, delimiter = split_rows(text)
    patterns = Counter(row.kinds for row in rows if "n" in row.kinds)
    if not patterns:
        raise ValueError(
            "no rows of numbers found; a file with this suffix is read as text columns"
        )

    # The usual row shows where the numbers are. A title may have a number too, but also words.
    usual = max(patterns, key=lambda kinds: patterns[kinds] * (4 if kinds[0] == "n" else 1))
    fitting = {kinds for kinds in {row.kinds for row in rows} if _fits(kinds, usual)}
    filled = {i for kinds in fitting for i, kind in enumerate(kinds) if kind == "n"}
    places = [i for i in sorted(filled) if usual[i] != "t"]
    start, stop = _extent(rows, fitting, len(places))
    _check_edges(rows, start, stop, usual)
    body = [row for row in rows[start:stop] if row.kinds in fitting]
    if len(places) == 1 and len({b.line - a.line for a, b in pairwise(body)}) > 1:
        warn("blank lines were skipped; write nan for a missing sample")

    columns = to_numbers(body, places, delimiter)
    names = _names(rows[:start], places, len(usual.rstrip("m")), delimiter)
    return Table(columns, names, [row.line for row in body], body[0])


def _fits(kinds: str, usual: str) -> bool:
    """Whether a row has a number or a gap wherever the usual row has a number, and no more."""
    width = usual.rindex("n") + 1
    return (
        len(kinds) >= width
        and all(
            kind in "nm" for kind, expected in zip(kinds, usual, strict=False) if expected == "n"
        )
        and "n" not in kinds[len(usual) :]
        and ("n" in kinds or usual.count("n") == 1)
    )


def _is_label(row: Row) -> bool:
    return row.kinds == "#" or row.text.rstrip().endswith(":")


def _extent(rows: list[Row], fitting: set[str], width: int) -> tuple[int, int]:
    """The range of `rows` that is the table."""
    blocks: list[list[int]] = [[]]
    for i, row in enumerate(rows):
        if row.kinds in fitting:
            blocks[-1].append(i)
        elif blocks[-1] and (row.kinds != "#" or width == 1 or len(blocks[-1]) == 1):
            blocks.append([])  # comments may lie within a table, if its axis can show a loss
    blocks = [block for block in blocks if any("n" in rows[i].kinds for i in block)]
    main = max(blocks, key=len)

    # A few numbers under labels of their own belong to the header or footer.
    for before, after in pairwise(blocks):
        between = rows[before[-1] + 1 : after[0]]
        stray = before if before[0] < main[0] else after
        edge = between[-1] if stray is before else between[0]
        is_heading = _is_label(edge) or (width > 1 and "n" not in edge.kinds)
        if not is_heading or len(stray) > 3 or len(main) < 5 * len(stray):
            raise ValueError(
                f"{edge} interrupts the table of {width} column(s); correct or remove it, and "
                "keep one table to a file"
            )
        warn(f"{rows[stray[0]]} is set apart from the table and not used")
    return main[0], main[-1] + 1


def _check_edges(rows: list[Row], start: int, stop: int, usual: str) -> None:
    """Refuse a damaged first or last row, which would otherwise pass for a header or footer."""
    first = usual.index("n")
    for i in (start - 1, stop):
        if not 0 <= i < len(rows):
            continue
        row = rows[i]
        if usual == "n" and row.kinds != "#" and re.search(r"^[^:=]*\b\d", row.text):
            warn(f"{row} is taken as a heading or a footer, not a sample")
        if "n" not in row.kinds[: len(usual)]:
            continue
        has_position = bool(re.search(r"\d", "".join(row.cells[first : first + 1])))
        is_full = len(row.kinds.rstrip("m")) >= len(usual.rstrip("m"))
        is_torn = i == stop and row.kinds[first : first + 1] == "n" and "t" not in row.kinds
        if usual.count("n") > 1 and has_position and (is_full or is_torn):
            raise ValueError(
                f"{row} is not a row of {usual.count('n')} numbers; correct or remove it"
            )


def _names(header: list[Row], places: list[int], width: int, delimiter: str) -> dict[int, str]:
    """Headings from the last two lines of the header, of which the lower may be units."""
    found: list[list[str]] = []
    for row in [row for row in header if row.text.strip("-= \t")][-2:]:
        text = row.text.lstrip("#%!/")
        spellings = [
            split_cells(text, delimiter),
            re.split(r"\s{2,}|\t", text.strip()),
            text.split(),
        ]
        if delimiter == " ":  # a unit stays with its name
            spellings.append(re.split(r"\s+(?![(\[\s])", text.strip()))
        cells = next((c for c in spellings if len(c) >= width and not any(c[width:])), None)
        is_setting = cells is not None and (
            cells[0].endswith((":", "=")) or any(kind_of(cell) == "n" for cell in cells)
        )
        if cells is None or is_setting:
            found = []
        else:
            found.append(cells)
    if not found:
        return {}
    is_unit = re.compile(r"|[(\[].*[)\]]|[^\sA-Z]{1,2}|[mkMG]?(eV|Hz|V|A)|a\.?u\.?|1?/?cm(-1)?|%")
    if (
        len(found) == 2
        and all(found[0][i] for i in places)
        and is_unit.fullmatch(found[1][places[0]])
    ):
        names, units = found
        if units[places[0]] not in ("x", "t"):
            bare = {i: units[i].strip("()[]") for i in places}
            return {i: names[i] + f" ({bare[i]})" * bool(bare[i].strip("-")) for i in places}
    return {i: found[-1][i] for i in places if i < len(found[-1])}
