"""From `--psf` and the options that go with it to the PSF that `deconvolve` takes."""

from functools import partial
from typing import Any

import numpy as np

import lensolve as ls

from .. import io
from .._warnings import warn
from ..io.dataset import IMMERSIONS
from ..io.matching import each_psf, refuse_uneven
from ..io.units import MICROMETRE, in_base_unit
from ..psf.fields import OnAxis, Varying, merged
from ..psf.unknown import Blind, Stars, UnknownPsf
from .data import read_psf
from .inputs import each_given, split_part
from .options import MICROSCOPES, OPTICS, PSF_SHAPES, flag

Settings = dict[str, Any]
_WIDEST = 181  # samples across the PSF of a widefield stack; the light beyond is nearly even


def psf_argument(settings: Settings, data: io.Dataset, axes: tuple[int, ...]) -> Any:
    """One PSF; or one for each frame, as numbers on the data's axes or objects on the frames'."""
    specs = tuple(_by_modality(spec, data) for spec in each_given(settings["psf"]))
    _check_options_apply(specs, settings)
    if settings["psf_at"]:
        return _varying(specs, settings, data, axes)
    frames = [axis for axis in range(data.values.ndim) if axis not in axes]
    channels = _channel_axis(data, frames, len(specs))
    if len(specs) == 1 and not is_file(specs[0]) and specs[0].lower() in MICROSCOPES:
        specs *= 1 if channels is None else data.values.shape[channels]
    made = [_made(spec, settings, data, axes, c, len(specs)) for c, spec in enumerate(specs)]
    if len(made) == 1:
        return made[0]
    if any(
        np.ndim(one) > len(axes) or one.dtype == object
        for one in made
        if isinstance(one, np.ndarray)
    ):
        raise ValueError(f"each --psf must be one PSF, with the {len(axes)} blurred axes")
    return np.fromiter(made, object).reshape([-1 if axis == channels else 1 for axis in frames])


def is_file(spec: str) -> bool:
    name, colon, _ = spec.partition(":")
    is_word = name.replace("-", "").isalpha() and (len(name) > 1 or not colon)  # not a drive
    return split_part(spec)[0].exists() or not is_word


def voxel_of(
    settings: Settings, data: io.Dataset, axes: tuple[int, ...]
) -> tuple[float, ...] | None:
    """In micrometres."""
    if voxel := settings["voxel"]:
        if len(voxel) != len(axes):
            raise ValueError(f"--voxel takes {len(axes)} sides here, one for each blurred axis")
        return voxel
    steps = [in_base_unit(abs(data.axes[axis].step or 0), data.axes[axis].unit) for axis in axes]
    is_known = all(size and unit == MICROMETRE for size, unit in steps)
    return tuple(size for size, _ in steps) if is_known else None


def _by_modality(spec: str, data: io.Dataset) -> str:
    """The kind of microscope for "optics"; any other spec as it is."""
    kind, modality = "" if is_file(spec) else spec.lower(), data.objective.modality
    if kind == "optics" and not modality:
        raise ValueError(
            "--psf optics needs a file that names its microscope; "
            f"give one of {', '.join(MICROSCOPES)}"
        )
    if kind in MICROSCOPES and modality not in (None, kind):
        warn(f"{data.path} is from a {modality} microscope, but --psf is {kind}")
    return modality or spec if kind == "optics" else spec


def _check_options_apply(specs: tuple[str, ...], settings: Settings) -> None:
    kinds = {"a file" if is_file(spec) else spec.lower() for spec in specs}
    takers = {name: [kind] for kind, names in MICROSCOPES.items() for name in names}
    takers |= dict.fromkeys(OPTICS, list(MICROSCOPES))
    takers |= {"bead_size": ["beads", "stars"], "psf_oversampling": ["a file"]}
    takers |= {"psf_varies": ["stars", "beads", "widefield"]}
    for name, fitting in takers.items():
        if settings[name] is not None and kinds.isdisjoint(fitting):
            raise ValueError(f"{flag(name)} applies only if --psf is {' or '.join(fitting)}")


