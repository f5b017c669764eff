"""`lensolve demo`: a simulated scene, blurred, counted and restored."""

from itertools import count
from pathlib import Path

import click
import numpy as np

import lensolve as ls

from .._typing import Array
from ..io import Dataset
from ..io.results import to_json
from ..io.staging import check_writable
from .reports import check_picture_name, save_report


def cells(size: int, rng: np.random.Generator) -> Array:
    """Photons from a few cells, each with a bright membrane and vesicles, on a faint glow."""
    y, x = np.indices((size, size)) / size
    scene = np.full((size, size), 20.0)
    for row, column, radius in (
        (0.3, 0.28, 0.2),
        (0.7, 0.64, 0.25),
        (0.18, 0.8, 0.13),
        (0.9, 0.1, 0.17),
    ):
        distance = np.hypot(y - row, x - column)
        scene += 120 * (distance < radius) + 700 * np.exp(-(((distance - radius) * size) ** 2) / 3)
        for dy, dx in rng.uniform(-0.6 * radius, 0.6 * radius, (int(60 * radius), 2)):
            scene += 900 * np.exp(-((np.hypot(y - row - dy, x - column - dx) * size) ** 2) / 5)
    return scene


def run_demo(output: Path | None, overwrite: bool, as_json: bool) -> None:
    if output is None:
        names = (Path(f"lensolve-demo{f'-{n}' if n > 1 else ''}.png") for n in count(1))
        output = next(name for name in names if overwrite or not name.exists())
    check_picture_name(output)
    check_writable([output], overwrite)

    rng = np.random.default_rng(0)
    scene = cells(192, rng)
    psf = ls.psf.gaussian((2.2, 2.2))
    frame = np.s_[16:-16, 16:-16]  # the scene runs on past the frame, as real ones do
    blurred = ls.Convolution(psf, scene.shape).apply(scene)[frame]
    counts = rng.poisson(blurred).astype(np.float32)

    result = ls.deconvolve(counts, psf)
    save_report(result, output, Dataset.plain(counts, unit="photons"), overwrite)
    before, after = (np.sqrt(np.mean((x - scene[frame]) ** 2)) for x in (counts, result.estimate))
    if as_json:
        errors = {"rms_error": {"data": before, "estimate": after}, "files": [str(output)]}
        click.echo(to_json(result.record() | errors), nl=False)
    else:
        click.echo(result.summary())
        click.echo(f"RMS error against the true scene: {before:.1f} before, {after:.1f} after")
        click.echo(f"Wrote {output}")
