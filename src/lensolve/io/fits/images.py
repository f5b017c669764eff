"""FITS images. A result has the estimate in the primary HDU and the rest in named extensions."""

import math
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ... import __version__
from ..._extras import require
from ..._typing import Array
from ..dataset import BATCH_LABELS, UNKNOWN, Axis, Dataset
from ..units import symbol_of
from .planes import SCIENCE, is_plane, name_of, with_planes

fits = require("astropy.io.fits", "fits", "FITS")

_CELESTIAL = re.compile(r"(RA--|DEC-|.LON|.LAT|..LN|..LT)(-.*)?|RA|DEC")
_TYPES = {"X": "X", "Y": "Y", "Z": "Z", "T": "TIME", "C": "CHANNEL", "S": "COLOUR"}
#: Cards that describe the input's stored numbers, and would be false of the result's.
_STALE = re.compile(r"BSCALE|BZERO|BLANK|CHECKSUM|DATASUM|DATAM(IN|AX)|(EXT|HDU)(NAME|VER)|INHERIT")
_COORDINATES = re.compile(
    r"(C(TYPE|UNIT|RVAL|RPIX|DELT|ROTA)|PC|CD|PV|PS|LT[VM]|D[PQ]|C[PQ]DIS|D2IM(DIS)?|WAT)\d.*"
    r"|[AB]P?_.*|WCS.*|L(ON|AT)POLE|RADEC?SYS|EQUINOX|EPOCH|(MJD|DATE)-OBS|MJDREF.?|SPECSYS"
    r"|REST(FRQ|FREQ|WAV)|DC-FLAG"
)
#: Extensions that hold distortion and coordinate tables.
_COORDINATE_TABLES = ("D2IMARR", "WCSDVARR", "WCS-TAB", "WCS-TABLE")
_BLOCK = 2880


def read(path: Path, part: str | None) -> Dataset:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "File may have been truncated")
        with path.open("rb") as file, fits.open(file, memmap=False) as hdus:
            _check_length(path, hdus)
            hdu = _pick(hdus, part)
            blank = hdu.header.get("BLANK")
            zero = hdu.header.get("BZERO", 0)
            values, header = hdu.data, hdu.header.copy(strip=True)
            if blank is not None and values.dtype.kind == "u":  # astropy sees to the signed types
                values = np.where(values == blank + zero, np.float32("nan"), values)
            if hdu is not hdus[0] and hdus[0].size == 0:
                header.extend(hdus[0].header, unique=True)
            tables = tuple(one.copy() for one in hdus if one.name in _COORDINATE_TABLES)
            axes = tuple(_axis(header, values.ndim - i, values.shape) for i in range(values.ndim))
            unit = str(header.get("BUNIT", ""))
            image = Dataset(values, axes, unit=unit, header=header, extensions=tables)
            return with_planes(image, hdu, hdus)


def _check_length(path: Path, hdus: Any) -> None:
    """Many programs leave out the padding of the last block, which loses nothing."""
    if not hasattr(hdus[-1], "fileinfo"):  # a unit that declares itself non-standard
        return
    last = hdus[-1].fileinfo()
    missing = last["datLoc"] + last["datSpan"] - path.stat().st_size
    if missing >= _BLOCK and not last["file"].compression:
        raise ValueError(f"the file is cut short, by {missing} bytes")


def _pick(hdus: Any, part: str | None) -> Any:
    images = {i: hdu for i, hdu in enumerate(hdus) if hdu.is_image and hdu.shape and all(hdu.shape)}
    if not images:
        raise ValueError("no HDU holds an image; bin an event list, or save a table as CSV")
    if part is not None:
        wanted = re.sub(r"\s*,\s*", ",", part.strip().upper())
        chosen = [
            hdu
            for i, hdu in images.items()
            if wanted in (str(i), name_of(hdu), f"{name_of(hdu)},{hdu.ver}")
        ]
    elif 0 in images or len(images) == 1:
        chosen = [images[min(images)]]
    else:
        chosen = [hdu for hdu in images.values() if name_of(hdu) in SCIENCE]
        chosen = chosen or [hdu for hdu in images.values() if not is_plane(hdu)]
    if len(chosen) != 1:
        listing = ", ".join(f"{i} {name_of(hdu)} {hdu.shape}" for i, hdu in images.items())
        raise ValueError(f"pick an image HDU with --hdu, or as in FILE[{min(images)}]: {listing}")
    return chosen[0]


