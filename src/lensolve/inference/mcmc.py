"""Asymptotically exact draws from the posterior, by Gibbs sampling."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import exp, inf, isfinite, log
from numbers import Integral
from typing import Any

import numpy as np

from .._density import Density
from .._extras import require
from .._typing import Array
from .._warnings import warn
from ..noise import Gaussian, NoiseLaw
from ..priors import Hierarchical, Histogram, Prior
from ..solvers import ConvergenceWarning
from .moves import Hamiltonian, Hyperprior, NoiseMove, PerturbedSolve, ScaleMove, State, reflected
from .posterior import Posterior, in_double
from .setting import Setting
from .tally import BATCHES, Tally
from .target import Target
from .variances import draw

_KEPT_VALUES = 2**24
_MIXED = 1.05  # R-hat


@dataclass(frozen=True, eq=False, repr=False)
class Chains:
    """What `Result.mcmc` returns. Its summaries are of all draws, whether kept or not."""

    mean: Array
    std: Array
    #: Effective sample size and R-hat, under "scene" as maps and under each parameter's name.
    ess: dict[str, Any]
    rhat: dict[str, Any]
    #: The scenes that were kept, by chain and draw: every `thinning`th.
    draws: Array
    thinning: int
    #: Every draw of each sampled parameter, by chain and draw.
    parameters: dict[str, Array]
    method: str

    @property
    def converged(self) -> bool:
        """Whether R-hat is under 1.05 for each parameter and for 99% of the scene."""
        return all(np.mean(np.less(rhat, _MIXED)) >= 0.99 for rhat in self.rhat.values())

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The central (low, high) that holds this share of the kept draws."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
        low, high = np.quantile(self.draws, [(1 - level) / 2, (1 + level) / 2], axis=(0, 1))
        return low.astype(self.mean.dtype), high.astype(self.mean.dtype)

    def summary(self) -> str:
        ess, rhat = self.ess["scene"], self.rhat["scene"]
        lines = [
            f"{'Sampler':12}{self.method}; {'converged' if self.converged else 'NOT converged'}",
            f"{'Scene':12}ESS {np.median(ess):.0f} (least {ess.min():.0f}), "
            f"R-hat {np.median(rhat):.3f} (most {rhat.max():.3f})",
        ]
        lines += [
            f"{name:12}{values.mean():.4g} +- {values.std():.2g}, "
            f"ESS {self.ess[name]:.0f}, R-hat {self.rhat[name]:.3f}"
            for name, values in self.parameters.items()
        ]
        return "\n".join(lines)

    def to_arviz(self) -> Any:
        """The kept scenes, with their parameters, as ArviZ's "posterior" group."""
        arviz = require("arviz", "arviz", "to_arviz")
        kept = {name: values[:, :: self.thinning] for name, values in self.parameters.items()}
        groups = {"posterior": {"scene": self.draws} | kept}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups)
        return arviz.from_dict(groups)


