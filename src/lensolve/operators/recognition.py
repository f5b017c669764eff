"""Finding the convolution that an operator is, however it was wrapped."""

from math import prod

import numpy as np

from .._typing import Shape
from .base import Operator
from .convolution import Convolution

_ROUNDING = 30  # the error of an operator's output, in units of its precision


def as_convolution(operator: Operator, shape: Shape) -> Convolution | None:
    """The one that it declares, or else one on a grid of `shape` that acts just as it does.

    An impulse in the middle gives the kernel, and a random scene tells the boundary.
    """
    if operator.typical:
        return operator.convolution
    if operator.shape != (prod(shape),) * 2 or not 1 <= len(shape) <= 3:
        return None
    rounding = _ROUNDING * float(np.finfo(operator.dtype).eps)
    impulse, scene = np.zeros(shape), np.random.default_rng(0).standard_normal(shape)
    impulse[tuple(n // 2 for n in shape)] = 1
    kernel, wanted = (
        operator.apply(x.astype(operator.dtype).reshape(operator.domain_shape)).reshape(shape)
        for x in (impulse, scene)
    )
    if not np.isfinite(kernel).all() or not kernel.any():
        return None
    used = np.nonzero(abs(kernel) > rounding / 10 * abs(kernel).max())
    halves = [int(abs(index - n // 2).max()) for index, n in zip(used, shape, strict=True)]
    kernel = kernel[
        *(slice(n // 2 - h, n // 2 + h + 1) for n, h in zip(shape, halves, strict=True))
    ]
    for boundary in "zero", "periodic", "reflect":
        blur = Convolution(kernel, shape, boundary, halves)
        error = blur.apply(scene.astype(blur.dtype)) - wanted
        if abs(error).max() <= 10 * rounding * abs(wanted).max():
            return blur
    return None
