"""MRC through `mrcfile`, and DeltaVision's variant of it through `mrc`."""

import re
from pathlib import Path

import numpy as np

from ..._extras import require
from ..._typing import Array
from ..dataset import IMMERSIONS, Axis, Channel, Dataset, Objective
from .frames import lazily, length, squeezed

mrc, mrcfile = (require(name, "microscopy", "an MRC or DV file") for name in ("mrc", "mrcfile"))


def read(path: Path, part: str | None) -> Dataset:
    if part is not None:
        raise ValueError(f"this file holds one array, so there is no part {part!r} to pick")
    return squeezed(_deltavision(path) if mrc.DVFile.is_supported_file(path) else _plain(path))


def _plain(path: Path) -> Dataset:
    with mrcfile.mmap(path, permissive=True) as file:
        if file.data is None:
            raise ValueError("it is cut short, or is no MRC file")
        header, shape, dtype = file.header, file.data.shape, file.data.dtype
        labels = "TYX" if file.is_image_stack() else "TZYX"[-len(shape) :]
        # The columns, rows and sections may run along any of the cell's axes.
        order = [int(header[key]) - 1 for key in ("mapc", "mapr", "maps")]
        sides = np.nan_to_num(file.voxel_size.item(), posinf=0) / 1e4
        steps = dict(zip("XYZ", sides[order] if sorted(order) == [0, 1, 2] else sides, strict=True))
    sizes = dict(zip(labels, shape, strict=True))
    axes = tuple(length(label, steps.get(label)) for label in labels)
    return Dataset(lazily(_plain_frame, path, sizes, "T", dtype), axes)


def _plain_frame(path: Path, index: dict[str, int]) -> Array:
    with mrcfile.mmap(path, permissive=True) as file:
        return np.array(file.data[*index.values()])


def _deltavision(path: Path) -> Dataset:
    with mrc.DVFile(path) as file:
        sizes, header, voxel, dtype = dict(file.sizes), file.hdr, file.voxel_size, file.dtype
        planes = np.arange(header.n_sections).reshape([*sizes.values()][:3])
        planes = planes.transpose([[*sizes].index(name) for name in "CTZ"])
        notes = (
            [[file.ext_hdr.frame(int(n)) for n in row] for row in planes[..., 0]]
            if file.ext_hdr
            else []
        )
        lens = str(file.lens or "")
    axes = {name: length(name, getattr(voxel, name.lower())) for name in "XYZ"}
    axes["T"] = Axis.timed("T", [one.timeStampSeconds for row in notes[:1] for one in row])
    emissions = (getattr(header, f"wave{n + 1}", 0) for n in range(sizes["C"]))
    channels = [
        Channel(excitation=notes and notes[n][0].exWavelen or None, emission=float(wave) or None)
        for n, wave in enumerate(emissions)
    ]
    stage = [{name: getattr(row[0], f"stage{name}Coord") for name in "XYZ"} for row in notes[:1]]
    return Dataset(
        lazily(_deltavision_frame, path, sizes, "CT", dtype),
        tuple(axes.get(name) or Axis(name) for name in sizes),
        channels=tuple(channels), stage=tuple(stage),
        objective=_objective(lens),
    )  # fmt: skip


def _objective(name: str) -> Objective:
    """From a name such as "Olympus 100X/1.35, U Plan Apo". Air and oil go unsaid."""
    found = re.search(r"X/(\d?\.\d+)", name, re.IGNORECASE)
    na = float(found[1]) if found else 0.0
    named = (
        index
        for medium, index in IMMERSIONS.items()
        if medium[:3] in re.findall(r"\b[a-z]{3}", name.lower())
    )
    usual = IMMERSIONS["air"] if na < 1 else IMMERSIONS["oil"] if na > 1.25 else None
    return Objective.of(na, na and next(named, usual), "widefield")


def _deltavision_frame(path: Path, index: dict[str, int]) -> Array:
    with mrc.DVFile(path) as file:
        return np.array(file.data[*(index.get(name, slice(None)) for name in file.sizes)])
