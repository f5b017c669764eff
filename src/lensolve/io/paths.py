"""The names of files, and of those that go with them."""

from pathlib import Path

FITS_SUFFIXES = (".fits", ".fit", ".fts")
FITS_COMPRESSIONS = (".gz", ".bz2", ".fz")


def split_name(path: Path) -> tuple[str, str]:
    """The name without its suffix, and the suffix, which may be double: .fits.gz, .ome.tif."""
    stem, suffix = path.stem, path.suffix
    inner = Path(stem)
    is_packed = suffix.lower() in FITS_COMPRESSIONS and inner.suffix.lower() in FITS_SUFFIXES
    if is_packed or inner.suffix.lower() == ".ome":
        return inner.stem, inner.suffix + suffix
    return stem, suffix


def beside(path: Path, tag: str = "", suffix: str | None = None) -> Path:
    """A companion of NAME.tif, such as NAME.std.tif or NAME.json."""
    stem, own = split_name(path)
    return path.with_name(stem + tag + (own if suffix is None else suffix))


def layer_files(path: Path) -> dict[str, Path]:
    """Where the layers go in a format that holds one array to a file."""
    return {"estimate": path, **{name: beside(path, f".{name}") for name in ("std", "extended")}}


def partial_folder(path: Path) -> Path:
    """Where a store is written tile by tile until it is whole."""
    return beside(path, suffix=".partial")


def is_ome(path: Path) -> bool:
    return split_name(path)[1].lower().startswith(".ome.")


def is_store(path: Path) -> bool:
    """Whether it is a Zarr store: a folder that stands for one file."""
    marks = ("zarr.json", ".zarray", ".zgroup")
    return path.suffix.lower() == ".zarr" and any((path / mark).is_file() for mark in marks)