def _varying(
    specs: tuple[str, ...], settings: Settings, data: io.Dataset, axes: tuple[int, ...]
) -> Any:
    places = settings["psf_at"]
    if len(places) != len(specs) or {len(place) for place in places} != {len(axes)}:
        raise ValueError(f"give one --psf-at for each --psf, with {len(axes)} number(s) in each")
    if (axis := data.axes[axes[0]]).name and axis.positions is not None:
        order, size = np.argsort(axis.positions), len(axis.positions)
        wanted = np.ravel(places)
        if wanted.min() < axis.at(order[0]) - abs(axis.step or 0) or wanted.max() > axis.at(
            order[-1]
        ) + abs(axis.step or 0):
            raise ValueError(f"--psf-at must lie within the range of the axis column {axis.name!r}")
        places = np.interp(wanted, axis.positions[order], np.arange(size)[order])
    made = [_made(spec, settings, data, axes, 0, 1) for spec in specs]
    if any(isinstance(one, UnknownPsf) for one in made):
        raise ValueError("--psf-at needs PSFs that are given in full; for stars, use --psf-varies")
    return merged(made, places) if isinstance(made[0], OnAxis) else ls.psf.varying(made, places)


def _channel_axis(data: io.Dataset, frames: list[int], count: int) -> int | None:
    """The one that `count` PSFs lie along. Channels and colours come before any other frames."""
    shape, ordered = data.values.shape, sorted(frames, key=lambda a: data.labels[a] not in "CS")
    if count == 1:
        return next((axis for axis in ordered if data.labels[axis] in "CS"), None)
    if (axis := next((axis for axis in ordered if shape[axis] == count), None)) is None:
        raise ValueError(
            f"--psf is given {count} times, but {data.path} has shape {shape} and axes "
            f"{data.labels}, with no {count} channels; name the blurred axes with --axes, or with "
            "--joint give one for each file"
        )
    return axis


def _made(
    spec: str, settings: Settings, data: io.Dataset, axes: tuple[int, ...], channel: int, count: int
) -> Any:
    kind = spec.lower()
    if not (is_file(spec) or settings["ignore_steps"]):
        refuse_uneven(data)
    if is_file(spec):
        factor = settings["psf_oversampling"] or ((1.0,) if settings["ignore_steps"] else None)
        psf = io.match_psf(read_psf(spec, len(axes)), data, axes, factor)
    elif kind in MICROSCOPES:
        psf = _microscope(kind, settings, data, axes, channel, count)
    elif kind in ("stars", "beads") and settings["psf_varies"]:
        psf = _over_the_field(settings, data, axes)
    elif kind in ("stars", "beads"):
        psf = Stars(_bead_diameter(settings, data, axes))
    else:
        psf = Blind() if kind == "blind" else _shape(spec, len(axes))
    if settings["refine"] and isinstance(psf, UnknownPsf):
        raise ValueError(f"--psf {spec} is estimated already, so leave out --refine")
    if settings["refine"] and isinstance(psf, Varying | OnAxis):
        raise ValueError("--refine is for a PSF that is the same at every sample, on an even axis")
    return each_psf(ls.psf.near, psf, axes) if settings["refine"] else psf


def _over_the_field(settings: Settings, data: io.Dataset, axes: tuple[int, ...]) -> Any:
    """Of each frame, from its own sources: to the second degree if they are enough for that."""
    diameter, last = _bead_diameter(settings, data, axes), range(-len(axes), 0)
    values = np.ma.masked_array(np.asarray(data.values), False if data.mask is None else data.mask)
    values = values.transpose(*(a for a in range(values.ndim) if a not in axes), *axes)
    found = np.empty(values.shape[: last.start], object)
    for frame in np.ndindex(found.shape):
        fit = partial(
            ls.psf.from_sources, values[frame], diameter, saturation=settings["saturation"]
        )
        try:
            found[frame] = fit(degree=2)
        except ls.DataError:
            found[frame] = fit(degree=1)
    return found[()]


