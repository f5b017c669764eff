"""The sources of several views, which are sought in one picture of them all."""

from dataclasses import replace
from math import prod

import numpy as np
import scipy

from .._typing import Array
from ..operators.views import Views
from .catalogue import Catalogue
from .light import FLUX, POSITION, PointLight
from .response import PointResponse
from .search import Readings, find_sources

_SATURATED = 1e-6  # the weight of such a reading in the coadd, which counts only if all are


class ViewsResponse(PointResponse):
    """Its sources stand on the scene's frame, and their light is that in each of the `views`."""

    def __init__(self, views: Views) -> None:
        super().__init__(views.typical)
        self.views, self.step = views, np.array(views.step)
        self.of_overlay = PointResponse(views.overlay.blur)
        self.core = self.of_overlay.core * self.step**2
        self._each = [PointLight.of(blur, self.core) for blur in views.blurs]

    def change(self, sources: Array, amounts: Array) -> Array:
        pairs = zip(self._each, self.views.lattices, strict=True)
        parts = [own.change(sources, amounts)[lattice.anchors].ravel() for own, lattice in pairs]
        return self.device.xp.concatenate(parts)

    def amounts(self, sources: Array, values: Array) -> Array:
        frames = self.views.on_anchors(values)
        return sum(own.amounts(sources, y) for own, y in zip(self._each, frames, strict=True))

    def find_sources(self, readings: Readings, given: Array) -> Catalogue | None:
        """As the function of that name does, for `readings` of the views."""
        coadd = _Coadd(self, readings)
        places = None if given is None else (given - self.views.overlay.corner) / self.step
        found = find_sources(coadd, coadd.readings(), places)
        if found is None:
            return None
        assert isinstance(found.response, _Coadd)
        light, read = found.response.in_views(found.sources), coadd.read
        smooth, calming = read(found.beneath), read(found.calming)
        scales = scipy.sparse.diags_array(np.tile(coadd.scales, len(found)))
        return replace(
            found, response=self, sources=coadd.in_scene(found.sources), light=light,
            root=(scales @ found.root).tocsr(),
            tempering=None if found.tempering is None else read(found.tempering),
            beneath=smooth + calming**0.5 * (readings.values - light - smooth), calming=calming,
        )  # fmt: skip


class _Coadd(PointResponse):
    """The weighted mean of the views, laid over each other to the nearest sample.

    It has one PSF only roughly. But the `light` that is taken off it is the same mean of the exact
    light in each view, so the fits settle where they would if it had.
    """

    def __init__(self, scene: ViewsResponse, readings: Readings) -> None:
        vars(self).update(vars(scene.of_overlay))
        self._scene, self._readings, self._as_given = scene, readings, self._light
        self._views = views = scene.views
        #: Of each parameter of a source, from here to the scene.
        self.scales = np.array([prod(views.step), *views.step, 1.0])
        self._weights = readings.trust**2 * views.each(views.overlay.blend / views.shares)
        self._weights /= self._weights.max()
        self._weights[readings.saturated] *= _SATURATED
        self._total = self._sum(self._weights)
        self._weights /= self.read(self._total).clip(1e-30)

    def light(self, sources: Array) -> Array:
        return self._mean(self.in_views(sources)) if len(sources) else super().light(sources)

    def in_views(self, sources: Array) -> Array:
        """Their light there. A correction of the PSF is taken to be the same for all."""
        light = self._scene.light(self.in_scene(sources))
        if self._light is not self._as_given:
            fluxes = sources * np.eye(1, sources.shape[1], FLUX)
            after, before = (one.change(sources, fluxes) for one in (self._light, self._as_given))
            light += self.read(after - before)
        return light if self.psf.min() < 0 else light.clip(0, None, out=light)

    def in_scene(self, sources: Array) -> Array:
        sources = sources * self.scales
        sources[:, POSITION] += self._views.overlay.corner
        return sources

    def readings(self) -> Readings:
        given = self._readings
        saturated = self._mean(given.saturated) > 0.5
        usable = (self._total > 0) & ~saturated

        def weigh(blurred: Array) -> Array:
            weights = given.weigh(self.read(blurred))
            variances = self._mean(self._weights * (weights > 0) / weights.clip(1e-30))
            return usable * (variances > 0) / variances.clip(1e-30)

        photon = given.photon / len(self._views.blurs)
        # A star whose core is lost in the deepest views shows only as a ring, as if saturated.
        depths = self._views.each(self._views.overlay.blend)
        lost = self._sum(depths * (given.saturated | (given.trust == 0))) > self._sum(depths) / 2
        cores = saturated | (lost & usable)
        return Readings(self._mean(given.values), self._total**0.5, weigh, cores, photon)

    def read(self, picture: Array) -> Array:
        """Its value at each datum."""
        parts = [picture[box].ravel() for box in self._views.overlay.boxes]
        return self.device.xp.concatenate(parts)

    def _mean(self, values: Array) -> Array:
        return self._sum(self._weights * values)

    def _sum(self, values: Array) -> Array:
        total = self.device.xp.zeros(self.frame, values.dtype)
        for box, part in zip(self._views.overlay.boxes, self._views.split(values), strict=True):
            total[box] += part
        return total
