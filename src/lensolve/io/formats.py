"""The table of file formats. Each is one module, imported when a file needs it."""

from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Protocol, cast

from .._typing import Array
from .dataset import Dataset
from .paths import FITS_COMPRESSIONS, FITS_SUFFIXES, beside, is_ome, is_store, split_name

_WRITTEN = {
    **dict.fromkeys((*FITS_SUFFIXES, ".fits.gz"), "fits"),
    **dict.fromkeys((".tif", ".tiff", ".ome.tif", ".ome.tiff"), "tiff"),
    ".npy": "npy",
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), "text"),
    ".png": "picture",
    **dict.fromkeys((".zarr", ".ome.zarr"), "zarr"),
}
_READ = {
    **_WRITTEN,
    **{suffix + packed: "fits" for suffix in FITS_SUFFIXES for packed in FITS_COMPRESSIONS},
    ".fz": "fits",
    **dict.fromkeys((".lsm", ".stk", ".btf", ".ome.btf"), "tiff"),
    **dict.fromkeys((".jpg", ".jpeg", ".bmp"), "picture"),
    ".nd2": "instruments.nikon",
    ".czi": "instruments.zeiss",
    **dict.fromkeys((".lif", ".lof"), "instruments.leica"),
    **dict.fromkeys((".dv", ".r3d", ".mrc", ".mrcs", ".map", ".rec", ".st"), "instruments.mrc"),
    ".sdt": "instruments.becker_hickl",
    ".ptu": "instruments.picoquant",
}
_OUTPUT_SUFFIX = {
    "fits": ".fits",
    "tiff": ".tif",
    "npy": ".npy",
    "text": ".csv",
    "picture": ".tif",
    "zarr": ".zarr",
    "instruments.becker_hickl": ".tif",
    "instruments.picoquant": ".tif",
}


class Format(Protocol):
    """What a format's module defines. Layers are a result's arrays by name, the estimate first.

    One that cannot hold every array also has ``check_layout(path, layout)``, and one whose files
    may refer to others has ``members(path)``. An instrument's has only `read`.
    """

    def read(self, path: Path, part: str | None) -> Dataset: ...
    def companions(self, path: Path) -> list[Path]:
        """The other files that `write` may make."""

    def write(self, path: Path, layers: dict[str, Array], layout: Dataset) -> None: ...
    def read_layers(self, path: Path, labels: str) -> dict[str, Array]:
        """What `write` stored of a layout with these labels, in any shape of the same order."""


def format_name(path: Path) -> str:
    return _READ.get(split_name(path)[1].lower(), "text")


def is_read_lazily(path: Path) -> bool:
    return format_name(path).startswith(("zarr", "instruments"))


def output_suffix(path: Path) -> str:
    """The suffix under which the result from the input `path` loses nothing."""
    suffix = _OUTPUT_SUFFIX.get(format_name(path), ".ome.tif")
    return ".ome.zarr" if suffix == ".zarr" and is_ome(path) else suffix


def _module(path: Path) -> Format:
    return cast(Format, import_module(f".{format_name(path)}", __package__))


def output_format(path: Path) -> Format:
    if split_name(path)[1].lower() not in _WRITTEN:
        raise ValueError(f"{path}: the suffix picks the format; use one of {', '.join(_WRITTEN)}")
    return _module(path)


def namesakes(path: Path) -> list[Path]:
    """The names that results with the same stem would have in the other formats."""
    own = split_name(path)[1].lower()
    return [beside(path, suffix=suffix) for suffix in _WRITTEN if suffix != own]


def check_layout(path: Path, layout: Dataset) -> None:
    """Raise if the format of the output `path` cannot hold an array laid out so."""
    if check := getattr(output_format(path), "check_layout", None):
        check(path, layout)


def input_files(path: Path) -> list[Path]:
    """`path`, and the other files of its set, which reading it opens too."""
    try:
        members = getattr(_module(path), "members", None)
        return list(dict.fromkeys([path, *(members(path) if members else ())]))
    except Exception:  # `read` will say what is wrong with it
        return [path]


def read(path: str | PathLike[str], part: str | int | None = None) -> Dataset:
    """Read an image or an instrument's file by its suffix, and anything else as text columns.

    `part` picks a FITS HDU, a series, scene or position, or text columns: "Y", "X,Y" or "X,Y,SIGMA"
    by heading or by number from 1, or "all" for a text image. The values of a Zarr store or an
    instrument's file are read when they are used.
    """
    path = Path(path)
    if not (path.is_file() or is_store(path)):
        reason = "this is a folder; name the files in it" if path.is_dir() else "no such file"
        raise FileNotFoundError(f"{path}: {reason}")
    if path.is_file() and path.stat().st_size == 0:
        raise ValueError(f"{path}: the file is empty")
    module = _module(path)
    try:
        dataset = module.read(path, None if part is None else str(part))
    except ImportError, MemoryError, PermissionError:
        raise
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    except Exception as error:  # decoders meet damage with every kind of exception
        raise ValueError(f"{path}: damaged, or not what its suffix says ({error})") from error
    if dataset.values.dtype.kind not in "buif" or dataset.values.ndim == 0:
        raise ValueError(f"{path}: holds {dataset.values.dtype}, not an array of real numbers")
    return replace(dataset, path=path)
