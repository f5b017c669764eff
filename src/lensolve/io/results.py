"""Stored results: arrays in any format, with tables and a versioned record beside them."""

import json
import math
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from .._typing import Array
from .columns import write_columns
from .dataset import Dataset, Restoration, blurred_axes
from .formats import check_layout, format_name, namesakes, output_format
from .measurements import read_sources, region_columns, source_columns
from .paths import beside, layer_files, split_name
from .quantising import Quantised
from .regridding import layout_of
from .staging import check_writable, staged

#: Raised when a stored result changes meaning; `load_result` must keep opening every earlier one.
FORMAT_VERSION = 3


@dataclass(frozen=True, eq=False)
class StoredResult:
    """A result read back. Arrays that were not stored are None."""

    record: dict[str, Any]
    estimate: Array
    std: Array | None = None
    data: Array | None = None
    fitted: Array | None = None
    residuals: Array | None = None
    extended: Array | None = None
    sources: Array | None = None


def record_path(path: Path) -> Path:
    """NAME.json; or NAME.tif.json, say, where a result in another format has that name."""
    usual, own = beside(path, suffix=".json"), path.with_name(f"{path.name}.json")
    suffix = split_name(path)[1]
    if _suffix_served(own) == suffix:
        return own
    served = _suffix_served(usual)
    if served == "":  # a record of format 1 serves every result with its stem
        return own if any(other.exists() for other in namesakes(path)) else usual
    return usual if served in (None, suffix) else own


def _suffix_served(record: Path) -> str | None:
    """Of the result that a record belongs to; empty if it does not say, None if it is no record."""
    try:
        return json.loads(record.read_bytes())["stored"].get("suffix", "")
    except OSError, ValueError, LookupError, TypeError, AttributeError:
        return None


def table_path(path: Path, kind: str) -> Path:
    """NAME.sources.csv or NAME.regions.csv, named after the record so that namesakes differ."""
    return record_path(path).with_suffix(f".{kind}.csv")


def output_files(path: Path) -> list[Path]:
    """Every file that saving to `path` may write, the record last."""
    tables = (table_path(path, kind) for kind in ("sources", "regions"))
    return [path, *output_format(path).companions(path), *tables, record_path(path)]


def to_json(record: Any) -> str:
    """Strict JSON, which has no NaN or infinity: they become null."""
    return json.dumps(_plain(record), indent=2, allow_nan=False) + "\n"


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_tables_and_record(
    folder: Path,
    files: list[Path],
    result: Restoration,
    layout: Dataset,
    axes: tuple[int, ...],
    with_std: bool,
    regions: Array | None,
    record: dict[str, Any],
    scaling: dict[str, tuple[float, float]] | None = None,
) -> None:
    """Draft the last three of the `output_files` in `folder`, for an estimate laid out so."""
    sources_file, regions_file, record_file = (folder / file.name for file in files[-3:])
    if len(sources := result.sources):
        write_columns(sources_file, source_columns(sources, layout, axes))
    if regions is not None:
        write_columns(regions_file, region_columns(result, regions, layout, axes))
    header = {
        "format_version": FORMAT_VERSION,
        "lensolve_version": __version__,
        "stored": {
            "suffix": split_name(files[0])[1],
            "with_std": with_std,
            "sources": sources["position"].shape if len(sources) else None,
            "shape": layout.values.shape,
            "dtype": layout.values.dtype.name,
            "labels": layout.labels,
            "steps": [axis.step for axis in layout.axes],
            "step_units": [axis.unit for axis in layout.axes],
            "blurred_axes": axes,
            "channels": [asdict(channel) for channel in layout.channels],
            "objective": asdict(layout.objective),
            "stage": layout.stage,
            "times": next((axis.positions for axis in layout.axes if axis.label == "T"), None),
            "scaling": scaling,
        },
    }
    record_file.write_bytes(to_json(header | record | header).encode())


def save_result(
    result: Restoration,
    path: str | PathLike[str],
    source: Dataset | None = None,
    overwrite: bool = False,
    with_std: bool = True,
    notes: dict[str, Any] | None = None,
    regions: Array | None = None,
    uint16: bool = False,
) -> list[Path]:
    """Write `result` in the format of the suffix, on the coordinates of `source`.

    `notes` are added to the record. `regions` are integer labels that broadcast to the estimate's
    shape, whose sums are tabulated. With `uint16` a TIFF holds integers, whose scale is recorded.
    Returns the files that hold the result.
    """
    path = Path(path)
    layout = layout_of(result, source)
    check_layout(path, layout)
    check_depth(path, uint16)
    files = output_files(path)
    check_writable(files, overwrite)  # before the error map, which is slow

    layers = {"estimate": layout.values}
    if with_std:
        layers["std"] = np.asarray(result.std)
    if getattr(result.data, "shape", None) == layout.values.shape:  # if they share its grid
        layers |= {
            name: np.asarray(getattr(result, name)) for name in ("data", "fitted", "residuals")
        }
    if len(result.sources):
        layers["extended"] = np.asarray(result.extended)
    axes, record = blurred_axes(result), result.record() | (notes or {})
    scaling = None
    if uint16:
        layers = {name: Quantised.of(layers[name]) for name in layer_files(path) if name in layers}
        scaling = {name: layer.scaling for name, layer in layers.items()}
    with staged(files, overwrite) as scratch:
        output_format(path).write(scratch / path.name, layers, layout)
        write_tables_and_record(
            scratch, files, result, layout, axes, with_std, regions, record, scaling
        )
    return [file for file in files if file.exists()]


def check_depth(path: Path, uint16: bool) -> None:
    if uint16 and format_name(path) != "tiff":
        raise ValueError(f"{path}: only .tif and .ome.tif can be written as 16-bit integers")


def load_result(path: str | PathLike[str]) -> StoredResult:
    """Read back what `save_result` wrote to `path`, in this release or an earlier one."""
    path = Path(path)
    file = record_path(path)
    if not file.exists():  # results of format 1 may share a record
        file = beside(path, suffix=".json")
    record = json.loads(file.read_bytes())
    version = record.get("format_version") if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise ValueError(f"{file} is not the record of a lensolve result")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this lensolve reads up to "
            f"{FORMAT_VERSION}; upgrade lensolve"
        )
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file")
    stored = record["stored"]
    owner = beside(path, suffix=stored.get("suffix"))
    if owner.exists() and not owner.samefile(path):
        raise FileNotFoundError(f"{path} has no record; {file} is that of {owner}")
    # A file beside it may be a later result, with the name of a layer that was not written.
    is_own = {"std": stored.get("with_std", True), "extended": stored.get("sources")}
    found_layers = output_format(path).read_layers(path, stored["labels"])
    for name, scaling in (stored.get("scaling") or {}).items():
        if name in found_layers:
            found_layers[name] = Quantised(found_layers[name], scaling).values()
    layers = {
        name: np.asarray(values, dtype=stored["dtype"]).reshape(stored["shape"])
        for name, values in found_layers.items()
        if is_own.get(name, True)
    }
    blurred, found = len(stored["blurred_axes"]), stored.get("sources")
    batch = len(stored["shape"]) - blurred
    if not found:
        layers |= {"extended": layers["estimate"], "sources": read_sources(None, batch, blurred)}
    elif (table := table_path(path, "sources")).exists():
        layers["sources"] = read_sources(table, batch, found[1])
    return StoredResult(record, **layers)
