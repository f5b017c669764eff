"""The operator that takes a scene to several observations of it."""

import numpy as np

from .._boxes import box_between
from .._typing import Array, Shape
from ..operators import Convolution, VaryingConvolution
from ..operators.interpolation import Interpolation
from ..operators.views import Blur, Lattice, Overlay, Views
from ..psf.centring import centred_stack
from ..psf.checks import PreparedPsf
from .margin import open_margin
from .observation import Placed
from .request import Request


def views_of(
    request: Request, placed: list[Placed], psfs: list[PreparedPsf], weights: Array
) -> Views:
    """`weights` are those that each observation typically gives the scene."""
    step, corners = placed[0].step, np.array([one.corner for one in placed])
    # Unless the boundary is open the frame is the first's, so a shift is all in the kernel.
    is_open = request.boundary == "open"
    starts = np.array([one.lattice.corner for one in placed]) * is_open
    stacks, fields = _kernels(psfs, step, corners, starts)
    shares = weights / weights.sum()
    centred = [psf.kernels_on(step, np.zeros(len(step))).mean(axis=0) for psf in psfs]
    typical = _convolution(
        request, np.tensordot(shares, centred_stack(centred), 1), request.frame_shape
    )
    lattices = [
        Lattice(tuple(start), one.request.frame_shape, step)
        for start, one in zip(starts.tolist(), placed, strict=True)
    ]
    blurs = [_blur(typical, *own) for own in zip(stacks, fields, strict=True)]
    return Views(blurs, lattices, shares, typical, _overlay(request, placed, psfs, shares))


def _overlay(
    request: Request, placed: list[Placed], psfs: list[PreparedPsf], shares: Array
) -> Overlay:
    step, first = np.array(placed[0].step), placed[0].corner
    corners = np.array([(one.corner - first) / step for one in placed])
    starts = np.rint(corners).astype(int) * (request.boundary == "open")
    least = starts.min(axis=0)
    corners, starts = corners - least, starts - least
    stacks, fields = _kernels(psfs, (1,) * len(step), corners, starts)
    # A sharp view says more of a point than a blurred one of the same depth does.
    blend = shares * [np.sum(stack**2) / len(stack) for stack in stacks]
    blend /= blend.sum()
    field = max(filter(None, fields), key=lambda field: len(field.positions), default=None)
    local = [
        np.tensordot(own.at(field.positions).toarray(), stack, 1) if own and field else stack
        for stack, own in zip(stacks, fields, strict=True)
    ]
    kernels = np.array([
        np.tensordot(blend, centred_stack([stack[k % len(stack)] for stack in local]), 1)
        for k in range(max(map(len, local)))
    ])  # fmt: skip
    ends = starts + [one.request.frame_shape for one in placed]
    grids = _convolution(request, abs(kernels).max(axis=0), tuple(ends.max(axis=0).tolist()))
    boxes = [box_between(*pair) for pair in zip(starts.tolist(), ends.tolist(), strict=True)]
    return Overlay(
        _blur(grids, kernels, field), boxes, blend, first + step * least + (step - 1) / 2
    )


def _kernels(
    psfs: list[PreparedPsf], step: Shape, corners: Array, starts: Array
) -> tuple[list[Array], list[Interpolation | None]]:
    """For data that begin at these `corners` of a grid, and are read from `starts` on."""
    middles = corners + (np.array(step) - 1) / 2
    stacks = [
        p.kernels_on(step, offset / step) for p, offset in zip(psfs, middles - starts, strict=True)
    ]
    fields = [
        psf.field and psf.field.interpolation.moved(np.array(step), middle)
        for psf, middle in zip(psfs, middles, strict=True)
    ]
    return stacks, fields


def _convolution(request: Request, kernel: Array, shape: Shape) -> Convolution:
    centre = tuple(n // 2 for n in kernel.shape)
    margin = open_margin(kernel, centre, shape, request.adaptive)
    return Convolution(kernel, shape, request.boundary, centre, request.workers, margin=margin)


def _blur(grids: Convolution, kernels: Array, field: Interpolation | None) -> Blur:
    centre = tuple(n // 2 for n in kernels.shape[1:])
    if field is None:
        return grids.with_weights(kernels[0], centre)
    return VaryingConvolution.between(grids, kernels, field, centre)
