"""Trusting the data less wherever the model cannot fit them.

What is left there is an error of the model, such as a wrong PSF or a defect that passed for light.
Taken at its word it is restored as detail, so it is added to the noise instead.
"""

from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np
import scipy

from .._boxes import box_sums
from .._typing import Array
from ..model.information import Information

_BOX = {1: 25, 2: 7, 3: 5}  # the side over which the residuals are judged, by the number of axes
_GROSS = 5.0  # their mean square there, from which they are not noise
_POOR = 2.0  # the same over the whole frame
#: A relative error that would not pass for detail: in noisy data, and in those without noise.
_HARMLESS = 0.005, 0.001


class Misfit:
    """What a blurred scene leaves of its `data`, over their noise."""

    def __init__(self, data: Information) -> None:
        self._data, model, likelihood = data, data.model, data.likelihood
        signal, xp = likelihood.signal().reshape(data.mean.shape), model.grid.device.xp
        # At the larger of the two, since a stray count is no surprise where few were expected.
        weights = likelihood.weights(xp.maximum(signal, data.mean))
        harmless = _HARMLESS[data.is_noiseless]
        further = (harmless * (abs(signal) + 0.1)) ** 2
        if np.any(growth := likelihood.law.growth):
            further += growth / likelihood.unit * (signal - data.mean).clip(0)
        weights /= 1 + weights * further
        self._residuals = residuals = (signal - data.mean) * weights**0.5 * model.measured
        squares = model.grid.device.dot(residuals, residuals)
        self._is_poor = squares > _POOR * int(model.measured.sum()) + 10 * _GROSS

    @property
    def is_slight(self) -> bool:
        return not self._is_poor and self.trust is None

    @property
    def size(self) -> float:
        """The norm of the residuals, in the data's own units."""
        data = self._data
        errors = data.likelihood.signal().reshape(data.mean.shape) - data.mean
        return float((errors[data.model.measured] ** 2).sum()) ** 0.5 * data.likelihood.unit

    @cached_property
    def trust(self) -> Array:
        """The share of its weight that each sample deserves; None if they all deserve the whole."""
        model = self._data.model
        assert model.lens is not None
        trust = model.grid.device.xp.ones_like(self._residuals)
        for residuals, own in zip(*map(model.lens.split, (self._residuals, trust)), strict=True):
            grid = replace(model.grid, shape=residuals.shape, boundary="reflect")
            box = [min(_BOX[own.ndim], n) for n in own.shape]
            # A smooth error is not amplified, so only the fine part counts.
            squares = grid.laplacian().apply(residuals) ** 2
            white = prod(box) * (1 + 0.5 / own.ndim)  # what noise alone would sum to
            if (means := box_sums(squares, box) / white).max() >= _GROSS:
                # The scene moves the error about by the PSF's width, so the doubt reaches that far.
                own /= 1 + (2 * scipy.ndimage.maximum_filter(means, box) - _GROSS).clip(0)
        return trust if trust.min() < 1 else None
