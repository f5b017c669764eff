"""Data, forward map and bounds together: everything about a problem but its prior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import inf, isfinite
from typing import Any

import numpy as np

from .._typing import Array, Shape
from ..noise import MEDIAN_SQUARE, Likelihood
from ..priors import Grid, Penalty
from ..solvers.pyramid import Pyramid
from .forward import Forward
from .symbols import Lens, Symbol, probed


@dataclass(frozen=True, eq=False)
class Model:
    """All in a solver's units, in which the data and the scene are of order one."""

    likelihood: Likelihood
    forward: Forward
    bounds: tuple[Any, Any]
    #: Present if the forward map is a convolution.
    lens: Lens | None
    #: True where a sample is neither masked nor saturated.
    measured: Array
    #: Where the user wants the search to start, if anywhere.
    start: Array
    #: Called at every iteration, to show progress.
    tick: Callable[[], object]

    @property
    def grid(self) -> Grid:
        return self.forward.grid

    @property
    def frame(self) -> Any:
        """The part of the grid that the user is given."""
        return ... if self.lens is None else self.lens.blur.frame

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.bounds[0]).any() or np.isfinite(self.bounds[1]).any())

    @property
    def quadratic(self) -> bool:
        return self.likelihood.quadratic and self.forward.linear

    @property
    def torus(self) -> Shape:
        """The shape on which spectra are tabulated."""
        return self.grid.shape if self.lens is None else self.lens.torus

    @cached_property
    def pyramid(self) -> Pyramid:
        grid = self.grid
        return (
            Pyramid(grid.shape, grid.dtype, grid.device) if self.lens is None else self.lens.pyramid
        )

    def objective(self, penalty: Penalty) -> Callable[[Array, Array], float]:
        """The negative log-posterior up to a constant, which also writes its gradient."""

        def evaluate(x: Array, gradient: Array) -> float:
            return self.misfit(x, gradient) + penalty.add(x, gradient)

        return evaluate

    def misfit(self, x: Array, gradient: Array, mean: Array = None) -> float:
        """The data's part of the `objective`. A `mean` that is known at `x` saves finding it."""
        self.tick()
        mean = self.forward.mean(x) if mean is None else mean
        slopes = self.grid.device.xp.empty_like(mean)
        value = self.likelihood.misfit(mean, slopes)
        del mean
        if not isfinite(value):  # a trial step has left the domain of a nonlinear map
            gradient[...] = np.nan
            return inf
        self.forward.pull_back(self.forward.jacobian(x), slopes, gradient)
        return value

    def clip(self, x: Array) -> Array:
        """Bring `x` within the bounds, in place."""
        return x.clip(*self.bounds, out=x) if self.bounded else x

    def signal(self) -> Array:
        """A rough reading of f(x) from the data, and how far each sample of it can be trusted."""
        forward = self.forward
        signal = self.likelihood.signal().reshape(forward.shape)
        signal = self.likelihood.law.despiked(signal, self.likelihood.unit)
        trust = self.likelihood.valid.reshape(forward.shape).astype(self.grid.dtype)
        if self.likelihood.law.quadratic:  # then a sample's weight does not depend on its value
            trust[self.measured] = self.likelihood.weights(signal)[self.measured] ** 0.5
            trust[~self.measured] *= float(trust[self.measured].mean())
        if forward.background is not None:
            signal = signal - forward.background
        if forward.gain is not None:
            signal = signal / (forward.gain + (forward.gain == 0))
            trust *= forward.gain
        return signal, trust

    def first_guess(self) -> Array:
        """For a convolution, a blurred copy of the data that runs on smoothly past them."""
        assert self.lens is not None
        signal, trust = self.signal()
        guess = self.pyramid.fill(self.lens.spread(signal * trust), self.lens.spread(trust))
        guess /= float(self.lens.blur.weights.sum()) or 1.0
        return self.clip(guess)


