"""Becker & Hickl's SDT, through `sdtfile`."""

from functools import partial
from pathlib import Path
from typing import Any

from ..._extras import require
from ..._typing import Array
from ..dataset import Axis, Dataset
from .frames import lazily, picked, squeezed

sdtfile = require("sdtfile", "microscopy", "a Becker & Hickl file")


def read(path: Path, part: str | None) -> Dataset:
    """`part` is the number of a block."""
    with sdtfile.SdtFile(path) as file:
        blocks = list(file.blocks)
        return picked([""] * len(blocks), part, lambda n: _block(path, blocks[n], n), "blocks")


def _block(path: Path, block: Any, number: int) -> Dataset:
    sizes = dict(block.sizes)
    decay = Axis.timed("H", 1e9 * block.coords["H"], "ns") if block.tcspc_resolution else Axis("H")
    axes = tuple(decay if name == "H" else Axis(name if name in "TYX" else "C") for name in sizes)
    return squeezed(Dataset(lazily(partial(_counts, number), path, sizes, "", block.dtype), axes))


def _counts(number: int, path: Path, index: dict[str, int]) -> Array:
    with sdtfile.SdtFile(path) as file:
        return file.blocks[number].asarray()
