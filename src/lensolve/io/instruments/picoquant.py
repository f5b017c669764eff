"""PicoQuant's PTU, through `ptufile`."""

from pathlib import Path

import numpy as np

from ..._extras import require
from ..._typing import Array
from ..dataset import Axis, Dataset
from .frames import lazily, length, squeezed

ptufile = require("ptufile", "microscopy", "a PicoQuant file")


def read(path: Path, part: str | None) -> Dataset:
    """The part "sum" adds up the scans. A measurement at one point is always summed."""
    if part not in (None, "sum"):
        raise ValueError(f"the only part is FILE[sum], for the sum of the scans, not {part!r}")
    with ptufile.PtuFile(path) as file:
        if not file.is_t3:
            raise ValueError("its photons have no delays from the pulse; record in T3 mode")
        sizes, coords = dict(file.sizes), file.coords
        axes = {"T": Axis.timed("T", coords["T"]), "H": Axis.timed("H", 1e9 * coords["H"], "ns")}
        for name in sizes.keys() & set("ZYX"):
            line = coords.get(name, []) if file.is_image else []
            axes[name] = length(name, 1e6 * (line[1] - line[0]) if len(line) > 1 else None)
        is_summed = part == "sum" or "X" not in sizes
    if is_summed:
        values = lazily(_scans, path, sizes | {"T": 1}, "C", np.uint32)
    else:
        values = lazily(_scans, path, sizes, "TC", np.uint16)
    return squeezed(Dataset(values, tuple(axes.get(name) or Axis("C") for name in sizes)))


def _scans(path: Path, index: dict[str, int]) -> Array:
    with ptufile.PtuFile(path) as file:
        dtype = np.uint16 if "T" in index else np.uint32
        return file.decode_image(frame=index.get("T", -1), channel=index["C"], dtype=dtype)
