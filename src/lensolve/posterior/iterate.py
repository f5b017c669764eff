"""A scene on its way to the mode."""

from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from .._typing import Array
from ..model.conditioning import Conditioning
from ..model.hessian import CHEAP, Exact, Hessian
from ..model.information import Information
from ..model.model import Model
from ..priors import Grid, Penalty
from ..solvers import Solution
from ..solvers.minimise import Metric, minimise
from ..solvers.multiplicative import richardson_lucy
from ..solvers.splitting import Linearised, Splittable, Splitting
from ..solvers.stopping import Stop
from .evidence import determined_count
from .flux import Lift

_KEPT_HEIGHT = 0.4  # a lone count whose mean fell to zero at once would make the step fail
_FIRST_SPLITS, _SPLITS = 6, 4  # iterations of splitting, in the first brief solve and in the others
_FIRST_STEPS = 20  # of Richardson-Lucy, before a stack's splitting


class Iterate:
    """The scene `x` of a `model`, and the `iterations` spent on it. Solves overwrite `x`."""

    def __init__(self, model: Model, x: Array, iterations: int = 0) -> None:
        self.model, self.x, self.iterations = model, x, iterations
        self._splitting: Splitting | None = None

    @property
    def grid(self) -> Grid:
        return self.model.grid

    @cached_property
    def data(self) -> Information:
        """What the data say near `x`."""
        return Information(self.model, self.x)

    def curvature(self, penalty: Penalty) -> Hessian:
        return Hessian(self.data, penalty.gaussian(self.x))

    def move(self, solution: Solution) -> bool:
        """Go to the end of a solve, and say whether that converged."""
        self.x, self.iterations = solution.x, self.iterations + solution.iterations
        vars(self).pop("data", None)
        return solution.converged

    def improve(self, penalty: Penalty, least_gain: float, steps: int) -> None:
        fixed = Stop(0, max_iterations=_SPLITS if self.iterations else _FIRST_SPLITS)
        if self.split(penalty, fixed) is None:
            stop = Stop(0, max_iterations=steps, least_gain=least_gain * self.model.measured.size)
            self.descend(penalty, stop, self.needs_factor(penalty), brief=True)

    def needs_factor(self, penalty: Penalty) -> bool:
        """Whether the data have so little noise that only a factor will do, and one is cheap."""
        if self.x.ndim > 1 or not self.data.is_noiseless:
            return False
        return self.curvature(penalty).factor_cost <= CHEAP

    def split(self, penalty: Penalty, stop: Stop) -> bool | None:
        """Approach the mode by splitting, and say if it came near; None if that does not suit."""
        model, splitting = self.model, self._splitting
        if not (penalty.splittable and model.wraps and model.likelihood.law.log_concave):
            return None
        if self.iterations and not splitting:  # it would undo what descent has done
            return None
        conditioning = self.curvature(penalty).conditioning
        if conditioning is None or not (splitting or conditioning.is_spectral):
            return None
        del self.data
        splitting = splitting or self._begin_splitting(conditioning)
        self._splitting, self.x = splitting, splitting.x
        found = splitting.run(cast(Splittable, penalty), conditioning.stiffness, stop)
        self.move(replace(found, x=model.clip(found.x.copy())))
        # Clipping x disturbs its mean far more than the search has left to do.
        self.data = Information(model, self.x, model.forward.finish(splitting.blurred()))
        return found.converged

    def _begin_splitting(self, conditioning: Conditioning) -> Splitting:
        """Splitting is slow to find the light from past the frame, so that is found first."""
        model = self.model
        assert model.lens is not None
        if self.x.ndim == 2:
            self.x += conditioning.wiener_step(self.x)
        elif np.min(model.bounds[0]) >= 0:  # a linear step would leave the bounds in a missing cone
            signal, trust = model.signal()
            trust = (trust / float(trust[trust > 0].mean())).clip(0, 1)
            self.x = richardson_lucy(model.lens.operator, signal, trust, self.x, _FIRST_STEPS)
        bounds = model.bounds if model.bounded else None
        lens = model.lens
        parts = lens.operator, model.local_misfit, bounds, model.clip(self.x)
        return (
            Splitting(*parts)
            if lens.is_convolution
            else Linearised(*parts, lens.envelope(), lens.emphasis)
        )

    def relevel(self, level: int) -> None:
        """So that the fitted data add up to those seen, on the splines of a `level`."""
        model, pyramid = self.model, self.model.means
        if model.lens is None or self._splitting:
            return
        signal, trust = model.signal(with_sources=True)
        missing = signal - model.lens.operator.apply(self.x).reshape(signal.shape)
        weights = trust**2 * model.measured
        if model.catalogue:
            missing -= model.catalogue.light.reshape(signal.shape)
            weights *= model.catalogue.calming.reshape(signal.shape)
        pull, total = (
            pyramid.to_level(model.lens.spread(v), level) for v in (missing * weights, weights)
        )
        shift = pyramid.from_level(pyramid.fill(pull, total, level), level)
        self.move(
            Solution(model.clip(self.x + shift / float(model.lens.blur.weights.sum())), False, 0)
        )

    def determined(self, penalty: Penalty) -> float:
        return determined_count(self.curvature(penalty))

    def flux_term(self, level: int, resolved: float, noise: float) -> Lift:
        return Lift(self.model, lambda: (self.data, self.x), level, resolved, noise)

    def descend(
        self, penalty: Penalty, stop: Stop, exact: bool = False, brief: bool = False
    ) -> bool:
        """Minimise, over an `exact` factor or the multilevel preconditioner.

        A `brief` descent is one of a series. It leaves what it last found
        of the data for the next.
        """
        if self._splitting:  # whose mean is not quite that of x
            self._splitting = None
            self.data.mean = self.model.forward.mean(self.x)
        model, descent = self.model, _Descent(self.data, penalty, exact, brief)
        symbol = self.data.symbol if brief and model.quadratic else None
        del self.data  # so that its arrays are freed once the search has begun
        keep = _KEPT_HEIGHT if model.likelihood.positive and model.lens and not exact else 0.0
        rebuild = 24 if self.iterations else 12  # a scene that has come some way changes less
        search = descent.objective, self.x, descent.metric_at, model.bounds, stop
        converged = self.move(minimise(*search, model.grid.device, keep, rebuild))
        if descent.last_x is self.x:
            self.data = Information(model, self.x, descent.last_mean)
            if symbol:
                self.data.symbol = symbol
        return converged


class _Descent:
    """What `minimise` calls. Its first call of each is at the scene of the `start`."""

    def __init__(self, start: Information, penalty: Penalty, exact: bool, brief: bool) -> None:
        self.model, self.penalty, self.exact, self.brief = start.model, penalty, exact, brief
        self.start: Information | None = start
        self.last_x = self.last_mean = None

    def objective(self, x: Array, gradient: Array) -> float:
        mean = self.start.mean if self.start else None
        if self.brief:
            self.last_mean = None
            mean = self.model.forward.mean(x) if mean is None else mean
            self.last_x, self.last_mean = x, mean
        return self.model.misfit(x, gradient, mean) + self.penalty.add(x, gradient)

    def metric_at(self, x: Array) -> Metric:
        data, self.start = self.start or Information(self.model, x), None
        curvature = Hessian(data, self.penalty.gaussian(x))
        return Exact(curvature) if self.exact else curvature.multilevel()
