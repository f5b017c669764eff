"""A camera: photon counts plus Gaussian read noise."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import exprel, gammaln, log_ndtr, logsumexp, wrightomega

from .._kernels import Cpu
from .._typing import Array
from .gaussian import normal_tail_cost
from .law import NoiseLaw
from .likelihood import KernelForm
from .poisson import calibrate, log_poisson, log_poisson_tail, photons
from .scatter import Scatter

#: The least read noise that is ever estimated. Under less, the density has a peak at each whole
#: count, which a gain or an offset that is slightly off would miss.
LEAST_READ_NOISE = 0.5

_TINY = 1e-299  # the least mean that the kernel takes
_WIDE = 200  # the variance from which the saddle point gives a tail to about 1e-6
_REACH = 7  # deviations of read noise, beyond which a tail holds under 1e-11


@dataclass(frozen=True)
class PoissonGaussian(NoiseLaw):
    """``gain * (reading - offset)`` is a count of mean ``gain * mean``, plus normal read noise.

        p(y | u) = sum(Poisson(z; u) Normal(y; z, read_noise) for z in 0, 1, 2, ...)

    `read_noise` is in photons, `gain` in photons per data unit and `offset` in data units.
    Each may be a map, or None to estimate it.
    """

    read_noise: Any = None
    gain: Any = 1.0
    offset: Any = 0.0

    positive = log_concave = True
    estimable = ("read_noise", "gain", "offset")

    def __post_init__(self) -> None:
        if self.read_noise is not None and not np.any(self.read_noise):
            raise ValueError("read_noise must be positive; with none at all, use Poisson")
        self._settle("read_noise")
        self._settle("gain")
        self._settle("offset", positive=False)

    def log_density(self, data: Array, mean: Array) -> Array:
        terms, _ = self._terms(data, mean)
        dark = -((photons(self, data) / self.read_noise) ** 2 / 2) + np.log(
            self.gain / (np.sqrt(2 * np.pi) * self.read_noise)
        )
        return np.select([mean < 0, mean == 0], [-np.inf, dark], self.baseline(data) - terms)

    def simulate(self, mean: Array, rng: Any = None) -> Array:
        mean, rng = self._drawing(mean, rng)
        counts = rng.poisson(self.gain * mean)
        return rng.normal(counts, self.read_noise) / self.gain + self.offset

    def score(self, data: Array, mean: Array) -> Array:
        return -self.gain * self._terms(data, mean)[1]

    def information(self, mean: Array) -> Array:
        return self.gain**2 / (self.gain * mean + self.read_noise**2)

    def tail_cost(self, level: Array, mean: Array) -> tuple[Array, Array]:
        y, u, s = np.broadcast_arrays(photons(self, level), self.gain * mean, self.read_noise)
        cost, slope = np.zeros(u.shape), np.zeros(u.shape)
        wide = (s >= 1) & (y + s * s >= _WIDE)
        cost[wide], slope[wide] = _saddle_point_tail(y[wide], u[wide], s[wide] ** 2)
        # Further above the level than this, the reading is certain to reach it.
        uncertain = np.flatnonzero(~wide & (u - y < _REACH * np.sqrt(u + s * s) + _REACH))
        parts = 1 + int(uncertain.size * (2 * _REACH * s.max() + 50)) // 2**18
        for index in np.array_split(uncertain, parts) if uncertain.size else ():
            cost.flat[index], slope.flat[index] = _summed_tail(
                y.flat[index], u.flat[index], s.flat[index]
            )
        return cost, self.gain * slope

    def photon(self) -> Array:
        return 1 / self.gain

    def filled(self, data: Array, valid: Array, measure: Callable[[Array], Scatter]) -> Self:
        gain, offset, read_noise = calibrate(data, measure, self.gain, self.offset, self.read_noise)
        if self.read_noise is None:
            read_noise = max(read_noise, LEAST_READ_NOISE)
        return replace(self, read_noise=read_noise, gain=gain, offset=offset)

    def kernel_form(self, data: Array, unit: float) -> KernelForm:
        return KernelForm(
            "poisson_gaussian", photons(self, data), self.gain * unit, self.read_noise**2
        )

    def baseline(self, data: Array) -> Array:
        variance = np.maximum(photons(self, data), 0) + self.read_noise**2
        return np.log(self.gain) - np.log(2 * np.pi * variance) / 2

    def _terms(self, data: Array, mean: Array) -> tuple[Array, Array]:
        """Each sample's misfit, and its derivative with respect to the mean count."""
        parts = photons(self, data), np.maximum(self.gain * mean, _TINY), self.read_noise**2
        y, u, variance = (
            np.array(part, np.float64, order="C") for part in np.broadcast_arrays(*parts)
        )
        terms, slope = np.empty_like(u), np.empty_like(u)
        Cpu().misfit("poisson_gaussian", y, np.ones(1), variance, u, slope, terms=terms)
        return terms, slope


