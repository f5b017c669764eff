"""`lensolve psf`: the PSF that a run would use, in a file and in a picture."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from .. import io
from ..api import find_psf
from ..io.dataset import with_labels
from ..io.formats import check_layout, format_name, output_format
from ..io.paths import beside
from ..io.results import to_json
from ..io.staging import check_writable, staged
from ..io.units import MICROMETRE
from ..posterior.summary import summarise
from ..psf.unknown import UnknownPsf
from .data import read_beside
from .inputs import command_notes, each_given
from .job import Job, load_job
from .planning import check_inputs_are_spared
from .psf_argument import is_file, psf_argument
from .reports import PICTURES, check_not_data, save_figure
lazy from ..plots import psf_page


def make_psf(
    data: str | None, output: Path, settings: dict[str, Any], overwrite: bool, as_json: bool
) -> None:
    if settings["psf_varies"] or settings["psf_at"]:
        raise ValueError("a file holds one PSF for a frame; give one that varies to run itself")
    is_picture = output.suffix.lower() in PICTURES
    files = [output] if is_picture else [output, beside(output, ".report", ".png")]
    writer = None if is_picture else output_format(output)
    check_inputs_are_spared(map(Path, command_notes(data, settings)["inputs"]), files)
    check_not_data(files[-1], "-o")
    check_writable(files, overwrite)

    job = load_job(data, settings) if data else _without_data(settings)
    values, records = find_psf(job.data.values, job.psf, **job.keywords)
    layout, axes = _laid_out(np.float32(values), job, settings["voxel"])
    if writer and format_name(output) == "text" and values.ndim > 1:
        raise ValueError(f"{output}: a table holds only a line; use .fits, .tif or .npy")
    with staged(files, overwrite) as scratch:
        if writer:
            check_layout(output, layout)
            writer.write(scratch / output.name, {"estimate": layout.values}, layout)
        page = psf_page(replace(layout, header=job.data.header), axes)
        save_figure(page, scratch / files[-1].name)
    if as_json:
        click.echo(to_json({"psfs": records, "files": list(map(str, files))}), nl=False)
    else:
        lines = [summarise({"psf": record}) for record in records]
        click.echo("\n".join([*lines, f"{'Written':12}{', '.join(map(str, files))}"]))


def _without_data(settings: dict[str, Any]) -> Job:
    """A job on a blank frame, with the axes that the PSF's own file or numbers imply."""
    first, *others = each_given(settings["psf"])
    if others:
        raise ValueError("without DATA, give one PSF")
    if is_file(first):
        own = read_beside(first, 1)
        blank = replace(own, values=np.broadcast_to(0.0, own.values.shape), path=None)
        settings = settings | {"ignore_steps": True}  # it keeps its own step, and says so
    else:
        numbers = first.count(",") + 1 if first.lower().startswith("gaussian:") else 1
        ndim = len(settings["voxel"] or ()) or max(numbers, 2)
        blank = io.Dataset.plain(np.zeros((1,) * ndim))
    psf = psf_argument(settings, blank, blank.blurred_axes)
    if isinstance(psf, UnknownPsf):
        raise ValueError(f"{first} is estimated from data, so name their file after it")
    keywords = {"axes": blank.blurred_axes, "origin": settings["origin"]}
    if settings["psf_oversampling"]:  # the file's own steps no longer hold
        blank = replace(blank, header=None, axes=tuple(io.Axis(axis.label) for axis in blank.axes))
    return Job(blank, blank.blurred_axes, psf, keywords, None)


def _laid_out(values: Any, job: Job, voxel: Any) -> tuple[io.Dataset, tuple[int, ...]]:
    """The PSF with the data's steps, and its blurred axes."""
    source = job.data
    kept = job.axes if values.ndim == len(job.axes) else tuple(range(values.ndim))
    axes = {i: replace(source.axes[i], positions=None) for i in kept}
    for i, side in zip(job.axes, voxel or (), strict=False):
        axes[i] = replace(axes[i], step=side, unit=MICROMETRE)
    if values.ndim == 1 and (line := axes[kept[0]]).step:
        offsets = np.arange(len(values)) - len(values) // 2
        axes[kept[0]] = replace(line, positions=offsets * line.step)
    blurred = tuple(kept.index(axis) for axis in job.axes)
    header = None if source.path or voxel else source.header  # a PSF's own, with its cards
    layout = io.Dataset(values, tuple(axes.values()), header=header).with_channels(source.channels)
    return with_labels(layout, blurred), blurred