class Sampler:
    """Sweeps over the scene, and over the parameters that have `hyperpriors`."""

    def __init__(
        self,
        setting: Setting,
        posterior: Posterior,
        law: NoiseLaw,
        prior: Prior | None,
        hyperpriors: Mapping[str, Any] | None,
    ) -> None:
        model, penalty = in_double(setting, law, prior, posterior.penalty)
        mode = model.clip(posterior.x.astype(float))
        self.posterior = Posterior(model, penalty, mode, posterior.exact, posterior.seed)
        self.target, self.conditional = (
            Target(self.posterior, prior),
            isinstance(prior, Hierarchical),
        )
        values = {}
        if (
            isinstance(law, Gaussian)
            and isinstance(law.sigma, float)
            and model.likelihood.quadratic
        ):
            values["sigma"] = law.sigma
        if prior and not isinstance(prior, Hierarchical | Histogram) and not np.ndim(prior.scale):
            values["scale"] = prior.scale
        if hyperpriors is None:
            part = {"sigma": "noise", "scale": "prior"}
            hyperpriors = {name: None for name in values if setting.chosen[part[name]] != "given"}
        if refused := set(hyperpriors) - set(values):
            raise ValueError(
                f"cannot sample {sorted(refused)} here, only {sorted(values)}: 'sigma' needs "
                "Gaussian noise of one deviation and no saturation, and 'scale' a prior with one "
                "scale that is not Hierarchical"
            )
        #: Of each sampled parameter, at the mode.
        self.values = {name: values[name] for name in values if name in hyperpriors}
        self.moves: list[Callable[[State], None]] = [
            move(self.target, _hyperprior(name, hyperpriors[name], values[name]))
            for name, move in (("sigma", NoiseMove), ("scale", ScaleMove))
            if name in self.values
        ]

    def run(
        self,
        draws: int,
        chains: int,
        warmup: int | None,
        keep: int | None,
        rng: Any,
        lay_out: Callable[[Array], Array],
    ) -> Chains:
        """`lay_out` turns values on the frame into the user's shape and precision."""
        counts = {"draws": (draws, 2 * BATCHES), "chains": (chains, 1)}
        for name, (count, least) in (counts | {"warmup": (warmup, 0), "keep": (keep, 1)}).items():
            if count is not None and not (isinstance(count, Integral) and count >= least):
                raise ValueError(f"{name} must be a whole number from {least} up, not {count!r}")
        target, device, in_frame = self.target, self.target.grid.device, self.posterior.in_frame
        draws, centre = -(-draws // BATCHES) * BATCHES, in_frame(target.mode)
        thinning = -(-draws // (keep or max(_KEPT_VALUES // (chains * centre.size), 1)))
        example = device.to_host(lay_out(centre))
        kept = np.empty((chains, -(-draws // thinning), *example.shape), example.dtype)
        traces = {name: np.empty((chains, draws)) for name in self.values}

        offsets = [draw(target.curvature, rng, 0.03)[0] for _ in range(max(chains, 4))]
        near = not all(target.allows(target.mode + k * x) for x in offsets for k in (-2, 2))
        exact = target.gaussian and not near
        move = PerturbedSolve(target) if exact else Hamiltonian(target, offsets[:4], near)
        if warmup is None:
            warmup = 0 if exact and not self.values else max(draws // 4, 100)
        tallies = {"scene": Tally(centre, draws, device.xp)}
        tallies |= {name: Tally(np.zeros(1), draws, np) for name in self.values}
        for chain in range(chains):
            sweeps = self._sweeps(State(self._start(offsets[chain]), rng), move, warmup)
            for index, state in zip(range(draws), sweeps, strict=False):
                tallies["scene"].add(scene := in_frame(state.x))
                if index % thinning == 0:
                    kept[chain, index // thinning] = device.to_host(lay_out(scene))
                for name, value in self.values.items():
                    factor = state.noise if name == "sigma" else state.scale
                    traces[name][chain, index] = value * factor
                    tallies[name].add(log(factor))

        def summarised(statistic: str) -> dict[str, Any]:
            found = {name: getattr(tally, statistic) for name, tally in tallies.items()}
            scene = device.to_host(found.pop("scene")).reshape(example.shape)
            return {"scene": scene} | {name: value.item() for name, value in found.items()}

        method = f"{move.name}, {chains} chains of {draws} draws"
        method += ", given the prior's inferred variances" * self.conditional
        mean, std = (summarised(name)["scene"].astype(kept.dtype) for name in ("mean", "std"))
        found = Chains(
            mean, std, summarised("ess"), summarised("rhat"), kept, thinning, traces, method
        )
        if not found.converged:
            warn(
                f"the chains have not mixed, as R-hat is over {_MIXED}; take more draws",
                ConvergenceWarning,
            )
        return found

    def _start(self, offset: Array) -> Array:
        """A draw of the Gaussian approximation, drawn back toward the mode if it is impossible."""
        target = self.target
        for share in 0.5 ** np.arange(12):
            x = reflected(target.mode + share * offset, target.model.bounds, target.grid.device.xp)
            if isfinite(target.energy(x, 1.0, 1.0)):
                break
        return x

    def _sweeps(self, state: State, move: Callable[[State], None], warmup: int) -> Iterator[State]:
        for index in range(warmup):
            state.adaptation = (index + 1) ** -0.5 * (1 - index / warmup) * 2
            for update in (move, *self.moves):
                update(state)
        state.adaptation = 0.0
        if not isfinite(self.target.energy(state.x, state.noise, state.scale)):
            raise ValueError(
                "the sampler found no scene that the noise law and the prior both allow; if the "
                "law needs a positive mean, give bounds=(0, None)"
            )
        while True:
            for update in (move, *self.moves):
                update(state)
            yield state


def _hyperprior(name: str, distribution: Any, value: float) -> Hyperprior:
    """By default log-normal about the estimate, with a deviation of a factor of ten."""
    if distribution is None:
        return lambda t: (t / log(10)) ** 2 / 2
    density = Density(distribution)
    if not density.log_pdf(value) > -inf:
        raise ValueError(f"the hyperprior of {name} must allow its starting value, {value:g}")
    return lambda t: -float(density.log_pdf(value * exp(t))) - t
