"""The record of a batch or of tiles, put into words."""

from collections.abc import Iterator
from math import prod

from ..posterior.summary import Record, summarise

DETAILED = 8  # frames whose own records are kept


def summarise_parts(record: Record) -> str:
    batch = record["batch"]
    counts = ", ".join(f"{number} {status}" for status, number in batch["statuses"].items())
    lines = [f"{_whole(batch)}: {counts}", *_failures(batch)]
    has_all = len(batch["first"]) + batch["statuses"].get("failed", 0) >= prod(batch["frames"])
    for number, first in enumerate(batch["first"] if has_all else batch["first"][:1], 1):
        lines += ["", f"Solved {'tile' if batch['tiles'] else 'frame'} {number}", summarise(first)]
    return "\n".join(lines)


def summarise_plans(record: Record) -> str:
    """The same for what `inspect` found."""
    batch = record["batch"]
    unseen = prod(batch["frames"]) - len(batch["first"]) - sum(batch["errors"].values())
    lines = [_whole(batch) + (f", of which {unseen} are not shown" if unseen else "")]
    lines += _failures(batch)
    for first in batch["first"]:
        lines += ["", f"Frame at {', '.join(map(str, first['frame']))}", summarise(first)]
    return "\n".join(lines)


def _whole(batch: Record) -> str:
    parts = [" x ".join(map(str, batch["shape"]))]
    if batch["frames"]:
        parts.append(f"{prod(batch['frames'])} frames")
    if batch.get("tiles"):
        parts.append(f"in {batch['tiles']} tiles")
    return f"{'Whole':12}{', '.join(parts)}"


def _failures(batch: Record) -> Iterator[str]:
    for error, number in list(batch["errors"].items())[:9]:
        yield f"{'Failed':12}{number}: {error}"