class Information:
    """``J' W J``: the curvature that the data give near `x`, or where they have this `mean`."""

    def __init__(self, model: Model, x: Array, mean: Array = None) -> None:
        self.model, self.forward, self.likelihood = model, model.forward, model.likelihood
        self.jacobian = model.forward.jacobian(x)
        self.mean = model.forward.mean(x) if mean is None else mean

    @cached_property
    def weights(self) -> Array:
        """The diagonal of W, times the square of the gain."""
        weights = self.likelihood.weights(self.mean)
        if self.forward.gain is not None:
            weights *= self.forward.gain**2
        return weights

    def apply(self, v: Array, out: Array) -> Array:
        jacobian = self.jacobian
        signal = jacobian.apply(v.reshape(jacobian.domain_shape))
        if self.likelihood.correlated:
            gain = 1 if self.forward.gain is None else self.forward.gain
            slopes = self.likelihood.precision(self.mean, signal.reshape(self.mean.shape) * gain)
            return self.forward.pull_back(jacobian, slopes, out)
        signal *= self.weights.reshape(signal.shape)
        jacobian.apply_adjoint(signal, out.reshape(jacobian.domain_shape))
        return out

    def perturbation(self, rng: Any) -> Array:
        """A normal draw whose covariance is this matrix."""
        if self.likelihood.correlated:
            return self.forward.pull_back(
                self.jacobian, self.likelihood.perturbation(self.mean, rng)
            )
        draw = rng.standard_normal(self.weights.shape, self.weights.dtype)
        draw *= self.weights**0.5
        draw = self.jacobian.apply_adjoint(draw.reshape(self.jacobian.range_shape))
        return draw.reshape(self.model.grid.shape)

    def terms(self) -> list[tuple[Any, Array]]:
        """Pairs of a matrix or operator B and weights w, whose ``sum(B' diag(w) B)`` is this."""
        if not self.likelihood.correlated:
            return [(self.jacobian, self.weights)]
        gain = np.ravel(1.0 if self.forward.gain is None else self.forward.gain)
        columns = self.jacobian.astype(float).tosparse().toarray() * gain[:, None]
        return [(self.likelihood.whiten(self.mean, columns), 1.0)]

    def typical_weight(self) -> float:
        """The reciprocal of the noise's mean variance, with the least useful samples left out."""
        weights = self.weights[self.model.measured]
        if self.likelihood.law.quadratic or self.forward.gain is not None:
            some = weights[:: weights.size // 10_000 + 1]
            weights = weights[weights > 1e-4 * float(self.model.grid.device.xp.median(some))]
        return 1 / float((1 / weights).mean(dtype=float)) if weights.size else 1.0

    def excess_variance(self) -> float:
        """The residuals' variance over the noise's, by their median, which bright spots spare."""
        xp = self.model.grid.device.xp
        self.likelihood.misfit(self.mean, slopes := xp.empty_like(self.mean))
        some = slice(None, None, slopes.size // 20_000 * 2 + 1)
        measured = self.model.measured.reshape(-1)[some]
        weights = self.weights if self.forward.gain is None else self.likelihood.weights(self.mean)
        slopes, weights = (values.reshape(-1)[some][measured] for values in (slopes, weights))
        squares = slopes * slopes / weights.clip(1e-30, None)
        return float(xp.median(squares)) / MEDIAN_SQUARE if squares.size else 1.0

    def noise_level(self) -> float:
        """The noise's typical deviation, in the units of the scene."""
        weight = self.typical_weight() if self.model.lens else float(self.symbol.weight.mean())
        return (weight or 1.0) ** -0.5

    @cached_property
    def symbol(self) -> Symbol:
        lens = self.model.lens
        if lens is None:
            return probed(self.perturbation, self.model.pyramid)
        weight = lens.spread(self.weights)
        return Symbol(weight.clip(0, None, out=weight), lens.averages, lens.power)
