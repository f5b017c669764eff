"""The extensions that give the errors and the quality of an image's pixels."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._typing import Array
from ..dataset import BAD_PIXELS, MASK_ONLY, Dataset
from ..errors import DEVIATIONS, INVERSE_VARIANCES, POWERS, VARIANCES, deviations, is_root_of_counts
from ..weights import with_weights

SCIENCE = ("SCI", "IMAGE", "DATA", "FLUX")
#: By name, in order of preference: the power that makes the plane a standard deviation. STD is
#: left out, as it is a result's own.
_ERRORS = {
    **dict.fromkeys(("ERR", "ERRS", "ERROR", "ERRORS", "SIGMA", "STDDEV"), POWERS[DEVIATIONS]),
    **dict.fromkeys(("UNCERT", "UNCERTAINTY", "RMS", "NOISE"), POWERS[DEVIATIONS]),
    **dict.fromkeys(("VAR", "VARIANCE", "STAT"), POWERS[VARIANCES]),
    **dict.fromkeys(("IVAR", "INVVAR"), POWERS[INVERSE_VARIANCES]),
}
#: A card overrules the name: UTYPE in Astropy's CCDData, and HDUCLAS3 in ESO's convention.
_DECLARED = {
    **dict.fromkeys(("StdDevUncertainty", "RMSE"), POWERS[DEVIATIONS]),
    **dict.fromkeys(("VarianceUncertainty", "MSE"), POWERS[VARIANCES]),
    **dict.fromkeys(("InverseVariance", "INVMSE"), POWERS[INVERSE_VARIANCES]),
    "INVRMSE": -1,
}
_MEANINGS = {power: kind for kind, power in POWERS.items()} | {-1: f"inverse {DEVIATIONS}"}
_WEIGHTS = ("WHT", "WGT", "WEIGHT", "WEIGHTS")
_QUALITY = ("DQ", "QUALITY", "QUAL", "MASK", "BPM", "BADPIX", "FLAGS")
#: Rubin's and Subaru's masks name each bit in a card. Others, such as DETECTED, are no defect.
_BAD_BITS = ("MP_BAD", "MP_SAT", "MP_CR", "MP_INTRP", "MP_NO_DATA", "MP_UNMASKEDNAN")


def name_of(hdu: Any) -> str:
    """Older files from Rubin's and Subaru's pipeline name their extensions in EXTTYPE alone."""
    header = hdu.header
    unnamed = header.get("EXTNAME", "COMPRESSED_IMAGE") == "COMPRESSED_IMAGE"
    return str(header.get("EXTTYPE", hdu.name) if unnamed else hdu.name).upper()


def is_plane(hdu: Any) -> bool:
    """Whether its name is one for errors, weights or flags."""
    return name_of(hdu) in (*_ERRORS, *_WEIGHTS, *_QUALITY)


def with_planes(image: Dataset, hdu: Any, hdus: Any) -> Dataset:
    """`image`, read from `hdu`, with the `sigma` and the `mask` that its extensions give."""
    for plane in _companions(hdu, hdus, _QUALITY).values():
        flagged = _flagged(plane, image.header)
        image = image.with_plane(name_of(plane), f"{BAD_PIXELS} ({flagged.sum()})", flagged)
    for name, plane in _companions(hdu, hdus, list(_ERRORS)).items():
        declared = plane.header.get("UTYPE", plane.header.get("HDUCLAS3"))
        power = _DECLARED.get(declared, _ERRORS[name])
        sigma = deviations(plane.data, power)
        if not (np.isnan(sigma).all() or is_root_of_counts(sigma, image.values, image.mask)):
            image = image.with_errors(name_of(plane), _MEANINGS[power], sigma)
            break
    for plane in _companions(hdu, hdus, _WEIGHTS).values():
        if not (weighted := plane.data > 0).any():
            continue
        if image.sigma is None:
            axes = tuple(range(image.values.ndim))[-2:]
            return with_weights(image, name_of(plane), plane.data, axes)
        if not weighted.all():
            return image.with_plane(name_of(plane), MASK_ONLY, ~weighted)
    return image


def _companions(hdu: Any, hdus: Any, names: Sequence[str]) -> dict[str, Any]:
    """The extensions with these names that go with `hdu`: ERR,2 with SCI,2; A.ERR with A.SCI."""
    images = [one for one in hdus if one.is_image and one.shape]
    alike = {
        name_of(one): one
        for one in images
        if one is not hdu and (one.shape, one.ver) == (hdu.shape, hdu.ver)
    }
    own = name_of(hdu).removeprefix("COMPRESSED_")
    if word := re.search(rf"(?<![A-Z])({'|'.join(SCIENCE)})(?![A-Z])", own):
        before, after = own[: word.start()], own[word.end() :]
    elif hdu is images[0] and not is_plane(hdu) and not alike.keys() & set(SCIENCE):
        before = after = ""
    else:
        return {}
    return {name: alike[key] for name in names if (key := before + name + after) in alike}


def _flagged(plane: Any, header: Any) -> Array:
    """`header` is the image's."""
    if plane.header.get("HDUCLAS3") == "MASKONE":  # ESO's mark of a mask of the good pixels
        return plane.data == 0
    if plane.data.dtype.kind == "f":  # resampled, so no longer bits
        return plane.data != 0
    if header.get("TELESCOP") == "JWST":
        serious = 1  # DO_NOT_USE; the other bits only inform
    elif any(card.startswith("MP_") for card in plane.header):
        serious = sum({1 << plane.header[card] for card in _BAD_BITS if card in plane.header})
    else:
        serious = header.get("SDQFLAGS", -1)  # as Hubble's spectrographs list them; else all bits
    return plane.data & np.array(serious).astype(plane.data.dtype) != 0
