"""Additive noise of any distribution."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy  # loads ndimage and optimize, which are slow to import, on first use

from .._typing import Array
from .distribution import DistributionLaw
from .scatter import Scatter, residual_scatter

_HEAVY = 30  # widths that hold nearly all errors: 7 for a Gaussian, and 39 for Student's t(3)


@dataclass(frozen=True)
class Additive(DistributionLaw):
    """``reading = mean + scale * error``, with errors from a `scipy.stats` distribution.

    `scale` may be a map, or None to estimate it.
    """

    scale: Any = 1.0

    estimable = ("scale",)

    def __post_init__(self) -> None:
        self._settle("scale")
        super().__post_init__()

    def log_density(self, data: Array, mean: Array) -> Array:
        return self.density.log_pdf((data - mean) / self.scale) - np.log(self.scale)

    def simulate(self, mean: Array, rng: Any = None) -> Array:
        mean, rng = self._drawing(mean, rng)
        return mean + self.scale * self.density.draw(mean.shape, rng)

    def score(self, data: Array, mean: Array) -> Array:
        return -self.density.score((data - mean) / self.scale) / self.scale

    def moments(self, mean: Array) -> tuple[Array, Array]:
        centre, deviation = self.density.moments
        return mean + self.scale * centre, self.scale * deviation

    def information(self, mean: Array) -> Array:
        return np.broadcast_to(self.density.information / self.scale**2, np.shape(mean))

    def cost(self, data: Array, mean: Array) -> tuple[Array, Array]:
        cost, slope = self.density.cost((data - mean) / self.scale)
        return cost, slope / -self.scale

    def tail_cost(self, level: Array, mean: Array) -> tuple[Array, Array]:
        cost, slope = self.density.tail_cost((level - mean) / self.scale)
        return cost, slope / -self.scale

    def signal(self, data: Array) -> Array:
        return data - self.scale * self.density.moments[0]

    def despiked(self, signal: Array, unit: float) -> Array:
        density = self.density
        if np.ptp(density.quantile(np.array([1e-4, 1 - 1e-4]))) < _HEAVY * density.width:
            return signal
        around = scipy.ndimage.median_filter(signal, 7 if signal.ndim == 1 else 3, mode="mirror")
        reach = 3 * density.width * self.scale / unit
        return signal.clip(around - reach, around + reach).astype(signal.dtype)

    def filled(self, data: Array, valid: Array, measure: Callable[[Array], Scatter]) -> Self:
        # Tails may be too heavy for a variance, so compare with draws measured in the same way.
        draws = self.density.draw(data.shape, np.random.default_rng(0))
        seen, drawn = measure(data), measure(draws)
        ratio = max(np.median(seen.power), seen.floor) / max(np.median(drawn.power), drawn.floor)
        return replace(self, scale=np.sqrt(ratio) * seen.unit / drawn.unit)

    def refitted(self, data: Array, mean: Array, valid: Array, leverage: float) -> Self:
        residuals = (data - mean)[valid] / np.sqrt(1 - leverage)
        scatter = residual_scatter(residuals, mean[valid], 0)
        size = np.sqrt(max(np.median(scatter.power), scatter.floor)) * scatter.unit
        guess = size / np.hypot(self.density.median, self.density.width)

        def cost(stretch: float) -> float:
            return self.density.cost(residuals / (guess * np.exp(stretch)))[0].mean() + stretch

        stretch = scipy.optimize.minimize_scalar(cost, bounds=(-4, 8)).x
        return replace(self, scale=guess * np.exp(stretch))

    def is_positive(self, probe: Array) -> bool:
        return False
