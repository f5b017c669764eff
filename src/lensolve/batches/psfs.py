"""From a PSF that was not given as one array to the one that each frame uses."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._errors import DataError
from .._typing import Array
from .._warnings import FitWarning, warn
from ..deconvolution.estimated_psf import estimated_psf
from ..deconvolution.request import Request
from ..posterior.summary import DETAILED
from ..psf.centring import centred_stack
from ..psf.checks import PreparedPsf, prepare_psf
from ..psf.fields import OnAxis
from ..psf.unknown import Blind, UnknownPsf
from .frames import Frames

_MOST_COLOURS = 4


def with_known_psf(request: Request) -> Request:
    """Each frame has its own estimate, unless they are pooled or are the colours of one picture."""
    wanted, frames = request.special_psf, Frames(request)
    if wanted is None:
        return request
    if not isinstance(wanted, np.ndarray) and (
        not isinstance(wanted, UnknownPsf) or request.pool or not request.batch_axes
    ):
        found = _made(wanted, frames, range(frames.count))
        _warn_of([found])
        return replace(request, psf=found.centred(), special_psf=found)

    # Kernels that are found apart may lie a fraction of a sample apart, which would tint edges.
    is_colour = isinstance(wanted, Blind) and request.batch_axes[-1] == request.data.ndim - 1
    together = frames.shape[-1] if is_colour and frames.shape[-1] <= _MOST_COLOURS else 1
    each, given = np.empty(frames.shape, object), dict[int, PreparedPsf]()
    for first in range(0, frames.count, together):
        one = wanted.flat[first] if isinstance(wanted, np.ndarray) else wanted
        found = given.get(id(one)) or _made(one, frames, range(first, first + together))
        if not isinstance(one, UnknownPsf):
            given[id(one)] = found
        each.flat[first : first + together] = found
    _warn_of(list(each.flat))
    return replace(
        request, psf=_stacked([one.centred() for one in each.flat], frames), special_psf=each
    )


def used_psf(request: Request) -> Array:
    """One for all frames, or else one for each on the data's axes. One that is no PSF is NaN."""
    frames = Frames(request)
    if frames.optics:
        return frames.optics.psf.centred()
    stack = request.psf
    if request.special_psf is None:
        each = stack.reshape(-1, *request.psf_shape)
        stack = _stacked([_cleaned(psf, request.origin) for psf in each], frames)
    return stack.transpose(np.argsort(frames.order))


def psf_records(request: Request) -> list[dict[str, Any]]:
    """Of the one PSF, or of those of the first few frames."""
    frames = Frames(request)
    each = (
        [frames.frame(n) for n in range(min(frames.count, DETAILED))]
        if not frames.optics
        else [request]
    )
    return [(one.special_psf or prepare_psf(one.psf, one.origin)).record() for one in each]


def _made(wanted: Any, frames: Frames, numbers: range) -> PreparedPsf:
    """From the middle one of these frames, or the nearest after it that can be solved."""
    request = frames.request
    if not isinstance(wanted, UnknownPsf):
        found = prepare_psf(wanted, request.origin)
        if found.weights.ndim != len(request.axes):
            raise ValueError(
                f"a PSF has {found.weights.ndim} axes, but {len(request.axes)} of the data's "
                f"{request.data.shape} are blurred; name them in axes"
            )
        if isinstance(wanted, OnAxis) and (len(wanted.places),) != request.frame_shape:
            raise ValueError(
                f"the PSF's axis has {len(wanted.places)} points, but the data have "
                f"{request.frame_shape[0]}"
            )
        return found
    for number in np.roll(numbers, -(len(numbers) // 2)).tolist():
        frame = frames.frame(number) if request.batch_axes else request
        if found_here := estimated_psf(replace(frame, special_psf=None), wanted):
            return found_here
    # Each of these frames will fail, and say why.
    return prepare_psf(np.ones((1,) * len(request.axes)))


def _cleaned(psf: Array, origin: Any) -> Array:
    try:
        return prepare_psf(psf, origin).centred()
    except DataError:
        return np.full(psf.shape, np.nan)


def _stacked(psfs: list[Array], frames: Frames) -> Array:
    stack = centred_stack(psfs)
    return stack.reshape(frames.shape + stack.shape[1:])


def _warn_of(found: list[PreparedPsf]) -> None:
    if count := sum(1 for one in found if one.estimate and not one.estimate["determined"]):
        where = f" in {count} of {len(found)} frames" if len(found) > 1 else ""
        warn(
            f"the data do not determine the PSF{where}, having too few stars or sharp edges. So a "
            "PSF to refine was kept as given, and any other was taken to blur next to nothing",
            FitWarning,
        )
