"""The sources that were found: their table, their picture and their errors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import scipy.sparse

from .._typing import Array
from ..operators.boundaries import source_of
from ..psf.centring import centred, centred_in
from .light import FLUX, POSITION, SIZE
from .mismatch import LARGEST_ERROR
from .response import PointResponse

_LEAST_VARIANCE = 0.2  # of a sampled Gaussian; any less would move its centroid
_CHUNK = 2**20  # samples of patches that are drawn at once


def source_table(count: int, ndim: int) -> Array:
    """An uninitialised table of sources, as a result gives it."""
    places = [(name, float, (ndim,)) for name in ("position", "position_std")]
    return np.empty(count, [*places, ("flux", float), ("flux_std", float)])


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Points, and sources that are only just resolved, which count as extended light."""

    response: PointResponse
    #: A row of parameters for each, and whether it is a point.
    sources: Array
    points: Array
    #: Turns white noise into errors of the flattened parameters.
    root: scipy.sparse.csr_array
    #: What they add to the blurred scene.
    light: Array
    #: The share of its weight that each datum keeps, given the PSF's error; None if all do.
    tempering: Array
    #: A reading of the blurred scene without them, and the factor by which the variance of its
    #: noise was cut to be no more than that around it.
    beneath: Array
    calming: Array
    #: What was found of the PSF, fit for JSON.
    notes: dict[str, Any]

    def __len__(self) -> int:
        return len(self.sources)

    @cached_property
    def deviations(self) -> Array:
        return np.sqrt(self.root.power(2).sum(axis=1)).reshape(self.sources.shape)

    @cached_property
    def listed(self) -> Array:
        """True for each point that lies inside the frame."""
        return self.points & self.response.holds(self.sources[:, POSITION])

    @property
    def is_misshapen(self) -> bool:
        """Whether some point is further from the PSF's shape than is allowed for."""
        return self.notes["psf_error"] >= LARGEST_ERROR

    def under(self, psf_errors: tuple[Array, ...]) -> Catalogue:
        """The same, with the error that these centred changes of the PSF make in every flux."""
        if not psf_errors:
            return self
        psf = centred(self.response.psf, self.response.origin)
        sways = [
            np.sum(centred_in(error, psf.shape) * psf) / np.sum(psf**2) for error in psf_errors
        ]
        fluxes = self.sources * np.eye(1, self.sources.shape[1])
        shared = scipy.sparse.csr_array(fluxes.reshape(-1, 1) * np.linalg.norm(sways))
        return replace(self, root=scipy.sparse.hstack([self.root, shared], "csr"))

    def record(self) -> dict[str, Any]:
        resolved = ~self.points & (self.sources[:, FLUX] > 0)
        return {"points": int(self.listed.sum()), "resolved": int(resolved.sum())} | self.notes

    def table(self, unit: float) -> Array:
        """The points inside the frame, brightest first, with their fluxes times `unit`."""
        table = source_table(int(self.listed.sum()), len(self.response.frame))
        for suffix, values in ("", self.sources), ("_std", self.deviations):
            table["position" + suffix] = values[self.listed, POSITION]
            table["flux" + suffix] = values[self.listed, FLUX] * unit
        return table[np.argsort(-table["flux"], kind="stable")]

    def picture(self, errors: Array = 0.0, points: bool = True) -> Array:
        """Their part of the scene on the frame, with these `errors` added to their parameters."""
        image, sources = np.zeros(self.response.frame), self.sources + errors
        for rows in self._chunks(points):
            index, values = self._patches(rows, sources[rows])
            np.add.at(image.reshape(-1), index.ravel(), values.ravel())
        return image

    def variances(self) -> Array:
        """Those of `picture`, from its change over one deviation of each parameter."""
        image = np.zeros(self.response.frame)
        for rows in self._chunks():
            index, values = self._patches(rows, self.sources[rows])
            squares: Any = sum(
                (other - values) ** 2 for pair in self._moved(rows) for other in pair
            )
            np.add.at(image.reshape(-1), index.ravel(), squares.ravel() / 2)
        return image

    def slopes(self, weights: Array) -> Array:
        """How ``sum(weights * picture)`` changes with each parameter."""
        slopes = np.zeros_like(self.sources)
        for rows in self._chunks():
            near = weights.reshape(-1)[self._patches(rows, self.sources[rows])[0]]
            rises = [np.sum(near * (above - below), axis=1) for above, below in self._moved(rows)]
            slopes[rows] = np.transpose(rises) / (2 * self.deviations[rows] + 1e-300)
        return slopes

    def draw_errors(self, rng: Any) -> Array:
        return (self.root @ rng.standard_normal(self.root.shape[1])).reshape(self.sources.shape)

    def covariance_times(self, slopes: Array) -> Array:
        return (self.root @ (slopes.ravel() @ self.root)).reshape(slopes.shape)

    def change_of_light(self, errors: Array) -> Array:
        """To first order."""
        return self.response.change(self.sources, errors * self._levers)

    def slopes_of_light(self, weights: Array) -> Array:
        """The adjoint of `change_of_light`."""
        return self.response.amounts(self.sources, weights) * self._levers

    @cached_property
    def _levers(self) -> Array:
        levers = np.repeat(self.sources[:, FLUX, None], self.sources.shape[1], axis=1)
        levers[:, FLUX] = 1
        return levers

    def _chunks(self, points: bool = True) -> Iterator[Array]:
        """The rows of sources of one kind and like size, a few at a time."""
        for kind in self.listed & points, ~self.points:
            rows = np.flatnonzero(kind)
            rows = rows[np.argsort(self.sources[rows, SIZE], kind="stable")]
            step = max(_CHUNK // prod(2 * self._reach(rows) + 1), 1)
            yield from (rows[start : start + step] for start in range(0, len(rows), step))

    def _reach(self, rows: Array) -> Array:
        size, doubt = self.sources[rows, SIZE].max(initial=0), self.deviations[rows, POSITION]
        drift = np.minimum(3 * doubt.max(axis=0, initial=0), self.response.core**0.5)
        return (2 + 4 * (size * self.response.core) ** 0.5 + drift).astype(int)

    def _moved(self, rows: Array) -> Iterator[tuple[Array, ...]]:
        """For each parameter, the patches one deviation above and below it."""
        for unit in np.eye(self.sources.shape[1]):
            steps = unit * self.deviations[rows]
            yield tuple(self._patches(rows, self.sources[rows] + s)[1] for s in (steps, -steps))

    def _patches(self, rows: Array, sources: Array) -> tuple[Array, Array]:
        """For each of the `rows`, the flat indices of the samples near it and its light in them.

        A point is shared linearly among its nearest samples, and any other source is a Gaussian,
        or a mixture of the two if it is narrower than the grid can draw.
        """
        response, wraps = self.response, self.response.given.boundary == "periodic"
        index, values = np.zeros((len(rows), 1), int), sources[:, FLUX, None]
        for axis, (size, reach) in enumerate(zip(response.frame, self._reach(rows), strict=True)):
            centre = np.rint(self.sources[rows, 1 + axis, None]).astype(int)
            near = centre + np.arange(-reach, reach + 1)
            place = sources[:, 1 + axis, None].clip(centre - reach, centre + reach)
            if self.points[rows[0]]:
                shares = (1 - abs(near - (place if wraps else place.clip(0, size - 1)))).clip(0)
            else:
                variance = sources[:, SIZE, None] * response.core[axis]
                width = (variance / _LEAST_VARIANCE).clip(0, 1)
                shares = np.exp(-((near - place) ** 2) / (2 * variance.clip(_LEAST_VARIANCE)))
                shares *= width / shares.sum(axis=1, keepdims=True)
                shares += (1 - width) * (1 - abs(near - place)).clip(0)
                shares *= wraps | response.mirrored | ((near >= 0) & (near < size))
            near = source_of(near, size, "periodic" if wraps else "reflect")
            index = (index[:, :, None] * size + near[:, None]).reshape(len(rows), -1)
            values = (values[:, :, None] * shares[:, None]).reshape(index.shape)
        return index, values
