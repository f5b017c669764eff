"""Trusting the data less wherever the model cannot fit them.

What is left there is an error of the model, such as a wrong PSF or a defect that passed for light.
Taken at its word it is restored as detail, so it is added to the noise instead.
"""

from dataclasses import replace
from math import prod

import numpy as np
import scipy

from .._boxes import box_sums
from .._typing import Array
from ..model.information import Information

_BOX = {1: 15, 2: 7, 3: 5}  # the side over which the residuals are judged, by the number of axes
_GROSS = 6.0  # their mean square, from which they are not noise
_HARMLESS = 0.005  # a relative error that the prior would not let pass for detail


def local_trust(data: Information, before: Array) -> Array:
    """The share of its weight that each sample deserves; None if no less than `before`."""
    model, shape = data.model, data.model.lens.blur.range_shape  # type: ignore[union-attr]
    likelihood, box = model.likelihood, [min(_BOX[len(shape)], n) for n in shape]
    signal = likelihood.signal().reshape(data.mean.shape)
    # At the larger of the two, since a stray count is no surprise where few were expected.
    weights = likelihood.weights(np.maximum(signal, data.mean))
    weights /= 1 + weights * (_HARMLESS * (abs(signal) + 0.1)) ** 2
    residuals = (signal - data.mean) * weights**0.5 * model.measured
    # A smooth error is not amplified, so only the fine part counts.
    stencil = replace(model.grid, shape=shape, boundary="reflect").laplacian()
    squares = stencil.apply(residuals.reshape(shape)) ** 2
    if squares.max() < _GROSS or (means := box_sums(squares, box) / prod(box)).max() < _GROSS:
        return None
    # The scene moves the error about by the PSF's width, so the doubt reaches that far.
    means = scipy.ndimage.maximum_filter(means, box)
    trust = (1 / (1 + (2 * means - _GROSS).clip(0))).reshape(data.mean.shape)
    return trust if before is None else trust * before