def _shape(spec: str, ndim: int) -> Any:
    name, _, numbers = spec.lower().partition(":")
    numbers = numbers or ("auto,auto" if name in ("moffat", "motion") else "auto")
    try:
        sizes = [None if number == "auto" else float(number) for number in numbers.split(",")]
    except ValueError:
        sizes = []
    match name, sizes:
        case "gaussian", [sigma]:
            return ls.psf.gaussian(sigma, ndim=ndim)
        case "gaussian", [_, *_]:
            return ls.psf.gaussian(sizes)
        case ("moffat", [_] | [_, _]) | ("airy" | "disk", [_]):
            return getattr(ls.psf, name)(*sizes, ndim=min(ndim, 2))
        case "motion", [length, angle]:
            return ls.psf.motion(length, angle)
    raise ValueError(
        f"--psf {spec} is neither a file nor a shape: {PSF_SHAPES}; nor is it "
        f"{', '.join(MICROSCOPES)}, stars, beads or blind"
    )


def _microscope(
    kind: str, settings: Settings, data: io.Dataset, axes: tuple[int, ...], channel: int, count: int
) -> Any:
    if len(axes) < 2 or (len(axes) == 2 and "Z" in (data.labels[axis] for axis in axes)):
        raise ValueError(f"--psf {kind} is for stacks, and for images across the optical axis")
    known = data.channels[channel] if channel < len(data.channels) else io.Channel()
    if not (settings["wavelength"] or known.emission) and any(
        one.emission for one in data.channels
    ):
        warn(
            f"channel {known.name or channel} has no emission wavelength, as with transmitted "
            "light, so it is not sharpened; if it is fluorescent, give --wavelength"
        )
        return np.ones((1,) * len(axes))

    def wavelength(name: str, nanometres: float | None) -> float | None:
        if not (given := settings[name]):
            return nanometres and nanometres / 1000
        if len(given) not in (1, count):
            raise ValueError(f"{flag(name)} takes one number, or one for each of {count} channels")
        return given[channel % len(given)]

    needed = {
        "na": settings["na"] or data.objective.na,
        "wavelength": wavelength("wavelength", known.emission),
        "immersion": _index(settings["immersion"]) or data.objective.immersion,
        "voxel": voxel_of(settings, data, axes),
    } | ({"sheet": settings["sheet"]} if kind == "light-sheet" else {})
    if missing := [flag(name) for name, value in needed.items() if value is None]:
        source = f", which {data.path} does not give" if data.path else ""
        raise ValueError(f"--psf {kind} needs {', '.join(missing)}{source}")
    further = {name: settings[name] for name in ("sample_index", "depth")}
    if kind == "confocal":
        excitation = wavelength("excitation", known.excitation)
        further |= {"excitation": excitation, "pinhole": settings["pinhole"] or known.pinhole}
    if kind == "widefield" and len(axes) == 3 and data.path:  # every plane lights every other
        planes, *sides = (data.values.shape[axis] for axis in axes)
        further["shape"] = (2 * planes - 1, *(min(2 * side - 1, _WIDEST) for side in sides))
    if kind == "widefield" and settings["psf_varies"]:
        if len(axes) != 3 or settings["sample_index"] is None:
            raise ValueError("--psf-varies needs a stack and a --sample-index, for widefield")
        further["planes"] = data.values.shape[axes[0]]
    given = {name: value for name, value in further.items() if value is not None}
    return getattr(ls.psf, kind.replace("-", "_"))(**needed, **given)


def _index(medium: str | None) -> float | None:
    try:
        return None if medium is None else IMMERSIONS.get(medium.lower()) or float(medium)
    except ValueError:
        media = ", ".join(IMMERSIONS)
        raise ValueError(f"--immersion {medium} is neither a number nor one of {media}") from None


def _bead_diameter(settings: Settings, data: io.Dataset, axes: tuple[int, ...]) -> Any:
    """In samples, along each axis."""
    if not (size := settings["bead_size"]):
        return 0.0
    if not 0 < size < np.inf or not (voxel := voxel_of(settings, data, axes)):
        raise ValueError(
            "--bead-size is a diameter in micrometres, and needs the size of a --voxel"
        )
    return tuple(size / side for side in voxel)
