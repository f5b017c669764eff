"""A Zarr result that is written tile by tile."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from ..._typing import Array, Shape
from ..dataset import Dataset, Restoration
from ..paths import layer_files, partial_folder
from ..results import output_files, to_json, write_tables_and_record
from ..staging import check_writable, move_into_place
from .arrays import Layer, check_layout


class TileStore:
    """A result that any process writes tile by tile, in NAME.partial until it is whole.

    A tile is a chunk. Its receipt is written after it, so a run that was killed can be taken up.
    """

    def __init__(
        self, path: Path, names: tuple[str, ...], layout: Dataset, chunks: Shape, overwrite: bool
    ) -> None:
        path = path.absolute()  # a cluster's workers may run in another folder
        check_layout(path, layout)
        self.names, self.overwrite = names, overwrite
        self.files = output_files(path)
        check_writable(self.files, overwrite)
        self.folder = partial_folder(path)
        drafts = [self.folder / layer_files(path)[name].name for name in names]
        self.layers = [Layer(draft, layout.labels, layout.ome_version) for draft in drafts]
        shape, dtype = layout.values.shape, layout.values.dtype
        plan = to_json([names, shape, dtype.name, chunks, layout.labels, layout.ome_version])
        if _text(self.folder / "plan.json") != plan or not all(map(Path.is_dir, drafts)):
            self._clear()
            for layer in self.layers:
                layer.create(shape, dtype, chunks)
            (self.folder / "plan.json").write_text(plan)

    def finished(self, tile: int, identity: str) -> Any:
        """The account that was written with this tile, or None if it has yet to be written."""
        receipt = json.loads(_text(self._receipt(tile)) or "{}")
        return receipt["account"] if receipt.get("identity") == identity else None

    def write(self, tile: int, identity: str, where: Any, layers: Any, account: Any) -> None:
        receipt = self._receipt(tile)
        receipt.unlink(missing_ok=True)
        for layer, values in zip(self.layers, layers, strict=True):
            layer.write(values, where)
        draft = receipt.with_suffix(f".{os.getpid()}")
        draft.write_text(to_json({"identity": identity, "account": account}))
        os.replace(draft, receipt)

    def publish(
        self, result: Restoration, layout: Dataset, axes: Shape, regions: Array | None, record: Any
    ) -> list[Path]:
        for stale in self.folder.glob("*.csv"):  # of an attempt that had other options
            stale.unlink()
        write_tables_and_record(
            self.folder, self.files, result, layout, axes, "std" in self.names, regions, record
        )
        for name, layer in zip(self.names, self.layers, strict=True):
            if name == "extended" and not len(result.sources):  # it is the estimate again
                shutil.rmtree(layer.path)
            else:
                layer.describe(layout)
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


def _text(path: Path) -> str:
    return path.read_text() if path.exists() else ""
