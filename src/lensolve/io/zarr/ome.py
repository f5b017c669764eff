"""The attributes that make a Zarr group an OME-Zarr image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._typing import Array
from ..dataset import UNKNOWN, Axis, Channel, Dataset
from ..units import MICROMETRE, in_base_unit, name_of, symbol_of

#: The axes that an image may have, in their order. Colour samples are stored as channels.
_ORDER = "TCZYX"
_TYPES = {"T": "time", "C": "channel"}
_LABELS = {label.lower(): label for label in "XYZTCS"} | {"time": "T", "channel": "C"}
#: The side of the central region from which a channel's range for display is taken.
_SAMPLED = 1024


def label_of(name: Any) -> str:
    return _LABELS.get(str(name).lower(), UNKNOWN)


def attributes_of(group: Any) -> dict[str, Any]:
    """Version 0.5 keeps under "ome" what earlier ones keep at the top."""
    attributes = dict(group.attrs)
    return attributes.get("ome", attributes)


def levels_of(group: Any) -> list[str]:
    """The paths of an image's arrays, the finest first; none if the group is no image."""
    image = (attributes_of(group).get("multiscales") or [{}])[0]
    return [level["path"] for level in image.get("datasets", [])]


def read_level(group: Any, path: str) -> Dataset:
    attributes, values = attributes_of(group), group[path]
    image = attributes["multiscales"][0]
    level = next(level for level in image["datasets"] if level["path"] == path)
    scale, start = np.ones(values.ndim), np.zeros(values.ndim)
    for owner in (level, image):
        for change in owner.get("coordinateTransformations") or []:
            factor = np.array(change.get("scale", 1))
            scale, start = scale * factor, start * factor + change.get("translation", 0)
    # Before 0.4 axes are bare names, and before 0.3 they are always these five.
    given = image.get("axes") or (_ORDER if values.ndim == len(_ORDER) else UNKNOWN * values.ndim)
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in given]
    found = tuple(map(_axis, axes, scale.tolist(), start.tolist(), values.shape, strict=False))
    channels = [
        Channel(shown.get("label"), _colour(shown.get("color")))
        for shown in attributes.get("omero", {}).get("channels", [])
    ]
    return Dataset(values, found).with_channels(channels)


def _colour(text: Any) -> int | None:
    try:
        return int(text.lstrip("#")[:6], 16)
    except AttributeError, ValueError:
        return None


def _axis(axis: dict[str, Any], step: float, start: float, size: int) -> Axis:
    label = label_of(axis.get("type") if axis.get("type") in _TYPES.values() else axis["name"])
    unit = symbol_of(axis.get("unit") or "")
    if label == "C" or (step == 1 and not unit and not start):  # a scale must be given, if only 1
        return Axis(label)
    factor, base = in_base_unit(1, unit)
    if base == MICROMETRE:
        step, start, unit = factor * step, factor * start, base
    return Axis(label, step, unit, positions=start + step * np.arange(size) if start else None)


def stored_order(labels: str) -> list[int] | None:
    """The axes of an array with these labels in the order of an image, if it can be one."""
    labels = labels.replace("S", "C")
    order = [labels.index(label) for label in _ORDER if label in labels]
    return order if len(order) == len(labels) and len(set(labels) & set("ZYX")) > 1 else None


def image_attributes(stored: Array, layout: Dataset, order: Sequence[int]) -> dict[str, Any]:
    """Of a group whose array "0" is `stored`, with the axes of `layout` in this order."""
    axes = [layout.axes[i] for i in order]
    labels = "".join(axis.label for axis in axes).replace("S", "C")
    described = []
    for label, axis in zip(labels, axes, strict=True):
        described.append({"name": label.lower(), "type": _TYPES.get(label, "space")})
        if in_base_unit(1, axis.unit)[1] == ("s" if label == "T" else MICROMETRE):
            described[-1]["unit"] = name_of(axis.unit) or ""
    changes = [{"type": "scale", "scale": [abs(axis.step or 1.0) for axis in axes]}]
    starts = [0.0 if axis.positions is None else float(axis.positions[0]) for axis in axes]
    if any(starts):
        changes.append({"type": "translation", "translation": starts})
    level = {"path": "0", "coordinateTransformations": changes}
    image: dict[str, Any] = {"version": "0.5"}
    image["multiscales"] = [{"axes": described, "datasets": [level]}]
    if layout.channels and "S" not in layout.labels:
        shown = [_shown(c, _centre(stored, labels, i)) for i, c in enumerate(layout.channels)]
        image["omero"] = {"channels": shown}
    return {"ome": image}


def _centre(stored: Array, labels: str, channel: int) -> Array:
    where: list[int | slice] = []
    for label, size in zip(labels, stored.shape, strict=True):
        middle = slice(max((size - _SAMPLED) // 2, 0), (size + _SAMPLED) // 2)
        where.append(channel if label == "C" else middle if label in "YX" else size // 2)
    return stored[tuple(where)]


def _shown(channel: Channel, sample: Array) -> dict[str, Any]:
    """The format asks for a colour and a range of each channel that has a name."""
    finite = sample[np.isfinite(sample)]
    low, high = float(finite.min(initial=0)), float(finite.max(initial=0)) or 1.0
    return {
        **({} if channel.name is None else {"label": channel.name}),
        "color": f"{0xFFFFFF if channel.colour is None else channel.colour:06X}",
        "window": {"min": low, "max": high, "start": low, "end": high},
    }
