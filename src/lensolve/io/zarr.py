"""Zarr arrays: the estimate in NAME.zarr and its errors in NAME.std.zarr. They are read lazily."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from .._extras import require
from .._typing import Array, Shape
from .dataset import Dataset
from .paths import beside, check_writable, layer_files, move_into_place
from .results import record_path, stored_record, to_json

zarr = require("zarr", "dask", "a .zarr store")


def read(path: Path, part: str | None) -> Dataset:
    """`part` names an array in a group. Of an OME-Zarr image, the default is the finest level."""
    # A worker in another folder would find no chunks, and Zarr reads missing ones as zeros.
    node = zarr.open(str(path.absolute()), mode="r")
    attributes = dict(node.attrs)
    image = (attributes.get("ome", attributes).get("multiscales") or [{}])[0]
    if isinstance(node, zarr.Group):
        members = node.members(max_depth=None)
        arrays = {name: member for name, member in members if isinstance(member, zarr.Array)}
        levels = [level["path"] for level in image.get("datasets", [])] or sorted(arrays)
        if part is None and (image or len(levels) == 1):
            part = levels[0]
        if part not in arrays:
            raise ValueError(f"name one of its arrays, as in STORE[NAME]: {', '.join(levels)}")
        node = arrays[part]
    elif part is not None:
        raise ValueError(f"this store holds one array, so there is no part {part!r} to pick")
    names = (
        [axis["name"] if isinstance(axis, dict) else axis for axis in image.get("axes", [])]
        or getattr(node.metadata, "dimension_names", None)
        or node.attrs.get("_ARRAY_DIMENSIONS", [])
    )
    return Dataset.plain(node, "".join(_LABELS.get(str(name).lower(), "Q") for name in names))


_LABELS = {label.lower(): label for label in "XYZTCS"} | {"time": "T", "channel": "C"}


def companions(path: Path, layout: Dataset) -> list[Path]:
    return [layer_files(path)["std"]]


def write(path: Path, layers: dict[str, Array], layout: Dataset) -> None:
    for name, target in layer_files(path).items():
        if name in layers:
            zarr.create_array(str(target), data=layers[name], dimension_names=_names(layout.labels))


def read_layers(path: Path) -> dict[str, Array]:
    files = layer_files(path).items()
    return {name: zarr.open_array(str(file), mode="r") for name, file in files if file.exists()}


class TileStore:
    """A result that any process writes tile by tile, in NAME.partial until it is whole.

    A tile is a chunk. Its receipt is written after it, so a run that was killed can be taken up.
    """

    def __init__(
        self, path: Path, names: tuple[str, ...], layout: Dataset, chunks: Shape, overwrite: bool
    ) -> None:
        path = path.absolute()  # a cluster's workers may run in another folder
        self.names, self.overwrite = names, overwrite
        self.files = [*layer_files(path).values(), record_path(path)]
        check_writable(self.files, overwrite)
        self.folder = beside(path, suffix=".partial")
        self.arrays = [str(self.folder / layer_files(path)[name].name) for name in names]
        shape, dtype = layout.values.shape, layout.values.dtype
        plan = to_json([names, shape, dtype.name, chunks])
        if _text(self.folder / "plan.json") != plan or not all(map(os.path.isdir, self.arrays)):
            self._clear()
            for array in self.arrays:
                zarr.create_array(
                    array, shape=shape, dtype=dtype, chunks=chunks, fill_value=np.nan,
                    dimension_names=_names(layout.labels), overwrite=True,
                )  # fmt: skip
            (self.folder / "plan.json").write_text(plan)

    def finished(self, tile: int, identity: str) -> Any:
        """The account that was written with this tile, or None if it has yet to be written."""
        receipt = json.loads(_text(self._receipt(tile)) or "{}")
        return receipt["account"] if receipt.get("identity") == identity else None

    def write(self, tile: int, identity: str, where: Any, layers: Any, account: Any) -> None:
        receipt = self._receipt(tile)
        receipt.unlink(missing_ok=True)
        for array, values in zip(self.arrays, layers, strict=True):
            zarr.open_array(array, mode="r+")[where] = values
        draft = receipt.with_suffix(f".{os.getpid()}")
        draft.write_text(to_json({"identity": identity, "account": account}))
        os.replace(draft, receipt)

    def publish(self, layout: Dataset, axes: tuple[int, ...], record: Any) -> list[Path]:
        (self.folder / self.files[-1].name).write_bytes(stored_record(layout, axes, record))
        move_into_place(self.folder, self.files, self.overwrite)
        shutil.rmtree(self.folder)
        return [file for file in self.files if file.exists()]

    def _clear(self) -> None:
        """Start afresh, without removing a folder of that name which is someone else's."""
        if self.folder.exists():
            if any(self.folder.iterdir()) and not (self.folder / "receipts").is_dir():
                raise FileExistsError(f"{self.folder} is in the way; choose another name")
            shutil.rmtree(self.folder)
        (self.folder / "receipts").mkdir(parents=True)

    def _receipt(self, tile: int) -> Path:
        return self.folder / "receipts" / f"{tile}.json"


def _names(labels: str) -> list[str | None]:
    return [None if label == "Q" else label.lower() for label in labels]


def _text(path: Path) -> str:
    return path.read_text() if path.exists() else ""
