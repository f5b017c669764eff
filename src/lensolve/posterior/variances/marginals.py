"""Each unknown's posterior: a normal distribution about the mode, cut off at the bounds."""

from functools import cached_property
from math import pi, sqrt
from typing import Any

from scipy.special import ndtr, ndtri

from ..._typing import Array

_FAR = 40.0  # deviations, past which a bound makes no difference


def bound_curvature(gradient: Array, held: Array) -> Array:
    """What bounds add to the curvature of the unknowns that are `held` at them.

    Where the gradient g presses on a bound, the density falls as ``exp(-g x)``, whose variance
    is ``1 / g²``.
    """
    return gradient * gradient * held


class Marginals:
    def __init__(self, mode: Array, deviation: Array, bounds: tuple[Any, Any], xp: Any) -> None:
        self.mode, self.deviation, self.bounds, self.xp = mode, deviation, bounds, xp
        spread = deviation.clip(1e-300, None)
        #: How many deviations there are from the mode down, and up, to the bounds.
        self.below = ((mode - bounds[0]) / spread).clip(0, _FAR)
        self.above = ((bounds[1] - mode) / spread).clip(0, _FAR)

    def std(self) -> Array:
        std = self.deviation.copy()
        near = self.xp.minimum(self.below, self.above) < 6
        below, above = self.below[near], self.above[near]
        lower, upper = (self.xp.exp(-z * z / 2) / sqrt(2 * pi) for z in (below, above))
        mass = ndtr(above) - ndtr(-below)
        variance = 1 - (below * lower + above * upper) / mass - ((lower - upper) / mass) ** 2
        # Between close bounds that cancels, and the distribution is uniform.
        width = below + above
        std[near] *= self.xp.where(width < 1e-2, width**2 / 12, variance) ** 0.5
        return std

    def interval(self, level: float) -> tuple[Array, Array]:
        """The shortest one, which reaches a bound whenever the mode is near it."""
        xp, wanted = self.xp, level * self._mass
        even = ndtri((1 + wanted) / 2)
        room = xp.minimum(self.below, self.above)
        reach = self.deviation * xp.where(even < room, even, ndtri(wanted + ndtr(-room)))
        return xp.maximum(self.mode - reach, self.bounds[0]), xp.minimum(
            self.mode + reach, self.bounds[1]
        )

    def bend(self, offset: Array) -> Array:
        """From a draw of the uncut distribution, about zero, to one of this, at equal quantiles."""
        z = offset / self.deviation.clip(1e-300, None)
        # From the nearer tail, where the quantile is not lost to rounding.
        side = self.xp.where(z < 0, self.below, self.above)
        bent = -self.xp.sign(z) * ndtri(ndtr(-side) + ndtr(-abs(z)) * self._mass)
        return (self.mode + self.deviation * bent).clip(*self.bounds)

    @cached_property
    def _mass(self) -> Array:
        return ndtr(self.above) - ndtr(-self.below)
