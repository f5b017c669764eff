"""A part's share of sums over regions that may run past it.

Let a sum have weights w, of which o are in a tile's core and r = w - o in the rest of its window.
Beyond the window nothing correlates with the core, so the variance of the sum is the total over the
tiles of ``cov(o, w) = (var(w) + var(o) - var(r)) / 2 = (var(w + o) - var(w - o)) / 4``.
"""

from typing import Any

import numpy as np

from .._typing import Array
from ..posterior.solved import Solved, renumbered, totals


def weighted_share(solved: Solved, inside: Any, weights: Array) -> tuple[float, float]:
    """Its terms of the value and of the variance, given the weights on its window."""
    own = np.zeros(weights.shape)
    own[inside] = weights[inside]
    if np.array_equal(own, weights):
        return solved.sum(own)
    plus, minus = solved.sum(weights + own), solved.sum(weights - own)
    return (plus[0] - minus[0]) / 2, (plus[1] - minus[1]) / 4


def region_shares(solved: Solved, inside: Any, index: Array, whole: Array, shared: Array) -> Array:
    """The same for each region of `index`, on its window, as two rows.

    It gives all the variance of the regions marked `whole`, its term for those marked `shared`,
    and nothing for the rest.
    """
    count, own = len(whole), np.full(index.shape, -1)
    own[inside] = index[inside]
    rest = np.where(own < 0, index, -1)
    shared = shared & (totals(own, count) > 0)
    cut = shared & (totals(rest, count) > 0)

    def variances(index: Array, chosen: Array) -> Array:
        regions, numbers = renumbered(np.where((index >= 0) & chosen[index], index, -1))
        found = np.zeros(count)
        if len(regions):
            found[regions] = solved.sums(numbers, len(regions))[1]
        return found

    variance = variances(index, whole | shared)
    if cut.any():
        variance[cut] = (variance + variances(own, cut) - variances(rest, cut))[cut] / 2
    return np.array([totals(own, count, solved.layer("estimate")), variance])
