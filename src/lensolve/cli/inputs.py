"""The files that a command reads, and stamps that show whether they have changed."""

import hashlib
import os
import re
from pathlib import Path
from typing import Any

from ..io.formats import input_files
from ..io.paths import is_store
from .options import NOISE_OPTIONS

#: Options that may name a file.
FILE_OPTIONS = (
    "joint",
    "psf",
    "mask",
    "background",
    "exposure",
    "sources",
    "regions",
    *NOISE_OPTIONS,
)


def split_part(spec: str) -> tuple[Path, str | None]:
    """FILE[PART] as a path and a part, unless a file has that very name."""
    match = re.fullmatch(r"(.+)\[([^\[\]]+)\]", spec)
    if match is None or Path(spec).exists():
        return Path(spec), None
    return Path(match[1]), match[2]


def each_given(value: str | tuple[str, ...] | None) -> tuple[str, ...]:
    """Of an option that may be given more than once."""
    return (value,) if isinstance(value, str) else value or ()


def command_notes(spec: str | None, settings: dict[str, Any]) -> dict[str, Any]:
    """All that decides the result: the options, and a stamp of each file read."""
    given = {k: v for k, v in settings.items() if v is not None and k != "workers"}
    specs = [spec, *(one for name in FILE_OPTIONS for one in each_given(given.get(name)))]
    specs += [one for one in given.get("prior", ("", ()))[1] if isinstance(one, str)]
    named = [split_part(name)[0] for name in filter(None, specs)]
    paths = [file for path in filter(os.path.exists, named) for file in input_files(path)]
    stamps = {str(path): _stamp(path) for path in filter(os.path.exists, paths)}
    return {"command": {"data": spec, **given}, "inputs": stamps}


def _stamp(path: Path) -> list[int] | str:
    """A file's size and time; for a store, a digest of those of every file in it."""
    if not is_store(path):
        stat = path.stat()
        return [stat.st_size, stat.st_mtime_ns]
    # Rewriting a chunk changes neither the size nor the time of the store's own folder.
    digest = hashlib.sha256()
    for folder, folders, names in os.walk(path, followlinks=True):
        folders.sort()
        for file in filter(Path.exists, (Path(folder, name) for name in sorted(names))):
            digest.update(repr((file.relative_to(path).as_posix(), _stamp(file))).encode())
    return digest.hexdigest()
