"""Photon counting, exactly and at high counts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import gammainc, gammaln, hyp1f1, log_ndtr, xlogy

from .._errors import DataError
from .._typing import Array
from .law import NoiseLaw
from .likelihood import KernelForm
from .scatter import Scatter

_ROUNDING = 1e-3  # of a count: taking off an offset may leave this much below a whole number
_HIGH = 10  # counts


@dataclass(frozen=True)
class Poisson(NoiseLaw):
    """``gain * (reading - offset)`` is a count with mean ``gain * mean``.

    `gain` is in photons per data unit and `offset` in data units. Each may be a map, or None
    to estimate it. The likelihood is the counts' probability, ``u^y exp(-u) / y!``.
    """

    gain: Any = 1.0
    offset: Any = 0.0

    positive = log_concave = True
    estimable = ("gain", "offset")

    def __post_init__(self) -> None:
        self._settle("gain")
        self._settle("offset", positive=False)

    def log_density(self, data: Array, mean: Array) -> Array:
        return log_poisson(self._counts(data), self.gain * mean)

    def simulate(self, mean: Array, rng: Any = None) -> Array:
        mean, rng = self._drawing(mean, rng)
        return rng.poisson(self.gain * mean) / self.gain + self.offset

    def check(self, data: Array) -> None:
        counts = photons(self, data)
        if (negative := counts < -_ROUNDING).any():
            raise DataError(
                f"Poisson counts cannot be negative, but {negative.sum()} readings lie below the "
                f"offset, by up to {-counts.min():g} photons. Use PoissonGaussian for read noise, "
                "or give a subtracted sky as offset=-sky with background=sky"
            )

    def score(self, data: Array, mean: Array) -> Array:
        counts = self._counts(data)
        return counts / np.where(counts > 0, mean, 1) - self.gain

    def information(self, mean: Array) -> Array:
        return self.gain / mean

    def tail_cost(self, level: Array, mean: Array) -> tuple[Array, Array]:
        least = np.maximum(np.ceil(self._counts(level) - _ROUNDING), 0)
        rate = self.gain * mean
        log_tail = log_poisson_tail(least, rate)
        return -log_tail, -np.exp(log_poisson(least, rate) - log_tail) * least / mean

    def photon(self) -> Array:
        return 1 / self.gain

    def filled(self, data: Array, valid: Array, measure: Callable[[Array], Scatter]) -> Self:
        gain, offset, _ = calibrate(data, measure, self.gain, self.offset, 0.0)
        if self.offset is None:
            offset = min(offset, float(data[valid].min()))
        return replace(self, gain=gain, offset=offset)

    def kernel_form(self, data: Array, unit: float) -> KernelForm:
        return KernelForm("poisson", photons(self, data), self.gain * unit)

    def baseline(self, data: Array) -> Array:
        counts = self._counts(data)
        return log_poisson(counts, counts)

    def _counts(self, data: Array) -> Array:
        return np.maximum(photons(self, data), 0)


@dataclass(frozen=True)
class HighCount(NoiseLaw):
    """Poisson's limit at high counts: normal, with a variance equal to the mean."""

    positive = True

    def log_density(self, data: Array, mean: Array) -> Array:
        with np.errstate(all="ignore"):
            density = -((data - mean) ** 2 / mean + np.log(2 * np.pi * mean)) / 2
        return np.where(mean <= 0, -np.inf, density)

    def simulate(self, mean: Array, rng: Any = None) -> Array:
        mean, rng = self._drawing(mean, rng)
        return rng.normal(mean, np.sqrt(mean))

    def check_solvable(self, data: Array) -> None:
        if data.min() < 1 or np.median(data) < _HIGH:
            raise DataError(
                f"HighCount needs counts of at least 1, and mostly over {_HIGH}, but these reach "
                f"down to {data.min():g} with a median of {np.median(data):g}; use Poisson"
            )

    def score(self, data: Array, mean: Array) -> Array:
        return ((data - mean) * (data + mean) / mean - 1) / (2 * mean)

    def moments(self, mean: Array) -> tuple[Array, Array]:
        return mean, np.sqrt(mean)

    def information(self, mean: Array) -> Array:
        return (1 + 0.5 / mean) / mean

    def tail_cost(self, level: Array, mean: Array) -> tuple[Array, Array]:
        log_tail = log_ndtr((mean - level) / np.sqrt(mean))
        hazard = np.exp(self.log_density(level, mean) - log_tail)
        return -log_tail, -hazard * (level + mean) / (2 * mean)

    def photon(self) -> Array:
        return 1.0

    def kernel_form(self, data: Array, unit: float) -> KernelForm:
        return KernelForm("high_count", data, unit)

    def baseline(self, data: Array) -> Array:
        return -np.log(2 * np.pi * np.maximum(data, 1)) / 2


