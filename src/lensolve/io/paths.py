"""File names, and writing that leaves either whole files or none."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def split_name(path: Path) -> tuple[str, str]:
    """The name without its suffix, and the suffix, which may be double: .fits.gz, .ome.tif."""
    stem, suffix = path.stem, path.suffix
    inner = Path(stem)
    if suffix.lower() in (".gz", ".bz2", ".fz") or inner.suffix.lower() == ".ome":
        return inner.stem, inner.suffix + suffix
    return stem, suffix


def beside(path: Path, tag: str = "", suffix: str | None = None) -> Path:
    """A companion of NAME.tif, such as NAME.std.tif or NAME.json."""
    stem, own = split_name(path)
    return path.with_name(stem + tag + (own if suffix is None else suffix))


def layer_files(path: Path) -> dict[str, Path]:
    """Where the layers go in a format that holds one array to a file."""
    return {"estimate": path, "std": beside(path, ".std")}


def is_store(path: Path) -> bool:
    """Whether it is a Zarr store: a folder that stands for one file."""
    marks = ("zarr.json", ".zarray", ".zgroup")
    return path.suffix.lower() == ".zarr" and any((path / mark).is_file() for mark in marks)


def check_writable(paths: Iterable[Path], overwrite: bool) -> None:
    for path in paths:
        if path.is_dir() and not is_store(path):
            raise IsADirectoryError(f"{path} is a folder; choose another name")
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists; choose another name, or pass overwrite=True")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise PermissionError(f"cannot write {path}: {folder} is not a writable folder")


@contextmanager
def staged(paths: list[Path], overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder in which to write `paths`, all of one folder, under their names.

    On success they move into place in order, so the last one vouches for the rest. Any that was
    not written is removed, as it would belong to an earlier result.
    """
    check_writable(paths, overwrite)
    folder = paths[0].parent
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".lensolve-", dir=folder) as name:
        scratch = Path(name)
        yield scratch
        move_into_place(scratch, paths, overwrite)


def move_into_place(scratch: Path, paths: list[Path], overwrite: bool) -> None:
    for written in filter(Path.is_file, scratch.iterdir()):
        with written.open("rb+") as file:
            os.fsync(file.fileno())
    check_writable(paths, overwrite)  # another process may have been quicker
    if len(paths) > 1:
        paths[-1].unlink(missing_ok=True)
    for path in paths:
        if path.is_dir():  # a store cannot be replaced in one step; it goes with the scratch
            os.replace(path, tempfile.mkdtemp(dir=scratch) + "/old")
        if (scratch / path.name).exists():
            os.replace(scratch / path.name, path)
        else:
            path.unlink(missing_ok=True)
