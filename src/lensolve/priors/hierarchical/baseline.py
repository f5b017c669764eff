"""The smooth level to which the prior's order 0 draws the scene, and that level's own error."""

from typing import Any, NamedTuple

from ..._typing import Array
from ..fitting import Curvature

_SPLINE_POWER = 0.479  # the integral of the square of a cubic B-spline


class Baseline(NamedTuple):
    values: Array
    #: They are a spline whose knots are ``2 ** level`` samples apart.
    level: int


class BaselineError:
    """A spline whose coefficients each have the error of a mean over their share of the data.

    To that is added, as one more error, the way that the scene `x` would still have it move. On
    an empty sky that is most of a sample's error, and nearly all of a sum's.
    """

    def __init__(self, data: Curvature, baseline: Baseline, pinning: Array, x: Array) -> None:
        self.pyramid, self.level, weight = data.pyramid, baseline.level, data.symbol.weight
        #: How far each unknown follows the baseline, rather than the data.
        self.share = pinning / (pinning + weight)
        coarse = self.pyramid.to_level(weight, self.level)
        self.cell = weight.size / coarse.size
        # Where there are no data, the baseline runs on from where there are.
        coarse = coarse.clip(0.01 * float(coarse.mean()) + 1e-30)
        self.deviations = (self.cell * coarse) ** -0.5
        pull = self.pyramid.to_level(pinning * (x - baseline.values), self.level)
        self.drift = self.share * self.pyramid.from_level(pull / coarse, self.level)

    def variances(self) -> Array:
        spread = self.pyramid.from_level(self.deviations**2, self.level)
        return _SPLINE_POWER**spread.ndim * self.share**2 * spread + self.drift**2

    def draw(self, rng: Any) -> Array:
        white = rng.standard_normal(self.deviations.shape, self.deviations.dtype)
        spline = self.pyramid.from_level(self.deviations * white, self.level)
        return self.share * spline + float(rng.standard_normal()) * self.drift

    def product(self, weights: Array) -> Array:
        parts = self.pyramid.to_level(self.share * weights, self.level) * self.deviations**2
        spline = self.pyramid.from_level(self.cell * parts, self.level)
        return self.share * spline + self.pyramid.device.dot(weights, self.drift) * self.drift