@dataclass(frozen=True)
class QuasiPoisson(PoissonGaussian):
    """`PoissonGaussian` for a solver that trusts only its mean and its variance (Wedderburn 1974).

    The score is then linear in the reading, so that the flux comes out right even if the readings
    are not truly counts, as after an electron multiplier or an interpolation.
    """

    def kernel_form(self, data: Array, unit: float) -> KernelForm:
        return super().kernel_form(data, unit)._replace(law="shifted_poisson")

    def lowered(self) -> tuple[QuasiPoisson, Array]:
        """The same law for a mean that is raised by a pedestal, and that pedestal.

        Half of the read noise then counts as light, so the true mean may go somewhat negative.
        """
        pedestal = self.read_noise**2 / 2 / self.gain
        law = QuasiPoisson(self.read_noise / 2**0.5, self.gain, self.offset - pedestal)
        return law.noting(colour=self.colour), pedestal


def _summed_tail(y: Array, u: Array, s: Array) -> tuple[Array, Array]:
    """``-log P(count + read noise >= y)`` and its derivative, summed over the counts near y."""
    if np.ptp(y) == np.ptp(s) == 0:
        y, s = y[:1], s[:1]  # the read noise's factors are then shared
    likeliest = s * s * wrightomega(np.log(u / (s * s)) + y / (s * s))
    top = np.maximum(np.ceil(y + _REACH * s), 0)
    span = np.max(top - np.maximum(np.minimum(likeliest, y) - _REACH * s - 2, 0))
    z = top[:, None] - np.arange(np.ceil(span) + 1)
    # P(z) / P(top) is u^(z - top) top! / z!, which is zero for negative z.
    steps = np.log(u)[:, None] * (z - top[:, None]) + (gammaln(top + 1)[:, None] - gammaln(z + 1))
    log_top = log_poisson(top, u)
    reaching = log_ndtr((z - y[:, None]) / s[:, None])
    log_tail = np.logaddexp(
        log_top + logsumexp(steps + reaching, axis=1), log_poisson_tail(top + 1, u)
    )
    # The derivative of P(z) is P(z - 1) - P(z), so the sum's is one over differences.
    next_up = np.concatenate([np.zeros_like(reaching[:, :1]), reaching[:, :-1]], axis=1)
    gained = np.exp(steps + next_up + (log_top - log_tail)[:, None]) * np.expm1(reaching - next_up)
    return -log_tail, gained.sum(axis=1)


def _saddle_point_tail(y: Array, u: Array, variance: Array) -> tuple[Array, Array]:
    """The same by Barndorff-Nielsen's formula, ``P = Phi(-r - log(v / r) / r)``.

    With the tilt t that solves ``rate + variance t = y`` for ``rate = u exp(t)``, ``r² / 2`` is
    the deviance and ``v² = t² (rate + variance)``. Powers of t are cancelled on paper.
    """
    rate = variance * wrightomega(np.log(u / variance) + y / variance)
    tilt = np.where(rate > variance, np.log(np.maximum(rate, _TINY) / u), (y - rate) / variance)

    def deviate(step: float) -> Array:
        t, tilted = tilt + step, rate - variance * step
        safe = np.where(np.abs(t) < 0.02, 1, t)
        cubic = np.where(
            np.abs(t) < 0.02,
            1 / 6 - t * (1 / 24 - t * (1 / 120 - t * (1 / 720 - t / 5040))),
            (safe * safe / 2 - safe - np.expm1(-safe)) / safe**3,
        )
        spread = variance + tilted * (1 - 2 * t * cubic)
        skew = 2 * tilted * cubic / spread
        return t * np.sqrt(spread) + skew / exprel(np.log1p(t * skew)) / (2 * np.sqrt(spread))

    z, step = deviate(0), 1e-5
    rise = (deviate(step) - deviate(-step)) / (2 * step) * np.exp(tilt) / (rate + variance)
    cost, slope = normal_tail_cost(z)
    return cost, -rise * slope
