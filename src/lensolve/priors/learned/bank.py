"""A bank of filters with heavy-tailed potentials: a field of Student-t experts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
from numpy.lib.stride_tricks import as_strided

from ..._typing import Array, Shape

_BLOCK = 2048  # windows whose responses stay in cache together


class Windows(NamedTuple):
    """A run of windows, which start at the flat indices `where`. Each is a column."""

    where: slice
    samples: Array
    responses: Array
    #: One plus the square of each.
    energies: Array


@dataclass(frozen=True, eq=False)
class Bank:
    """The cost of a window u is ``tails @ log(1 + (filters @ u)**2)``.

    A scene enters in units of ``contrast * ratio**exponents[0]``, and its cost is multiplied by
    ``ratio**exponents[1]``, where the ratio is that of the noise to the contrast.
    """

    #: One along the first axis for each response, with the window's shape along the others.
    filters: Array
    tails: Array
    exponents: Array
    #: The part that the default prior keeps beside it, for structure wider than a filter.
    pilot_share: float

    def __repr__(self) -> str:
        return f"{len(self.filters)} filters of {'×'.join(map(str, self.window))}"

    @property
    def window(self) -> Shape:
        return self.filters.shape[1:]

    def units(self, contrast: Array, noise: Array) -> tuple[Array, Array]:
        """The unit of the scene, and the factor on its cost."""
        ratio = noise / contrast
        return contrast * ratio ** self.exponents[0], ratio ** self.exponents[1]

    def spectrum(self, shape: Shape) -> Array:
        """The half spectrum of the cost's curvature on a flat scene, where it is greatest."""
        stiffness, axes = 2 * self.tails, range(1, self.filters.ndim)
        power = abs(scipy.fft.rfftn(self.filters, 2 * np.array(self.window), axes)) ** 2
        lags = scipy.fft.irfftn(np.tensordot(stiffness, power, 1), 2 * np.array(self.window))
        wrapped = np.zeros(shape)
        places = (np.r_[:n, -n:0] % size for n, size in zip(self.window, shape, strict=True))
        np.add.at(wrapped, np.ix_(*places), lags)
        return scipy.fft.rfftn(wrapped).real.clip(0)

    def windows(self, scene: Array, gains: Array = None) -> Iterator[Windows]:
        """All that start in a contiguous `scene`. Those that run off the end of a row are junk.

        The responses of each are multiplied by the gain at its first sample.
        """
        strides, offsets = scene.strides[-len(self.window) :], self._offsets(scene)
        count = scene.size - offsets[-1]
        view = as_strided(scene, (*self.window, count), (*strides, scene.itemsize), writeable=False)
        filters = self._rows.astype(scene.dtype)
        for start in range(0, count, _BLOCK):
            where = slice(start, min(start + _BLOCK, count))
            samples = np.ascontiguousarray(view[..., where]).reshape(len(offsets), -1)
            responses = filters @ samples
            if gains is not None:
                responses *= gains.reshape(-1)[where]
            energies = responses * responses
            energies += 1
            yield Windows(where, samples, responses, energies)

    def slope(
        self, scene: Array, weights: Array, costs: Array = None, gains: Array = None
    ) -> Array:
        """The gradient of the sum of the windows' costs, each times the weight at its first sample.

        The `costs` themselves, without the weights, are written there if it is given.
        """
        gradient, offsets = np.zeros(scene.size, scene.dtype), self._offsets(scene)
        tails = self.tails.astype(scene.dtype)
        back = 2 * tails * self._rows.T.astype(scene.dtype)
        weights = weights if gains is None else weights * gains
        for where, _, responses, energies in self.windows(scene, gains):
            if costs is not None:
                costs.reshape(-1)[where] = tails @ np.log(energies)
            responses *= np.divide(weights.reshape(-1)[where], energies, out=energies)
            for offset, pulls in zip(offsets, back @ responses, strict=True):
                gradient[where.start + offset : where.stop + offset] += pulls
        return gradient.reshape(scene.shape)

    def stiffness(self, scene: Array, gains: Array) -> Array:
        """At each window's first sample, the weight of its squares over that on a flat scene."""
        parts = self.tails * np.sum(self._rows**2, axis=1)
        parts, shares = (parts / parts.sum()).astype(scene.dtype), np.ones(scene.size, scene.dtype)
        for run in self.windows(scene, gains):
            shares[run.where] = parts @ np.reciprocal(run.energies)
        return shares.reshape(scene.shape)

    @property
    def _rows(self) -> Array:
        return self.filters.reshape(len(self.filters), -1)

    def _offsets(self, scene: Array) -> list[int]:
        """Of a window's samples from its first, in the flat `scene`."""
        steps = np.array(scene.strides[-len(self.window) :]) // scene.itemsize
        return (steps @ np.indices(self.window).reshape(len(steps), -1)).tolist()
