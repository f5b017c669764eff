"""A FITS header's coordinates on a finer grid, and from one image's pixels to another's."""

import re
import warnings
from math import prod
from typing import Any

import numpy as np

from ..._typing import Array
from ..dataset import Dataset
from .world import wcs_of

#: Units of a brightness, whose values do not change with the size of a pixel.
_PER_AREA = re.compile(r"sr|beam|arcsec|arcmin|deg", re.IGNORECASE)
_SCALES = "PIXELSCL", "PIXSCALE", "SECPIX"


def finer_header(header: Any, factors: list[int]) -> Any:
    """For an image with `factors` pixels to each of these, along FITS axes 1, 2 and so on."""
    if any(re.fullmatch(r"(D2IMDIS|C[PQ]DIS)\d.?", key) for key in header):
        raise ValueError(
            "the header's tables of distortion cannot be put on a finer grid; remove their cards "
            "(CPDIS, D2IMDIS), or leave out --oversample"
        )
    header = header.copy()

    def factor(number: str) -> int:
        return [*factors, 1][min(int(number), len(factors) + 1) - 1]

    # Cards that are absent have defaults, which change too.
    for key in list(header):
        if match := re.fullmatch(r"(?:CTYPE|CRVAL|CDELT)([1-9])([A-Z]?)", key):
            axis, version = match.groups()
            header.setdefault(f"CRPIX{axis}{version}", 0.0)
            if _has(header, "PC", version):
                header.setdefault(f"PC{axis}_{axis}{version}", 1.0)
            elif not _has(header, "CD", version):
                header.setdefault(f"CDELT{axis}{version}", 1.0)
    for key, value in list(header.items()):
        if type(value) not in (int, float):
            continue
        if match := re.fullmatch(r"(?:CRPIX|LTV)([1-9])[A-Z]?", key):
            header[key] = (value - 0.5) * factor(match[1]) + 0.5
        elif match := re.fullmatch(r"(?:CD|PC)[1-9]_([1-9])[A-Z]?", key):
            header[key] /= factor(match[1])
        elif (match := re.fullmatch(r"CDELT([1-9])([A-Z]?)", key)) and not _has(
            header, "PC", match[2]
        ):
            header[key] = value / factor(match[1])
        elif match := re.fullmatch(r"LTM([1-9])_[1-9]", key):
            header[key] = value * factor(match[1])
        elif match := re.fullmatch(r"([AB])P?_(\d)_(\d)", key):  # SIP's polynomials
            powers = factor("1") ** int(match[2]) * factor("2") ** int(match[3])
            header[key] = value * factor("1" if match[1] == "A" else "2") / powers
        elif key in _SCALES:
            header[key] = value / factors[0]
    if _PER_AREA.search(unit := str(header.get("BUNIT", ""))):  # the new pixels add up to the old
        header["BUNIT"] = f"{prod(factors)} {unit}"
    return header


def carried(source: Dataset, target: Dataset, axes: tuple[int, ...], places: Array) -> Array:
    """Rows of indices along these `axes` of the `source`, as those of the `target`."""
    numbers = [source.values.ndim - axis for axis in reversed(axes)]
    with warnings.catch_warnings(action="ignore"):
        own, other = (wcs_of(image) for image in (source, target))
        own, other = (w if w.naxis == len(numbers) else w.sub(numbers) for w in (own, other))
        world = own.array_index_to_world(*places.T)
        pixels = other.world_to_pixel(*(world if isinstance(world, list) else [world]))
    return np.reshape(pixels, (len(axes), -1))[::-1].T


def _has(header: Any, matrix: str, version: str) -> bool:
    return any(re.fullmatch(rf"{matrix}[1-9]_[1-9]{version}", key) for key in header)
