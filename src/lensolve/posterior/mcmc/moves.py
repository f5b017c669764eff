"""The steps of a Markov chain. Each leaves the `Target` invariant once it stops adapting."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, exp, inf, isfinite, log
from typing import Any

import numpy as np

from ..._typing import Array
from ...model.hessian import AFFORDABLE
from ..variances.diagonal import solved
from .target import Target, Tempered

_MOST_LEAPS = 200

#: The energy of a hyperprior, given the logarithm of the factor on its parameter.
Hyperprior = Callable[[float], float]


@dataclass
class State:
    x: Array
    rng: Any
    noise: float = 1.0
    scale: float = 1.0
    #: How strongly step sizes adapt; 0 after the warm-up.
    adaptation: float = 0.0

    def accepts(self, before: float, after: float) -> tuple[bool, float]:
        """Metropolis's verdict on a change of energy, and its probability."""
        chance = exp(min(before - after, 0)) if isfinite(after) else 0.0
        return bool(self.rng.random() < chance), chance


class PerturbedSolve:
    """An independent draw of a Gaussian scene, which is kept if it lies within the bounds."""

    name = "perturbed solves"

    def __init__(self, target: Target) -> None:
        self.target, xp = target, target.grid.device.xp
        self.curvature = Tempered(target.curvature.data, target.curvature.prior)
        self.slopes = xp.zeros((2, *target.mode.shape))
        target.model.misfit(target.mode, self.slopes[0])
        target.penalty.add(target.mode, self.slopes[1])
        self.circulant = self._is_circulant()

    def __call__(self, state: State) -> None:
        target, curvature = self.target, self.curvature
        curvature.noise, curvature.scale = state.noise, state.scale
        forcing = curvature.perturbation(state.rng)
        forcing -= self.slopes[0] / state.noise**2 + self.slopes[1] / state.scale**2
        if self.circulant:
            data, prior = target.spectra
            x = target.filtered(forcing, 1 / (data / state.noise**2 + prior / state.scale**2))
        else:
            x = solved(curvature, forcing, 1e-3)
        x += target.mode
        if target.allows(x):
            state.x = x

    def _is_circulant(self) -> bool:
        target = self.target
        if target.grid.boundary != "periodic" or not self.curvature.spectral:
            return False
        probe = self.curvature.perturbation(target.grid.device.generator(0))
        expected = self.curvature.apply(probe, 0 * probe)
        found = target.filtered(probe, sum(target.spectra))
        return bool(abs(found - expected).max() < 1e-10 * abs(expected).max())


class Hamiltonian:
    """Leapfrog paths of random length, which the true density accepts or rejects.

    The mass is the curvature, or its diagonal where that is too large to factor or where paths
    meet the bounds: each unknown then reflects on its own.
    """

    name = "Hamiltonian Monte Carlo"

    def __init__(self, target: Target, offsets: list[Array], reflects: bool) -> None:
        """`offsets` are draws of the Gaussian approximation, which show how far paths must go."""
        self.target, self.reflects, curvature = target, reflects, target.curvature
        self.step = self.bold_step = target.grid.size**-0.25
        self.duration = 2.5
        # Where walls keep the step small, a few unknowns mix faster on short paths.
        self.most_leaps = min(10 * target.grid.size**0.5, _MOST_LEAPS)
        self.mass: Array = None
        if reflects or curvature.factor_cost > AFFORDABLE / 10:
            self.mass, frame = curvature.diagonal(), target.model.frame
            # The inverse of the curvature, in the mass's units, in the directions that vary most.
            reach = spread = 0.0
            for offset in offsets:
                momentum = 0 * offset
                momentum[frame] = (self.mass * offset)[frame]
                reach += float((momentum * solved(curvature, momentum, 0.1)).sum())
                spread += float((momentum * offset).sum())
            self.duration *= max(reach / spread, 1) ** 0.5

    def __call__(self, state: State) -> None:
        factors, rng = (state.noise, state.scale), state.rng
        step = self.step * min(factors)
        leaps = self.duration * max(factors) / step
        # Steps of many sizes, as the curvature away from the mode may be far greater.
        count = ceil(min(leaps, self.most_leaps) * (0.3 + float(rng.random())))
        chance = self._follow(state, step * float(rng.random()) ** 0.5, count)
        self.step *= exp(state.adaptation * (chance - 0.75))
        if leaps > self.most_leaps:
            # Walls may be what keeps the step small, and a few long steps often miss them.
            for _ in range(3):
                self._follow(state, self.bold_step * min(factors) * float(rng.random()), 1)

    def _follow(self, state: State, step: float, leaps: int) -> float:
        """Propose the end of one path, and return the chance that it had."""
        target, rng, device = self.target, state.rng, self.target.grid.device
        factors = state.noise, state.scale
        gradient = target.gradient(*factors)
        x, momentum = state.x.copy(), self._momentum(rng)
        before = target.energy(x, *factors) + device.dot(momentum, self._velocity(momentum)) / 2
        with np.errstate(all="ignore"):  # a path that diverges is rejected
            for leap in range(leaps):
                device.axpby(-step if leap else -step / 2, gradient(x), 1.0, momentum)
                device.axpby(step, self._velocity(momentum), 1.0, x)
                if not isfinite(device.dot(x, x)):
                    after = inf
                    break
                if self.reflects:
                    x = reflected(x, target.model.bounds, device.xp, momentum)
            else:
                device.axpby(-step / 2, gradient(x), 1.0, momentum)
                after = target.energy(x, *factors)
                after += device.dot(momentum, self._velocity(momentum)) / 2
        accepted, chance = state.accepts(before, after)
        if accepted:
            state.x = x
        return chance

    def _momentum(self, rng: Any) -> Array:
        if self.mass is None:
            return self.target.curvature.perturbation(rng)
        return self.mass**0.5 * rng.standard_normal(self.target.grid.shape)

    def _velocity(self, momentum: Array) -> Array:
        if self.mass is not None:
            return momentum / self.mass
        grid, factor = self.target.grid, self.target.curvature.factor
        velocity = factor.solve(grid.device.to_host(momentum).ravel())
        return grid.device.xp.ascontiguousarray(grid.array(velocity)).reshape(grid.shape)


