"""Data, forward map and bounds together: everything about a problem but its prior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import inf, isfinite
from typing import Any

import numpy as np

from .._typing import Array, Shape
from ..noise import Likelihood
from ..priors import Grid, Penalty
from ..solvers.preconditioners.pyramid import Pyramid
from ..sources import Catalogue, Readings
from .forward import Forward
from .lens import Lens


@dataclass(frozen=True, eq=False)
class Model:
    """All in a solver's units, in which the data and the scene are of order one."""

    likelihood: Likelihood
    forward: Forward
    bounds: tuple[Any, Any]
    #: Present if the forward map is a blur.
    lens: Lens | None
    #: True where a sample is neither masked nor saturated.
    measured: Array
    #: Where the user wants the search to start, if anywhere.
    start: Array
    #: Called at every iteration, to show progress.
    tick: Callable[[], object]
    #: The sources, whose light is part of the forward map's background.
    catalogue: Catalogue | None
    #: The norm of an estimated PSF's error, over its own.
    psf_error: float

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
    def wraps(self) -> bool:
        """Whether the forward map is a blur on a torus, seen whole or in part."""
        return self.lens is not None and self.lens.blur.boundary in ("open", "periodic")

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

    @cached_property
    def means(self) -> Pyramid:
        """For local statistics, which must not reach round the torus unless the scene does."""
        grid = self.grid
        return Pyramid(grid.shape, grid.dtype, grid.device, wraps=grid.boundary == "periodic")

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

    def local_misfit(self, signal: Array) -> tuple[Array, Array, Array]:
        """The `solvers.splitting.Misfit` at this value of f(x)."""
        self.tick()
        forward, gain = self.forward, self.forward.gain
        is_mean = gain is None and forward.background is None
        mean = forward.finish(signal if is_mean else signal.copy())
        self.likelihood.misfit(mean, slopes := self.grid.device.xp.empty_like(mean))
        weights = self.likelihood.weights(mean)
        if gain is not None:
            slopes *= gain
            weights *= gain * gain
            mean /= gain + (gain == 0)
        return slopes.reshape(signal.shape), weights, mean if self.likelihood.positive else None

    def clip(self, x: Array) -> Array:
        """Bring `x` within the bounds, in place."""
        return x.clip(*self.bounds, out=x) if self.bounded else x

    def signal(self, with_sources: bool = False) -> Array:
        """A rough reading of f(x) from the data, and how far each sample of it can be trusted."""
        forward = self.forward
        signal = self.likelihood.signal().reshape(forward.shape)
        signal = self.likelihood.law.despiked(signal, self.likelihood.unit)
        trust = self.likelihood.trust(signal)
        if forward.background is not None:
            signal = signal - forward.background
        if forward.gain is not None:
            signal = signal / (forward.gain + (forward.gain == 0))
            trust *= forward.gain
        if self.catalogue and with_sources:
            signal = signal + self.catalogue.light.reshape(signal.shape).astype(signal.dtype)
        elif self.catalogue:
            signal = self.catalogue.beneath.reshape(signal.shape).astype(signal.dtype)
        return signal, trust

    def find_sources(self, given: Array = None) -> Catalogue | None:
        """Those in the data, or those at the `given` positions. This model must have none."""
        assert self.lens is not None
        forward, shape = self.forward, self.lens.operator.range_shape

        def weigh(blurred: Array) -> Array:
            self.tick()
            weights = self.likelihood.weights(forward.finish(blurred.copy()))
            if forward.gain is not None:
                weights *= forward.gain**2
            weights[saturated] = 0
            return weights.reshape(shape)

        saturated, photon = self.likelihood.valid & ~self.measured, self.likelihood.law.photon()
        signal, trust = (values.reshape(shape) for values in self.signal())
        photon = 0.0 if photon is None else float(np.mean(photon)) / self.likelihood.unit
        readings = Readings(signal, trust, weigh, saturated.reshape(shape), photon)
        return self.lens.find_sources(readings, given)

    def first_guess(self) -> Array:
        """For a convolution, a blurred copy of the data that runs on smoothly past them."""
        assert self.lens is not None
        signal, trust = self.signal()
        guess = self.pyramid.fill(self.lens.spread(signal * trust), self.lens.spread(trust))
        guess /= float(self.lens.blur.weights.sum()) or 1.0
        return self.clip(guess)
