"""The result of frames that a `SmoothnessSolver` solved together."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from .._kernels import Cpu
from .._typing import Array
from ..posterior.variances.marginals import Marginals, bound_curvature
from .assembled import Assembled, layers
from .parts import Part
from .screening import readings_of, screened
from .smoothness import SmoothnessSolver


class SmoothnessStack(Assembled):
    """The error bars of records are found side by side too, from the same Hessian as one's alone.

    What the shared solver cannot give, such as draws, comes from the general one, frame by frame.
    """

    def __init__(
        self, solver: SmoothnessSolver, numbers: Array, keep: bool, x: Array = None
    ) -> None:
        """`x` is the solver's solution, if the caller has it."""
        super().__init__(solver.frames.stack(numbers))
        self.solver, self.numbers, self.keep = solver, numbers, keep
        self._solution = solver.solve(numbers)[0] if x is None else x

    @cached_property
    def parts(self) -> list[Part]:  # type: ignore[override]
        solves = (partial(self.solver.frames.solve, number) for number in self.numbers)
        return [Part(i, i, solve, self.keep) for i, solve in enumerate(solves)]

    def layer(self, name: str) -> Array:
        if name in ("estimate", "extended"):
            values = self._solution[:, *self.solver.blur.frame]
        elif name == "data":
            values = np.where(self._readings[1], self._readings[0], np.nan)
        elif name == "rejected":
            values = readings_of(self.request)[1] & ~self._readings[1]
        elif name == "fitted":
            values = self._mean + self.request.noise.offset
        elif name == "residuals":
            values = self._likelihood.residuals(self._mean)
        elif self.solver.narrow:
            values = self._marginals.std()
        elif self.solver.bounded:
            values = super().layer(name)
        else:  # the Hessian is the same for every frame
            values = np.broadcast_to(self.parts[0].ask(layers, (name,))[0], self.shape)
        return values.astype(self.request.dtype, copy=False)

    def interval(self, level: float) -> tuple[Array, Array]:
        if not self.solver.narrow:
            return super().interval(level)
        low, high = self._marginals.interval(level)
        return low.astype(self.request.dtype), high.astype(self.request.dtype)

    def sources(self) -> list[tuple[Array, Array]]:
        return []

    def release(self) -> None:
        super().release()
        for name in ("_x", "_readings", "_likelihood", "_mean"):
            vars(self).pop(name, None)

    @cached_property
    def _x(self) -> Array:
        return self._solution.astype(float)

    @cached_property
    def _readings(self) -> tuple[Array, Array]:
        values, valid, _ = screened(self.request, self.solver.blur.weights)
        return values, np.broadcast_to(valid, values.shape)

    @cached_property
    def _likelihood(self) -> Any:
        return self.request.noise.observe(*self._readings, workers=1)

    @cached_property
    def _mean(self) -> Array:
        blurred = np.stack([self.solver.blur.apply(x) for x in self._x])
        mean = blurred * self.request.exposure + self.request.background
        return mean.clip(0, None) if self.solver.counts else mean

    @cached_property
    def _marginals(self) -> Marginals:
        solver, x, (frame,) = self.solver, self._x, self.solver.blur.frame
        weights, gradient = self._weights_and_gradient()
        low = np.where(solver.non_negative(self.request, *self._readings), 0, -np.inf)[:, None]
        ridge = bound_curvature(gradient, x <= low)
        deviations = Cpu.record_variances(solver.rows, weights, ridge)[:, frame] ** 0.5
        return Marginals(x[:, frame], deviations * solver.scale, (low, np.inf), np)

    def _weights_and_gradient(self) -> tuple[Array, Array]:
        """Of the solver's rows and of the objective, for x in units of the prior's scale."""
        solver, x, mean = self.solver, self._x, self._mean
        gain = solver.scale * np.asarray(self.request.exposure)
        weights = np.hstack([self._likelihood.weights(mean) * gain**2, np.ones(x.shape)])
        self._likelihood.misfit(mean, slopes := np.empty_like(mean))
        innovations = (solver.rows.forward @ x.T).T[:, mean.shape[1] :] / solver.scale
        return weights, np.hstack([slopes * gain, innovations]) @ solver.rows.forward
