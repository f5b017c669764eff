"""ImageJ's description of a TIFF: its calibration, and its channels' colours and names."""

import re
from typing import Any

import numpy as np
import tifffile

from ..dataset import Channel, Dataset
from ..units import MICROMETRE
from .ome import Steps, steps_of


def describe(file: Any, series: Any) -> tuple[Steps, list[Channel]]:
    """The calibration of ImageJ, or a resolution per centimetre. Dots per inch are for printers."""
    imagej = file.imagej_metadata or {}
    steps: Steps = {}
    if "finterval" in imagej:
        steps["T"] = imagej["finterval"], str(imagej.get("tunit", "s"))
    page = series.keyframe
    unit = imagej.get("unit", "cm" if page.resolutionunit == tifffile.RESUNIT.CENTIMETER else "")
    if unit not in ("", "pixel", "pixels", "inch"):
        sizes = {label: 1 / dots for label, dots in zip("XY", page.resolution, strict=True) if dots}
        if "spacing" in imagej:
            sizes["Z"] = imagej["spacing"]
        for label, size in sizes.items():
            escaped = str(imagej.get(f"{label.lower()}unit", unit))
            steps[label] = size, re.sub(r"\\u(\w{4})", lambda code: chr(int(code[1], 16)), escaped)
    return steps, _channels(imagej)


def _channels(imagej: dict[str, Any]) -> list[Channel]:
    """A channel has a name if all of its planes have the same label."""
    count, labels = imagej.get("channels", 1), np.atleast_1d(imagej.get("Labels", [])).tolist()
    tables = np.reshape(imagej.get("LUTs", []), (-1, 3, 256))
    names = [set(labels[c::count]) - {""} if count > 1 else set() for c in range(count)]
    colours = [int.from_bytes(bytes(table[:, -1].tolist())) for table in tables]
    return [
        Channel(
            names[c].pop() if len(names[c]) == 1 else None, colours[c] if c < len(colours) else None
        )
        for c in range(count)
    ]


def options(layer: Dataset, scaling: Any) -> dict[str, Any]:
    """Those with which tifffile writes it."""
    steps, metadata = steps_of(layer), dict[str, Any](axes=layer.labels)
    for label, (step, unit) in steps.items():
        key = {"X": "unit", "Y": "yunit", "Z": "zunit", "T": "tunit"}.get(label)
        if key and unit:
            metadata[key] = _escaped(unit)
        if label in "ZT":
            metadata["spacing" if label == "Z" else "finterval"] = step
    if scaling:  # a straight line, by which ImageJ shows and measures the true values
        metadata |= {"cf": 0, "c0": scaling[0], "c1": scaling[1], "vunit": "value"}
    channels = layer.channels if len(layer.channels) > 1 else ()
    if any(one.name for one in channels):
        planes = int(np.prod(layer.values.shape[:-2]))
        metadata["Labels"] = [one.name or "" for one in channels] * (planes // len(channels))
    if any(one.colour is not None for one in channels):
        colours = (
            list((0xFFFFFF if one.colour is None else one.colour).to_bytes(3)) for one in channels
        )
        metadata["LUTs"] = [
            np.linspace(0, rgb, 256, axis=1).round().astype("u1") for rgb in colours
        ]
        metadata["mode"] = "composite"
    dots = [1 / steps[label][0] if label in steps else 1.0 for label in "XY"]
    return {"imagej": True, "metadata": metadata, "resolution": tuple(dots)}


def _escaped(unit: str) -> str:
    """The description is lines of ASCII."""
    if unit == MICROMETRE:
        return "um"
    return re.sub(r"[^ -~]", lambda char: f"\\u{ord(char[0]):04X}", unit)
