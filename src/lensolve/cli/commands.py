"""The commands, their options and their help."""

import sys
from pathlib import Path
from typing import Any

import click

from .. import __version__
from .options import PSF_SHAPES, problem_options
lazy from ..api import inspect as assess
lazy from ..io.results import to_json
lazy from .demo import run_demo
lazy from .dispatch import run_all
lazy from .inputs import command_notes
lazy from .job import load_job
lazy from .planning import plan
lazy from .psf_command import make_psf

_VALUES = """A VALUE is a number or a file with a value for each sample; --sigma, --gain,
--read-noise and --offset also take auto, to be estimated. FILE[PART] picks an HDU, a TIFF series
or columns from any file."""
_PSFS = f"""--psf takes a file, which is resampled if it has another step; a shape in pixels,
{PSF_SHAPES}; the name of a shape alone, or with auto for a number, to have that estimated;
widefield, confocal or light-sheet, from the optics, or optics for whichever the file names; stars
or beads, for those in the data; or blind."""

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
_overwrite_option = click.option("--overwrite", is_flag=True, help="Replace existing outputs.")


@click.group(
    invoke_without_command=True,
    context_settings={"help_option_names": ("-h", "--help"), "max_content_width": 100},
    epilog="""\b
Examples:
  lensolve demo
  lensolve inspect image.fits --psf psf.fits
  lensolve run image.fits --psf psf.fits -o sharp.fits --report
  lensolve run stack.tif --psf gaussian:2.5,1.2,1.2 -o sharp.tif""",
)
@click.version_option(__version__, message="%(prog)s %(version)s")
@click.pass_context
def lensolve(context: click.Context) -> None:
    """Deconvolve spectra, images and stacks, with error bars."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


@lensolve.command(
    epilog=f"""{_PSFS}

{_VALUES}

\b
Examples:
  lensolve run image.fits --psf psf.fits -o sharp.fits --report
  lensolve run stack.tif --psf gaussian:2.5,1.2,1.2 -o sharp.tif
  lensolve run cells.nd2 --psf widefield -o sharp.ome.tif
  lensolve run field.fits --psf stars -o sharp.fits
  lensolve run ccd.fits --psf moffat:3.1 --gain 4.7 --read-noise 4.3 -o sharp.fits
  lensolve run decay*.txt --psf irf.txt --origin peak --noise poisson -o results/
  lensolve run dither*.fits --psf stars --joint --oversample 2 -o sharp.fits
  lensolve run night/*.fits --psf psf.fits --workers 8 -o results/
  lensolve run mosaic.zarr --psf psf.fits --scheduler tcp://HOST:8786 -o sharp.zarr"""
)
@click.argument("data", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT",
    help="A .fits, .tif, .ome.tif, .npy, .csv, .zarr or .ome.zarr; or a folder, for many inputs.",
)
@problem_options
@click.option("--joint", is_flag=True, help="Fit one scene to all DATA, on the grid of the first.")
@click.option("--align", is_flag=True, default=None, help="Find their shifts from the data.")
@click.option("--format", "suffix", metavar="SUFFIX", help="In a folder. Default: like each input.")
@click.option("--std/--no-std", default=True, help="Compute the error map (default), or skip it.")
@click.option(
    "--uint16", is_flag=True, default=None, help="Write a TIFF as scaled 16-bit integers."
)
@click.option(
    "--ome-version",
    type=click.Choice(("0.4", "0.5")),
    help="Of an .ome.zarr output. Default: the input's, or 0.5.",
)
@click.option(
    "--regions",
    metavar="LABELS",
    help="Sum the estimate over each region of this label image, in NAME.regions.csv.",
)
@click.option(
    "--report",
    is_flag=False,
    flag_value="",
    metavar="[FILE]",
    help="Draw a page of pictures, in NAME.report.png or in a .png, .pdf or .svg FILE.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address.")
@click.option("--progress/--no-progress", default=None, help="Default: on, on a terminal.")
@_overwrite_option
@_json_option
def run(
    data: tuple[str, ...],
    output: str,
    suffix: str | None,
    report: str | None,
    progress: bool | None,
    scheduler: str | None,
    overwrite: bool,
    as_json: bool,
    **settings: Any,
) -> int:
    """Restore each DATA file, and write the result with its errors.

    Any point sources are listed in NAME.sources.csv, and the scene without them is written too.

    To resume a run into a folder or a .zarr store that was cut short, give the same command again.
    """
    _require_psf(settings)
    progress = sys.stderr.isatty() if progress is None else progress
    if settings["align"] and not settings["joint"]:
        raise click.UsageError("--align applies only with --joint")
    data, others = (data[:1], data[1:]) if settings["joint"] else (data, ())
    settings["joint"] = others or None
    tasks = plan(data, output, suffix, report, settings, overwrite, progress)
    return run_all(tasks, scheduler, as_json)


@lensolve.command(
    epilog=f"""{_PSFS}

{_VALUES}

\b
Examples:
  lensolve inspect image.fits --psf psf.fits
  lensolve inspect decay.txt --psf irf.txt --origin peak --json"""
)
@click.argument("data")
@problem_options
@_json_option
def inspect(data: str, as_json: bool, **settings: Any) -> None:
    """Say what would be assumed about DATA, without solving."""
    _require_psf(settings)
    job = load_job(data, settings)
    found = assess(job.data.values, job.psf, **job.keywords)
    if as_json:
        click.echo(to_json(found.record() | command_notes(data, settings) | job.notes()), nl=False)
    else:
        click.echo(f"{job.describe()}\n{found.summary()}")


@lensolve.command(
    epilog=f"""{_PSFS}

\b
Examples:
  lensolve psf widefield --na 1.4 --wavelength 0.52 --immersion oil --voxel 0.3,0.1,0.1 -o psf.tif
  lensolve psf beads beads.tif --bead-size 0.1 -o psf.tif
  lensolve psf moffat field.fits -o psf.fits
  lensolve psf raw_psf.tif --origin peak -o psf.png"""
)
@click.argument("words", nargs=-1, metavar="KIND [DATA]")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A .fits, .tif, .npy or .csv file, with NAME.report.png beside it; or just a picture.",
)
@problem_options
@_overwrite_option
@_json_option
def psf(
    words: tuple[str, ...], output: Path, overwrite: bool, as_json: bool, **settings: Any
) -> None:
    """Make the PSF that `run` would use on DATA, write it and draw it.

    KIND is whatever --psf takes, and may be given that way too.
    """
    if words and settings["psf"] is None:
        settings["psf"], words = words[0], words[1:]
    _require_psf(settings)
    if len(words) > 1:
        raise click.UsageError("give one DATA file, or none")
    make_psf(next(iter(words), None), output, settings, overwrite, as_json)


def _require_psf(settings: dict[str, Any]) -> None:
    if settings["psf"] is None:
        raise click.UsageError(
            "Missing option '--psf': a file, a shape such as moffat, widefield, stars or blind."
        )


@lensolve.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The picture. Default: lensolve-demo.png, numbered if that exists.",
)
@_overwrite_option
@_json_option
def demo(output: Path | None, overwrite: bool, as_json: bool) -> None:
    """Simulate a scene, restore it, and draw the result."""
    run_demo(output, overwrite, as_json)
