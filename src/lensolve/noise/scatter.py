"""Local variances against local means: what the data say about their own noise."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product

import numpy as np
from scipy.special import chdtri

from .._typing import Array
from .colour import Colour

MEDIAN_SQUARE = 0.455  # of a standard normal variable

#: The least variance, over that of the data: where a solve iterates, and where it can factor.
_QUIETEST = 1e-8, 1e-12
_ROUNDS = 8
_MOST_LEAK = 0.5
_RARE = 1e-4  # the chance that noise alone gets a group set aside as an outlier


@dataclass(frozen=True, eq=False)
class Scatter:
    """Groups of samples, each with a mean `level` and an estimate `power` of its variance.

    Both are in units of `unit`, so that nothing here depends on the data's scale.
    """

    unit: float
    level: Array
    power: Array
    #: The degrees of freedom of each power, and the share of them that no other group has.
    freedom: float
    independence: float
    #: The least variance worth reporting, for data that show no noise at all.
    floor: float
    #: What was taken off each power as signal. It makes the rest less certain.
    leak: Array = 0.0
    #: The share of each group's samples that are zero.
    zeros: Array = 0.0
    #: The noise's spectrum, unless it is white.
    colour: Colour | None = None

    def line(
        self, pivot: float = 0.0, slope: float | None = None, base: float | None = None
    ) -> tuple[float, float]:
        """The likeliest ``variance = slope * max(level - pivot, 0) + base``, neither negative.

        A value that is given is held.
        """
        regressors = np.stack([np.maximum(self.level - pivot, 0), np.ones_like(self.level)])
        free = np.array([slope is None, base is None])
        line = np.array([slope or 0.0, base or 0.0])
        rest, unknown, least = self.power - line @ regressors, regressors[free], self._least
        fitted = np.full_like(self.power, max(self.power.mean(), least))
        for _ in range(_ROUNDS):
            line[free] = _regress(unknown, rest, 1 / (fitted + self.leak))
            fitted = np.sqrt(fitted * np.maximum(line @ regressors, least))
        return float(line[0]), float(line[1])

    @cached_property
    def line_from_darkest(self) -> tuple[float, float]:
        return self.line(self.darkest)

    def constant(self) -> float:
        """The mean variance."""
        slope, base = self.line_from_darkest
        return max(slope * np.maximum(self.level - self.darkest, 0).mean() + base, self.floor)

    def variance_at(self, level: Array) -> Array:
        slope, base = self.line_from_darkest
        return np.maximum(slope * np.maximum(level - self.darkest, 0) + base, self._least)

    def evidence(self, better: Array, worse: Array) -> float:
        """Chi-square for the difference between two curves of variance."""
        spread = np.maximum(np.maximum(better, worse) + self.leak, self.floor)
        return (
            self.freedom * self.independence / 2 * float(np.sum(((better - worse) / spread) ** 2))
        )

    @cached_property
    def darkest(self) -> float:
        return float(np.quantile(self.level, 0.01))

    def cleaned(self, structure: Array) -> Scatter:
        """Without outliers, and without the power that grows with each group's `structure`.

        That is its power in patterns that hold signal, as well as the same noise.
        """
        regressors = np.stack(
            [np.maximum(self.level - self.darkest, 0), np.ones_like(self.level), structure]
        )
        limit = chdtri(self.freedom, _RARE) / self.freedom
        least = self._least
        fitted = np.full_like(self.power, max(np.median(self.power), least))
        for done in range(2 * _ROUNDS):
            # Outliers are first only capped, so that the fit can climb to the bright groups.
            kept = (self.power < limit * fitted) | (done < 1.5 * _ROUNDS)
            power, weights = np.minimum(self.power, limit * fitted), kept / fitted
            line = _regress(regressors, power, weights)
            if line[2] > _MOST_LEAK:
                rest = power - _MOST_LEAK * structure
                line = np.append(_regress(regressors[:2], rest, weights), _MOST_LEAK)
            fitted = np.sqrt(fitted * np.maximum(line @ regressors, least))
        leak = line[2] * structure[kept]
        power = (self.power[kept] - leak) / (1 - line[2])
        return replace(self, level=self.level[kept], power=power, leak=leak, zeros=self.zeros[kept])

    @cached_property
    def _least(self) -> float:
        return max(self.floor, 1e-2 * float(np.quantile(self.power, 0.25)))


def least_variance(values: Array, is_line: bool = False) -> float:
    """A variance too small to matter for these values, whose largest is about 1 in size."""
    if (values == values.flat[0]).all():
        return 1e-6
    variance = float(np.vdot(values, values) / values.size - values.mean() ** 2)
    return max(_QUIETEST[is_line] * variance, 1e-12)


def residual_scatter(residuals: Array, mean: Array, leverage: float) -> Scatter:
    """The scatter about a fit that used up the share `leverage` of the degrees of freedom."""
    unit = float(np.abs(mean + residuals).max()) or 1.0
    power = (residuals / unit) ** 2 / (1 - leverage)
    thinned = slice(None, None, 1 + mean.size // 2**17)
    floor = least_variance((mean + residuals) / unit)
    return Scatter(unit, mean[thinned] / unit, power[thinned], 1, 1 - leverage, floor)


def _regress(regressors: Array, values: Array, weights: Array) -> Array:
    """Non-negative least squares. Regressors are so few that each subset of them can be tried."""
    weighted = regressors * (weights * weights)
    gram, target = weighted @ regressors.T, weighted @ values
    norms = np.sqrt(gram.diagonal()) + 1e-150
    used, pairs, ridge = _subsets(len(gram))
    targets = used * (target / norms)
    fits = np.linalg.solve(pairs * (gram / norms / norms[:, None]) + ridge, targets[..., None])[
        ..., 0
    ]
    allowed = fits.min(axis=1) >= 0
    best = 0 if allowed[0] else np.argmax(np.where(allowed, (fits * targets).sum(axis=1), -1))
    return fits[best] / norms * (norms > 1e-100)


@cache
def _subsets(count: int) -> tuple[Array, Array, Array]:
    """For each subset, the whole first: a mask of members, one of pairs, and a faint ridge."""
    used = np.array(list(product((1.0, 0.0), repeat=count)))
    return used, used[:, :, None] * used[:, None], 1e-12 * np.eye(count)
