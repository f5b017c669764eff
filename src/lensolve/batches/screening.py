"""Checking a stack of frames at once, to find those that need no attention of their own."""

import numpy as np

from .._readings import find_saturation
from .._typing import Array
from ..deconvolution.request import Request
from ..defects import filled_regions, may_hold_fill

_CHUNK = 2**18  # samples, which stay in the cache from one pass to the next


def chunks(numbers: Array, size: int, samples: int = _CHUNK) -> list[Array]:
    """The numbers of frames of this `size`, a few at a time."""
    step = max(samples // size, 1)
    step -= step % 64 if step > 64 else 0  # whole blocks of lanes
    return [numbers[start : start + step] for start in range(0, len(numbers), step)]


def readings_of(stack: Request) -> tuple[Array, Array]:
    """The readings in the result's precision, and where they are valid. Neither may be changed."""
    values = np.ascontiguousarray(np.ma.getdata(stack.data), stack.dtype)
    bad = np.ma.getmask(stack.data) | np.asarray(False if stack.mask is None else stack.mask, bool)
    if np.isnan(values.max()):
        bad = bad | np.isnan(values)
    return values, ~bad


def screened(stack: Request, psf: Array) -> tuple[Array, Array, Array]:
    """The readings, where they are valid, and which frames are plain.

    A plain frame is finite, unsaturated and not wholly masked. Invalid readings are zero, and
    where there are none, a single True stands for the array of valid ones.
    """
    values, valid = readings_of(stack)
    axes, plain = stack.axes, np.ones(len(values), bool)
    if not valid.all():
        valid = np.broadcast_to(valid, values.shape)
        values, plain = np.where(valid, values, 0), valid.any(axes)
    top = values.max(axes, keepdims=True)
    plain &= np.isfinite(top.ravel())
    if values.min() == -np.inf:
        plain &= np.isfinite(values.min(axes))

    if len(suspects := np.flatnonzero(plain & may_hold_fill(values))):
        valid, none = np.array(np.broadcast_to(valid, values.shape)), np.zeros_like(values[0], bool)
        for i in suspects:
            valid[i] &= ~filled_regions(values[i], valid[i], none, psf)
        values = values * valid
    if stack.saturation is not None:
        level = np.asarray(stack.saturation, values.dtype)
        return values, valid, plain & (values < level).all(axes)
    ties = np.bincount(np.flatnonzero(values == top) // values[0].size, minlength=len(values))
    for i in np.flatnonzero(plain & (ties >= 3)):
        plain[i] = find_saturation(values[i][valid[i]] if valid.ndim else values[i].ravel()) is None
    return values, valid, plain
