"""What the instruments' readers share: lazy frames, their axes, and the choice among images."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..._extras import require
from ..._typing import Array
from ..dataset import Axis, Dataset
from ..scenes import as_positions
from ..units import MICROMETRE

da = require("dask.array", "microscopy", "an instrument's file")

#: Reads the part of a file that has these indices on the axes of frames, by their names.
type Reader = Callable[[Path, dict[str, int]], Array]


def lazily(read: Reader, path: Path, sizes: dict[str, int], frames: str, dtype: Any) -> Array:
    """A Dask array with a chunk for each index of the axes named in `frames`.

    Each chunk opens the file for itself, so that it can be read in any thread or process.
    """
    chunks = [(1,) * n if name in frames else (n,) for name, n in sizes.items()]
    stat, path = path.stat(), path.absolute()
    token = da.core.tokenize(read, path, stat.st_mtime_ns, stat.st_size, sizes)
    return da.map_blocks(
        partial(_chunk, read, path, sizes, frames), chunks=tuple(chunks), dtype=dtype,
        meta=np.empty((0,) * len(sizes), dtype), name=f"{path.suffix[1:]}-{token}", token=None,
    )  # fmt: skip


def _chunk(
    read: Reader, path: Path, sizes: dict[str, int], frames: str, block_id: tuple[int, ...]
) -> Array:
    index = {name: i for name, i in zip(sizes, block_id, strict=True) if name in frames}
    try:
        return read(path, index).reshape([1 if name in frames else n for name, n in sizes.items()])
    except MemoryError, PermissionError:
        raise
    except Exception as error:  # decoders meet damage with every kind of exception
        raise ValueError(
            f"{path}: a frame cannot be read; it may be cut short ({error})"
        ) from error


def length(label: str, micrometres: float | None) -> Axis:
    return Axis(label, abs(float(micrometres)), MICROMETRE) if micrometres else Axis(label)


def squeezed(image: Dataset) -> Dataset:
    """Without its axes of one sample, but for Y and X."""
    shape = image.values.shape
    single = tuple(i for i, n in enumerate(shape) if n == 1 and image.labels[i] not in "YX")
    axes = tuple(axis for i, axis in enumerate(image.axes) if i not in single)
    values = image.values.squeeze(single) if single else image.values
    return replace(image, values=values, axes=axes, channels=()).with_channels(image.channels)


def picked(
    names: Sequence[str], part: str | None, read: Callable[[int], Dataset], kind: str
) -> Dataset:
    """The image that `part` numbers or names; or else all, as positions, if they are alike."""
    if not names:
        raise ValueError("it holds no image")
    if part is not None and part.isdecimal() and int(part) < len(names):
        return read(int(part))
    if part is not None and names.count(part) == 1:
        return read(names.index(part))
    first, *others = images = list(map(read, range(len(names))))
    if part is None and not others:
        return first
    if part is None and (whole := as_positions(images)):
        return whole
    rows = [
        f"{i} {names[i]} {image.values.shape}".replace("  ", " ") for i, image in enumerate(images)
    ]
    listing = ", ".join(rows[:12])
    raise ValueError(
        f"pick one of its {len(names)} {kind} by number or name, as in FILE[0]: {listing}"
    )
