"""Exact steps for the few unknowns that are far looser than the rest, such as those under a star.

A blur couples them so tightly that no diagonal scaling helps, and most of them end at a bound.
They lie in small separate clusters, so each cluster's quadratic model is minimised on its own.
"""

import numpy as np

from ..._kernels import Cpu
from ..._typing import Array

#: How far each unknown of the clusters may move down (as a negative number) and up.
Limits = tuple[Array, Array]

_RIDGE = 1e-6  # relative to the diagonal; float32 spectra are no more definite than this


class Clusters:
    """The unknowns at the flat `index`, the loosest first, on the grid of a `weight` map.

    Within a cluster the curvature is ``sqrt(weight[i] * weight[j]) * lags[i - j]``, for a table of
    `lags` on a torus of any size, plus a `diagonal` that has a value for each of the `index`.
    """

    def __init__(
        self, index: Array, weight: Array, lags: Array, diagonal: Array, device: Cpu
    ) -> None:
        places = np.stack(np.unravel_index(index, weight.shape), axis=1)
        labels = device.find_clusters(places, weight.shape)
        order = np.argsort(labels, kind="stable")
        self.index = index[order]
        weights = weight.take(self.index).astype(float)
        self._sizes = np.unique(labels, return_counts=True)[1]
        self._programs = device.cluster_programs(
            self._sizes,
            diagonal[order] + _RIDGE * lags.flat[0] * weights,
            places[order],
            np.sqrt(weights),
            lags,
        )

    def solve(self, pull: Array, limits: Limits | None) -> Array:
        """The d that minimises ``d'Hd / 2 - pull'd``, within any limits."""
        far = np.full(pull.size, np.inf)
        low, high = limits or (-far, far)
        return self._programs.solve(pull.astype(float), low, high)

    def allowed(self, step: Array, extra: Array, limits: Limits) -> Array:
        """As much of `extra` as each cluster can add to `step` within the limits.

        Cutting off single unknowns instead would undo the balance among them.
        """
        room = np.where(extra < 0, *limits) - step
        moves = (extra != 0) & (limits[0] < limits[1])
        shares = np.divide(room, extra, out=np.ones(extra.size), where=moves).clip(0, 1)
        least = np.minimum.reduceat(shares, self._sizes.cumsum() - self._sizes)
        return extra * np.repeat(least, self._sizes)
