"""The operator that takes a scene to several observations of it."""

import numpy as np

from .._typing import Array, Shape
from ..operators import Convolution, VaryingConvolution
from ..operators.interpolation import Interpolation
from ..operators.views import Blur, Lattice, Views
from ..psf.centring import centred, centred_stack
from ..psf.checks import PreparedPsf
from ..sources.coadd import coadded_kernel
from .margin import open_margin
from .observation import Placed
from .request import Request


def views_of(
    request: Request, placed: list[Placed], psfs: list[PreparedPsf], weights: Array
) -> Views:
    """`weights` are those that each observation typically gives the scene."""
    step, shape, is_open = placed[0].step, request.frame_shape, request.boundary == "open"
    # Under any other boundary the frame is the first observation's, so a shift is all in the kernel.
    lattices = [p.lattice if is_open else Lattice((0,) * len(step), *p.lattice[1:]) for p in placed]
    middle = (np.array(step) - 1) / 2
    stacks = [
        psf.kernels_on(step, (one.corner - lattice.corner + middle) / step)
        for psf, one, lattice in zip(psfs, placed, lattices, strict=True)
    ]
    fields = [
        psf.field and psf.field.interpolation.moved(np.array(step), one.corner + middle)
        for psf, one in zip(psfs, placed, strict=True)
    ]
    # A sharp view says more of a point than a blurred one of the same depth does.
    blend = weights * [np.sum(stack**2) / len(stack) for stack in stacks]
    blend /= blend.sum()
    field = max(filter(None, fields), key=lambda field: len(field.positions), default=None)
    kernels = _coadded(stacks, fields, field, blend, step)
    support = abs(kernels).max(axis=0)
    centre = tuple(n // 2 for n in support.shape)
    margin = open_margin(support, centre, shape, request.adaptive)
    grids = Convolution(support, shape, request.boundary, centre, request.workers, margin=margin)

    def blur(stack: Array, field: Interpolation | None) -> Blur:
        origin = tuple(n // 2 for n in stack.shape[1:])
        if field is None:
            return grids.with_weights(stack[0], origin)
        return VaryingConvolution.between(grids, stack, field, origin)

    blurs = list(map(blur, stacks, fields))
    return Views(blurs, lattices, weights / weights.sum(), blur(kernels, field), blend)


def _coadded(
    stacks: list[Array], fields: list[Interpolation | None], field: Interpolation | None,
    blend: Array, step: Shape,
) -> Array:  # fmt: skip
    """The centred kernels of the views' coadd: one, or one at each position of the `field`."""
    local = [
        np.tensordot(own.at(field.positions).toarray(), stack, 1) if own and field else stack
        for stack, own in zip(stacks, fields, strict=True)
    ]
    means = (
        np.tensordot(blend, centred_stack([stack[k % len(stack)] for stack in local]), 1)
        for k in range(max(map(len, local)))
    )
    kernels = centred_stack(
        [centred(*coadded_kernel(mean, tuple(n // 2 for n in mean.shape), step)) for mean in means]
    )
    return kernels / kernels.sum(axis=tuple(range(1, kernels.ndim)), keepdims=True)
