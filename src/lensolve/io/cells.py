"""Lines of text as cells, and cells as numbers, whatever the delimiter and the decimal mark."""

import csv
import re
from typing import NamedTuple

import numpy as np

from .._typing import Array


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}'’ \xa0\u202f]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return re.compile(rf"[-+−]?(?:{digits}(?:[ed][-+−]?\d+)?|inf(?:inity)?)", re.IGNORECASE)


#: The spelling of a number, for each decimal mark.
_NUMBER = {".": _number_pattern(".．", ","), ",": _number_pattern(",", ".")}
_MISSING = re.compile(r"|[-+]?nan|n/?a|null|none|-+|#(n/a|div/0!|value!|num!|ref!)", re.IGNORECASE)
_COMMENT_MARKS = ("#", "%", "!", "//")
_DELIMITERS = (";", "\t", ",", "|", " ")


class Row(NamedTuple):
    line: int
    text: str
    cells: list[str]
    #: A letter for each cell: n for a number, m for a missing value, t for text.
    kinds: str

    def __str__(self) -> str:
        return f"line {self.line} ({self.text.strip()[:60]!r})"


def split_rows(text: str) -> tuple[list[Row], str]:
    """The rows of `text` that are not blank, and the delimiter that they were split at."""
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    # A signal in one row is a single cell under the wrong delimiter, and may pass csv's limit.
    csv.field_size_limit(max([csv.field_size_limit(), *(len(line) for _, line in lines)]))
    sample = lines[:: len(lines) // 200 + 1]
    delimiter = max(_DELIMITERS, key=lambda candidate: _score(sample, candidate))
    if delimiter == "," and _is_lone_column([line.strip() for _, line in sample]):
        delimiter = ";"
    rows = [_split(number, line, delimiter) for number, line in lines]
    return [row for row in rows if any(row.cells) or len(row.cells) == 1], delimiter


def _is_lone_column(lines: list[str]) -> bool:
    """Whether lines like 12,5 are clearly one number each, and not a position and a count."""
    numbers = [line for line in lines if _NUMBER[","].fullmatch(line) and "." not in line]
    words = [line for line in lines if line not in numbers]
    if len(numbers) < 4 or any("," in line for line in words):
        return False
    steps = np.diff([float(re.sub(r"[^-\d]", "", line.split(",")[0]) or 0) for line in numbers])
    is_axis = (steps > 0).all() or (steps < 0).all() or np.mean(steps == np.median(steps)) > 0.75
    return not is_axis and (bool(words) or any(re.search(r",0\d", line) for line in numbers))


def split_cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = line.replace("\t", " ").strip()
    return [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    ]


def kind_of(cell: str) -> str:
    if _NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell):
        return "n"
    return "m" if _MISSING.fullmatch(cell) else "t"


def _split(number: int, line: str, delimiter: str) -> Row:
    cells = split_cells(line, delimiter)
    kinds = "".join(map(kind_of, cells))
    is_rule = not line.strip("- \t")  # dashes under a heading
    if is_rule or (kinds[:1] == "t" and cells[0].startswith(_COMMENT_MARKS)):
        kinds = "#"
    return Row(number, line, cells, kinds)


def _score(lines: list[tuple[int, str]], delimiter: str) -> float:
    """How many numbers `delimiter` frees, less those that it cuts through."""
    score = 0.0
    for number, line in lines:
        row = _split(number, line, delimiter)
        if "n" in row.kinds:
            broken = sum(
                kind == "t" and bool(re.fullmatch(r"[-+.,;|\deE\s]+", cell))
                for cell, kind in zip(row.cells, row.kinds, strict=True)
            )
            spaced = sum(" " in cell for cell in row.cells)  # 1 234,5 may be 1 and 234,5
            worth = row.kinds.count("n") - 2 * broken - 0.2 * spaced * (delimiter == ",")
            score += worth if row.kinds[0] == "n" else worth / 10
    return score * (0.95 if delimiter == " " else 1)  # spaces also split whatever tabs do


def to_numbers(body: list[Row], places: list[int], delimiter: str) -> dict[int, Array]:
    cells = {
        i: [row.cells[i] if row.kinds[i : i + 1] == "n" else "" for row in body] for i in places
    }
    mark = _decimal_mark(body, cells, delimiter)
    spelling = str.maketrans(f"{mark}．−dD", "..-ee", ".,'’ \xa0\u202f".replace(mark, ""))
    return {
        i: np.array([float(cell.translate(spelling) or "nan") for cell in column])
        for i, column in cells.items()
    }


def _decimal_mark(body: list[Row], cells: dict[int, list[str]], delimiter: str) -> str:
    """The mark under which every cell is a number, for 1,234 may be either of two."""
    objections: dict[str, Row] = {}
    for mark, pattern in _NUMBER.items():
        for column in cells.values():
            for row, cell in zip(body, column, strict=True):
                if cell and not pattern.fullmatch(cell):
                    objections.setdefault(mark, row)
                    break
    if len(objections) == 2:
        raise ValueError(
            f"{objections['.']} has a decimal comma, but {objections[',']} a decimal point; use one"
        )
    if objections:
        return "," if "." in objections else "."

    mark = "," if any("," in cell for column in cells.values() for cell in column) else "."
    for column in cells.values():
        marked = [i for i, cell in enumerate(column) if mark in cell]
        # Beside 987, 1.234 may well be a count; but only spreadsheets group digits.
        is_mixed = any(cell.isdecimal() and len(cell) == 3 for cell in column)
        if marked and (is_mixed and delimiter in ";\t" or mark == "," and delimiter != ";"):
            raise ValueError(
                f"{body[marked[0]]}: the {mark!r} in {column[marked[0]]} may mark decimals or "
                "thousands; save without thousands separators, or with another number of decimals"
            )
    return mark
