"""What several views can tell apart, among the frequencies that their sampling folds together.

At each frequency of the data, a view reads a sum over the scene's aliases of it. Taking those from
the lowest up, and each without what the lower ones could explain, is Gram and Schmidt's method.
"""

from math import prod
from typing import Any

import numpy as np
import scipy.fft

from .._typing import Array, Shape
from .boundaries import wrap


class Aliases:
    """Those of a torus of `size` data, with `step` samples of the scene to each.

    A view has one of the `blurs`, and its first datum at its sample of the scene in `starts`.
    `scales` multiply each view's data, at every frequency or at all. Arrays here have a column for
    each frequency of the data's ``rfftn``.

    Attributes
    ----------
    index, roughness
        A row for each alias, from the lowest: its place in the scene's flattened ``fftn``, and the
        eigenvalue of the Laplacian there.
    directions
        For each of the first few aliases, a unit vector over the views.
    power
        For each direction, the power with which it passes each alias.
    """

    def __init__(
        self, blurs: list[Any], starts: Array, scales: list[Array], size: Shape, step: Shape
    ) -> None:
        ndim, self.torus = len(size), tuple(n * k for n, k in zip(size, step, strict=True))
        split = [length for pair in zip(step, size, strict=True) for length in pair]
        index = np.arange(prod(self.torus)).reshape(split)[..., : size[-1] // 2 + 1]
        index = index.transpose(*range(0, 2 * ndim, 2), *range(1, 2 * ndim, 2))
        index = index.reshape(prod(step), -1)
        waves = (np.sin(np.pi * np.arange(n) / n) ** 2 * 2 / ndim for n in self.torus)
        roughness = np.ravel(sum(np.ix_(*waves)))
        self.index = np.take_along_axis(index, roughness[index].argsort(axis=0), 0)
        self.roughness = roughness[self.index]
        kernels = (
            wrap(blur.weights.astype(np.float32), tuple(blur.origin + start), self.torus, np)
            for blur, start in zip(blurs, starts, strict=True)
        )
        columns = np.array([scipy.fft.fftn(kernel).ravel()[self.index] for kernel in kernels])
        for column, scale in zip(columns, scales, strict=True):
            column *= np.ravel(scale)
        count = min(len(blurs), prod(step))
        self.directions = np.empty((count, *columns[:, 0].shape), columns.dtype)
        self.power = np.zeros((count, *self.index.shape), np.float32)
        for m, direction in enumerate(self.directions):
            norm = np.linalg.norm(columns[:, m], axis=0)
            direction[...] = columns[:, m] * ((norm > 1e-5 * norm.max()) / norm.clip(1e-20))
            parts = np.einsum("vf,vaf->af", direction.conj(), columns[:, m:])
            columns[:, m:] -= direction[:, None] * parts
            self.power[m, m:] = parts.real**2 + parts.imag**2

    def own_power(self) -> Array:
        """On the scene's half spectrum, that of each frequency beyond what lower aliases give."""
        power, count = np.zeros(prod(self.torus), np.float32), len(self.power)
        own, places = self.power[range(count), range(count)], self.index[:count]
        opposite = [-place for place in np.unravel_index(places, self.torus)]
        power[np.ravel_multi_index(opposite, self.torus, mode="wrap")] = power[places] = own
        return power.reshape(self.torus)[..., : self.torus[-1] // 2 + 1]
