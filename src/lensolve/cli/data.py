"""The data of a command, with those of the file's errors and flags that its options leave."""

from dataclasses import replace
from typing import Any

import numpy as np

from .. import io
from ..io.dataset import BAD_PIXELS, DECAY, MASK_ONLY
from ..io.formats import format_name, is_read_lazily
from .inputs import split_part
from .options import NOISE_OPTIONS


def read_data(spec: str, settings: dict[str, Any]) -> io.Dataset:
    path, part = split_part(spec)
    for option, kind in (("hdu", "fits"), ("columns", "text")):
        if settings[option] is not None and part is None:
            if format_name(path) != kind:
                raise ValueError(f"{path}: --{option} applies only to {kind} files")
            part = settings[option]
    data = io.read(path, part)
    if settings["ignore_planes"] and data.planes:
        return replace(data, sigma=None, mask=None, weights=None, planes={})
    _check_mask(data)
    if _sets_noise(settings):
        planes = {
            name: meaning if meaning.startswith(BAD_PIXELS) else MASK_ONLY
            for name, meaning in data.planes.items()
        }
        return replace(data, sigma=None, weights=None, planes=planes)
    return data


def read_beside(spec: str, ndim: int) -> io.Dataset:
    """A PSF or a map. For an image, a table of numbers can only be an image too."""
    path, part = split_part(spec)
    is_text_image = part is None and ndim > 1 and format_name(path) == "text"
    found = io.read(path, "all" if is_text_image else part)
    return replace(found, values=np.asarray(found.values))


def read_psf(spec: str, ndim: int) -> io.Dataset:
    """A response that was recorded as a lifetime image is summed over its pixels and scans."""
    path, part = split_part(spec)
    if ndim > 1 or not is_read_lazily(path) or DECAY not in (found := io.read(path, part)).labels:
        return read_beside(spec, ndim)
    summed = tuple(i for i, label in enumerate(found.labels) if label not in "C" + DECAY)
    axes = tuple(axis for i, axis in enumerate(found.axes) if i not in summed)
    return replace(found, values=np.asarray(found.values.sum(summed)), axes=axes)


def _sets_noise(settings: dict[str, Any]) -> bool:
    """Whether options take the place of the errors that a file gives."""
    has_parameters = any(settings[name] is not None for name in NOISE_OPTIONS)
    return has_parameters or settings["noise"] not in (None, "gaussian")


def _check_mask(data: io.Dataset) -> None:
    """Some programs mark the good pixels, and others use bits that are no defect."""
    if data.mask is None:
        return
    has_data = np.nan_to_num(data.values) != 0  # a mosaic may well be mostly empty
    if data.sigma is not None:
        has_data &= ~np.isnan(data.sigma)
    if data.weights is not None:
        has_data &= data.weights[1] > 0
    if has_data.any() and (share := data.mask[has_data].mean()) > 0.5:
        raise ValueError(
            f"{data.path}: its extensions ({', '.join(data.planes)}) flag {share:.0%} of the "
            "pixels, so non-zero may not mean bad; pass --ignore-planes, and any mask with --mask"
        )
