"""The posterior round its mode, as a Gaussian that is cut off at the bounds."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from .._typing import Array
from ..model.hessian import Hessian
from ..model.information import Information
from ..model.model import Model
from ..model.setting import Setting
from ..noise import NoiseLaw
from ..priors import Penalty, Prior
from ..priors.penalty import LevelError
from ..sources import source_table
from ..sources.light import POSITION
from .evidence import log_evidence
from .mode import penalty_of
from .psf_error import PsfError
from .solved import totals
from .variances.diagonal import Variances, marginal_variances, solved
from .variances.marginals import Marginals, bound_curvature
from .variances.short_blur import short_blur_variances
from .variances.sums import SOLVES, Regions

_AGREEMENT = 0.15  # of two estimates of a variance: their difference over their sum
_COLOUR_DOUBT = 1.5  # its variance is hard to tell from the scene, and may be so much larger
_DRAWS = 100  # which give a deviation to 7%
#: Draws of the sources' errors, where the rest needs none, and the steps of each. Their light is
#: blurred, so the first steps find most of its effect.
_INDUCED, _INDUCED_STEPS = 8, 4


def in_double(
    setting: Setting, law: NoiseLaw, prior: Prior | None, penalty: Penalty
) -> tuple[Model, Penalty]:
    """The model and the penalty in float64, with any local variances kept."""
    model = setting.model(law, np.float64)
    return model, penalty.on(model.grid) or penalty_of(prior, model)


class Posterior:
    """Arrays that it returns are in the user's units, on the frame, in float64.

    `exact` says that noise and prior are Gaussian, so that only bounds make it approximate.

    The sources have normal errors of their own. `x`, the extended light, is Gaussian given them,
    and makes up for their errors as far as it can: by ``-inv(H) A'W`` times the change in their
    light.
    """

    def __init__(
        self, model: Model, penalty: Penalty, x: Array, exact: bool, seed: Any,
        psf_errors: tuple[Array, ...] = (),
    ) -> None:  # fmt: skip
        self._psf_errors = psf_errors
        self.model, self.penalty, self.x, self.exact, self.seed = model, penalty, x, exact, seed
        self.grid, self.catalogue = model.grid, model.catalogue
        colour = model.likelihood.law.colour
        #: The factor on every variance. Coloured noise is strongest at the lowest frequencies.
        self._excess = _COLOUR_DOUBT * max(colour.power(0.0), 1) if colour else 1.0

    def __getstate__(self) -> dict[str, Any]:
        workspace = "curvature", "_level_error", "_further"
        return {name: value for name, value in vars(self).items() if name not in workspace}

    @cached_property
    def curvature(self) -> Hessian:
        model, x, barrier = self.model, self.x, None
        held = (x <= model.bounds[0]) | (x >= model.bounds[1])
        if held.any():
            gradient = self.grid.device.xp.empty_like(x)
            model.objective(self.penalty)(x, gradient)
            barrier = bound_curvature(gradient, held)
        data = Information(model, x)
        prior, self._level_error = self.penalty.for_errors(x, data)
        return Hessian(data, prior, barrier)

    @cached_property
    def _further(self) -> list[LevelError]:
        """The errors that the curvature leaves out: of the sky's level, and of an estimated PSF."""
        curvature, changes = self.curvature, self._psf_errors
        found = [self._level_error, PsfError(curvature, self.x, changes) if changes else None]
        return [error for error in found if error]

    @cached_property
    def centre(self) -> Array:
        """The Gaussian's own peak, which is the mode unless it only stands in for the prior.

        A mode sits in the cusps or on the highest hills of such a prior, away from the bulk.
        """
        if self.penalty.quadratic:
            return self.x
        true, stand_in = 0 * self.x, 0 * self.x
        self.penalty.add(self.x, true)
        self.curvature.prior.add(self.x, stand_in)
        return self.model.clip(self.x + solved(self.curvature, true - stand_in, 0.01))

    @cached_property
    def variances(self) -> Variances:
        """Those of `x`."""
        rng, curvature = self.grid.device.generator(self.seed), self.curvature
        found = None if self.exact else short_blur_variances(curvature)
        found = found or marginal_variances(
            curvature, lambda rng: self._forcing(rng)[0], rng, self.exact
        )
        values = found.values
        if self.catalogue and not found.draws:
            for _ in range(_INDUCED):
                forcing = self._source_forcing(self.catalogue.draw_errors(rng))
                response = curvature.solve(forcing, 0.2, max_iterations=_INDUCED_STEPS).x
                values = values + response**2 / _INDUCED
        for error in self._further:
            values = values + error.variances()
        return found._replace(values=values[self.model.frame].astype(float) * self._excess)

    def std(self) -> Array:
        std = self.marginals.std()
        return np.hypot(std, self._source_deviations()) if self.catalogue else std

    def interval(self, level: float) -> tuple[Array, Array]:
        low, high = self.marginals.interval(level)
        if not self.catalogue:
            return low, high
        smooth, reach = self.in_frame(self.x), ndtri((1 + level) / 2) * self._source_deviations()
        scene = self.with_sources(smooth)
        return scene - np.hypot(smooth - low, reach), scene + np.hypot(high - smooth, reach)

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

    def with_sources(self, smooth: Array, errors: Array = 0.0, points: bool = True) -> Array:
        """A scene on the frame plus the sources, with these `errors`; or just those resolved."""
        if not self.catalogue:
            return smooth
        return smooth + self.catalogue.picture(errors, points) * self.grid.unit

    def source_table(self) -> Array:
        if not self.catalogue:
            return source_table(0, len(self.grid.shape))
        return self.catalogue.table(self.grid.unit)

    def draw(self, rng: Any, marginals: Marginals | None, rtol: float = 0.03) -> Array:
        """A scene. The `marginals`, if there are bounds, bend it to stay within them."""
        forcing, errors = self._forcing(rng)
        offset = solved(self.curvature, forcing, 1e-3 if self.exact else rtol)
        for error in self._further:
            offset += error.draw(rng)
        offset = self.in_frame(offset) * self._excess**0.5
        smooth = marginals.bend(offset) if marginals else self.in_frame(self.centre) + offset
        return self.with_sources(smooth, errors)

    def deviation_of_sum(self, weights: Array) -> float:
        """That of ``sum(weights * scene)``, from one solve."""
        if not (largest := float(abs(weights).max())):
            return 0.0
        smooth, sources = self._variance_parts(weights / largest, 0.01)
        return max(float(smooth.sum() + sources.sum()), 0) ** 0.5 * largest * self.grid.unit

    def deviations_of_sums(self, index: Array, count: int) -> Array:
        """That of the sum over each region 0 to ``count - 1``. `index` is -1 outside them.

        Regions that lie far apart share a solve, each with a random sign (Hutchinson's estimator).
        If two sets of signs disagree, the regions are not independent enough for that.
        """
        regions, rng = Regions(index, count), np.random.default_rng(self.seed)
        variances, doubtful = np.zeros(count), np.arange(count)
        if count > 2 * SOLVES:
            first, second = (self._shared_solves(regions, rng) for _ in range(2))
            variances = (first + second) / 2 * self.grid.unit**2
            doubtful = np.flatnonzero(abs(first - second) > _AGREEMENT * (first + second))
            if 10 * len(doubtful) > count:  # then some of the rest agree only by chance
                doubtful = np.arange(count)
        if len(doubtful) > _DRAWS:
            sums = [totals(index, count, self.draw(rng, None, 0.1)) for _ in range(_DRAWS)]
            variances[doubtful] = np.var(sums, axis=0, ddof=1)[doubtful]
        else:
            variances[doubtful] = [self.deviation_of_sum(1.0 * (index == k)) ** 2 for k in doubtful]
        return variances**0.5

    def log_evidence(self) -> float:
        curvature = Hessian(Information(self.model, self.x), self.penalty.gaussian(self.x))
        return log_evidence(curvature, self.penalty, self.x)

    def _shared_solves(self, regions: Regions, rng: Any) -> Array:
        """The variance of each region's sum, in the solver's units."""
        index, count = regions.index, len(regions.groups)
        signs, variances = rng.choice([-1.0, 1.0], count), np.zeros(count)
        for group in np.unique(regions.groups):
            weights = np.append(signs * (regions.groups == group), 0)[index]
            smooth, sources = self._variance_parts(weights, 0.3)
            variances += totals(index, count, smooth)
            if self.catalogue:
                nearest = regions.nearest(int(group), self.catalogue.sources[:, POSITION])
                variances += np.bincount(nearest, sources, count)
        return variances

    def _variance_parts(self, weights: Array, rtol: float) -> tuple[Array, Array]:
        """Each sample's and each source's part in the variance of a weighted sum."""
        b = self.grid.device.xp.zeros_like(self.x)
        b[self.model.frame] = weights
        response, sources = solved(self.curvature, b, rtol), np.zeros(0)
        if catalogue := self.catalogue:
            data = self.curvature.data
            seen = data.jacobian.apply(response) * data.weights.reshape(data.jacobian.range_shape)
            slopes = catalogue.slopes(weights) - catalogue.slopes_of_light(
                seen.astype(catalogue.light.dtype)
            )
            sources = np.sum(slopes * catalogue.covariance_times(slopes), axis=1)
        for error in self._further:
            response += error.product(b)
        return response[self.model.frame] * weights * self._excess, sources

    def _forcing(self, rng: Any) -> tuple[Array, Array]:
        """A draw whose solve is one of `x` less its centre, and the sources' errors in it."""
        forcing, errors = self.curvature.perturbation(rng), 0.0
        if self.catalogue:
            forcing += self._source_forcing(errors := self.catalogue.draw_errors(rng))
        return forcing, errors

    def _source_forcing(self, errors: Array) -> Array:
        assert self.catalogue is not None
        change = self.catalogue.change_of_light(errors)
        return self.curvature.data.pull(self.grid.array(change))  # it may have more precision

    def _source_deviations(self) -> Array:
        assert self.catalogue is not None
        return self.catalogue.variances() ** 0.5 * self.grid.unit
