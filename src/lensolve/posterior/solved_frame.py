"""The result of one solve, in the user's shape and precision."""

import copy
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from .._typing import Array
from ..model.setting import Setting
from ..noise import NoiseLaw
from ..priors import Prior
from ..psf.centring import centred
from .goodness import assess_fit
from .mcmc.chains import Chains
from .mcmc.gibbs import Sampler
from .posterior import Posterior
from .solved import STATUSES, Outcomes, Solved, totals


class SolvedFrame(Solved):
    def __init__(
        self,
        setting: Setting,
        posterior: Posterior,
        noise: NoiseLaw,
        prior: Prior | None,
        converged: bool,
        iterations: int,
        rng: Any,
    ) -> None:
        self.setting, self.posterior, self.noise, self.prior = setting, posterior, noise, prior
        self.converged, self.iterations = converged, iterations
        #: Adds what the caller knows, such as how the PSF was prepared, to a record.
        self.annotate: Callable[[dict[str, Any]], dict[str, Any]] = dict
        self._device = setting.device
        self._rng = self._device.generator(rng)
        self.estimate = self._scene(posterior.with_sources(posterior.in_frame(posterior.x)))
        self.shape = self.estimate.shape
        self.outcomes = Outcomes(
            code=not converged, iterations=iterations, noise=noise, prior=prior
        )

    @cached_property
    def psf(self) -> Array:
        blur = self.setting.blur
        return blur and centred(self._device.to_host(blur.weights), blur.origin)

    def layer(self, name: str) -> Array:
        return getattr(self, name)

    def release(self) -> None:
        self.posterior = copy.copy(self.posterior)  # a copy has no workspace
        for name in ("extended", "std", "fitted", "residuals"):
            vars(self).pop(name, None)

    @cached_property
    def extended(self) -> Array:
        return self._scene(
            self.posterior.with_sources(self.posterior.in_frame(self.posterior.x), points=False)
        )

    def sources(self) -> list[tuple[Array, Array]]:
        table = self.posterior.source_table()
        return [(table, np.zeros(len(table), int))]

    @cached_property
    def std(self) -> Array:
        return self._laid_out(self.posterior.std())

    def interval(self, level: float) -> tuple[Array, Array]:
        low, high = self.posterior.interval(level)
        xp = self._device.xp
        return xp.minimum(self._scene(low), self.estimate), xp.maximum(
            self._scene(high), self.estimate
        )

    def sample(self, n: int, rng: Any) -> Array:
        rng = self._rng if rng is None else self._device.generator(rng)
        posterior = self.posterior
        marginals = posterior.marginals if posterior.model.bounded else None
        draws = self._device.xp.empty((n, *self.estimate.shape), self.estimate.dtype)
        for index in range(n):
            draws[index] = self._scene(posterior.draw(rng, marginals))
        return draws

    def mcmc(
        self,
        draws: int,
        chains: int,
        warmup: int | None,
        hyperpriors: Mapping[str, Any] | None,
        keep: int | None,
        rng: Any,
    ) -> Chains:
        rng = self._rng if rng is None else self._device.generator(rng)
        sampler = Sampler(self.setting, self.posterior, self.noise, self.prior, hyperpriors)
        return sampler.run(draws, chains, warmup, keep, rng, self._scene)

    def sum(self, weights: Array) -> tuple[float, float]:
        weights = self._device.xp.asarray(weights, float)
        deviation = self.posterior.deviation_of_sum(self._on_frame(weights))
        return float((weights * self.estimate).sum()), deviation**2

    def sums(self, index: Array, count: int) -> tuple[Array, Array]:
        deviations = self.posterior.deviations_of_sums(self._on_frame(index), count)
        return totals(index, count, self.estimate), deviations**2

    def uncertainty(self) -> dict[str, Any]:
        posterior = self.posterior
        kind = "exact Gaussian" if posterior.exact else "Gaussian approximation"
        found = posterior.variances
        return {
            "posterior": kind + (", cut off at the bounds" if posterior.model.bounded else ""),
            "method": found.method,
            "precision": found.precision,
            "draws": found.draws,
        }

    @property
    def data(self) -> Array:
        data = self.setting.data
        return self._device.xp.asarray(np.where(data.valid, data.values, np.nan))

    @property
    def rejected(self) -> Array:
        data = self.setting.data
        return np.zeros(data.valid.shape, bool) if data.rejected is None else data.rejected.copy()

    @cached_property
    def fitted(self) -> Array:
        return self.posterior.model.likelihood.expected(self._mean()).astype(self.estimate.dtype)

    @cached_property
    def residuals(self) -> Array:
        return self.posterior.model.likelihood.residuals(self._mean()).astype(self.estimate.dtype)

    def log_evidence(self) -> float:
        return self.posterior.log_evidence()

    def record(self) -> dict[str, Any]:
        record = dict(self._record)
        if "variances" in vars(self.posterior):
            record["uncertainty"] = self.uncertainty()
        return record

    def __str__(self) -> str:
        return str(STATUSES[self.outcomes.codes])

    @cached_property
    def _record(self) -> dict[str, Any]:
        record = self.setting.record(self.noise, self.prior)
        record["solve"] = {"converged": self.converged, "iterations": self.iterations}
        record["fit"] = assess_fit(self.posterior, self.residuals, self.setting)
        return self.annotate(record)

    def _mean(self) -> Array:
        return self.posterior.model.forward.mean(self.posterior.x)

    def _on_frame(self, values: Array) -> Array:
        return values.reshape(self.posterior.x[self.posterior.model.frame].shape)

    def _laid_out(self, values: Array) -> Array:
        return values.astype(self.setting.data.dtype).reshape(self.setting.layout)

    def _scene(self, values: Array) -> Array:
        """Rounding to the user's units and precision must not cross a bound."""
        frame, xp = self.posterior.model.frame, self._device.xp
        bounds = (b if np.ndim(b) == 0 else xp.asarray(b[frame]) for b in self.setting.bounds)
        return self._laid_out(values.clip(*bounds))
