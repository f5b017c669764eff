"""`lensolve run`: one task for each input, and an account of how each went."""

import json
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

import lensolve as ls

from .. import io
from ..io.dataset import Dataset, Restoration, with_labels
from ..io.formats import output_format, output_suffix
from ..io.paths import beside, check_writable, split_name, staged
from ..io.results import output_files, to_json
from .job import FILE_OPTIONS, Job, load_job, split_part
from .messages import REFUSALS, complain, one_line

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


@dataclass(frozen=True)
class Outcome:
    data: str
    #: "done", "not converged" or "failed".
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
    return [
        Task(spec, path, picture, settings, overwrite, progress, inputs)
        for spec, path, picture in zip(data, outputs, reports, strict=True)
    ]


def _outputs(sources: list[Path], output: str, suffix: str | None) -> list[Path]:
    target = Path(output)
    is_folder = target.is_dir() or output.endswith(("/", os.sep))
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
    with_std = task.settings["std"]
    try:
        job = load_job(task.data, task.settings)
        _check_files(task, job)
        result = ls.deconvolve(job.data.values, job.psf, progress=task.progress, **job.keywords)
        files = io.save_result(result, task.output, job.data, task.overwrite, with_std, job.notes)
        if task.report:
            save_report(result, task.report, job.data, task.overwrite, with_std)
            files.append(task.report)
    except REFUSALS as error:
        return Outcome(task.data, "failed", str(error) or type(error).__name__)
    return Outcome(
        task.data,
        "done" if result.converged else "not converged",
        f"{job.describe()}\n{result.summary()}",
        tuple(map(str, files)),
        result.record() | job.notes,
    )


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
    if _is_same_command(record, job):  # the same result, wanted in another format
        files.remove(record)
    check_writable(files, task.overwrite)


def _is_same_command(record: Path, job: Job) -> bool:
    try:
        return (
            json.loads(record.read_bytes())["command"] == json.loads(to_json(job.notes))["command"]
        )
    except (OSError, ValueError, LookupError, TypeError):
        return False


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() not in _PICTURES:
        raise ValueError(f"{path}: a report is drawn as {', '.join(_PICTURES)}")


def save_report(
    result: Restoration, path: Path, source: Dataset | None, overwrite: bool, with_std: bool = True
) -> None:
    from ..plots import report

    with staged([path], overwrite) as scratch:
        report(result, source, with_std).savefig(scratch / path.name, dpi=110)


def run_all(tasks: list[Task], as_json: bool) -> int:
    """Run the tasks and tell of them. Returns the exit status."""
    outcomes = []
    for number, task in enumerate(tasks, 1):
        if task.progress and len(tasks) > 1:
            click.echo(f"[{number}/{len(tasks)}] {task.data}", err=True)
        outcome = restore(task)
        outcomes.append(outcome)
        if outcome.status == "failed":
            is_clear = len(tasks) == 1 or task.data in outcome.text
            complain(outcome.text if is_clear else f"{task.data}: {outcome.text}")
        elif not as_json:
            click.echo(f"{outcome.text}\nWrote {', '.join(outcome.files)}")
            if len(tasks) > 1:
                click.echo()

    if as_json:
        accounts = [_account(outcome) for outcome in outcomes]
        click.echo(to_json(accounts if len(tasks) > 1 else accounts[0]), nl=False)
    elif len(tasks) > 1:
        width = max(len(outcome.data) for outcome in outcomes)
        for outcome in outcomes:
            written = outcome.files[0] if outcome.files else ""
            click.echo(f"{outcome.data:{width}}  {outcome.status:13}  {written}".rstrip())
    return int(any(outcome.status == "failed" for outcome in outcomes))


def _account(outcome: Outcome) -> dict[str, Any]:
    details = {"error": one_line(outcome.text)} if outcome.record is None else outcome.record
    return details | {"input": outcome.data, "status": outcome.status, "files": outcome.files}
