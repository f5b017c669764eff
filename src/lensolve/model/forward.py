"""From a scene to the mean of its data, in a solver's units."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._typing import Array, Shape
from ..operators import Operator, as_operator
from ..priors import Grid


@dataclass(frozen=True)
class Nonlinear:
    """A differentiable forward map.

    `function(x)` gives the mean of the data, and `jacobian(x)` its derivative with respect to
    the flattened x, as any matrix or operator.
    """

    function: Callable[[Array], Any]
    jacobian: Callable[[Array], Any]

    # The structure that an `Operator` declares.
    linear: ClassVar[bool] = False
    convolution: ClassVar[None] = None
    typical: ClassVar[None] = None


class Forward:
    """``mean = gain * f(x) + background``, where f is an operator or a `Nonlinear` map."""

    def __init__(
        self, source: Operator | Nonlinear, grid: Grid, shape: Shape, gain: Array, background: Array
    ) -> None:
        self.source = source.astype(grid.dtype) if isinstance(source, Operator) else source
        self.grid, self.shape = grid, shape
        #: Each is None where it would change nothing.
        self.gain = None if bool((gain == 1).all()) else grid.array(gain)
        self.background = grid.array(background) if bool(background.any()) else None

    @property
    def linear(self) -> bool:
        return self.source.linear

    def mean(self, x: Array) -> Array:
        if isinstance(self.source, Operator):
            return self.finish(self.source.apply(x.reshape(self.source.domain_shape)))
        with np.errstate(all="ignore"):  # a trial step may leave the function's domain
            mean = np.array(self.source.function(x * self.grid.unit), self.grid.dtype)
        if mean.size != np.prod(self.shape):
            raise ValueError(f"the forward map gave shape {mean.shape} for data of {self.shape}")
        return self.finish(mean / self.grid.unit)

    def finish(self, signal: Array) -> Array:
        """Turn f(x) into the mean, in place."""
        signal = signal.reshape(self.shape)
        if self.gain is not None:
            signal *= self.gain
        if self.background is not None:
            signal += self.background
        return signal

    def jacobian(self, x: Array) -> Operator:
        """That of f, without the gain."""
        if isinstance(self.source, Operator):
            return self.source
        jacobian = self.source.jacobian(x * self.grid.unit)
        jacobian = as_operator(np.atleast_2d(jacobian) if np.ndim(jacobian) < 2 else jacobian)
        if jacobian.shape != (expected := (int(np.prod(self.shape)), x.size)):
            raise ValueError(f"the Jacobian must have shape {expected}, not {jacobian.shape}")
        return jacobian.astype(self.grid.dtype)

    def pull_back(self, jacobian: Operator, slopes: Array, out: Array | None = None) -> Array:
        """From a gradient with respect to the mean, which is overwritten, to one for the scene."""
        if self.gain is not None:
            slopes *= self.gain
        target = None if out is None else out.reshape(jacobian.domain_shape)
        pulled = jacobian.apply_adjoint(slopes.reshape(jacobian.range_shape), target)
        return pulled.reshape(self.grid.shape)
