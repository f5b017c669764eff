"""`lensolve run`: one task for each input, from its files to those of its result."""

import glob
import json
import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import lensolve as ls

from .. import io
from ..io.dataset import Dataset, Restoration, with_labels
from ..io.formats import format_name, output_format, output_suffix
from ..io.paths import beside, check_writable, split_name, staged
from ..io.results import output_files, record_path, to_json
from .job import FILE_OPTIONS, Job, command_notes, load_job, split_part
from .messages import REFUSALS

_PICTURES = (".png", ".pdf", ".svg")


@dataclass(frozen=True)
class Task:
    """All that is needed to restore one input, in any process."""

    data: str
    output: Path
    report: Path | None
    settings: dict[str, Any]
    overwrite: bool
    progress: bool
    #: The files that the whole run reads, which no task may write.
    inputs: frozenset[Path]
    #: What the stored record says of how the task was asked for, which also identifies it.
    notes: dict[str, Any]
    #: Whether a result of the same task is taken as it is, as in a folder of them.
    resumes: bool

    @property
    def is_store(self) -> bool:
        return format_name(split_part(self.data)[0]) == "zarr"

    def finished(self) -> "Outcome | None":
        """The outcome, if an earlier run got this far. A record is written after its arrays."""
        files = [self.output, *filter(None, [self.report]), record_path(self.output)]
        if not self.resumes or self.overwrite or not all(map(Path.exists, files)):
            return None
        record = self.own_record(files[-1])
        return record and Outcome(self.data, "already done", "", tuple(map(str, files)), record)

    def own_record(self, path: Path) -> Any:
        """The record at `path` if it comes of this command on these files, else None."""
        try:
            record = json.loads(path.read_bytes())
            notes = json.loads(to_json(self.notes))
            return record if all(record[key] == notes[key] for key in notes) else None
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def was_cut_short(self) -> bool:
        """Whether files in the way are its own, from a run that was killed among them."""
        record = record_path(self.output)
        if not (self.resumes and self.output.exists()):
            return False
        drafts = record.parent.glob(f".lensolve-*/{glob.escape(record.name)}")
        if record.exists():
            return bool(self.report and not self.report.exists() and self.own_record(record))
        return any(map(self.own_record, drafts))

    def portable(self) -> "Task":
        """The same for a process in another working folder."""
        files = {k: _absolute(self.settings[k]) for k in FILE_OPTIONS if self.settings[k]}
        return replace(
            self,
            data=_absolute(self.data),
            output=self.output.absolute(),
            report=self.report and self.report.absolute(),
            settings=self.settings | files,
        )

    def localised(self, outcome: "Outcome") -> "Outcome":
        """The outcome of its `portable` twin, with files named as the user named them."""
        here = os.path.join(Path.cwd(), "") if not self.output.is_absolute() else ""
        files = tuple(file.removeprefix(here) for file in outcome.files)
        text = outcome.text.replace(_absolute(self.data), self.data)
        return replace(outcome, data=self.data, text=text, files=files)


def _absolute(spec: str) -> str:
    return os.path.join(Path.cwd(), spec) if split_part(spec)[0].exists() else spec


@dataclass(frozen=True)
class Outcome:
    data: str
    #: "done", "already done", "not converged", "partly failed" (some frames) or "failed".
    status: str
    #: The summary, or the error.
    text: str
    files: tuple[str, ...] = ()
    record: dict[str, Any] | None = None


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
        if len(data) > 1:
            raise ValueError("each input gets a report of its own: give --report no FILE")
    named = [*data, *(settings[name] for name in FILE_OPTIONS if settings[name])]
    inputs = frozenset(split_part(spec)[0].resolve() for spec in named)
    reports = [
        None if report is None else Path(report or beside(path, ".report", ".png"))
        for path in outputs
    ]
    resumes = outputs != [Path(output)]
    return [
        Task(
            spec,
            path,
            picture,
            settings,
            overwrite,
            progress,
            inputs,
            command_notes(spec, settings),
            resumes,
        )
        for spec, path, picture in zip(data, outputs, reports, strict=True)
    ]


