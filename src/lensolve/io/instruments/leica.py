"""Leica's LIF, through `liffile`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from ..._extras import require
from ..._typing import Array
from ..dataset import Axis, Channel, Dataset, Objective
from .frames import lazily, length, picked

liffile = require("liffile", "microscopy", "a Leica file")

_COLOURS = {"red": 0xFF0000, "green": 0x00FF00, "blue": 0x0000FF, "cyan": 0x00FFFF}
_COLOURS |= {"magenta": 0xFF00FF, "yellow": 0xFFFF00, "gray": 0xFFFFFF}
#: The axes along which the emission or the excitation is swept.
_SWEEPS = {"λ": "emission", "Λ": "excitation"}


def read(path: Path, part: str | None) -> Dataset:
    """`part` is the number or the name of an image."""
    with liffile.LifFile(path) as file:
        numbers = [n for n, image in enumerate(file.images) if not image.is_flim]
        names = [file.images[n].name for n in numbers]
        return picked(names, part, lambda n: _image(path, file, numbers[n]), "images")


def _image(path: Path, file: Any, number: int) -> Dataset:
    image = file.images[number]
    sizes, coords, settings = dict(image.sizes), image.coords, image.xml_element
    frames = "".join(name for name in sizes if name not in "ZYXS")
    values = lazily(partial(_frame, number), path, sizes, frames, image.dtype)
    axes = {"T": Axis.timed("T", coords.get("T")), "S": Axis("S"), "M": Axis("P")}
    for name in sizes.keys() & set("ZYX"):
        axes[name] = length(name, 1e6 * np.diff(coords[name]).mean() if name in coords else None)
    channels = _channels(settings, coords.get("C", ()))
    for name in sizes.keys() & _SWEEPS.keys() if "C" not in sizes else ():
        swept: list[dict[str, Any]] = [
            {_SWEEPS[name]: round(1e9 * float(metres), 3)} for metres in coords[name]
        ]
        channels = [replace(channels[0], **wavelength) for wavelength in swept]
    order = list(sizes)
    if "Y" in sizes and "Z" in order[order.index("Y") :]:  # a stack of x-z planes
        order.insert(order.index("X") - 1, order.pop(order.index("Y")))
        values = values.transpose([list(sizes).index(name) for name in order])
    return Dataset(
        values, tuple(axes.get(name) or Axis("C") for name in order),
        objective=_objective(settings), stage=_stage(settings, sizes.get("M", 1)),
    ).with_channels(channels)  # fmt: skip


def _frame(number: int, path: Path, index: dict[str, int]) -> Array:
    with liffile.LifFile(path) as file:
        return file.images[number].frames(**index).asarray()


def _stage(settings: Element, count: int) -> tuple[dict[str, float], ...]:
    tiles = settings.findall("./Data/Image/Attachment[@Name='TileScanInfo']/Tile")
    places = [{name: tile.get(f"Pos{name}") for name in "XY"} for tile in tiles]
    places = places or [{name: _setting(settings, f"StagePos{name}") for name in "XY"}]
    if len(places) != count or not all(all(place.values()) for place in places):
        return ()
    return tuple(
        {name: 1e6 * float(value or 0) for name, value in place.items()} for place in places
    )


def _setting(settings: Element, name: str) -> str | None:
    """As LAS X gives it, or as the older LAS AF does."""
    if (holder := settings.find(f"./Data/Image/Attachment//*[@{name}]")) is not None:
        return holder.get(name)
    record = settings.find(f"./Data/Image/Attachment//FilterSettingRecord[@Attribute='{name}']")
    return None if record is None else record.get("Variant")


def _objective(settings: Element) -> Objective:
    na, index = (
        float(_setting(settings, key) or 0) for key in ("NumericalAperture", "RefractionIndex")
    )
    kinds = {"ATLConfocalSettingDefinition": "confocal", "ScannerSettingRecord": "confocal"}
    kinds |= {"ATLCameraSettingDefinition": "widefield"}
    found = (kind for tag, kind in kinds.items() if settings.find(f"./Data//{tag}") is not None)
    return Objective.of(na, index, next(found, None))


def _channels(settings: Element, names: Any) -> list[Channel]:
    described = settings.findall("./Data/Image/ImageDescription/Channels/ChannelDescription")
    described.sort(key=lambda one: int(one.get("BytesInc", 0)))  # as the values are
    colours = [_COLOURS.get(one.get("LUTName", "").lower()) for one in described]
    colours = colours if len(names) == len(colours) else [None] * len(names) or colours[:1]
    found = _bands(settings)
    if len(found) != len(colours):  # then which belongs to which is not known
        found = [Channel()] * len(colours)
    rows = zip(found, map(str, names) if len(names) else [None] * len(found), colours, strict=True)
    return [replace(band, name=name, colour=colour) for band, name, colour in rows] or [Channel()]


def _bands(settings: Element) -> list[Channel]:
    """Of each camera channel; or of each detector that is on, in each scan of a sequence."""
    if cameras := settings.findall(
        "./Data//Attachment/ATLCameraSettingDefinition//WideFieldChannelInfo"
    ):
        return [
            Channel(emission=float(one.get("EmissionWavelength", 0)) or None) for one in cameras
        ]
    main = settings.findall("./Data//Attachment/ATLConfocalSettingDefinition")
    found = []
    for scan in settings.findall("./Data//LDM_Block_Sequential_List/*") or main[:1]:
        bands = {
            b.get("Channel"): b for one in (*main, scan) for b in one.iterfind("Spectro/MultiBand")
        }
        lines = scan.iterfind("AotfList//LaserLineSetting")
        lasers = [
            float(one.get("LaserLine", 0)) for one in lines if float(one.get("IntensityDev", 0))
        ]
        for detector in scan.iterfind("DetectorList/Detector[@IsActive='1']"):
            band = bands.get(detector.get("Channel"))
            found.append(Channel() if band is None else _band(band, lasers, (*main, scan)))
    return found


def _band(band: Element, lasers: list[float], scans: tuple[Element, ...]) -> Channel:
    low, high = (float(band.get(side, 0)) for side in ("LeftWorld", "RightWorld"))
    facts, emission = {k: v for scan in scans for k, v in scan.attrib.items()}, (low + high) / 2
    # The pinhole is stated in Airy units of a fixed wavelength.
    size = float(facts.get("PinholeAiry", 0)) * float(
        facts.get("EmissionWavelengthForPinholeAiryCalculation", emission)
    )
    excitation = max((line for line in lasers if line < emission), default=None)
    return (
        Channel(None, None, excitation, round(emission, 1), round(size / emission, 3) or None)
        if emission
        else Channel()
    )
