"""The XML of OME-TIFF: sets of files, voxel sizes and channels."""

import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, fromstring

import tifffile

from ..dataset import IMMERSIONS, Channel, Dataset, Objective
from ..units import MICROMETRE, in_base_unit, symbol_of

Steps = dict[str, tuple[float, str]]

_WAVELENGTHS = {"excitation": "ExcitationWavelength", "emission": "EmissionWavelength"}


def open_set(path: Path) -> Any:
    """The TIFF file through which the whole set that `path` belongs to is read."""
    with tifffile.TiffFile(path) as file:
        holder = _metadata_file(path, file)
    if holder is None:
        return tifffile.TiffFile(path)
    if not holder.is_file():
        raise ValueError(f"it is one of a set of files that {holder} describes; put that beside it")
    if holder.suffix.lower() == ".ome":
        return tifffile.TiffFile(path, omexml=holder.read_text("utf-8"))
    return tifffile.TiffFile(holder)


def members(path: Path) -> list[Path]:
    with tifffile.TiffFile(path) as file:
        if not file.is_ome:
            return []
        holder = _metadata_file(path, file)
    with open_set(path) as file:
        names = sorted(_file_names(fromstring(file.ome_metadata)))
    return [*filter(None, [holder]), *(path.parent / name for name in names)]


def _metadata_file(path: Path, file: Any) -> Path | None:
    pointer = fromstring(file.ome_metadata).find("{*}BinaryOnly") if file.is_ome else None
    return None if pointer is None else path.parent / pointer.attrib["MetadataFile"]


def _file_names(element: Element) -> set[str]:
    uuids = element.iterfind(".//{*}TiffData/{*}UUID[@FileName]")
    return {uuid.attrib["FileName"] for uuid in uuids}


def describe(file: Any, series: Any) -> tuple[Steps, list[Channel]]:
    image = _image_of(fromstring(file.ome_metadata), file, series)
    pixels = image.find("{*}Pixels")
    if pixels is None:
        return {}, []
    keys = {label: (f"PhysicalSize{label}", MICROMETRE) for label in "XYZ"}
    keys["T"] = "TimeIncrement", "s"
    steps = {
        label: (float(pixels.attrib[key]), pixels.get(f"{key}Unit", unit))
        for label, (key, unit) in keys.items()
        if key in pixels.attrib
    }
    return steps, [_channel(element) for element in pixels.iterfind("{*}Channel")]


def objective(file: Any, series: Any) -> Objective:
    """The one that the image names, or else the only one."""
    root = fromstring(file.ome_metadata)
    settings = _image_of(root, file, series).find("{*}ObjectiveSettings")
    used = {} if settings is None else settings.attrib
    lenses = [lens.attrib for lens in root.iterfind("{*}Instrument/{*}Objective")]
    lenses = [lens for lens in lenses if lens.get("ID") == used.get("ID")] or lenses
    lens = lenses[0] if len(lenses) == 1 else {}
    medium = (lens.get("Immersion") or used.get("Medium", "")).lower().removesuffix("dipping")
    index = float(used.get("RefractiveIndex", 0)) or IMMERSIONS.get(medium)
    return Objective(float(lens.get("LensNA", 0)) or None, index)


def _image_of(root: Element, file: Any, series: Any) -> Element:
    images = root.findall("{*}Image")
    # An image without planes has no series, so their numbers may differ.
    stored = [image for image in images if image.find("{*}Pixels/{*}TiffData") is not None]
    index = file.series.index(series)
    named = [image for image in stored if image.get("Name") == series.name]
    found = named if len(named) == 1 else stored[index : index + 1]
    return [*found, *images, root][0]


def _channel(element: Element) -> Channel:
    wavelengths = {}
    for field, key in _WAVELENGTHS.items():
        size, unit = in_base_unit(float(element.get(key, 0)), element.get(f"{key}Unit", "nm"))
        if size and unit == MICROMETRE:
            wavelengths[field] = round(1000 * size, 6)
    rgba = element.get("Color")  # a signed 32-bit integer
    colour = None if rgba is None else int(rgba) >> 8 & 0xFFFFFF
    return Channel(element.get("Name"), colour, **wavelengths)


def metadata(layout: Dataset, steps: Steps) -> dict[str, Any]:
    """What tifffile writes as the XML of an array laid out so."""
    found: dict[str, Any] = {"axes": layout.labels}
    for label, (step, unit) in steps.items():
        size, base = in_base_unit(step, unit)
        if label in "XYZ" and base == MICROMETRE:
            found[f"PhysicalSize{label}"] = size
        elif label == "T" and base == "s":
            found |= {"TimeIncrement": step, "TimeIncrementUnit": symbol_of(unit)}
    if layout.channels:
        found["Channel"] = [_attributes(channel) for channel in layout.channels]
    return found


def _attributes(channel: Channel) -> dict[str, Any]:
    found: dict[str, Any] = {key: getattr(channel, field) for field, key in _WAVELENGTHS.items()}
    if channel.name is not None:
        found["Name"] = re.sub(r"[\x00-\x1f]", " ", channel.name)  # XML cannot hold these
    if channel.colour is not None:
        found["Color"] = int.from_bytes(channel.colour.to_bytes(3) + b"\xff", signed=True)
    return found
