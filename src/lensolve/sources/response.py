"""A blur as the search for sources sees it: its core, its windows and its sources' light."""

import copy
from collections.abc import Iterator
from math import prod
from typing import Any, Self

import numpy as np
import scipy

from .._typing import Array, Shape
from ..operators.views import Blur
from .confusion import Confusion
from .light import LARGEST_SIZE, Part, PointLight

_MOST_SAMPLES = {1: 6000, 2: 6000, 3: 1000}  # in a window, unless the core itself needs more


class PointResponse:
    """A blur as sources see it. If it varies, `psf` is its mean.

    Attributes
    ----------
    core
        The variance along each axis of the Gaussian that is as steep as the PSF.
    before, after
        How far the window in which a source is fitted reaches from its position.
    """

    def __init__(self, blur: Blur) -> None:
        self.given, self.device = blur.typical, blur.device
        self.origin, self.frame = self.given.origin, blur.range_shape
        self.mirrored = blur.boundary == "reflect"
        self.psf = blur.device.to_host(self.given.weights).astype(float)
        self.core = core_variances(self.psf)
        members = [(m.weights.astype(float), m.origin) for _, m in blur.members]
        windows = [_window(*member, self.core**0.5) for member in members]
        self.before, self.after = np.max(windows, axis=0)
        #: The least that the peak of a point of unit flux can be.
        self.peak = min(float(psf.max()) for psf, _ in members)
        self.window = tuple(np.minimum(self.before + self.after + 1, self.frame).tolist())
        self._confusions: dict[Shape, Confusion] = {}
        self._light = PointLight.of(blur, self.core)

    def with_psf(self, psf: Array, origin: Shape) -> Self:
        """The same under a PSF that is a little different. The windows stay."""
        other = copy.copy(self)
        other.psf, other.origin = psf, origin
        other._light = self._light.changed((self.psf, self.origin), (psf, origin))
        return other

    def holds(self, positions: Array) -> Array:
        """Which of them lie inside the frame."""
        return ((positions >= -0.5) & (positions + 0.5 < self.frame)).all(axis=1)

    def light(self, sources: Array) -> Array:
        """What the `sources` add to the data."""
        if not len(sources):
            return self.device.xp.zeros(self.frame, self.given.dtype)
        light = self.change(sources, sources * np.eye(1, sources.shape[1]))
        # Interpolation rings a little where a PSF was cut off.
        return light if self.psf.min() < 0 else light.clip(0, None, out=light)

    def change(self, sources: Array, amounts: Array) -> Array:
        """That of their light. An amount is a change of flux, or the flux times another's."""
        return self._light.change(sources, amounts)

    def amounts(self, sources: Array, values: Array) -> Array:
        """The adjoint of `change`."""
        return self._light.amounts(sources, values)

    def folded(self, positions: Array) -> Array:
        """Those outside a frame that wraps or is mirrored, as their images inside it."""
        sizes = np.array(self.frame)
        if self.mirrored:
            return sizes - 0.5 - abs((positions + 0.5) % (2 * sizes) - sizes)
        return (positions + 0.5) % sizes - 0.5 if self.given.boundary == "periodic" else positions

    def interpolator(self) -> Any:
        """The weights on the samples that stand for a source, before any blur."""
        return self._light.interpolator()

    def parts(self, window: Array, places: Array) -> Iterator[tuple[slice, list[Part]]]:
        """What a source's light is made of in such a window, for some `places` at a time."""
        reach = window + np.ceil(4.5 * (LARGEST_SIZE * self.core) ** 0.5).astype(int) + 6
        return self._light.parts(reach, places)

    def confusion(self, window: Shape) -> Confusion:
        if window not in self._confusions:
            self._confusions[window] = Confusion(self.psf, self.core, window)
        return self._confusions[window]


def core_variances(psf: Array) -> Array:
    variances = []
    for axis, taps in enumerate(psf.shape):
        lines, length = np.moveaxis(psf, axis, -1).reshape(-1, taps), 2 * taps + 1
        if len(lines) > 4 * taps:  # a few lines with the same products have the same power
            squares, directions = np.linalg.eigh(lines.T @ lines)
            lines = (directions * squares.clip(0) ** 0.5).T
        power = np.sum(abs(scipy.fft.fft(lines, length)) ** 2, axis=0)
        variances.append(power.sum() / (2 * power @ (2 * np.pi * np.fft.fftfreq(length)) ** 2))
    return np.array(variances)


def _window(psf: Array, origin: Shape, core: Array) -> tuple[Array, Array]:
    """Nearly all of the PSF's energy, and a rim on which to see what lies beneath it."""
    lines = (np.moveaxis(psf**2, axis, 0).reshape(n, -1) for axis, n in enumerate(psf.shape))
    shares = [np.cumsum(line.sum(axis=1)) / line.sum() for line in lines]
    rim = np.maximum(np.rint(1.5 * core), 2).astype(int)
    for tail in 0.005, 0.02, 0.05, 0.1:
        first, last = np.transpose([share.searchsorted([tail, 1 - tail]) for share in shares])
        if prod(last - first + 1 + 2 * rim) <= _MOST_SAMPLES[psf.ndim]:
            break
    return np.maximum(origin - first + rim, 0), np.maximum(last - origin + rim, 0)
