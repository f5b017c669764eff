"""What a solve returns."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from .._typing import Array
from ..model.setting import Setting
from ..noise import NoiseLaw
from ..priors import Prior
from .goodness import assess_fit
from .mcmc.chains import Chains
from .mcmc.gibbs import Sampler
from .posterior import Posterior
from .reporting import Reportable, Sum, check_draws, check_level, region_weights
from .summary import summarise


class Result(Reportable):
    """The posterior of a scene. Whatever goes beyond `estimate` is computed when first asked for.

    Attributes
    ----------
    estimate
        The posterior's mode, inside the frame.
    noise, prior
        As used, with their estimated parameters filled in.
    converged, iterations
        Whether the solve reached its tolerance, and the iterations that it took in all.
    """

    #: The blurred axes, if the others index frames.
    axes: tuple[int, ...] | None = None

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
        self.estimate = self._scene(posterior.in_frame(posterior.x))

    @cached_property
    def std(self) -> Array:
        """The posterior's standard deviation at each sample."""
        return self._laid_out(self.posterior.marginals.std())

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The shortest (low, high) that holds each sample with this probability, and `estimate`."""
        check_level(level)
        low, high = self.posterior.marginals.interval(level)
        xp = self._device.xp
        return xp.minimum(self._scene(low), self.estimate), xp.maximum(
            self._scene(high), self.estimate
        )

    def sample(self, n: int = 1, rng: Any = None) -> Array:
        """`n` scenes drawn from the posterior, stacked along a new first axis."""
        check_draws(n)
        rng = self._rng if rng is None else self._device.generator(rng)
        posterior = self.posterior
        bend = posterior.marginals.bend if posterior.model.bounded else None
        draws = self._device.xp.empty((n, *self.estimate.shape), self.estimate.dtype)
        for index in range(n):
            offset = posterior.offset(rng)
            draws[index] = self._scene(
                bend(offset) if bend else posterior.in_frame(posterior.centre) + offset
            )
        return draws

    def mcmc(
        self,
        draws: int = 500,
        *,
        chains: int = 4,
        warmup: int | None = None,
        hyperpriors: Mapping[str, Any] | None = None,
        keep: int | None = None,
        rng: Any = None,
    ) -> Chains:
        """Sample the true posterior, where `sample` draws from an approximation.

        Parameters
        ----------
        draws, chains, warmup
            The sweeps of each chain, rounded up to tens; how many chains; and the sweeps that each
            discards first, by default a quarter as many and at least 100.
        hyperpriors
            A `scipy.stats` distribution for "sigma" (of Gaussian noise) or "scale" (of the prior),
            which is then sampled too. None stands for a log-normal about the value in use, wide by
            a factor of ten. By default those that were estimated are sampled; ``{}`` holds both.
        keep
            The most scenes to store for each chain; by default what makes 2**24 values in all.

        Under a `Hierarchical` prior the draws are conditional on its inferred variances.
        """
        rng = self._rng if rng is None else self._device.generator(rng)
        sampler = Sampler(self.setting, self.posterior, self.noise, self.prior, hyperpriors)
        return sampler.run(draws, chains, warmup, keep, rng, self._scene)

    def sum(self, region: Any = None) -> Sum:
        """The sum over a mask, or with weights, and its deviation with correlations counted."""
        weights = region_weights(region, self.estimate.shape, self._device.xp).astype(float)
        on_frame = weights.reshape(self.posterior.x[self.posterior.model.frame].shape)
        return Sum(
            float((weights * self.estimate).sum()), self.posterior.deviation_of_sum(on_frame)
        )

    @property
    def uncertainty(self) -> dict[str, Any]:
        """What stands for the posterior, how `std` was computed, and to what relative precision."""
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
        """The data, with NaN where they were left out."""
        data = self.setting.data
        return self._device.xp.asarray(np.where(data.valid, data.values, np.nan))

    @cached_property
    def fitted(self) -> Array:
        """The data to be expected of the estimate, without noise."""
        likelihood = self.posterior.model.likelihood
        mean = self._mean().astype(float) * likelihood.unit
        if likelihood.positive:
            mean = mean.clip(0, None)  # rounding in the blur
        return (mean + self._device.xp.asarray(self.noise.offset)).astype(self.estimate.dtype)

    @cached_property
    def residuals(self) -> Array:
        """Data less their expectation, in deviations of the noise; NaN where they were left out."""
        return self.posterior.model.likelihood.residuals(self._mean()).astype(self.estimate.dtype)

    @cached_property
    def log_evidence(self) -> float:
        """The log of the data's probability density under this noise law and prior."""
        return self.posterior.log_evidence()

    def record(self) -> dict[str, Any]:
        """The settings, the estimated parameters and the checks of the fit, fit for JSON."""
        record = dict(self._record)
        if "variances" in vars(self.posterior):
            record["uncertainty"] = self.uncertainty
        return record

    def summary(self) -> str:
        """What was assumed, and how well it fits."""
        return summarise(self.record())

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        return f"<Result of shape {self.estimate.shape}, {state}; see summary()>"

    @cached_property
    def _record(self) -> dict[str, Any]:
        record = self.setting.record(self.noise, self.prior)
        record["solve"] = {"converged": self.converged, "iterations": self.iterations}
        record["fit"] = assess_fit(self.posterior, self.residuals, self.setting.widening)
        return self.annotate(record)

    def _mean(self) -> Array:
        return self.posterior.model.forward.mean(self.posterior.x)

    def _laid_out(self, values: Array) -> Array:
        return values.astype(self.setting.data.dtype).reshape(self.setting.layout)

    def _scene(self, values: Array) -> Array:
        """Rounding to the user's units and precision must not cross a bound."""
        frame, xp = self.posterior.model.frame, self._device.xp
        bounds = (b if np.ndim(b) == 0 else xp.asarray(b[frame]) for b in self.setting.bounds)
        return self._laid_out(values.clip(*bounds))
