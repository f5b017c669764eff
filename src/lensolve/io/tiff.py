"""TIFF, with the axes and voxel size of ImageJ and OME."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from .._typing import Array
from .dataset import BATCH_LABELS, UNKNOWN, Axis, Dataset
from .paths import layer_files

MICROMETRE = "µm"
_MICROMETRES = {
    **dict.fromkeys((MICROMETRE, "μm", "um", "micron", "microns", "micrometer"), 1.0),
    "Å": 1e-4,
    "nm": 1e-3,
    "mm": 1e3,
    "cm": 1e4,
    "m": 1e6,
}
#: Wavelength, lifetime, phase, angle, position and tile: independent frames, like channels.
_OTHER_FRAMES = frozenset("EHPARM")

Steps = dict[str, tuple[float, str]]


def read(path: Path, part: str | None) -> Dataset:
    with tifffile.TiffFile(path) as file:
        full = [series for series in file.series if not series.keyframe.is_reduced] or file.series
        if not full:
            raise ValueError("the TIFF holds no image; it may be cut short")
        planes = {(series.shape, series.dtype, series.axes) for series in full}
        if part is None and len(full) > 1 and len(planes) == 1 and not file.is_ome:
            # A stack that was written plane by plane.
            series, labels = full[0], UNKNOWN + full[0].axes
            values = np.stack([_decode(path, plane) for plane in full])
        else:
            series = _pick(full, part)
            values, labels = _decode(path, series), series.axes
        if (file.imagej_metadata or {}).get("images", 1) > values.size // series.keyframe.size:
            raise ValueError("the TIFF has fewer planes than its header lists; it is cut short")
        steps = _ome_steps(file, file.series.index(series)) if file.is_ome else _steps(file, series)
        if series.keyframe.extrasamples and series.keyframe.extrasamples[-1] and "S" in labels:
            values = np.delete(values, -1, labels.index("S"))  # alpha is not a measurement
    if series.kind == "shaped" and labels.startswith("S") and series.keyframe.planarconfig == 2:
        labels = UNKNOWN + labels[1:]  # how tifffile stores any stack of three or four planes
    return Dataset(values, tuple(_axis(label, steps) for label in labels))


def _pick(series: list[Any], part: str | None) -> Any:
    if part is None and len(series) == 1:
        return series[0]
    if part is not None and part.isdecimal() and int(part) < len(series):
        return series[int(part)]
    listing = ", ".join(f"{i} {one.shape}" for i, one in enumerate(series[:8]))
    raise ValueError(f"pick one of its {len(series)} series by number, as in FILE[0]: {listing}")


def _decode(path: Path, series: Any) -> Array:
    page = series.keyframe
    if page.compression in tifffile.TIFF.DECOMPRESSORS:
        return series.asarray()
    # tifffile leaves LZW and JPEG to the large imagecodecs package; Pillow has them too.
    import imageio.v3 as iio

    with iio.imopen(path, "r", plugin="pillow") as file:
        values = np.stack([file.read(index=plane.index) for plane in series.pages])
    if values.shape[1:] != page.shape or values.dtype.name != series.dtype.name:
        raise ValueError(f"{page.compression.name} at this depth needs: pip install imagecodecs")
    return values.reshape(series.shape)


def _steps(file: Any, series: Any) -> Steps:
    """The calibration of ImageJ, or a resolution per centimetre. Dots per inch are for printers."""
    imagej = file.imagej_metadata or {}
    steps: Steps = {}
    if "finterval" in imagej:
        steps["T"] = imagej["finterval"], str(imagej.get("tunit", "s"))
    page = series.keyframe
    unit = imagej.get("unit", "cm" if page.resolutionunit == tifffile.RESUNIT.CENTIMETER else "")
    if unit not in ("", "pixel", "pixels", "inch"):
        sizes = {label: 1 / dots for label, dots in zip("XY", page.resolution, strict=True) if dots}
        if "spacing" in imagej:
            sizes["Z"] = imagej["spacing"]
        for label, size in sizes.items():
            escaped = str(imagej.get(f"{label.lower()}unit", unit))
            steps[label] = size, re.sub(r"\\u(\w{4})", lambda code: chr(int(code[1], 16)), escaped)
    return steps


def _ome_steps(file: Any, index: int) -> Steps:
    pixels = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")[index].attrib
    keys = {label: (f"PhysicalSize{label}", MICROMETRE) for label in "XYZ"}
    keys["T"] = "TimeIncrement", "s"
    return {
        label: (float(pixels[key]), pixels.get(f"{key}Unit", unit))
        for label, (key, unit) in keys.items()
        if key in pixels
    }


def _axis(label: str, steps: Steps) -> Axis:
    if label in _OTHER_FRAMES:
        return Axis("C")
    step, unit = steps.get(label, (0, ""))
    if not step:
        return Axis(label if label in BATCH_LABELS or label in "XYZ" else UNKNOWN)
    if unit in _MICROMETRES:
        step, unit = step * _MICROMETRES[unit], MICROMETRE
    return Axis(label, abs(float(step)), unit)


def companions(path: Path, layout: Dataset) -> list[Path]:
    return [layer_files(path)["std"]]


def write(path: Path, layers: dict[str, Array], layout: Dataset) -> None:
    options = _flavour(path, layout)
    colour = layout.labels.endswith("YXS") and layout.values.shape[-1] == 3
    photometric = "rgb" if colour else "minisblack" if layout.values.ndim > 1 else None
    for name, target in layer_files(path).items():
        if name in layers:
            tifffile.imwrite(
                target,
                layers[name],
                photometric=photometric,
                planarconfig="contig" if layout.labels.endswith("YXS") else None,
                **options,
            )


def _flavour(path: Path, layout: Dataset) -> dict[str, Any]:
    """ImageJ's own format where it holds the array as it is, else OME, else a plain TIFF."""
    labels, values = layout.labels, layout.values
    steps = {axis.label: (abs(axis.step), axis.unit) for axis in layout.axes if axis.step}
    metadata: dict[str, Any] = {"axes": labels}
    if not re.fullmatch("[TZC]*YXS?", labels) or len(set(labels)) < len(labels):
        return {"ome": False, "metadata": metadata if values.ndim > 1 else {}}
    if 1 in values.shape and not steps:  # both formats drop axes of length one
        return {"ome": False, "metadata": metadata}

    is_ome_name = ".ome." in path.name.lower()
    if re.fullmatch("T?Z?C?YX", labels) and values.dtype == np.float32 and not is_ome_name:
        for label, (step, unit) in steps.items():
            key = {"X": "unit", "Y": "yunit", "Z": "zunit", "T": "tunit"}.get(label)
            if key and unit:
                metadata[key] = _imagej_text(unit)
            if label in "ZT":
                metadata["spacing" if label == "Z" else "finterval"] = step
        dots = [1 / steps[label][0] if label in steps else 1.0 for label in "XY"]
        return {"imagej": True, "metadata": metadata, "resolution": tuple(dots)}

    for label, (step, unit) in steps.items():
        if label in "XYZ" and unit == MICROMETRE:
            metadata[f"PhysicalSize{label}"] = step
        elif label == "T" and unit in ("s", "sec", "ms", "min", "h"):
            metadata |= {"TimeIncrement": step, "TimeIncrementUnit": unit.replace("sec", "s")}
    return {"ome": True, "metadata": metadata}


def _imagej_text(unit: str) -> str:
    """ImageJ's description is lines of ASCII, with other characters escaped."""
    if unit == MICROMETRE:
        return "um"
    return re.sub(r"[^ -~]", lambda char: f"\\u{ord(char[0]):04X}", unit)


def read_layers(path: Path) -> dict[str, Array]:
    files = layer_files(path).items()
    return {name: tifffile.imread(file) for name, file in files if file.exists()}
