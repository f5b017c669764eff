"""The results of frames that a `SmoothSolver` solved together."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from .._kernels import Cpu
from .._typing import Array
from ..posterior.reporting import check_level
from ..posterior.variances.marginals import Marginals, bound_curvature
from .assembled import Assembled, Piece
from .ledger import Ledger
from .screening import screened
from .smooth import SmoothSolver


def stack_result(solver: SmoothSolver, numbers: Array) -> Assembled:
    return (_Records if solver.narrow else _Stack)(solver, numbers)


class _Stack(Assembled):
    """Frames that were solved together. What it lacks comes from solving each on its own."""

    def __init__(self, solver: SmoothSolver, numbers: Array) -> None:
        stack = solver.frames.stack(numbers)
        super().__init__(stack, tuple(range(stack.data.ndim)))
        solve = solver.frames.solve
        self.pieces = [Piece(i, partial(solve, number)) for i, number in enumerate(numbers)]
        self.solver, self.numbers, self.ledger = solver, numbers, Ledger(numbers.shape)

    @cached_property
    def estimate(self) -> Array:
        return self._x[:, *self.solver.blur.frame].astype(self.request.dtype)

    @cached_property
    def std(self) -> Array:
        if self.solver.bounded:
            return super().std
        return np.broadcast_to(self.pieces[0].solve().std, self.request.data.shape)

    @cached_property
    def _x(self) -> Array:
        return self.solver.solve(self.numbers)[0].astype(float)

    @cached_property
    def _readings(self) -> tuple[Array, Array]:
        values, valid, _ = screened(self.request)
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
    def _fit(self) -> Array:
        (values, valid), mean = self._readings, self._mean
        fit = np.where(valid, values, np.nan), mean + self.request.noise.offset
        return np.array([*fit, self._likelihood.residuals(mean)], self.request.dtype)


class _Records(_Stack):
    """Their error bars are found side by side too, from the same curvature as one record's."""

    @cached_property
    def std(self) -> Array:
        return self._marginals.std().astype(self.request.dtype)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        check_level(level)
        low, high = self._marginals.interval(level)
        return low.astype(self.request.dtype), high.astype(self.request.dtype)

    @cached_property
    def _marginals(self) -> Marginals:
        solver, x, (frame,) = self.solver, self._x, self.solver.blur.frame
        weights, gradient = self._weights_and_gradient()
        low = np.where(solver.held(self.request, *self._readings), 0, -np.inf)[:, None]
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
