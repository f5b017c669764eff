"""The tasks of `lensolve run`, checked against each other before any work."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..io.formats import output_suffix
from ..io.paths import beside, is_store, partial_folder, split_name
from .inputs import command_notes, split_part
from .reports import check_not_data, check_picture_name
from .task import Task


def plan(
    data: tuple[str, ...],
    output: str,
    suffix: str | None,
    report: str | None,
    settings: dict[str, Any],
    overwrite: bool,
    progress: bool,
) -> list[Task]:
    outputs = _outputs([split_part(spec)[0] for spec in data], output, suffix)
    if report:
        check_picture_name(Path(report))
        check_not_data(Path(report))
        if len(data) > 1:
            raise ValueError("each input gets a report of its own: give --report no FILE")
    resumes = outputs != [Path(output)]
    tasks = []
    for spec, path in zip(data, outputs, strict=True):
        picture = None if report is None else Path(report or beside(path, ".report", ".png"))
        notes = command_notes(spec, settings)
        tasks.append(Task(spec, path, picture, settings, overwrite, progress, notes, resumes))
    written = [(task, path) for task in tasks for path in _written_by(task)]
    inputs = {Path(name) for task in tasks for name in task.notes["inputs"]}
    check_inputs_are_spared(inputs, [path for _, path in written])
    _check_outputs_differ(written)
    return tasks


def _outputs(sources: list[Path], output: str, suffix: str | None) -> list[Path]:
    target = Path(output)
    is_folder = target.is_dir() or output.endswith(("/", os.sep))
    is_folder &= target.suffix.lower() != ".zarr"
    if not is_folder and len(sources) > 1 and target.suffix:
        raise ValueError(f"for {len(sources)} inputs, -o names a folder, as in -o {target.stem}/")
    if is_folder or len(sources) > 1:
        suffixes = [f".{suffix.lstrip('.')}" if suffix else output_suffix(s) for s in sources]
        stems = [split_name(source)[0] for source in sources]
        return [target / (stem + end) for stem, end in zip(stems, suffixes, strict=True)]
    if suffix:
        raise ValueError(f"--format is for a folder; the suffix of {target} picks its format")
    return [target]


def _written_by(task: Task) -> list[Path]:
    try:
        files = task.files()
    except ModuleNotFoundError:  # this task alone will fail, for want of its format's library
        files = [task.output]
    return [*files, partial_folder(task.output)] if task.goes_by_tiles else files


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of one file: through links, or in another case."""
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_dev, stat.st_ino


def check_inputs_are_spared(inputs: Iterable[Path], outputs: list[Path]) -> None:
    """A store is a folder, so an output may also hold an input, or lie inside one."""
    files = {_identity(path): path for path in inputs}
    holders = {_identity(up): path for path in files.values() for up in path.resolve().parents}
    stores = {key: path for key, path in files.items() if is_store(path)}
    for output in outputs:
        key = _identity(output)
        around = [stores[up] for up in map(_identity, output.resolve().parents) if up in stores]
        if key and key in files:
            cause = "is an input and is never replaced"
        elif key and key in holders:
            cause = f"holds the input {holders[key]}, which is never replaced"
        elif around:
            cause = f"lies inside the input {around[0]}, which is never changed"
        else:
            continue
        raise FileExistsError(f"{output} {cause}; choose another name")


def _check_outputs_differ(written: list[tuple[Task, Path]]) -> None:
    writers: dict[str, Task] = {}
    for task, path in written:
        name = str(path.resolve()).casefold()  # Windows and macOS ignore case
        if writers.get(name) is task:
            raise ValueError(f"{path} cannot hold both the report and the result")
        if name in writers:
            raise ValueError(
                f"{writers[name].data} and {task.data} would both be written to {path}; restore "
                "them to separate folders, or rename one"
            )
        writers[name] = task
