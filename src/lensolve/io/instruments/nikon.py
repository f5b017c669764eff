"""Nikon's ND2, through `nd2`."""

from pathlib import Path
from typing import Any

import numpy as np

from ..._extras import require
from ..._typing import Array
from ..dataset import Axis, Channel, Dataset, Objective
from .frames import lazily, length, picked

nd2 = require("nd2", "microscopy", "a Nikon file")


def read(path: Path, part: str | None) -> Dataset:
    """`part` is the number of a position."""
    with nd2.ND2File(path) as file:
        sizes, described = dict(file.sizes), file.metadata.channels or []
        frames = "".join(name for name in sizes if name not in "ZCYXS")
        values = lazily(_frame, path, sizes, frames, file.dtype)
        is_calibrated = described[0].volume.axesCalibrated if described else [False] * 3
        steps = dict(zip("XYZ", np.multiply(file.voxel_size(), is_calibrated), strict=True))
        axes = {name: length(name, step) for name, step in steps.items()}
        loops = {name: size for name, size in sizes.items() if name not in "CYXS"}
        stage: tuple[dict[str, float], ...] = ()
        if described and not file.is_legacy:
            moments = [one.time.relativeTimeMs / 1000 for one in _along(file, loops, "T")]
            places = (one.position.stagePositionUm for one in _along(file, loops, "P"))
            axes["T"], stage = (
                Axis.timed("T", moments),
                tuple({"X": p.x, "Y": p.y, "Z": p.z} for p in places),
            )
    image = Dataset(
        values, tuple(axes.get(name) or Axis(name if name in "PTS" else "C") for name in sizes),
        objective=_objective(described[0].microscope) if described else Objective(), stage=stage,
    ).with_channels([_channel(one.channel) for one in described])  # fmt: skip
    if part is None:
        return image
    return picked([""] * sizes.get("P", 1), part, image.position, "positions")


def _frame(path: Path, index: dict[str, int]) -> Array:
    with nd2.ND2File(path) as file:
        loops = {name: size for name, size in file.sizes.items() if name not in "CYXS"}
        numbers = np.arange(np.prod([*loops.values()], dtype=int)).reshape([*loops.values()])
        planes = numbers[*(index.get(name, slice(None)) for name in loops)].ravel().tolist()
        return np.stack([file.read_frame(number) for number in planes])


def _along(file: Any, loops: dict[str, int], name: str) -> list[Any]:
    """The metadata of the first plane at each index of a loop."""
    stride = (
        np.prod([*loops.values()][[*loops].index(name) + 1 :], dtype=int) if name in loops else 0
    )
    return [file.frame_metadata(int(i * stride)).channels[0] for i in range(loops.get(name, 1))]


def _channel(channel: Any) -> Channel:
    colour = int.from_bytes(bytes(channel.color[:3]))
    return Channel(
        channel.name, colour, channel.excitationLambdaNm or None, channel.emissionLambdaNm or None
    )


def _objective(microscope: Any) -> Objective:
    flags = " ".join(microscope.modalityFlags or ()).lower()
    modality = "confocal" if "confocal" in flags else "widefield" if "camera" in flags else None
    return Objective.of(
        microscope.objectiveNumericalAperture, microscope.immersionRefractiveIndex, modality
    )
