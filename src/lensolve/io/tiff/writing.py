"""A result as TIFF: the estimate in NAME.tif and its errors in NAME.std.tif."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ..._typing import Array
from ..dataset import DECAY, Axis, Dataset
from ..paths import is_ome, layer_files
from ..quantising import Quantised
from . import imagej, ome
from .reading import OWN_AXES


def companions(path: Path) -> list[Path]:
    return list(layer_files(path).values())[1:]


def check_layout(path: Path, layout: Dataset) -> None:
    if is_ome(path) and DECAY in layout.labels:
        raise ValueError(f"{path}: OME-TIFF has no axis for a decay; use .tif or .zarr")


def write(path: Path, layers: dict[str, Array], layout: Dataset) -> None:
    for name, target in layer_files(path).items():
        if name in layers:
            values = layers[name]
            scaling = values.scaling if isinstance(values, Quantised) else None
            _write(target, replace(layout, values=np.asarray(values)), scaling)


def _write(path: Path, layer: Dataset, scaling: Any) -> None:
    """ImageJ's own format where it holds the array as it is, else OME, else a plain TIFF."""
    if layer.labels.endswith("ZX") and "Y" not in layer.labels:  # a section is a stack of rows
        axes = (*layer.axes[:-1], Axis("Y"), layer.axes[-1])
        layer = replace(layer, values=layer.values[..., None, :], axes=axes)
    labels, values = layer.labels, layer.values
    fits = re.fullmatch("[PTZC]*(SYX|YXS?)", labels) and len(set(labels)) == len(labels)
    is_described = layer.channels or any(axis.step for axis in layer.axes)
    options = _samples(layer)
    if not fits or (1 in values.shape and not is_described):  # both drop axes of length one
        metadata: dict[str, Any] = {"axes": labels} if values.ndim > 1 else {}
        metadata[OWN_AXES] = [
            (axis.label, axis.step and float(axis.step), axis.unit) for axis in layer.axes
        ]
        metadata |= {"offset": scaling[0], "scale": scaling[1]} if scaling else {}
        tifffile.imwrite(path, values, ome=False, metadata=metadata, **options)
    elif re.fullmatch("T?Z?C?YX", labels) and values.dtype.char in "fH" and not is_ome(path):
        tifffile.imwrite(path, values, **imagej.options(layer, scaling), **options)
    else:
        count = values.shape[labels.index("P")] if "P" in labels else 1
        with tifffile.TiffWriter(path, ome=True, bigtiff=values.nbytes > 2**32 - 2**25) as file:
            for image in map(layer.position, range(count)):
                file.write(image.values, metadata=ome.metadata(image, scaling), **options)
        ome.add_objective(path, layer.objective)


def _samples(layer: Dataset) -> dict[str, Any]:
    planar = {"YXS": "contig", "SYX": "separate"}.get(layer.labels[-3:])
    samples = layer.values.shape[layer.labels.rindex("S")] if planar else 1
    photometric = "rgb" if samples == 3 else "minisblack" if layer.values.ndim > 1 else None
    return {"photometric": photometric, "planarconfig": planar if samples > 1 else None}


def read_layers(path: Path, labels: str) -> dict[str, Array]:
    files = layer_files(path).items()
    return {name: _read_layer(file, labels) for name, file in files if file.exists()}


def _read_layer(path: Path, labels: str) -> Array:
    with tifffile.TiffFile(path) as file:
        if file.is_ome and "P" in labels:
            return np.stack([series.asarray() for series in file.series], labels.index("P"))
        return file.asarray()
