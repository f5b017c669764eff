"""The sources of several views, which are sought in one picture of them all."""

from copy import copy
from dataclasses import replace
from math import prod

import numpy as np
import scipy

from .._typing import Array, Shape
from ..operators.views import Views
from .catalogue import Catalogue
from .response import CoaddedResponse
from .search import Readings, find_sources

_SATURATED = 1e-6  # the weight of such a reading in the coadd, which counts only if all are


def find_in_views(response: CoaddedResponse, readings: Readings, given: Array) -> Catalogue | None:
    """As `find_sources` does, for `readings` of the views, and with their light in those."""
    views, response = response.views, copy(response)
    response.coadd = coadd = _Coadd(views, readings)
    found = find_sources(response, coadd.readings(), given)
    if found is None:
        return None
    assert isinstance(found.response, CoaddedResponse)
    found.response.coadd = None
    light = found.response.light_in_views(found.sources)
    smooth, calming = views.averaged(found.beneath), views.averaged(found.calming)
    beneath = smooth + calming**0.5 * (readings.values - light - smooth)
    tempering = None if found.tempering is None else views.averaged(found.tempering)
    return replace(found, light=light, tempering=tempering, beneath=beneath, calming=calming)


def coadded_kernel(kernel: Array, origin: Shape, step: Shape) -> tuple[Array, Shape]:
    """What becomes of a view's kernel in the coadd, on average over a cell; and its origin."""
    is_signed = kernel.min() < 0
    for axis, size in enumerate(step):
        line = np.pad(tent := _tent(size), size - 1) - np.convolve(tent, tent)
        line[len(line) // 2] += 1
        line = np.convolve(line, np.full(size, 1 / size))
        kernel = scipy.signal.convolve(
            kernel,
            line.reshape([-1 if a == axis else 1 for a in range(len(step))]),
            method="direct",
        )
    origin = tuple(c + 2 * (size - 1) for c, size in zip(origin, step, strict=True))
    return kernel if is_signed else kernel.clip(0), origin


class _Coadd:
    """At each sample of the frame, the weighted mean of the data whose cells hold it.

    That would make a slope into steps, so it is taken of what a smoothed mean leaves of the data.
    """

    def __init__(self, views: Views, readings: Readings) -> None:
        self.views, self.given, self.step = views, readings, views.lattices[0].step
        self.weights = readings.trust**2 * views.each(views.blend / views.shares)
        self.weights /= self.weights.max()
        self.weights[readings.saturated] *= _SATURATED
        self.total = views.covered(self.weights)
        self.seen = self.total > 0
        self._scale = self.seen / self.total.clip(1e-30)
        self._around = self._smoothed(self.seen.astype(views.dtype)).clip(1e-6)

    def __call__(self, values: Array) -> Array:
        mean = self._mean(values)
        if prod(self.step) == 1:
            return mean
        smooth = self._smoothed(mean) / self._around
        return smooth + self._mean(values - self.views.averaged(smooth))

    def readings(self) -> Readings:
        given, views = self.given, self.views
        saturated = self._mean(given.saturated) > 0.5
        photon = given.photon * prod(self.step) / len(views.blurs)
        usable = self.seen & ~saturated

        def weigh(blurred: Array) -> Array:
            """The noise is shared within a cell, so each sample there has a part of its weight."""
            weights = given.weigh(views.averaged(blurred))
            variances = self._mean(self.weights * (weights > 0) / weights.clip(1e-30))
            return usable * self.total / (variances * prod(self.step)).clip(1e-30)

        return Readings(self(given.values), self.total**0.5, weigh, saturated, photon)

    def _mean(self, values: Array) -> Array:
        return self.views.covered(self.weights * values) * self._scale

    def _smoothed(self, frame: Array) -> Array:
        for axis, size in enumerate(self.step):
            if size > 1:
                frame = scipy.ndimage.convolve1d(frame, _tent(size), axis, mode="constant")
        return frame


def _tent(size: int) -> Array:
    return np.convolve(np.ones(size), np.ones(size)) / size**2
