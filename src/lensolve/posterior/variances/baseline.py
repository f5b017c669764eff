"""The error of a hierarchical prior's baseline, which the curvature takes as known.

Between point sources the prior pins the scene to its baseline, so that error is most of a sky
sample's, and nearly all of a sum over many.
"""

from typing import Any

from ..._typing import Array
from ...model.information import Information
from ...priors.hierarchical import Roughness

_SPLINE_POWER = 0.479  # the integral of the square of a cubic B-spline


class BaselineError:
    """A spline whose coefficients each have the error of a mean over their share of the data.

    To that is added, as one more error, the way that the scene `x` would still have it move.
    """

    def __init__(self, data: Information, prior: Roughness, x: Array) -> None:
        assert prior.baseline is not None
        self.pyramid, self.level = data.model.pyramid, prior.baseline.level
        pinning, weight = prior.precisions[0] * prior.weight, data.symbol.weight
        #: How far each unknown follows the baseline, rather than the data.
        self.share = pinning / (pinning + weight)
        coarse = self.pyramid.to_level(weight, self.level)
        self.cell = weight.size / coarse.size
        # Where there are no data, the baseline runs on from where there are.
        coarse = coarse.clip(0.01 * float(coarse.mean()) + 1e-30)
        self.deviations = (self.cell * coarse) ** -0.5
        pull = self.pyramid.to_level(pinning * (x - prior.baseline.values), self.level)
        self.drift = self.share * self.pyramid.from_level(pull / coarse, self.level)

    def variances(self) -> Array:
        spread = self.pyramid.from_level(self.deviations**2, self.level)
        return _SPLINE_POWER**spread.ndim * self.share**2 * spread + self.drift**2

    def draw(self, rng: Any) -> Array:
        white = rng.standard_normal(self.deviations.shape, self.deviations.dtype)
        spline = self.pyramid.from_level(self.deviations * white, self.level)
        return self.share * spline + float(rng.standard_normal()) * self.drift

    def variance_of_sum(self, weights: Array) -> float:
        parts = self.pyramid.to_level(self.share * weights, self.level) * self.deviations
        dot = self.pyramid.device.dot
        return self.cell**2 * dot(parts, parts) + dot(weights, self.drift) ** 2
