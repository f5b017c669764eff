"""The XML of OME-TIFF: sets of files, voxel sizes and channels."""

import math
import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, fromstring, register_namespace, tostring

import numpy as np
import tifffile

from ..dataset import IMMERSIONS, Channel, Dataset, Objective, modality_of
from ..units import MICROMETRE, in_base_unit, symbol_of

Steps = dict[str, tuple[float, str]]

_MODES = {
    "widefield": "WideField",
    "confocal": "LaserScanningConfocalMicroscopy",
    "light-sheet": "SPIM",
}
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
    channel = _image_of(root, file, series).find(".//{*}Channel[@AcquisitionMode]")
    mode = None if channel is None else channel.get("AcquisitionMode")
    return Objective.of(lens.get("LensNA"), index, modality_of(mode))


def places(file: Any, series: Any) -> tuple[tuple[dict[str, float], ...], list[float] | None]:
    """The stage at the image's first plane, and the seconds at the first of each time point."""
    planes = _image_of(fromstring(file.ome_metadata), file, series).findall(".//{*}Plane")
    planes = [p for p in planes if p.get("TheZ", "0") == p.get("TheC", "0") == "0"]
    planes.sort(key=lambda plane: int(plane.get("TheT", 0)))

    def measure(plane: Element, key: str, unit: str, default: str) -> float | None:
        size, base = in_base_unit(float(plane.get(key, "nan")), plane.get(f"{key}Unit", default))
        return size if base == unit and math.isfinite(size) else None

    # By default a position is in units of the instrument's own.
    stage = {
        k: measure(plane, f"Position{k}", MICROMETRE, "") for plane in planes[:1] for k in "XYZ"
    }
    known = {label: value for label, value in stage.items() if value is not None}
    moments = [s for plane in planes if (s := measure(plane, "DeltaT", "s", "s")) is not None]
    return (known,) * bool(known), moments if len(set(moments)) == len(planes) > 1 else None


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


def steps_of(layout: Dataset) -> Steps:
    return {axis.label: (abs(axis.step), axis.unit) for axis in layout.axes if axis.step}


def metadata(layout: Dataset, scaling: Any) -> dict[str, Any]:
    """What tifffile writes as the XML of one position that is laid out so."""
    found: dict[str, Any] = {"axes": layout.labels}
    for label, (step, unit) in steps_of(layout).items():
        size, base = in_base_unit(step, unit)
        if label in "XYZ" and base == MICROMETRE:
            found[f"PhysicalSize{label}"] = size
        elif label == "T" and base == "s":
            found |= {"TimeIncrement": step, "TimeIncrementUnit": symbol_of(unit)}
    # OME has no word for a confocal microscope of either kind, so a scanner's stands for both.
    mode = {"AcquisitionMode": _MODES[kind]} if (kind := layout.objective.modality) else {}
    found["Channel"] = [_attributes(channel) | mode for channel in layout.channels] or mode
    if planes := _planes(layout):
        found["Plane"] = planes
    if scaling:
        found["Description"] = "value = {!r} + {!r} * pixel; 65535 is missing".format(*scaling)
    return found


def add_objective(path: Path, objective: Objective) -> None:
    """To a file's XML, as tifffile writes no instrument."""
    if objective.na is None:
        return
    root = fromstring(tifffile.tiffcomment(path) or "")
    space = root.tag.removesuffix("OME")
    register_namespace("", space.strip("{}"))
    root.insert(0, instrument := Element(f"{space}Instrument", ID="Instrument:0"))
    SubElement(instrument, f"{space}Objective", ID="Objective:0", LensNA=str(objective.na))
    index = {"RefractiveIndex": str(objective.immersion)} if objective.immersion else {}
    for image in root.iterfind("{*}Image"):
        place = list(image).index(image.findall("{*}Pixels")[0])
        image.insert(place, Element(f"{space}ObjectiveSettings", index, ID="Objective:0"))
        image.insert(place, Element(f"{space}InstrumentRef", ID="Instrument:0"))
    tifffile.tiffcomment(path, tostring(root, "us-ascii", xml_declaration=False))


def _planes(layout: Dataset) -> dict[str, list[Any]]:
    """The stage and the time of every plane, in the order that they are stored in."""
    sizes = {k: n for k, n in zip(layout.labels, layout.values.shape, strict=True) if k in "TZC"}
    count, found = math.prod(sizes.values()), dict[str, list[Any]]()
    index = dict(zip(sizes, np.indices([*sizes.values()]).reshape(len(sizes), count), strict=True))
    for axis in layout.axes:
        size, unit = in_base_unit(1, axis.unit or MICROMETRE * bool(layout.stage))
        if axis.label == "T" and unit == "s" and axis.positions is not None:
            found["DeltaT"] = (size * axis.positions[index["T"]]).tolist()
        elif (
            axis.label in "XYZ"
            and unit == MICROMETRE
            and (start := layout.origin(axis.label)) is not None
        ):
            places = start + (axis.step or 0) * index.get(axis.label, np.zeros(count))
            found[f"Position{axis.label}"] = (size * places).tolist()
    if "Z" not in layout.labels and (focus := layout.origin("Z")) is not None:
        found["PositionZ"] = [focus] * count
    return found | {f"{key}Unit": [MICROMETRE] * count for key in found if key != "DeltaT"}


def _attributes(channel: Channel) -> dict[str, Any]:
    found: dict[str, Any] = {key: getattr(channel, field) for field, key in _WAVELENGTHS.items()}
    if channel.name is not None:
        found["Name"] = re.sub(r"[\x00-\x1f]", " ", channel.name)  # XML cannot hold these
    if channel.colour is not None:
        found["Color"] = int.from_bytes(channel.colour.to_bytes(3) + b"\xff", signed=True)
    return found
