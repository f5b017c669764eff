"""The extensions that give the errors and the quality of an image's pixels."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._typing import Array
from ..dataset import BAD_PIXELS, Dataset

SCIENCE = ("SCI", "IMAGE", "DATA", "FLUX")
#: By name, in order of preference: what the plane holds. STD is left out, as it is a result's own.
_ERRORS = {
    **dict.fromkeys(
        ("ERR", "ERROR", "ERRORS", "SIGMA", "STDDEV", "UNCERT", "UNCERTAINTY", "RMS", "NOISE"),
        "standard deviations",
    ),
    **dict.fromkeys(("VAR", "VARIANCE", "STAT"), "variances"),
    **dict.fromkeys(("IVAR", "INVVAR"), "inverse variances"),
    **dict.fromkeys(("WHT", "WGT", "WEIGHT", "WEIGHTS"), "weights"),
}
#: Astropy's CCDData names every kind UNCERT, and tells which in the card UTYPE.
_UTYPES = {"VarianceUncertainty": "variances", "InverseVariance": "inverse variances"}
_POWERS = {"standard deviations": 1, "variances": 0.5, "inverse variances": -0.5, "weights": -0.5}
_QUALITY = ("DQ", "QUALITY", "QUAL", "MASK", "BPM", "BADPIX", "FLAGS")
#: Rubin's and Subaru's masks name each bit in a card. Others, such as DETECTED, are no defect.
_BAD_BITS = ("MP_BAD", "MP_SAT", "MP_CR", "MP_INTRP", "MP_NO_DATA")
#: Weights are inverse variances if the noise agrees with them to this factor; else only relative.
_AGREEMENT = 1.25


def with_planes(image: Dataset, hdu: Any, hdus: Any) -> Dataset:
    """`image`, read from `hdu`, with the `sigma` and the `mask` that its extensions give."""
    bad, sigma, planes = np.zeros(image.values.shape, bool), None, {}
    for plane in _companions(hdu, hdus, _QUALITY).values():
        bad |= (flagged := _flagged(plane, image.header))
        planes[plane.name] = f"{BAD_PIXELS} ({flagged.sum()})"
    for name, plane in _companions(hdu, hdus, list(_ERRORS)).items():
        kind = _UTYPES.get(plane.header.get("UTYPE"), _ERRORS[name])
        with np.errstate(divide="ignore", invalid="ignore"):
            given = plane.data.astype(np.promote_types(plane.data.dtype, "f4")) ** _POWERS[kind]
        usable = np.isfinite(given) & (given > 0)
        if not usable.any() or _is_root_of_counts(given, image.values):
            continue
        if kind == "weights":
            scale = _noise_over(given, image.values, usable & ~bad)
            if not 1 / _AGREEMENT < scale < _AGREEMENT:
                given, kind = scale * given, f"relative weights (sigma {scale:.3g} at weight 1)"
        sigma, bad = np.where(usable, given, np.nan), bad | ~usable
        planes[plane.name] = kind + f" ({(~usable).sum()} missing)" * (not usable.all())
        break
    return replace(image, sigma=sigma, mask=bad if bad.any() else None, planes=planes)


def _companions(hdu: Any, hdus: Any, names: Sequence[str]) -> dict[str, Any]:
    """The extensions with these names that go with `hdu`: ERR,2 with SCI,2; A.ERR with A.SCI."""
    alike = {
        one.name: one
        for one in hdus
        if one.is_image and one is not hdu and (one.shape, one.ver) == (hdu.shape, hdu.ver)
    }
    word = re.search(rf"(?<![A-Z])({'|'.join(SCIENCE)})(?![A-Z])", hdu.name)
    if word:
        before, after = hdu.name[: word.start()], hdu.name[word.end() :]
    elif hdu is hdus[0] and not alike.keys() & set(SCIENCE):
        before = after = ""
    else:
        return {}
    return {name: alike[key] for name in names if (key := before + name + after) in alike}


def _flagged(plane: Any, header: Any) -> Array:
    if header.get("TELESCOP") == "JWST":
        return plane.data & 1 != 0  # DO_NOT_USE; the other bits only inform
    if bits := {plane.header[card] for card in _BAD_BITS if card in plane.header}:
        return plane.data & sum(1 << bit for bit in bits) != 0
    return plane.data != 0


def _is_root_of_counts(sigma: Array, values: Array) -> bool:
    """Such errors are zero where no photon came, which does not make those pixels bad."""
    return bool((values == 0).any()) and np.allclose(sigma**2, values, 1e-3, equal_nan=True)


def _noise_over(sigma: Array, values: Array, usable: Array) -> float:
    """The noise in units of `sigma`, from the median second difference along rows; else 1."""
    x, variance = np.where(usable, values, np.nan), sigma.astype(float) ** 2
    curvature = x[..., :-2] - 2.0 * x[..., 1:-1] + x[..., 2:]
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = curvature / np.sqrt(
            variance[..., :-2] + 4 * variance[..., 1:-1] + variance[..., 2:]
        )
    scores = abs(scores[np.isfinite(scores)])
    return (1.4826 * float(np.median(scores)) if scores.size else 0) or 1.0
