"""The options that describe a problem, shared by `run`, `inspect` and `psf`."""

from collections.abc import Callable
from typing import Any

import click

#: The class in `lensolve.noise` behind each name, and the options that it takes.
NOISE_LAWS = {
    "gaussian": ("Gaussian", ("sigma",)),
    "poisson": ("Poisson", ("gain", "offset")),
    "poisson-gaussian": ("PoissonGaussian", ("read_noise", "gain", "offset")),
    "high-count": ("HighCount", ()),
    "log-normal": ("LogNormal", ("sigma",)),
}
NOISE_PARAMETERS = ("sigma", "gain", "read_noise", "offset")
#: Options that give Gaussian errors in another form than `--sigma`.
ERROR_OPTIONS = ("variance", "weight", "relative_weight")
NOISE_OPTIONS = (*ERROR_OPTIONS, *NOISE_PARAMETERS)
PRIORS = {
    "smoothness": "Smoothness",
    "edges": "Edges",
    "points": "Points",
    "hierarchical": "Hierarchical",
    "learned": "Learned",
}
PSF_SHAPES = (
    "gaussian:SIGMA[,SIGMA...], moffat:FWHM[,BETA], airy:RADIUS, disk:RADIUS or motion:LENGTH,ANGLE"
)
#: The options that each microscope takes, beside those of them all.
MICROSCOPES = {"widefield": (), "confocal": ("excitation", "pinhole"), "light-sheet": ("sheet",)}
OPTICS = ("na", "wavelength", "immersion", "sample_index", "depth")
ORIGINS = ("center", "peak", "centroid")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _parser(expected: str, parse: Callable[[str], Any]) -> Callable[..., Any]:
    def callback(context: click.Context, option: click.Parameter, text: str | None) -> Any:
        try:
            return None if text is None else parse(text.strip().lower())
        except ValueError:
            raise click.BadParameter(f"{text!r} is not {expected}") from None

    return callback


def _indices(text: str) -> tuple[int, ...]:
    return tuple(int(index) for index in text.split(","))


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(float(number) for number in text.split(","))


def _origin(text: str) -> str | tuple[int, ...]:
    text = text.replace("centre", "center")
    return text if text in ORIGINS else _indices(text)


def _axes(text: str) -> str | tuple[int, ...]:
    letters = text.replace(",", "")
    return letters.upper() if letters.isalpha() else _indices(text)


def _bounds(text: str) -> tuple[float | None, float | None]:
    if text == "none":
        return None, None
    low, high = (None if end.strip() in ("", "none") else float(end) for end in text.split(","))
    return low, high


def _ranges(text: str) -> tuple[tuple[int | None, int | None], ...]:
    ends = [
        [int(end) if end.strip() else None for end in one.split(":")] for one in text.split(",")
    ]
    return tuple((start, stop) for start, stop in ends)


def _saturation(text: str) -> float:
    return float("inf" if text == "none" else text)


def _prior(text: str) -> tuple[str, tuple[float | str, ...]]:
    name, _, detail = text.partition(":")
    if name not in PRIORS or (detail and name not in ("smoothness", "learned")):
        raise ValueError(text)
    return name, (detail if name == "learned" else float(detail),) if detail else ()