def _axis(header: Any, number: int, shape: tuple[int, ...]) -> Axis:
    """FITS axis `number`. They count from 1, and from the array's last axis."""
    numbers = range(1, len(shape) + 1)
    types = {n: str(header.get(f"CTYPE{n}", "")).strip().upper() for n in numbers}
    sky = [n for n in numbers if _CELESTIAL.fullmatch(types[n])]
    kind = types[number]
    if number in sky:
        label = "X" if number == sky[0] else "Y"
    elif len(shape) < 3:
        label = UNKNOWN
    elif kind in _TYPES.values():
        label = next(label for label, name in _TYPES.items() if name == kind)
    elif len(sky) == 2 or kind in ("STOKES", "BAND"):
        label = "C"  # the sky has no third dimension: these are bands, epochs or polarisations
    else:
        label = UNKNOWN

    if any(f"CD{n}_{number}" in header for n in numbers):
        column = [float(header.get(f"CD{n}_{number}", 0)) for n in numbers]
    elif f"CDELT{number}" in header or any(f"PC{n}_{number}" in header for n in numbers):
        column = [
            float(header.get(f"CDELT{n}", 1)) * float(header.get(f"PC{n}_{number}", n == number))
            for n in numbers
        ]
    else:
        return Axis(label)
    unit = str(header.get(f"CUNIT{number}", "")).strip() or ("deg" if number in sky else "")
    if len(shape) > 1 or len(kind) > 4 and kind[4] == "-" or header.get("DC-FLAG") == 1:
        return Axis(label, math.hypot(*column) or None, symbol_of(unit))
    pixels = np.arange(1, shape[0] + 1) - float(header.get("CRPIX1", 0))
    positions = float(header.get("CRVAL1", 0)) + column[0] * pixels
    return Axis(label, column[0] or None, unit, str(header.get("CTYPE1", "x")), positions)


def companions(path: Path) -> list[Path]:
    return []


def write(path: Path, layers: dict[str, Array], layout: Dataset) -> None:
    source = _linear_coordinates(layout) if layout.header is None else layout.header
    header = fits.Header(card for card in source.copy().cards if not _STALE.fullmatch(card.keyword))
    header.add_history(f"Deconvolved by lensolve {__version__}")
    hdus = fits.HDUList([fits.PrimaryHDU(layers["estimate"], header)])
    for name, values in list(layers.items())[1:]:
        cards = fits.Header(card for card in header.cards if _COORDINATES.fullmatch(card.keyword))
        if "BUNIT" in header and name != "residuals":
            cards["BUNIT"] = header["BUNIT"]
        hdus.append(fits.ImageHDU(values, cards, name=name))
    hdus.extend(layout.extensions)
    # The input's own departures from the standard are no reason to lose a result.
    hdus.writeto(path, output_verify="silentfix+ignore")


def _linear_coordinates(layout: Dataset) -> Any:
    header = fits.Header()
    for number, axis in enumerate(reversed(layout.axes), 1):
        if axis.name or (axis.label in _TYPES and (axis.step or axis.label in BATCH_LABELS)):
            header[f"CTYPE{number}"] = _ascii(axis.name) or _TYPES[axis.label]
        if axis.step:
            header[f"CRPIX{number}"] = 1.0
            header[f"CRVAL{number}"] = 0.0 if axis.positions is None else float(axis.positions[0])
            header[f"CDELT{number}"] = axis.step
            if axis.unit:
                header[f"CUNIT{number}"] = _ascii(axis.unit)
    return header


def _ascii(text: str) -> str:
    return re.sub(r"[^ -~]", "?", re.sub("[µμ]", "u", text))


def read_layers(path: Path, labels: str) -> dict[str, Array]:
    with fits.open(path, memmap=False) as hdus:
        names = [
            name for name in ("std", "data", "fitted", "residuals", "extended") if name in hdus
        ]
        return {"estimate": hdus[0].data} | {name: hdus[name].data for name in names}
