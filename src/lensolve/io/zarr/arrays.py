"""Finding the array in a store. A result is NAME.zarr, with its errors in NAME.std.zarr."""

from pathlib import Path
from typing import Any

import numpy as np

from ..._extras import require
from ..._typing import Array, Shape
from ..dataset import UNKNOWN, Dataset
from ..paths import is_ome, layer_files
from . import ome

zarr = require("zarr", "dask", "a .zarr store")


def read(path: Path, part: str | None) -> Dataset:
    """`part` names an array or an image in a group. Of an image, the finest level is read."""
    # A worker in another folder would find no chunks, and Zarr reads missing ones as zeros.
    root = zarr.open(str(path.absolute()), mode="r")
    if isinstance(root, zarr.Array):
        if part is not None:
            raise ValueError(f"this store holds one array, so there is no part {part!r} to pick")
        return _plain(root)
    if part is None and (levels := ome.levels_of(root)):
        return ome.read_level(root, levels[0])
    nodes = dict(root.members(max_depth=None))
    groups = {"": root} | {k: node for k, node in nodes.items() if isinstance(node, zarr.Group)}
    levels_by_image = {name: ome.levels_of(group) for name, group in groups.items()}
    # Converters put each image in a group of its own. Segmentations lie within an image's.
    images = [k for k, levels in levels_by_image.items() if levels and "labels" not in k.split("/")]
    choices = sorted(images or nodes.keys() - groups.keys())
    if part is None and len(choices) == 1:
        part = choices[0]
    for name, levels in levels_by_image.items():
        for level in levels:
            if part in (name, f"{name}/{level}".lstrip("/")):
                return ome.read_level(groups[name], level)
    if part is None or part not in nodes.keys() - groups.keys():
        listing = ", ".join(levels_by_image[""] or choices[:20])
        raise ValueError(f"name one of its arrays or images, as in STORE[NAME]: {listing}")
    return _plain(nodes[part])


def _plain(array: Any) -> Dataset:
    names = getattr(array.metadata, "dimension_names", None)
    names = names or array.attrs.get("_ARRAY_DIMENSIONS", [])
    return Dataset.plain(array, "".join(map(ome.label_of, names)))


def check_layout(path: Path, layout: Dataset) -> None:
    if is_ome(path) and ome.stored_order(layout.labels) is None:
        raise ValueError(
            f"{path}: OME-Zarr holds images and stacks with at most one axis of time and one of "
            f"channels, not the axes {layout.labels}; use .zarr"
        )


def companions(path: Path) -> list[Path]:
    return list(layer_files(path).values())[1:]


class Layer:
    """One array of a result on disk. An OME-Zarr image has its axes in the format's own order."""

    def __init__(self, path: Path, labels: str) -> None:
        self.path, self.labels = str(path), labels
        self.image_order = ome.stored_order(labels) if is_ome(path) else None
        self.order = self.image_order or list(range(len(labels)))

    def create(self, shape: Shape, dtype: Any, chunks: Shape | None = None) -> None:
        labels = [self.labels[i] for i in self.order]
        names = [None if label == UNKNOWN else label.lower() for label in labels]
        zarr.create_array(
            self.path,
            name="0" if self.image_order else None,
            shape=[shape[i] for i in self.order],
            dtype=dtype,
            chunks="auto" if chunks is None else tuple(chunks[i] for i in self.order),
            fill_value=np.nan,
            dimension_names=["c" if self.image_order and n == "s" else n for n in names],
            overwrite=True,
        )

    def write(self, values: Array, where: tuple[slice, ...] | None = None) -> None:
        place = ... if where is None else tuple(where[i] for i in self.order)
        self._array()[place] = np.transpose(values, self.order)

    def describe(self, layout: Dataset) -> None:
        """Once it is filled, since the range of each channel is part of an image's attributes."""
        if self.image_order:
            attributes = ome.image_attributes(self._array(), layout, self.order)
            zarr.open_group(self.path, mode="r+").attrs.update(attributes)

    def _array(self) -> Any:
        return zarr.open_array(self.path, path="0" if self.image_order else "", mode="r+")


def write(path: Path, layers: dict[str, Array], layout: Dataset) -> None:
    for name, target in layer_files(path).items():
        if name in layers:
            layer = Layer(target, layout.labels)
            layer.create(layers[name].shape, layers[name].dtype)
            layer.write(layers[name])
            layer.describe(layout)


def read_layers(path: Path, labels: str) -> dict[str, Array]:
    files = layer_files(path).items()
    return {name: _read_layer(file, labels) for name, file in files if file.exists()}


def _read_layer(path: Path, labels: str) -> Array:
    node = zarr.open(str(path), mode="r")
    if isinstance(node, zarr.Array):  # as is a .ome.zarr of format 1
        return node
    return np.transpose(node["0"][...], np.argsort(Layer(path, labels).order))
