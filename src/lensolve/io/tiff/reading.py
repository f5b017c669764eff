"""Finding the image in a TIFF file, and its calibration."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from ..._typing import Array
from ..dataset import BATCH_LABELS, UNKNOWN, Axis, Channel, Dataset, Objective
from ..scenes import as_positions
from ..units import MICROMETRE, in_base_unit
from . import imagej, ome
from .samples import measurements

#: Wavelength, lifetime, phase, angle, position and tile: independent frames, like channels.
_OTHER_FRAMES = frozenset("EHPARM")
#: The key under which a plain TIFF that lensolve wrote has each axis's label, step and unit.
OWN_AXES = "lensolve_axes"
_CUT_SHORT = "the TIFF has fewer planes than it lists; it is cut short"


def read(path: Path, part: str | None) -> Dataset:
    with ome.open_set(path) as file:
        full = [series for series in file.series if not series.keyframe.is_reduced] or file.series
        if not full:
            raise ValueError("the TIFF holds no image; it may be cut short")
        _check_chain(file)
        planes = {(series.shape, series.dtype, series.axes) for series in full}
        if part is None and len(full) > 1 and len(planes) == 1 and not file.is_ome:
            # A stack that was written plane by plane.
            values = np.stack([plane.asarray() for plane in full])
            return _image(file, full[0], values, UNKNOWN + full[0].axes)
        if part in (None, "0") and (sizes := _interleaved_sizes(file)):
            values = file.asarray(key=slice(None)).reshape(list(sizes.values()))
            return _image(file, full[0], values, "".join(sizes))
        images = []
        for series in _pick(full, part, path):
            _check_planes(path, file, series)
            images.append(_image(file, series, series.asarray(), series.axes))
        if found := images[0] if len(images) == 1 else as_positions(images):
            return found
        raise _no_choice(full)


def _image(file: Any, series: Any, values: Array, labels: str) -> Dataset:
    # Bio-Formats counts each sample of a pixel as an image, where ImageJ counts the page.
    images = values.size // (series.keyframe.imagelength * series.keyframe.imagewidth)
    if (file.imagej_metadata or {}).get("images", 1) > images:
        raise ValueError(_CUT_SHORT)
    describe = ome.describe if file.is_ome else _describe_lsm if file.is_lsm else imagej.describe
    steps, channels = describe(file, series)
    objective = ome.objective(file, series) if file.is_ome else Objective()
    stage, moments = ome.places(file, series) if file.is_ome else ((), None)
    measured, labels = measurements(values, labels, series)
    axes = tuple(_axis(label, steps) for label in labels)
    own = (file.shaped_metadata or [{}])[0].get(OWN_AXES, ())
    if "".join(label for label, _, _ in own) == labels:
        axes = tuple(Axis(*axis) for axis in own)
    if "T" in labels and moments is not None and len(moments) == measured.shape[labels.index("T")]:
        axes = tuple(Axis.timed("T", moments) if axis.label == "T" else axis for axis in axes)
    indices = values if measured.ndim > values.ndim else None
    image = Dataset(measured, axes, indices=indices, objective=objective, stage=stage)
    return image.with_channels(channels)


def _interleaved_sizes(file: Any) -> dict[str, int]:
    """The axes of interleaved samples that Bio-Formats declares as ImageJ's channels, if any.

    tifffile would look for a page for each of them.
    """
    declared, page = file.imagej_metadata or {}, file.pages.first
    if page.axes != "YXS" or declared.get("images") != len(file.pages) * page.samplesperpixel:
        return {}
    channels = declared.get("channels", 1) // page.samplesperpixel
    outer = {"T": declared.get("frames", 1), "Z": declared.get("slices", 1), "C": channels}
    sizes = {label: size for label, size in outer.items() if size > 1}
    return sizes | dict(zip(page.axes, page.shape, strict=True))


def _check_chain(file: Any) -> None:
    """Each page points to the next. tifffile stops without an error at one that is not there."""
    if file.is_lsm or file.is_ndpi or file.is_scanimage:
        return  # past 4 GB their pointers overflow, which tifffile mends
    file.filehandle.seek(file.pages.next_page_offset)
    pointer = file.filehandle.read(file.tiff.offsetsize)
    if len(pointer) < file.tiff.offsetsize or struct.unpack(file.tiff.offsetformat, pointer)[0]:
        raise ValueError(_CUT_SHORT)


def _check_planes(path: Path, file: Any, series: Any) -> None:
    """tifffile fills the planes of an OME image that it cannot find with zeros."""
    if file.is_ome and any(page is None for page in series):
        lost = [member.name for member in ome.members(path) if not member.exists()]
        if lost:
            raise ValueError(f"{len(lost)} file(s) of its set are missing, first {lost[0]}")
        raise ValueError(_CUT_SHORT)


def _pick(series: list[Any], part: str | None, path: Path) -> list[Any]:
    """One, or several that may be positions."""
    if part is None:
        # In a set of files, the images that have planes in this one.
        own = series if len(series) == 1 else [one for one in series if _lies_in(one, path)]
        if len({(one.shape, one.dtype, one.axes) for one in own}) == 1:
            return own
    elif part.isdecimal() and int(part) < len(series):
        return [series[int(part)]]
    raise _no_choice(series)


def _no_choice(series: list[Any]) -> ValueError:
    listing = ", ".join(f"{i} {one.shape}" for i, one in enumerate(series[:8]))
    return ValueError(f"pick one of its {len(series)} series by number, as in FILE[0]: {listing}")


def _lies_in(series: Any, path: Path) -> bool:
    files = {page.parent.filehandle.path for page in series if page is not None}
    return any(map(path.samefile, files))


def _describe_lsm(file: Any, series: Any) -> tuple[ome.Steps, list[Channel]]:
    info = file.lsm_metadata
    steps = {label: (info[f"VoxelSize{label}"], "m") for label in "XYZ"}
    steps["T"] = info.get("TimeIntervall", 0), "s"  # so spelled in the format
    shown = info.get("ChannelColors") or {}
    pairs = zip(shown.get("ColorNames", ()), shown.get("Colors", ()), strict=False)
    return steps, [Channel(name, int.from_bytes(bytes(rgba[:3]))) for name, rgba in pairs]


def _axis(label: str, steps: ome.Steps) -> Axis:
    if label in _OTHER_FRAMES:
        return Axis("C")
    step, unit = steps.get(label, (0, ""))
    if not step:
        return Axis(label if label in BATCH_LABELS or label in "XYZ" else UNKNOWN)
    if (length := in_base_unit(step, unit))[1] == MICROMETRE:
        step, unit = length
    return Axis(label, abs(float(step)), unit)
