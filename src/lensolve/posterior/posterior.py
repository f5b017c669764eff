"""The posterior round its mode, as a Gaussian that is cut off at the bounds."""

from functools import cached_property
from typing import Any

import numpy as np

from .._typing import Array
from ..model.hessian import Hessian
from ..model.information import Information
from ..model.model import Model
from ..model.setting import Setting
from ..noise import NoiseLaw
from ..priors import Penalty, Prior, Quadratic
from ..priors.hierarchical import Roughness
from .evidence import log_evidence
from .mode import penalty_of
from .resolution import cautious
from .solved import no_sources
from .variances.baseline import BaselineError
from .variances.diagonal import Variances, draw, marginal_variances, solved
from .variances.marginals import Marginals, bound_curvature
from .variances.short_blur import short_blur_variances


def in_double(
    setting: Setting, law: NoiseLaw, prior: Prior | None, penalty: Penalty
) -> tuple[Model, Penalty]:
    """The model and the penalty in float64, with any local variances kept."""
    model = setting.model(law, np.float64)
    if isinstance(penalty, Roughness):
        return model, penalty.on(model.grid)
    return model, penalty_of(prior, model)


class Posterior:
    """Arrays that it returns are in the user's units, on the frame, in float64.

    `exact` says that noise and prior are Gaussian, so that only bounds make it approximate.
    """

    def __init__(self, model: Model, penalty: Penalty, x: Array, exact: bool, seed: Any) -> None:
        self.model, self.penalty, self.x, self.exact, self.seed = model, penalty, x, exact, seed
        self.grid = model.grid

    def __getstate__(self) -> dict[str, Any]:
        workspace = "curvature", "_baseline_error"
        return {name: value for name, value in vars(self).items() if name not in workspace}

    @cached_property
    def curvature(self) -> Hessian:
        model, x, barrier = self.model, self.x, None
        held = (x <= model.bounds[0]) | (x >= model.bounds[1])
        if held.any():
            gradient = self.grid.device.xp.empty_like(x)
            model.objective(self.penalty)(x, gradient)
            barrier = bound_curvature(gradient, held)
        data, prior = Information(model, x), self.penalty.gaussian(x)
        if isinstance(prior, Roughness):
            prior = cautious(data, prior)
        return Hessian(data, prior, barrier)

    @cached_property
    def centre(self) -> Array:
        """The Gaussian's own peak, which is the mode unless it only stands in for the prior.

        A mode sits in the cusps or on the highest hills of such a prior, away from the bulk.
        """
        if isinstance(self.penalty, Quadratic):
            return self.x
        true, stand_in = 0 * self.x, 0 * self.x
        self.penalty.add(self.x, true)
        self.curvature.prior.add(self.x, stand_in)
        return self.model.clip(self.x + solved(self.curvature, true - stand_in, 0.01))

    @cached_property
    def variances(self) -> Variances:
        rng = self.grid.device.generator(self.seed)
        found = None if self.exact else short_blur_variances(self.curvature)
        found = found or marginal_variances(self.curvature, rng, self.exact)
        values = found.values
        if self._baseline_error:
            values = values + self._baseline_error.variances()
        return found._replace(values=values[self.model.frame].astype(float))

    @property
    def marginals(self) -> Marginals:
        frame, unit = self.model.frame, self.grid.unit
        low, high = (
            bound * unit if isinstance(bound, float) else bound[frame].astype(float) * unit
            for bound in self.model.bounds
        )
        deviation = self.variances.values**0.5 * unit
        return Marginals(self.in_frame(self.centre), deviation, (low, high), self.grid.device.xp)

    def in_frame(self, x: Array) -> Array:
        return x[self.model.frame].astype(float) * self.grid.unit

    def offset(self, rng: Any) -> Array:
        """A draw of the uncut Gaussian, less its centre."""
        offset = draw(self.curvature, rng, 1e-3 if self.exact else 0.03)[0]
        if self._baseline_error:
            offset += self._baseline_error.draw(rng)
        return self.in_frame(offset)

    def deviation_of_sum(self, weights: Array) -> float:
        """That of ``sum(weights * x)``, from one solve."""
        largest = float(abs(weights).max())
        if not largest:
            return 0.0
        b = self.grid.device.xp.zeros_like(self.x)
        b[self.model.frame] = weights / largest
        variance = self.grid.device.dot(b, solved(self.curvature, b, 0.01))
        if self._baseline_error:
            variance += self._baseline_error.variance_of_sum(b)
        return variance**0.5 * largest * self.grid.unit

    def deviations_of_sums(self, index: Array, count: int) -> Array:
        """That of the sum over each region 0 to ``count - 1``. `index` is -1 outside them."""
        return np.array([self.deviation_of_sum(1.0 * (index == k)) for k in range(count)])

    def extended(self) -> Array:
        """The scene without its point sources."""
        return self.in_frame(self.x)

    def source_table(self) -> Array:
        """The point sources, at positions that index the frame."""
        return no_sources(len(self.grid.shape))

    def log_evidence(self) -> float:
        curvature = Hessian(Information(self.model, self.x), self.penalty.gaussian(self.x))
        return log_evidence(curvature, self.penalty, self.x)

    @cached_property
    def _baseline_error(self) -> BaselineError | None:
        if isinstance(self.penalty, Roughness) and self.penalty.baseline:
            return BaselineError(self.curvature.data, self.penalty, self.x)
        return None
