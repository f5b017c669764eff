"""Which regions can share a solve for the errors of their sums."""

import numpy as np
import scipy

from ..._typing import Array

SOLVES = 6
_NEIGHBOURS = 24  # regions that are kept apart from each, as far as may be
_OUTLINE = 64  # samples that stand for a region


class Regions:
    """The regions 0 to ``count - 1`` of an `index` that is -1 elsewhere, in a few `groups`.

    Those of a group lie far apart, so that their sums are nearly independent.
    """

    def __init__(self, index: Array, count: int) -> None:
        self.index, self.groups = index, np.arange(count)
        if count <= 2 * SOLVES:
            return
        inside = np.flatnonzero(index >= 0)
        labels = index.reshape(-1)[inside]
        places = np.transpose(np.unravel_index(inside, index.shape)).astype(float)
        sizes = np.bincount(labels)
        centres = np.transpose([np.bincount(labels, axis) / sizes for axis in places.T])
        # With their radii, so that rings about one centre are told apart.
        radii = np.sqrt(
            np.bincount(labels, np.sum((places - centres[labels]) ** 2, axis=1)) / sizes
        )
        features = np.column_stack([centres, radii])
        distances, near = scipy.spatial.KDTree(features).query(features, min(_NEIGHBOURS, count))
        self.groups = np.full(count, SOLVES)
        for region, closeness in enumerate(1 / (distances + 1e-3) ** 2):
            crowding = np.bincount(self.groups[near[region]], closeness, SOLVES + 1)
            self.groups[region] = crowding[:SOLVES].argmin()
        some = np.random.default_rng(0).random(labels.size) * sizes[labels] < _OUTLINE
        self._places, self._labels = places[some], labels[some]

    def nearest(self, group: int, positions: Array) -> Array:
        """For each position, the region of this `group` that lies nearest."""
        members = np.flatnonzero(self.groups == group)
        if len(members) == 1:
            return np.full(len(positions), members[0])
        own = self.groups[self._labels] == group
        return self._labels[own][scipy.spatial.KDTree(self._places[own]).query(positions)[1]]