def reflected(x: Array, bounds: tuple[Any, Any], xp: Any, momentum: Array = None) -> Array:
    """`x` folded back between the bounds. The `momentum` turns round with each fold, in place."""
    low, high = bounds
    over = xp.maximum(low - x, x - high)
    if not (outside := over > 0).any():
        return x
    folds, rest = xp.divmod(over.clip(0), xp.minimum(high - low, 1e300))
    again = folds % 2 == 1
    if momentum is not None:
        momentum[outside & ~again] *= -1
    return xp.where(outside, xp.where((x < low) != again, low + rest, high - rest), x)


class NoiseMove:
    """The deviation of Gaussian noise, given the scene."""

    def __init__(self, target: Target, hyperprior: Hyperprior) -> None:
        self.target, self.hyperprior = target, hyperprior
        self.count = int(target.model.measured.sum())

    def __call__(self, state: State) -> None:
        misfit = self.target.data_energy(state.x)
        state.noise = _slice(
            lambda t: misfit * exp(-2 * t) + self.hyperprior(t), self.count, state.noise, state.rng
        )


class ScaleMove:
    """The prior's scale given the scene, and then together with it.

    Where the data say little, the scene's detail is just as large as the scale, and each pins the
    other. So both are also stretched at once: each frequency by the prior's share in it.
    """

    def __init__(self, target: Target, hyperprior: Hyperprior) -> None:
        self.target, self.hyperprior = target, hyperprior
        data, prior = target.spectra
        self.share = prior / (data + prior + 1e-300)
        stretched = target.grid.size * float(
            target.grid.device.irfftn(self.share, target.grid.shape).flat[0]
        )
        #: The power of the stretch in the prior's normaliser, less that in the Jacobian.
        self.power = target.rank - stretched
        self.step = 1 / max(self.power, 1) ** 0.5

    def __call__(self, state: State) -> None:
        target, hyperprior = self.target, self.hyperprior
        energy = target.prior_energy(state.x)
        state.scale = _slice(
            lambda t: energy(exp(t)) + hyperprior(t), target.rank, state.scale, state.rng
        )
        t, stretch = log(state.scale), self.step * float(state.rng.standard_normal())
        response = target.grid.device.xp.expm1(stretch * self.share)
        x = state.x + target.filtered(state.x - target.mode, response)
        before = target.data_energy(state.x) / state.noise**2 + energy(state.scale)
        after = target.energy(x, state.noise, exp(t + stretch)) + self.power * stretch
        accepted, chance = state.accepts(before + hyperprior(t), after + hyperprior(t + stretch))
        if accepted:
            state.x, state.scale = x, exp(t + stretch)
        self.step *= exp(state.adaptation * (chance - 0.44))


def _slice(energy: Callable[[float], float], count: int, factor: float, rng: Any) -> float:
    """Neal's slice sampler for a `factor` on `count` deviations, whose log t has this energy."""
    start, width = log(factor), 5 / (count + 1) ** 0.5
    level = energy(start) + count * start + float(rng.standard_exponential())
    if not isfinite(level):
        return factor
    low = start - width * float(rng.random())
    high = low + width
    while True:
        t = low + (high - low) * float(rng.random())
        if energy(t) + count * t <= level:
            return exp(t)
        low, high = (t, high) if t < start else (low, t)
