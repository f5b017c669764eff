"""A result as TIFF: the estimate in NAME.tif and its errors in NAME.std.tif."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ..._typing import Array
from ..dataset import Dataset
from ..paths import is_ome, layer_files
from ..units import MICROMETRE
from . import ome


def companions(path: Path) -> list[Path]:
    return list(layer_files(path).values())[1:]


def write(path: Path, layers: dict[str, Array], layout: Dataset) -> None:
    options = _flavour(path, layout)
    planar = {"YXS": "contig", "SYX": "separate"}.get(layout.labels[-3:])
    samples = layout.values.shape[layout.labels.rindex("S")] if planar else 1
    photometric = "rgb" if samples == 3 else "minisblack" if layout.values.ndim > 1 else None
    for name, target in layer_files(path).items():
        if name in layers:
            tifffile.imwrite(
                target,
                layers[name],
                photometric=photometric,
                planarconfig=planar if samples > 1 else None,
                **options,
            )


def _flavour(path: Path, layout: Dataset) -> dict[str, Any]:
    """ImageJ's own format where it holds the array as it is, else OME, else a plain TIFF."""
    labels, values = layout.labels, layout.values
    steps = {axis.label: (abs(axis.step), axis.unit) for axis in layout.axes if axis.step}
    metadata: dict[str, Any] = {"axes": labels}
    if not re.fullmatch("[TZC]*(SYX|YXS?)", labels) or len(set(labels)) < len(labels):
        return {"ome": False, "metadata": metadata if values.ndim > 1 else {}}
    if 1 in values.shape and not (steps or layout.channels):  # both formats drop axes of length one
        return {"ome": False, "metadata": metadata}

    if re.fullmatch("T?Z?C?YX", labels) and values.dtype == np.float32 and not is_ome(path):
        for label, (step, unit) in steps.items():
            key = {"X": "unit", "Y": "yunit", "Z": "zunit", "T": "tunit"}.get(label)
            if key and unit:
                metadata[key] = _imagej_text(unit)
            if label in "ZT":
                metadata["spacing" if label == "Z" else "finterval"] = step
        dots = [1 / steps[label][0] if label in steps else 1.0 for label in "XY"]
        return {"imagej": True, "metadata": metadata, "resolution": tuple(dots)}

    return {"ome": True, "metadata": ome.metadata(layout, steps)}


def _imagej_text(unit: str) -> str:
    """ImageJ's description is lines of ASCII, with other characters escaped."""
    if unit == MICROMETRE:
        return "um"
    return re.sub(r"[^ -~]", lambda char: f"\\u{ord(char[0]):04X}", unit)


def read_layers(path: Path, labels: str) -> dict[str, Array]:
    files = layer_files(path).items()
    return {name: tifffile.imread(file) for name, file in files if file.exists()}
