"""Zeiss's CZI, through `czifile`."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..._extras import require
from ..._typing import Array
from ..dataset import IMMERSIONS, Axis, Channel, Dataset, Objective, modality_of
from .frames import lazily, length, picked

czifile = require("czifile", "microscopy", "a Zeiss file")

#: Where the pinholes are stated in Airy units, which `czifile` does not pass on.
_CHANNELS = ".//Information/Image/Dimensions/Channels/Channel"


def read(path: Path, part: str | None) -> Dataset:
    """`part` is a scene. The tiles of a mosaic are put together."""
    with czifile.CziFile(path) as file:
        keys = list(file.scenes)
        return picked([""] * len(keys), part, lambda n: _scene(path, file, keys[n]), "scenes")


def _scene(path: Path, file: Any, key: int) -> Dataset:
    image = file.scenes[key]
    sizes, scales = dict(image.sizes), image.coord_scales
    frames = "".join(name for name in sizes if name not in "ZYXS")
    axes = {name: length(name, 1e6 * scales.get(name, 0)) for name in "ZYX"}
    axes |= {"T": Axis.timed("T", image.coords.get("T") if "T" in sizes else None), "S": Axis("S")}
    lens, described = image.objective or {}, image.channels or {}
    index = lens.get("ImmersionRefractiveIndex") or IMMERSIONS.get(
        str(lens.get("Immersion")).lower()
    )
    mode = next((facts.get("AcquisitionMode") for facts in described.values()), None)
    stage = {name: 1e6 * offset for name, offset in image.coord_offsets.items() if name in "XY"}
    found = () if file.xml_element is None else file.xml_element.iterfind(_CHANNELS)
    pinholes = {one.get("Name"): float(one.findtext("PinholeSizeAiry") or 0) for one in found}
    return Dataset(
        lazily(partial(_frame, key), path, sizes, frames, image.dtype),
        tuple(axes.get(name) or Axis("C") for name in sizes),
        objective=Objective.of(lens.get("LensNA"), index, modality_of(mode)),
        stage=(stage,) if stage and (any(stage.values()) or len(file.scenes) > 1) else (),
    ).with_channels([_channel(name, described[name], pinholes.get(name)) for name in described])


def _frame(key: int, path: Path, index: dict[str, int]) -> Array:
    with czifile.CziFile(path) as file:
        image = file.scenes[key]
        starts = dict(zip(image.dims, image.start, strict=True))
        return image(**{name: starts[name] + i for name, i in index.items()}).asarray()


def _channel(name: str, facts: dict[str, Any], pinhole: float | None) -> Channel:
    colour = facts.get("Color")  # as #AARRGGBB
    emission = facts.get("EmissionWavelength") or np.mean(facts.get("DetectionWavelength", 0))
    return Channel(
        name, int(colour[-6:], 16) if colour else None, facts.get("ExcitationWavelength") or None,
        float(emission) or None, pinhole or None,
    )  # fmt: skip
