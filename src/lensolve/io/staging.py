"""Writing that leaves either whole files or none."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .paths import is_store


def check_writable(paths: Iterable[Path], overwrite: bool) -> None:
    for path in paths:
        if path.is_dir() and not is_store(path):
            raise IsADirectoryError(f"{path} is a folder; choose another name")
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists; choose another name, or pass overwrite=True")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise PermissionError(f"cannot write {path}: {folder} is not a writable folder")


def drafts_folder(path: Path) -> Path:
    """It has a folder for each attempt to write `path`, so a later one finds what a kill left."""
    return path.with_name(f".lensolve-{path.name}")


def discard_drafts(path: Path) -> None:
    shutil.rmtree(drafts_folder(path), ignore_errors=True)


@contextmanager
def staged(paths: list[Path], overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder in which to write `paths`, all of one folder, under their names.

    On success they move into place in order, so the last one vouches for the rest. Any that was
    not written is removed, as it would belong to an earlier result.
    """
    check_writable(paths, overwrite)
    drafts = drafts_folder(paths[0])
    drafts.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=drafts) as name:
            scratch = Path(name)
            yield scratch
            move_into_place(scratch, paths, overwrite)
        discard_drafts(paths[0])
    finally:
        with suppress(OSError):  # another attempt may still be using it
            drafts.rmdir()


def move_into_place(scratch: Path, paths: list[Path], overwrite: bool) -> None:
    written = set(scratch.iterdir())
    for draft in filter(Path.is_file, written):
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
    check_writable(paths, overwrite)  # another process may have been quicker
    if len(paths) > 1:
        paths[-1].unlink(missing_ok=True)
    for path in paths:
        if path.is_dir():  # a store cannot be replaced in one step; it goes with the scratch
            os.replace(path, tempfile.mkdtemp(dir=scratch) + "/old")
        if scratch / path.name in written:
            os.replace(scratch / path.name, path)
        else:
            path.unlink(missing_ok=True)
