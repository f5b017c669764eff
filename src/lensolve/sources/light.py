"""The light that a blur gives of a source anywhere between samples."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from .._boxes import box_between
from .._typing import Array, Shape
from ..operators import Convolution, VaryingConvolution
from ..operators.boundaries import extend, fold
from ..operators.views import Blur
from ..psf.centring import centred, centred_stack
from ..psf.peak import Peak, split_peak

#: The columns of a source's parameters. Its size is its variance over that of the PSF's core.
FLUX, POSITION, SIZE = 0, slice(1, -1), -1
#: A source larger than this is left to the extended light.
LARGEST_SIZE = 2.0
_BEYOND = 8  # samples of margin for the sources that stand outside the frame
_MOST_PEAKS = 100  # kernels of a varying blur, beyond which all are only interpolated
_MIXED = 2**21  # samples of local kernels that are made at once

#: A profile, the kernels that blur it (one, or one for each place) and their origin.
Part = tuple[Any, Array, Shape]


class PointLight:
    """Under these `kernels`, on the grids and at any positions of the blur that it is `like`.

    A source stands on the samples round it, which are then blurred. A peak that is too narrow for
    that is drawn apart. `core` is the variance of a source of unit size along each axis.
    """

    def __init__(self, like: Blur, kernels: Array, origin: Shape, core: Array) -> None:
        self.like, self.device, self.mirrored = like, like.device, like.boundary == "reflect"
        self.kernels, self.origin, self.core = kernels, origin, core
        self._field = like.interpolation if isinstance(like, VaryingConvolution) else None
        self._peaks: dict[int, Peak] = {}
        self._rests = kernels.copy()
        for number, kernel in enumerate(kernels if len(kernels) <= _MOST_PEAKS else ()):
            peak, self._rests[number] = split_peak(kernel)
            if peak:
                self._peaks[number] = peak
        # The edges of a box lie between samples, so that linear interpolation moves it exactly.
        self._is_box = all(np.all((k == 0) | (k > 0.99 * k.max())) for k in kernels)

    @classmethod
    def of(cls, blur: Blur, core: Array) -> PointLight:
        kernels = blur.device.to_host(blur.weights).astype(float)
        light = cls(blur, kernels.reshape(-1, *kernels.shape[-len(core) :]), blur.origin, core)
        if not light._peaks and blur.boundary != "zero":
            light._blur = blur
        return light

    def changed(self, old: tuple[Array, Shape], new: tuple[Array, Shape]) -> PointLight:
        """The same if the mean PSF changes so. Each is given with its origin."""
        if self._field is None:
            return PointLight(self.like, new[0][None], new[1], self.core)
        arrays = [centred(*new), centred(*old), *(centred(k, self.origin) for k in self.kernels)]
        after, before, *kernels = centred_stack(arrays)
        changed = np.add(kernels, after - before).clip(None if self.kernels.min() < 0 else 0)
        return PointLight(self.like, changed, tuple(n // 2 for n in after.shape), self.core)

    def change(self, sources: Array, amounts: Array) -> Array:
        """That of their light. An amount is a change of flux, or the flux times another's."""
        light = self._blur.apply(self._spread([(self.interpolator(), sources, amounts)]))
        if self._peaks:
            peaks = [(p, sources[i], s * amounts[i]) for p, i, s in self._peak_shares(sources)]
            light += self._spread(peaks)[self._blur.frame]
        return light

    def amounts(self, sources: Array, values: Array) -> Array:
        """The adjoint of `change`."""
        grid = self._blur.apply_adjoint(values)
        amounts = self._gather(self.interpolator(), sources, self._with_margins(grid))
        if self._peaks:
            grid[...], grid[self._blur.frame] = 0, values
            grid = self._with_margins(grid)
            for profile, rows, shares in self._peak_shares(sources):
                amounts[rows] += shares * self._gather(profile, sources[rows], grid)
        return amounts

    def interpolator(self) -> Any:
        """The weights on the samples that stand for a source, before any blur."""
        none = np.zeros(len(self.core))
        return self.device.source_profile(self.core, LARGEST_SIZE, none, none, self._is_box)

    def parts(self, reach: Array, places: Array) -> Iterator[tuple[slice, list[Part]]]:
        """Within this `reach`, for some of the `places` at a time."""
        ndim = len(reach)
        whole = self._rests if self._field is None else self.kernels
        kernels, origin = cropped(whole, self.origin, reach, reach)
        if self._field is None:
            peaks = [
                (self._profile(peak), np.full((1,) * (1 + ndim), peak.flux), (0,) * ndim)
                for peak in self._peaks.values()
            ]
            yield slice(None), [(self.interpolator(), kernels, origin), *peaks]
            return
        step = _MIXED // kernels[0].size + 1
        for some in (slice(start, start + step) for start in range(0, len(places), step)):
            local = self._field.at(places[some]) @ kernels.reshape(len(kernels), -1)
            yield some, [(self.interpolator(), local.reshape(-1, *kernels.shape[1:]), origin)]

    @cached_property
    def _blur(self) -> Blur:
        """Onto the frame, from a grid that also holds sources just outside it."""
        like, kernels, margin = self.like.typical, self._rests.astype(self.like.dtype), None
        if like.boundary == "open" and like.margin is not None:
            grown = np.subtract(kernels.shape[1:], like.weights.shape).clip(0)
            margin = np.add(like.margin, grown + _BEYOND).tolist()
        grids = like.range_shape, "open" if like.boundary == "zero" else like.boundary, self.origin
        if self._field is None:
            return Convolution(kernels[0], *grids, like.workers, margin=margin)
        return VaryingConvolution(kernels, self._field, *grids, like.workers, margin)

    def _peak_shares(self, sources: Array) -> Iterator[tuple[Any, Any, Array]]:
        """For each peak: its profile, the sources that have it, and its part in their light."""
        shares = None if self._field is None else self._field.at(sources[:, POSITION]).toarray()
        for number, peak in self._peaks.items():
            rows = slice(None) if shares is None else np.flatnonzero(shares[:, number])
            own = 1.0 if shares is None else shares[rows, number, None]
            yield self._profile(peak), rows, peak.flux * own

    def _profile(self, peak: Peak) -> Any:
        offset = peak.centre - self.origin
        return self.device.source_profile(self.core, LARGEST_SIZE, offset, peak.variances)

    def _spread(self, groups: list[tuple[Any, Array, Array]]) -> Array:
        """Each group has a profile, sources and amounts."""
        shape, margins = self._blur.domain_shape, self._margins
        grid = self.device.xp.zeros(np.add(shape, 2 * margins), self._blur.dtype)
        for profile, sources, amounts in groups:
            profile.spread(self._on_grid(sources), amounts, grid, False)
        return (
            fold(grid, tuple(margins.tolist()), shape, "reflect").copy() if self.mirrored else grid
        )

    def _gather(self, profile: Any, sources: Array, grid: Array) -> Array:
        """The adjoint of `_spread`, for a grid `_with_margins`."""
        profile.spread(self._on_grid(sources), amounts := np.zeros_like(sources), grid, True)
        return amounts

    def _with_margins(self, grid: Array) -> Array:
        widths = [(m, m) for m in self._margins]
        return extend(grid, widths, "reflect", self.device.xp) if self.mirrored else grid

    @property
    def _margins(self) -> Array:
        """Round a mirrored grid, for what is to be folded back onto it."""
        return self.mirrored * (8 + (7 * self.core**0.5).astype(int))

    def _on_grid(self, sources: Array) -> Array:
        return sources + [0, *([side.start for side in self._blur.frame] + self._margins), 0]


def cropped(psf: Array, origin: Shape, before: Array, after: Array) -> tuple[Array, Shape]:
    """The part of one or more PSFs within this reach of their origin, and the origin in it."""
    start = np.maximum(origin - before, 0)
    part = psf[..., *box_between(start, origin + after + 1)]
    return np.ascontiguousarray(part), tuple((origin - start).tolist())
