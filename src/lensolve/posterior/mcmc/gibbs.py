"""Asymptotically exact draws from the posterior, by Gibbs sampling."""

from collections.abc import Callable, Iterator, Mapping
from math import ceil, exp, inf, isfinite, log
from numbers import Integral
from typing import Any

import numpy as np

from ..._density import Density
from ..._typing import Array
from ..._warnings import warn
from ...model.setting import Setting
from ...noise import Gaussian, NoiseLaw
from ...priors import Prior
from ...solvers import ConvergenceWarning
from ..posterior import Posterior, in_double
from ..variances.diagonal import draw
from .chains import MIXED, Chains
from .moves import Hamiltonian, Hyperprior, NoiseMove, PerturbedSolve, ScaleMove, State, reflected
from .tally import BATCHES, Tally
from .target import Target

_KEPT_VALUES = 2**24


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
        self.target = Target(self.posterior, prior)
        self.conditional = bool(prior and prior.adaptive)
        values = {}
        plain_gaussian = isinstance(law, Gaussian) and model.likelihood.quadratic
        if plain_gaussian and isinstance(sigma := vars(law)["sigma"], float):
            values["sigma"] = sigma
        if prior and prior.scalable and not np.ndim(prior.scale):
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
        _check_count("draws", draws, 2 * BATCHES)
        _check_count("chains", chains, 1)
        _check_count("warmup", warmup, 0)
        _check_count("keep", keep, 1)
        target, device, in_frame = self.target, self.target.grid.device, self.posterior.in_frame
        draws, catalogue = ceil(draws / BATCHES) * BATCHES, self.posterior.catalogue
        centre = self.posterior.with_sources(in_frame(target.mode))
        keep = keep or max(_KEPT_VALUES // (chains * centre.size), 1)
        thinning = ceil(draws / keep)
        example = device.to_host(lay_out(centre))
        kept = np.empty((chains, ceil(draws / thinning), *example.shape), example.dtype)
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
                errors = catalogue.draw_errors(rng) if catalogue else 0.0
                tallies["scene"].add(
                    scene := self.posterior.with_sources(in_frame(state.x), errors)
                )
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
        if self.conditional:
            method += ", given the prior's inferred variances"
        if catalogue:
            method += ", with the sources drawn apart, from their normal errors"
        mean, std = (summarised(name)["scene"].astype(kept.dtype) for name in ("mean", "std"))
        found = Chains(
            mean, std, summarised("ess"), summarised("rhat"), kept, thinning, traces, method
        )
        if not found.converged:
            warn(
                f"the chains have not mixed, as R-hat is over {MIXED}; take more draws",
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


def _check_count(name: str, count: int | None, least: int) -> None:
    if count is not None and not (isinstance(count, Integral) and count >= least):
        raise ValueError(f"{name} must be a whole number from {least} up, not {count!r}")


def _hyperprior(name: str, distribution: Any, value: float) -> Hyperprior:
    """By default log-normal about the estimate, with a deviation of a factor of ten."""
    if distribution is None:
        return lambda t: (t / log(10)) ** 2 / 2
    density = Density(distribution)
    if not density.log_pdf(value) > -inf:
        raise ValueError(f"the hyperprior of {name} must allow its starting value, {value:g}")
    return lambda t: -float(density.log_pdf(value * exp(t))) - t
