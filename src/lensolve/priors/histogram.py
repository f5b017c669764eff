"""Empirical Bayes with no shape assumed."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp, ndtr

from .._typing import Array, Shape
from .prior import InnovationPrior

_MOST_BINS = 1024


@dataclass(frozen=True, eq=False)
class Histogram(InnovationPrior):
    """Each unknown follows a histogram, smoothed by a Gaussian of deviation `bandwidth`."""

    centres: Array
    counts: Array
    bandwidth: float
    distribution: Any = field(init=False, repr=False)

    scalable = False

    def __post_init__(self) -> None:
        centres, counts = np.asarray(self.centres, float), np.asarray(self.counts, float)
        if centres.ndim != 1 or counts.shape != centres.shape or not np.isfinite(centres).all():
            raise ValueError("a histogram needs one count for each of its finite centres")
        if not (counts.min() >= 0 and counts.max() > 0 and self.bandwidth > 0):
            raise ValueError("a histogram needs counts >= 0, not all zero, and a bandwidth > 0")
        used = counts > 0
        mixture = _Mixture(centres[used], counts[used] / counts.sum(), self.bandwidth)
        object.__setattr__(self, "distribution", mixture)

    @classmethod
    def from_samples(cls, past: Any, bandwidth: float | None = None) -> Self:
        """The histogram of all values in `past`. The default bandwidth is Silverman's."""
        past = checked_samples(past).ravel()
        if bandwidth is None:
            quartiles = np.subtract(*np.percentile(past, [75, 25])) / 1.349
            bandwidth = float(0.9 * min(past.std(), quartiles or np.inf) * past.size**-0.2)
        step = max(bandwidth / 4, np.ptp(past) / _MOST_BINS)
        _, bins, counts = np.unique(np.rint(past / step), return_inverse=True, return_counts=True)
        return cls(np.bincount(bins, past) / counts, counts, bandwidth)

    def with_scale(self, scale: Any) -> Self:
        """The same, this many times wider about its mean."""
        mean = self.distribution.mean()
        centres = mean + scale * (np.asarray(self.centres) - mean)
        return type(self)(centres, self.counts, scale * self.bandwidth)


def checked_samples(past: Any) -> Array:
    """Past observations of x, along the first axis."""
    past = np.array(past, float, ndmin=1)
    if not np.isfinite(past).all():
        raise ValueError("the past samples must be finite; drop those that are missing")
    if len(past) < 2 or not np.ptp(past, axis=0).all():
        raise ValueError("a prior from samples needs at least two that differ, in every unknown")
    return past


class _Mixture:
    """Gaussians of one width, with the part of SciPy's interface that `Density` uses."""

    def __init__(self, centres: Array, shares: Array, width: float) -> None:
        self.centres, self.shares, self.width = centres, shares, width
        self._nodes = np.unique(centres[:, None] + width * np.arange(-6, 7))
        self._levels = ndtr((self._nodes[:, None] - centres) / width) @ shares

    def __str__(self) -> str:
        return f"{self.centres.size} bins"

    def logpdf(self, x: Array) -> Array:
        squares = ((np.asarray(x)[..., None] - self.centres) / self.width) ** 2
        return logsumexp(-squares / 2, -1, self.shares) - np.log(np.sqrt(2 * np.pi) * self.width)

    def icdf(self, level: Array) -> Array:
        return np.interp(level, self._levels, self._nodes)

    def support(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def median(self) -> float:
        return self.icdf(0.5)

    def mean(self) -> float:
        return self.shares @ self.centres

    def variance(self) -> float:
        return self.shares @ (self.centres - self.mean()) ** 2 + self.width**2

    def sample(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.normal(rng.choice(self.centres, shape, p=self.shares), self.width)