def photons(law: Any, data: Array) -> Array:
    """``gain * (data - offset)``, or the data themselves if that changes nothing."""
    if np.all(law.gain == 1) and not np.any(law.offset):
        return data
    return law.gain * (data - law.offset)


def calibrate(
    data: Array,
    measure: Callable[[Array], Scatter],
    gain: Array,
    offset: Array,
    read_noise: Array,
) -> tuple[Array, Array, Array]:
    """Fill in the Nones of ``variance = (level - offset) / gain + (read_noise / gain)²``.

    Offset and read noise cannot be told apart, so if both are unknown the darkest part of the
    data is taken to have no light. A map that is given counts by its mean.
    """
    scatter = measure(data if offset is None else np.subtract(data, offset, dtype=np.float64))
    pivot = scatter.darkest if offset is None else 0.0
    light = float(np.maximum(scatter.level - pivot, 0).mean())
    read_variance = None if read_noise is None else float(np.mean(np.square(read_noise)))
    mean_variance = scatter.constant()
    if gain is not None:
        photon = float(np.mean(1 / gain)) / scatter.unit
    elif offset is None or read_variance is None:
        # Noise that does not grow with the signal is that of very many photons.
        photon = max(
            scatter.line(pivot)[0], min(1e-3 * mean_variance / (light or 1), mean_variance**0.5)
        )
    elif read_variance:
        root = np.sqrt(light**2 + 4 * read_variance * mean_variance)
        photon = 2 * mean_variance / (light + root)
    else:
        photon = max(scatter.line(base=0)[0], scatter.floor)
    base = max(scatter.line(pivot, photon)[1], scatter.floor)
    if read_noise is None:
        read_noise = np.sqrt(base) / photon
    elif offset is None and read_variance is not None:
        pivot -= base / photon - read_variance * photon
    return (
        1 / (photon * scatter.unit) if gain is None else gain,
        pivot * scatter.unit if offset is None else offset,
        read_noise,
    )


def log_poisson(counts: Array, rate: Array) -> Array:
    """``log(u^y exp(-u) / y!)``, without the cancellation that high counts bring."""
    high = counts > 1000
    with np.errstate(all="ignore"):
        result = xlogy(counts, rate) - rate - gammaln(counts + 1)
        if np.any(high):
            gap = rate - counts
            stirling = np.log(2 * np.pi * counts) / 2 + 1 / (12 * counts)
            close = counts * np.log1p(gap / counts) - gap - stirling
            result = np.where(high & (2 * np.abs(gap) < counts), close, result)
    return np.where(rate < 0, -np.inf, result)


def log_poisson_tail(least: Array, rate: Array) -> Array:
    """``log P(count >= least)``."""
    least, rate = np.broadcast_arrays(least, rate)
    tail = np.where(least > 0, gammainc(np.maximum(least, 1), rate), 1.0)
    far = tail < 1e-250
    result = np.log(np.where(far, 1.0, tail))
    if far.any():
        least, rate = least[far], rate[far]
        result[far] = log_poisson(least, rate) + np.log(hyp1f1(1, least + 1, rate))
    return result
