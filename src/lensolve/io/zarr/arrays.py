"""Finding the array in a store. A result is NAME.zarr, with its errors in NAME.std.zarr."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
lazy import dask.array as da

from ..._boxes import box_between
from ..._extras import require
from ..._typing import Array, Shape
from ..dataset import UNKNOWN, Dataset
from ..paths import is_ome, layer_files
from ..scenes import as_positions
from ..units import MICROMETRE
from . import ome

zarr = require("zarr", "dask", "a .zarr store")

_LAYOUT = "bioformats2raw.layout"
_SMALLEST = 512  # samples across the last level of a pyramid, at most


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
    if part is None and (whole := _positions(root, images)):
        return whole
    for name, levels in levels_by_image.items():
        for level in levels:
            if part in (name, f"{name}/{level}".lstrip("/")):
                return ome.read_level(groups[name], level)
    if part is None or part not in nodes.keys() - groups.keys():
        listing = ", ".join(levels_by_image[""] or choices[:20])
        raise ValueError(f"name one of its arrays or images, as in STORE[NAME]: {listing}")
    return _plain(nodes[part])


def _positions(root: Any, names: list[str]) -> Dataset | None:
    """The numbered images of bioformats2raw's layout, if they are alike."""
    numbers = list(map(str, range(len(names))))
    if not names or _LAYOUT not in ome.attributes_of(root) or set(names) != set(numbers):
        return None
    images = [ome.read_level(root[n], ome.levels_of(root[n])[0]) for n in numbers]
    placed = {
        axis.label for image in images for axis in image.axes
        if axis.unit == MICROMETRE and axis.positions is not None
    }  # fmt: skip
    for number, image in enumerate(images):
        place = {label: image.origin(label) or 0.0 for label in sorted(placed)}
        stage = image.stage or (place,) * bool(place)
        images[number] = replace(image, values=da.from_zarr(image.values), stage=stage)
    return as_positions(images)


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
    """One array of a result on disk.

    An OME-Zarr image has its axes in the format's own order. Several positions are images in the
    groups "0", "1" and so on, as bioformats2raw lays them out.
    """

    def __init__(self, path: Path, labels: str, version: str = "0.5") -> None:
        self.path, self.labels, self.version = str(path), labels, version
        self.image_order = ome.stored_order(labels) if is_ome(path) else None
        self.order = self.image_order or list(range(len(labels)))
        self.has_positions = bool(self.image_order) and "P" in labels

    def create(self, shape: Shape, dtype: Any, chunks: Shape | None = None) -> None:
        own = self.order[self.has_positions :]
        names = [None if (label := self.labels[i]) == UNKNOWN else label.lower() for i in own]
        names = ["c" if self.image_order and name == "s" else name for name in names]
        sizes = [shape[i] for i in own]
        pieces = "auto" if chunks is None else tuple(chunks[i] for i in own)
        if not self.image_order:
            self._create("", sizes, dtype, pieces, names)
        for image in self._images(shape) if self.image_order else ():
            self._create(f"{image}0", sizes, dtype, pieces, names)

    def write(self, values: Array, where: tuple[slice, ...] | None = None) -> None:
        where = where or box_between([0] * values.ndim, values.shape)
        place, values = [where[i] for i in self.order], np.transpose(values, self.order)
        if not self.has_positions:
            self._array("0" if self.image_order else "")[*place] = values
        for number, image in enumerate(values, place[0].start) if self.has_positions else ():
            self._array(f"{number}/0")[*place[1:]] = image

    def describe(self, layout: Dataset) -> None:
        """Once it is filled: an image gets its pyramid, and each channel's range."""
        if not self.image_order:
            return
        labels = "".join(self.labels[i] for i in self.order[self.has_positions :])
        for number, image in enumerate(self._images(layout.values.shape)):
            own, levels = layout.position(number), self._pyramid(image, labels)
            attributes = ome.image_attributes(levels, own, list(map(own.labels.index, labels)))
            zarr.open_group(self.path, path=image, mode="r+").attrs.update(attributes)
        if self.has_positions:
            attributes = ome.in_version({_LAYOUT: 3}, self.version)
            zarr.open_group(self.path, mode="r+").attrs.update(attributes)

    def _pyramid(self, image: str, labels: str) -> list[Any]:
        """Each level has the means of two by two samples of the last."""
        levels, names = [self._array(f"{image}0")], list(labels.replace("S", "C").lower())
        halved = [axis for axis, label in enumerate(labels) if label in ome.HALVED]
        while (
            max(sides := [levels[-1].shape[axis] for axis in halved]) > _SMALLEST and min(sides) > 1
        ):
            finer = levels[-1]
            means = da.coarsen(
                np.mean, da.from_zarr(finer), dict.fromkeys(halved, 2), trim_excess=True
            )
            coarser = self._create(f"{image}{len(levels)}", means.shape, finer.dtype, "auto", names)
            means.rechunk(coarser.chunks).store(coarser, lock=False, scheduler="synchronous")
            levels.append(coarser)
        return levels

    def _create(self, name: str, shape: Any, dtype: Any, chunks: Any, names: list[Any]) -> Any:
        options: dict[str, Any] = {"dimension_names": names}
        if self.image_order and self.version == "0.4":
            options = {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}}
        return zarr.create_array(
            self.path, name=name or None, shape=shape, dtype=dtype, chunks=chunks,
            fill_value=np.nan, overwrite=True, **options,
        )  # fmt: skip

    def _images(self, shape: Shape) -> list[str]:
        return [f"{n}/" for n in range(shape[self.order[0]])] if self.has_positions else [""]

    def _array(self, name: str) -> Any:
        return zarr.open_array(self.path, path=name, mode="r+")


def write(path: Path, layers: dict[str, Array], layout: Dataset) -> None:
    for name, target in layer_files(path).items():
        if name in layers:
            layer = Layer(target, layout.labels, layout.ome_version)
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
    layer = Layer(path, labels)
    if layer.has_positions:
        values = np.stack([node[f"{n}/0"][...] for n in range(len(list(node.group_keys())))])
    else:
        values = node["0"][...]
    return np.transpose(values, np.argsort(layer.order).tolist())
