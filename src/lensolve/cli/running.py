"""One task of `lensolve run`, from its files to those of its result."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import lensolve as ls

from .. import io
from ..io.dataset import with_labels
from ..io.formats import check_layout
from ..io.results import check_depth
from .job import Job
from .joint import load_jobs
from .messages import REFUSALS
from .reports import save_report
from .task import Outcome, Task, status_of
lazy from ..batches.memory import check_room  # loads SciPy, as the solve will
lazy from ..deconvolution.request import is_lazy
lazy from ..posterior.summary import summarise

#: Beside the error map: the data, the estimate, its extended light, the fit and the residuals.
_ARRAYS_HELD = 5
_BYTES_TO_SUM = 48  # for each sample, while regions are numbered


def restore(task: Task) -> Outcome:
    """Read, solve and write. A refusal is an outcome, so that it stops no other task."""
    try:
        task = task.cleared()
        job = load_jobs(task.data, task.settings)
        _check_output(task, job)
        if is_lazy(job.data.values) and not (task.goes_by_tiles or job.observations):
            job = replace(job, data=replace(job.data, values=np.asarray(job.data.values)))
        result = ls.deconvolve(*job.arguments, progress=task.progress, **job.keywords)
        files, record, summary = _save(task, job, result)
    except REFUSALS as error:
        return refused(task, error)
    text = f"{job.describe()}\n{summary}"
    notes = task.notes | job.notes()
    return Outcome(task.data, status_of(record), text, tuple(map(str, files)), record | notes)


def refused(task: Task, error: Exception) -> Outcome:
    return Outcome(task.data, "failed", str(error) or type(error).__name__)


def _check_output(task: Task, job: Job) -> None:
    """Refuse, before a store is read or anything solved, a result that could not be written."""
    check_layout(task.output, with_labels(job.data, job.axes))
    check_depth(task.output, task.settings["uint16"])
    if task.goes_by_tiles and task.report:
        raise ValueError("--report needs the whole result in memory; leave it out for Zarr")
    if job.regions is not None:
        check_room(job.regions.size * _BYTES_TO_SUM, "--regions", "Leave it out, or crop the data")
    if is_lazy(job.data.values) and not task.goes_by_tiles:
        values = job.data.values
        size = values.size * np.promote_types(values.dtype, np.float32).itemsize
        check_room(
            size * (_ARRAYS_HELD + task.settings["std"]),
            f"the result of {task.data} as {task.output.name}",
            "Write it to a .zarr store, which goes tile by tile, or pick a part as in FILE[PART]",
        )


def _save(task: Task, job: Job, result: Any) -> tuple[list[Path], dict[str, Any], str]:
    """Write the result, and return its files, its record and its summary."""
    with_std = task.settings["std"]
    contents = with_std, task.notes | job.notes(), job.regions
    if task.goes_by_tiles:
        files, record = result.solved.store(task.output, task.overwrite, job.data, *contents)
        return files, record, summarise(record)
    files = io.save_result(
        result, task.output, job.data, task.overwrite, *contents, bool(task.settings["uint16"])
    )
    if task.report:
        save_report(result, task.report, job.data, task.overwrite, with_std)
        files.append(task.report)
    return files, result.record(), result.summary()