_PLACE = _parser("a number for each blurred axis", _numbers)
_PRIOR_NAMES = "smoothness[:SCALE], edges, points, hierarchical or learned[:FILE]"
_PROBLEM = (
    click.option(
        "--psf",
        multiple=True,
        metavar="FILE|KIND",
        callback=lambda _, __, specs: specs if len(specs) > 1 else next(iter(specs), None),
        help="Once; or for each channel, --psf-at or file of --joint. The kinds are listed below.",
    ),
    click.option(
        "--psf-at",
        multiple=True,
        metavar="WHERE",
        callback=lambda c, o, texts: tuple(_PLACE(c, o, text) for text in texts) or None,
        help="Where each --psf holds, if it varies: indices as 0,512, or an axis column's value.",
    ),
    click.option(
        "--psf-varies",
        is_flag=True,
        default=None,
        help="Let that of stars or beads change over the frame, or widefield with the depth.",
    ),
    click.option(
        "--refine", is_flag=True, default=None, help="Correct the given PSF from the data."
    ),
    click.option(
        "--psf-oversampling",
        metavar="FACTOR",
        callback=_parser("a number, or one for each axis", _numbers),
        help="The PSF's samples to each of the data's. Default: from the files.",
    ),
    click.option("--na", type=float, help="The objective's numerical aperture."),
    click.option(
        "--wavelength",
        metavar="UM",
        callback=_parser("a number, or one for each channel", _numbers),
        help="Of the emission, in micrometres; or one for each channel, as 0.46,0.52.",
    ),
    click.option("--immersion", metavar="INDEX", help="Or air, water, silicone, glycerol, oil."),
    click.option(
        "--voxel",
        metavar="Z,Y,X",
        callback=_parser("two or three sides, as 0.3,0.1,0.1", _numbers),
        help="Its sides in micrometres. Default for these four: from the data's file.",
    ),
    click.option("--sample-index", type=float, metavar="INDEX", help="Default: the immersion's."),
    click.option("--depth", type=float, metavar="UM", help="Into the sample. Default: 0."),
    click.option(
        "--excitation",
        metavar="UM",
        callback=_parser("a number, or one for each channel", _numbers),
        help="The laser's wavelength, for confocal.",
    ),
    click.option("--pinhole", type=float, metavar="AIRY", help="Its diameter. Default: 1."),
    click.option("--sheet", type=float, metavar="UM", help="The full thickness of a light sheet."),
    click.option("--bead-size", type=float, metavar="UM", help="The beads' diameter."),
    click.option(
        "--origin",
        metavar="WHERE",
        callback=_parser(f"{', '.join(ORIGINS)} or an index such as 12,12", _origin),
        help="The PSF sample that means no shift: center (default), peak, centroid or an index.",
    ),
    click.option(
        "--axes",
        metavar="AXES",
        callback=_parser("a list of axes such as 1,2 or YX", _axes),
        help="The blurred axes, as 1,2 or YX. Default: all but the file's channels and time.",
    ),
    click.option(
        "--oversample",
        metavar="FACTOR",
        callback=_parser("a whole number, or one for each axis", _indices),
        help="The estimate's samples to each of the data's. Default: 1.",
    ),
    click.option(
        "--boundary",
        type=click.Choice(("open", "zero", "periodic", "reflect"), case_sensitive=False),
        metavar="NAME",
        help="The scene beyond the frame: open (default), zero, periodic or reflect.",
    ),
    click.option(
        "--noise",
        type=click.Choice(tuple(NOISE_LAWS), case_sensitive=False),
        metavar="LAW",
        help=f"{', '.join(NOISE_LAWS)}. Default: from the next options, or from the data.",
    ),
    click.option("--sigma", metavar="VALUE", help="The deviation of the noise."),
    click.option("--variance", metavar="VALUE", help="Its variance, in place of --sigma."),
    click.option("--weight", metavar="VALUE", help="Its inverse variance; 0 masks a sample."),
    click.option(
        "--relative-weight",
        metavar="FILE",
        help="Exposure times, or weights of the sky alone; the data give the level of the noise.",
    ),
    click.option("--gain", metavar="VALUE", help="Photons per data unit."),
    click.option("--read-noise", metavar="VALUE", help="In photons."),
    click.option("--offset", metavar="VALUE", help="A noiseless pedestal, in data units."),
    click.option("--background", metavar="VALUE", help="Expected signal that is not the scene's."),
    click.option("--exposure", metavar="VALUE", help="Multiplies the blurred scene."),
    click.option("--mask", metavar="FILE", help="Non-zero where a sample is bad."),
    click.option(
        "--valid",
        metavar="START:STOP",
        callback=_parser("a range of indices such as 200:3900, or one for each axis", _ranges),
        help="Mask all but these indices, counted from 0; one range for each blurred axis.",
    ),
    click.option(
        "--saturation",
        metavar="LEVEL",
        callback=_parser("a number or none", _saturation),
        help="Readings from here up mean 'at least this'; or none. Default: where they pile up.",
    ),
    click.option(
        "--prior",
        metavar="NAME",
        callback=_parser(_PRIOR_NAMES, _prior),
        help=f"{_PRIOR_NAMES}. Default: chosen from the data.",
    ),
    click.option(
        "--sources",
        metavar="FILE",
        help="Starting positions of point sources: array indices, or a NAME.sources.csv.",
    ),
    click.option("--no-sources", is_flag=True, default=None, help="Look for no point sources."),
    click.option("--sharpness", type=float, help="Above 0 is sharper, below 0 smoother."),
    click.option(
        "--bounds",
        metavar="LOW,HIGH",
        callback=_parser("LOW,HIGH or none", _bounds),
        help="Limits of the estimate, such as 0,255 or 0,none; or none.",
    ),
    click.option("--rtol", type=float, help="The relative accuracy of the solve."),
    click.option(
        "--pool/--no-pool",
        default=None,
        help="Estimate one noise law and prior for all frames. Default: each its own.",
    ),
    click.option("--memory", metavar="SIZE", help="As in 2GB; what needs more goes in tiles."),
    click.option(
        "--workers",
        type=click.IntRange(1),
        metavar="N",
        help="Processes for several files, or threads for one. Default: one process, all threads.",
    ),
    click.option("--rng", "--seed", type=click.IntRange(0), metavar="SEED", help="A random seed."),
    click.option("--hdu", metavar="NUMBER|NAME", help="The HDU of FITS data."),
    click.option(
        "--columns", metavar="X,Y[,SIGMA]", help="Columns of text data, by name or from 1."
    ),
    click.option(
        "--ignore-planes",
        is_flag=True,
        default=None,
        help="Do not use the error and quality extensions of FITS data.",
    ),
    click.option(
        "--ignore-steps", is_flag=True, help="Disregard the steps and axes that files give."
    ),
)


def problem_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_PROBLEM):
        command = option(command)
    return command