def _outputs(sources: list[Path], output: str, suffix: str | None) -> list[Path]:
    target = Path(output)
    is_folder = target.is_dir() or output.endswith(("/", os.sep))
    is_folder &= target.suffix.lower() != ".zarr"
    if not is_folder and len(sources) > 1 and target.suffix:
        raise ValueError(f"for {len(sources)} inputs, -o names a folder, as in -o {target.stem}/")
    if is_folder or len(sources) > 1:
        stems = [split_name(source)[0] for source in sources]
        stem, count = Counter(stem.casefold() for stem in stems).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{count} inputs are called {stem}; restore them to separate folders")
        suffixes = [f".{suffix.lstrip('.')}" if suffix else output_suffix(s) for s in sources]
        outputs = [target / (stem + end) for stem, end in zip(stems, suffixes, strict=True)]
    elif suffix:
        raise ValueError(f"--format is for a folder; the suffix of {target} picks its format")
    else:
        outputs = [target]
    if suffix or outputs == [target]:
        output_format(outputs[0])  # one complaint about an unknown suffix, not one for each input
    return outputs


def restore(task: Task) -> Outcome:
    """Read, solve and write. A refusal is an outcome, so that it stops no other task."""
    try:
        task = replace(task, overwrite=task.overwrite or task.was_cut_short())
        job = load_job(task.data, task.settings)
        _check_files(task, job)
        result = ls.deconvolve(job.data.values, job.psf, progress=task.progress, **job.keywords)
        files, record, summary = _save(task, job, result)
    except REFUSALS as error:
        return Outcome(task.data, "failed", str(error) or type(error).__name__)
    status = "done" if record["solve"]["converged"] else "not converged"
    if record.get("batch", {}).get("errors"):
        status = "partly failed"
    text = f"{job.describe()}\n{summary}"
    return Outcome(task.data, status, text, tuple(map(str, files)), record | task.notes)


def _save(task: Task, job: Job, result: Any) -> tuple[list[Path], dict[str, Any], str]:
    """Write the result, and return its files, its record and its summary."""
    from ..posterior.summary import summarise  # loads SciPy, as the solve did

    with_std = task.settings["std"]
    if task.is_store and format_name(task.output) == "zarr":
        if task.report:
            raise ValueError("--report needs the whole result in memory; leave it out for Zarr")
        files, record = result.solved.store(
            task.output, task.overwrite, job.data, with_std, task.notes
        )
        return files, record, summarise(record)
    if task.is_store:
        result = result.solved.computed()
    files = io.save_result(result, task.output, job.data, task.overwrite, with_std, task.notes)
    if task.report:
        save_report(result, task.report, job.data, task.overwrite, with_std)
        files.append(task.report)
    return files, result.record(), result.summary()


def _check_files(task: Task, job: Job) -> None:
    """Refuse, before the solve, a task whose files could not be written after it."""
    files = output_files(task.output, with_labels(job.data, job.axes))
    record = files[-1]
    if task.report in files:
        raise ValueError(f"{task.report} cannot hold both the report and the result")
    files += [task.report] if task.report else []
    for path in files:
        if path.resolve() in task.inputs:
            raise FileExistsError(f"{path} is an input and is never replaced; choose another name")
    if task.own_record(record):  # the same result, wanted in another format
        files.remove(record)
    check_writable(files, task.overwrite)


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() not in _PICTURES:
        raise ValueError(f"{path}: a report is drawn as {', '.join(_PICTURES)}")


def save_report(
    result: Restoration, path: Path, source: Dataset | None, overwrite: bool, with_std: bool = True
) -> None:
    from ..plots import report

    with staged([path], overwrite) as scratch:
        report(result, source, with_std).savefig(scratch / path.name, dpi=110)
