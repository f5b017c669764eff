"""The true posterior density, over the scene and the factors on its noise and prior."""

from collections.abc import Callable
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from ..._typing import Array
from ...model.hessian import Hessian
from ...priors import Penalty, Prior
from ..posterior import Posterior


class Target:
    """An energy is a negative log-density up to a constant, in a float64 solver's units.

    `noise` multiplies a Gaussian law's deviation and `scale` the prior's; both are 1 at the mode.
    """

    def __init__(self, posterior: Posterior, prior: Prior | None) -> None:
        self.model, self.penalty, self.prior = posterior.model, posterior.penalty, prior
        self.mode, self.curvature, self.grid = posterior.x, posterior.curvature, posterior.grid
        self.gaussian = self.model.quadratic and self.penalty.quadratic

    def energy(self, x: Array, noise: float, scale: float) -> float:
        if not self.allows(x):
            return inf
        return self.data_energy(x) / noise**2 + self.prior_energy(x)(scale)

    def allows(self, x: Array) -> bool:
        low, high = self.model.bounds
        return bool(((low <= x) & (x <= high)).all())

    def data_energy(self, x: Array) -> float:
        return self.model.likelihood.exact_misfit(self.model.forward.mean(x))

    def prior_energy(self, x: Array) -> Callable[[float], float]:
        """As a function of `scale`, and without the normaliser ``rank * log(scale)``."""
        if self.penalty.quadratic:
            value = self.penalty.value(x)
            return lambda scale: value / scale**2
        return lambda scale: self._scaled(scale).exact_value(x)

    def gradient(self, noise: float, scale: float) -> Callable[[Array], Array]:
        """That of the solver's smoothed energy, which is near enough to steer a proposal."""
        quadratic = self.penalty.quadratic
        penalty, variance = (self.penalty, scale**2) if quadratic else (self._scaled(scale), 1.0)

        def evaluate(x: Array) -> Array:
            gradient = self.grid.device.xp.empty_like(x)
            self.model.misfit(x, gradient)
            gradient *= variance / noise**2
            penalty.add(x, gradient)
            gradient /= variance
            return gradient

        return evaluate

    @cached_property
    def rank(self) -> int:
        """How many modes the prior holds."""
        return self.grid.size - self.curvature.prior.log_determinant()[1]

    @cached_property
    def spectra(self) -> tuple[Array, Array]:
        """The curvature of data and prior at each frequency, if neither varied with position."""
        data, prior = (
            float(symbol.weight.mean()) * symbol.spectrum(self.grid.shape)
            for symbol in self.curvature.symbols
        )
        return self.grid.device.xp.broadcast_arrays(data, prior)

    def filtered(self, x: Array, response: Array) -> Array:
        device = self.grid.device
        return device.irfftn(device.rfftn(x) * response, self.grid.shape)

    def _scaled(self, scale: float) -> Penalty:
        if self.prior is None or scale == 1:
            return self.penalty
        return self.prior.with_scale(self.prior.scale * scale).penalty(self.grid)


class Tempered(Hessian):
    """``J'WJ / noise² + P / scale²``. It keeps the preconditioner that it has where both are 1."""

    noise = scale = 1.0

    def apply(self, v: Array, out: Array) -> Array:
        self.data.apply(v, out)
        out *= (self.scale / self.noise) ** 2
        self.prior.add_product(v, out)
        return np.divide(out, self.scale**2, out=out)

    def perturbation(self, rng: Any) -> Array:
        return self.data.perturbation(rng) / self.noise + self.prior.perturbation(rng) / self.scale
