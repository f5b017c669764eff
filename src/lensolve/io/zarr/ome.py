"""The attributes that make a Zarr group an OME-Zarr image."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
lazy import yaozarrs

from ..._typing import Array
from ..dataset import UNKNOWN, Axis, Channel, Dataset, Objective
from ..units import MICROMETRE, in_base_unit, name_of, symbol_of

#: The axes that an image may have, in their order. Colour samples are stored as channels.
_ORDER = "TCZYX"
_TYPES = {"T": "time", "C": "channel"}
_LABELS = {label.lower(): label for label in "XYZTCSPH"} | {"time": "T", "channel": "C"}
#: Those that each level of a pyramid halves.
HALVED = "YX"
#: The keys under which OMERO has a channel's wavelengths, for which the format has none.
_WAVES = {"excitation": "excitationWave", "emission": "emissionWave"}
#: The attribute that holds what the format has no place for.
_OWN = "lensolve"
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
        Channel(shown.get("label"), _colour(shown.get("color")), *map(shown.get, _WAVES.values()))
        for shown in attributes.get("omero", {}).get("channels", [])
    ]
    version = "0.4" if group.metadata.zarr_format == 2 else "0.5"
    described = Dataset(values, found, ome_version=version).with_channels(channels)
    return _with_own(described, group.attrs.get(_OWN, {}), level is image["datasets"][0])


def _with_own(image: Dataset, own: dict[str, Any], is_finest: bool) -> Dataset:
    """Another program may have cropped it since, so lists count only if their length is right."""
    axes, channels = list(image.axes), image.channels
    axis, times = image.labels.find("T"), own.get("times")
    if axis >= 0 and times and len(times) == image.values.shape[axis]:
        axes[axis] = replace(axes[axis], positions=np.array(times))
    if len(sizes := own.get("pinholes", ())) == len(channels):
        channels = tuple(replace(c, pinhole=size) for c, size in zip(channels, sizes, strict=True))
    return replace(
        image, axes=tuple(axes), channels=channels, objective=Objective(**own.get("objective", {})),
        stage=tuple(own.get("stage", ())) if is_finest else (),
    )  # fmt: skip


def _own(layout: Dataset) -> dict[str, Any]:
    times = (axis.positions for axis in layout.axes if axis.label == "T" and axis.step)
    return {
        "objective": asdict(layout.objective),
        "pinholes": [channel.pinhole for channel in layout.channels],
        "stage": list(layout.stage),
        "times": np.asarray(next(times, None)).tolist(),
    }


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
    """The axes of an array with these labels in the order of an image, if it can be one.

    Any positions come first, since each is an image of its own.
    """
    labels = labels.replace("S", "C")
    order = [labels.index(label) for label in "P" + _ORDER if label in labels]
    return order if len(order) == len(labels) and len(set(labels) & set("ZYX")) > 1 else None


def image_attributes(levels: list[Array], layout: Dataset, order: Sequence[int]) -> dict[str, Any]:
    """Of a group whose arrays "0", "1" and so on are the `levels` of one position's `layout`.

    They have its axes in this order.
    """
    models = yaozarrs.v04 if layout.ome_version == "0.4" else yaozarrs.v05
    axes = [layout.axes[i] for i in order]
    labels = "".join(axis.label for axis in axes).replace("S", "C")
    described = []
    for label, axis in zip(labels, axes, strict=True):
        described.append({"name": label.lower(), "type": _TYPES.get(label, "space")})
        if in_base_unit(1, axis.unit)[1] == ("s" if label == "T" else MICROMETRE):
            described[-1]["unit"] = name_of(axis.unit) or ""
    steps = np.array([abs(axis.step or 1.0) for axis in axes])
    starts = [axis.step and layout.origin(axis.label) or 0.0 for axis in axes]
    datasets = []
    for number in range(len(levels)):
        factors = np.array([2**number if label in HALVED else 1 for label in labels])
        changes = [{"type": "scale", "scale": (steps * factors).tolist()}]
        if (centres := starts + steps * (factors - 1) / 2).any():
            changes.append({"type": "translation", "translation": centres.tolist()})
        datasets.append({"path": str(number), "coordinateTransformations": changes})
    image: dict[str, Any] = {"multiscales": [{"axes": described, "datasets": datasets}]}
    if layout.channels and "S" not in layout.labels:
        shown = [_shown(c, _centre(levels[0], labels, i)) for i, c in enumerate(layout.channels)]
        image["omero"] = {"channels": shown}
    found = models.Image(**image).model_dump(mode="json", exclude_none=True)
    for written, channel in zip(
        found.get("omero", {}).get("channels", ()), layout.channels, strict=False
    ):
        written |= {key: size for name, key in _WAVES.items() if (size := getattr(channel, name))}
    return in_version(found, layout.ome_version) | {_OWN: _own(layout)}


def in_version(attributes: dict[str, Any], version: str) -> dict[str, Any]:
    """The inverse of `attributes_of`."""
    return attributes if version == "0.4" else {"ome": {"version": version} | attributes}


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
