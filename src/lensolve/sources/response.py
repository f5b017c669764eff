"""The light that a blur gives of a source anywhere between samples."""

import copy
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import scipy

from .._typing import Array, Shape
from ..operators import Convolution
from ..operators.boundaries import extend, fold
from .confusion import Confusion
from .peak import split_peak

#: The columns of a source's parameters. Its size is its variance over that of the PSF's core.
FLUX, POSITION, SIZE = 0, slice(1, -1), -1
#: A source larger than this is left to the extended light.

LARGEST_SIZE = 2.0
_BEYOND = 8  # samples of margin for the sources that stand outside the frame
_MOST_SAMPLES = {1: 6000, 2: 6000, 3: 1000}  # in a window, unless the core itself needs more


class PointResponse:
    """A blur as sources see it.

    Attributes
    ----------
    core
        The variance along each axis of the Gaussian that is as steep as the PSF.
    before, after
        How far the window in which a source is fitted reaches from its position.
    """

    def __init__(self, blur: Convolution) -> None:
        self.given, self.device = blur, blur.device
        self.origin, self.frame = blur.origin, blur.range_shape
        self.mirrored = blur.boundary == "reflect"
        self._set_psf(blur.device.to_host(blur.weights).astype(float))
        self.core = core_variances(self.psf)
        self.before, self.after = _window(self.psf, self.origin, self.core**0.5)
        self.window = tuple(np.minimum(self.before + self.after + 1, self.frame).tolist())
        self._confusions: dict[Shape, Confusion] = {}
        if self._peak is None and blur.boundary != "zero":
            self._blur = blur

    def with_psf(self, psf: Array, origin: Shape) -> "PointResponse":
        """The same under a PSF that is a little different. The windows stay."""
        other = copy.copy(self)
        other.origin = origin
        other._set_psf(psf)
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
        light = self._blur.apply(self._spread(self.interpolator(), sources, amounts))
        if self._peak:
            peaks = self._spread(self._peak_profile(), sources, self._peak.flux * amounts)
            light += peaks[self._blur.frame]
        return light

    def amounts(self, sources: Array, values: Array) -> Array:
        """The adjoint of `change`."""
        grid = self._blur.apply_adjoint(values)
        amounts = self._gather(self.interpolator(), sources, grid)
        if self._peak:
            grid[...], grid[self._blur.frame] = 0, self._peak.flux * values
            amounts += self._gather(self._peak_profile(), sources, grid)
        return amounts

    def folded(self, positions: Array) -> Array:
        """Those outside a frame that wraps or is mirrored, as their images inside it."""
        sizes = np.array(self.frame)
        if self.mirrored:
            return sizes - 0.5 - abs((positions + 0.5) % (2 * sizes) - sizes)
        return (positions + 0.5) % sizes - 0.5 if self.given.boundary == "periodic" else positions

    def interpolator(self) -> Any:
        """The weights on the samples that stand for a source, before any blur."""
        none = np.zeros(len(self.core))
        return self.device.source_profile(self.core, LARGEST_SIZE, none, none, self._is_box)

    def parts(self, window: Array) -> list[tuple[Any, Array, Shape]]:
        """Each profile, with the kernel that blurs it and its origin, for such a window."""
        reach = window + np.ceil(4.5 * (LARGEST_SIZE * self.core) ** 0.5).astype(int) + 6
        parts = [(self.interpolator(), *cropped(self._rest, self.origin, reach, reach))]
        if self._peak:
            ndim = len(self.frame)
            parts.append((self._peak_profile(), np.full((1,) * ndim, self._peak.flux), (0,) * ndim))
        return parts

    def confusion(self, window: Shape) -> Confusion:
        if window not in self._confusions:
            self._confusions[window] = Confusion(self.psf, self.core, window)
        return self._confusions[window]

    @cached_property
    def _blur(self) -> Convolution:
        """Onto the data, from a grid that also holds sources just outside the frame."""
        given = self.given
        boundary = "open" if given.boundary == "zero" else given.boundary
        kernel, margin = self._rest.astype(given.dtype), None
        if given.boundary == "open" and given.margin is not None:
            grown = np.subtract(kernel.shape, given.weights.shape)
            margin = np.add(given.margin, grown + _BEYOND).tolist()
        return Convolution(kernel, self.frame, boundary, self.origin, given.workers, margin=margin)

    def _set_psf(self, psf: Array) -> None:
        self.psf, (self._peak, self._rest) = psf, split_peak(psf)
        vars(self).pop("_blur", None)
        # The edges of a box lie between samples, so that linear interpolation moves it exactly.
        self._is_box = bool(np.all((psf == 0) | (psf > 0.99 * psf.max())))

    def _peak_profile(self) -> Any:
        assert self._peak is not None
        offset = self._peak.centre - self.origin
        return self.device.source_profile(self.core, LARGEST_SIZE, offset, self._peak.variances)

    def _spread(self, profile: Any, sources: Array, amounts: Array) -> Array:
        shape, margins = self._blur.domain_shape, self._margins
        grid = self.device.xp.zeros(np.add(shape, 2 * margins), self._blur.dtype)
        profile.spread(self._on_grid(sources), amounts, grid, False)
        return (
            fold(grid, tuple(margins.tolist()), shape, "reflect").copy() if self.mirrored else grid
        )

    def _gather(self, profile: Any, sources: Array, grid: Array) -> Array:
        """The adjoint of `_spread`."""
        if self.mirrored:
            grid = extend(grid, [(m, m) for m in self._margins], "reflect", self.device.xp)
        profile.spread(self._on_grid(sources), amounts := np.zeros_like(sources), grid, True)
        return amounts

    @property
    def _margins(self) -> Array:
        """Round a mirrored grid, for what is to be folded back onto it."""
        return self.mirrored * (8 + (7 * self.core**0.5).astype(int))

    def _on_grid(self, sources: Array) -> Array:
        return sources + [0, *([side.start for side in self._blur.frame] + self._margins), 0]


def cropped(psf: Array, origin: Shape, before: Array, after: Array) -> tuple[Array, Shape]:
    """The part of a PSF within this reach of its origin, and the origin in that part."""
    start = np.maximum(origin - before, 0)
    part = psf[tuple(map(slice, start, origin + after + 1))]
    return np.ascontiguousarray(part), tuple((origin - start).tolist())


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
