"""Estimating one frame's PSF, from its readings without their defects."""

import numpy as np

from .._boxes import box_between
from .._errors import DataError
from .._typing import Array
from ..psf import gaussian
from ..psf.checks import PreparedPsf
from ..psf.estimation import Sample, busiest, estimate_psf
from ..psf.unknown import Blind, Near, UnknownPsf
from .defaults import Optics, readings, sound_setting
from .request import Request

_LARGEST = {1: (2**16,), 2: (640, 640), 3: (96, 256, 256)}  # the part of a frame that is looked at
_OVERVIEW = 4  # such parts along each axis of a lazy frame, among which the busiest is sought
_NARROW = 1.4  # the deviation of the PSF under which defects are looked for


def estimated_psf(frame: Request, wanted: UnknownPsf) -> PreparedPsf | None:
    """None if the frame has no readings that could be solved."""
    ndim = len(frame.axes)
    if isinstance(wanted, Blind) and ndim > 2:
        raise ValueError(
            "a PSF of any shape can be estimated on one or two axes only. Name the blurred ones in "
            "axes, or for a stack give psf.widefield, psf.from_sources or psf.gaussian(None)"
        )
    if frame.origin is not None and not isinstance(wanted, Near):
        raise ValueError("an estimated PSF is centred, so leave origin out")
    box = _busiest_part(frame.data)
    part = frame.cut(
        lambda array: np.asanyarray(array[box]), psf=gaussian([_NARROW] * ndim), origin=None,
        prior=None, sources=False, bounds=None, boundary="open",
    )  # fmt: skip
    try:
        optics = Optics.of(part)
        setting, law = sound_setting(part, optics)
    except DataError:
        return None
    data = setting.data
    deviations = (
        law.moments((data.values - law.offset).clip(law.photon() or None, None))[1]
        if ndim == 1
        else None
    )
    return estimate_psf(wanted, Sample(readings(part, optics), data, deviations), frame.origin)


def _busiest_part(data: Array) -> tuple[slice, ...]:
    most = np.array(_LARGEST[data.ndim])
    starts = (data.shape - _OVERVIEW * most).clip(0) // 2
    if (data.shape <= most).all():
        return (slice(None),) * data.ndim
    middle = data[*box_between(starts, starts + _OVERVIEW * most)]
    inner = busiest(np.ma.filled(np.asanyarray(middle).astype(np.float32), np.nan), tuple(most))
    return tuple(
        slice(s + side.start, s + side.stop) for s, side in zip(starts.tolist(), inner, strict=True)
    )
