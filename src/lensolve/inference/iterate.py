"""A scene on its way to the mode."""

from functools import cached_property

from .._typing import Array
from ..priors import Penalty
from ..solvers import Solution
from ..solvers.minimise import Metric, minimise
from ..solvers.stopping import Stop
from .curvature import Curvature, Exact
from .information import Information
from .model import Model

_KEPT_HEIGHT = 0.4  # a lone count whose mean fell to zero at once would make the step fail


class Iterate:
    """The scene `x` of a `model`, and the `iterations` spent on it. Solves overwrite `x`."""

    def __init__(self, model: Model, x: Array, iterations: int = 0) -> None:
        self.model, self.x, self.iterations = model, x, iterations

    @cached_property
    def data(self) -> Information:
        """What the data say near `x`."""
        return Information(self.model, self.x)

    def curvature(self, penalty: Penalty) -> Curvature:
        return Curvature(self.data, penalty.gaussian(self.x))

    def move(self, solution: Solution) -> bool:
        """Go to the end of a solve, and say whether that converged."""
        self.x, self.iterations = solution.x, self.iterations + solution.iterations
        vars(self).pop("data", None)
        return solution.converged

    def descend(
        self, penalty: Penalty, stop: Stop, exact: bool = False, again: bool = False
    ) -> bool:
        """Minimise, over an `exact` factor or the multilevel preconditioner.

        If this is to be done `again`, the last mean is kept, which trades memory for a blur.
        """
        model, first = self.model, [self.data]
        symbol = self.data.symbol if again and model.quadratic else None
        del self.data  # so that its arrays are freed once the search has begun
        last: list[Array] = []

        def objective(x: Array, gradient: Array) -> float:
            last.clear()
            mean = first[0].mean if first else None
            if again:
                mean = model.forward.mean(x) if mean is None else mean
                last.extend((x, mean))
            return model.misfit(x, gradient, mean) + penalty.add(x, gradient)

        def metric_at(x: Array) -> Metric:
            curvature = Curvature(
                first.pop() if first else Information(model, x), penalty.gaussian(x)
            )
            return Exact(curvature) if exact else curvature.multilevel(thorough=not again)

        keep = _KEPT_HEIGHT if model.likelihood.positive and model.lens and not exact else 0.0
        rebuild = 24 if self.iterations else 12  # a scene that has come some way changes less
        converged = self.move(
            minimise(
                objective, self.x, metric_at, model.bounds, stop, model.grid.device, keep, rebuild
            )
        )
        if last and last[0] is self.x:
            self.data = Information(model, self.x, last[1])
            if symbol:
                self.data.symbol = symbol
        return converged
