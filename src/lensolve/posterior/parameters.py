"""Estimating what a noise law and a prior leave unknown, by the evidence."""

from collections.abc import Sequence
from dataclasses import replace
from math import exp, inf, log
from typing import NamedTuple

import numpy as np

from .._errors import DataError
from .._typing import Array
from ..model.hessian import AFFORDABLE, CHEAP
from ..model.information import Information
from ..model.model import Model
from ..model.setting import Setting
from ..noise import Gaussian, NoiseLaw
from ..operators import Operator
from ..priors import Hierarchical, Prior, Smoothness
from ..solvers.stopping import Stop
from .evidence import determined_count
from .iterate import Iterate
from .mode import find_mode, penalty_of, starting_point
from .patches import Patches

_MOST_UPDATES = 60
_RANGE = 40.0  # of the logarithm of a scale, either side of where it starts


class Fit(NamedTuple):
    law: NoiseLaw
    prior: Prior | None
    #: False if the search stopped at its limit of updates.
    settled: bool = True


def fit_parameters(
    setting: Setting,
    start: Iterate,
    asked: NoiseLaw,
    law: NoiseLaw,
    prior: Prior | None,
    others: Sequence[Model] = (),
) -> Fit:
    """Complete the `prior`, and improve `law`, a first estimate of the one `asked` for.

    A convolution's spectrum gives the answer at once. The evidence itself is maximised where
    there is no such spectrum, or where that is cheap too. The spectrum is pooled with those of
    any `others`, which are frames of the same shape and blur.
    """
    model = start.model
    if "offset" in asked.unknown:
        # Its first estimate stays: a wrong offset spoils the fit, which would then pass for noise.
        if model.lens is None:
            raise ValueError(
                "an offset can be estimated only under a convolution; give it, or add a column "
                "of ones to the forward map"
            )
        asked = replace(asked, offset=law.offset)  # type: ignore[type-var]
    if isinstance(prior, Hierarchical):
        if prior.noise_level is not None and prior.deviations is not None:
            return Fit(law, prior)
        patches = Patches(start, others) if model.lens else None
        if prior.noise_level is None:
            level = patches.variance**0.5 if patches else start.data.noise_level()
            prior = replace(prior, noise_level=level * model.grid.unit)
        if prior.deviations is not None:
            return Fit(law, prior)
        if patches:
            precisions, _ = patches.fit(prior.orders)
            with np.errstate(divide="ignore"):
                deviations = precisions**-0.5 * model.grid.unit
            return Fit(law, _with_deviations(prior, prior.orders, deviations))
        order = (min(max(prior.orders), 2),)
        single = _with_deviations(prior, order, [1.0]).with_scale(_spread(start))
        fit = _maximise_evidence(setting, asked, law, single, True)
        assert fit.prior is not None
        return fit._replace(prior=_with_deviations(prior, order, [fit.prior.scale]))

    free_scale = prior is not None and prior.scale is None
    if not free_scale and not asked.unknown:
        return Fit(law, prior)
    usable = model.lens is not None and not free_scale
    if model.lens and isinstance(prior, Smoothness) and not np.ndim(prior.scale):
        known = None if free_scale else np.array([(model.grid.unit / prior.scale) ** 2])
        free_sigma = isinstance(asked, Gaussian) and bool(asked.unknown)
        (precision,), noise = Patches(start, others).fit((2,), free_sigma, known)
        if free_sigma:
            law = Gaussian(law.sigma * noise**0.5)  # type: ignore[attr-defined]
        if free_scale:
            prior = prior.with_scale(float(model.grid.unit * precision**-0.5))
        usable = True
    elif prior is not None and free_scale:
        prior = prior.with_scale(_spread(start) / _width(prior, model))
    if usable and (others or start.curvature(penalty_of(prior, model)).factor_cost > CHEAP):
        return Fit(law, prior)
    return _maximise_evidence(setting, asked, law, prior, free_scale)


def _spread(start: Iterate) -> float:
    """A scale to start from. One too small could pass the whole signal off as noise."""
    model = start.model
    if not model.forward.linear:
        start = Iterate(model, start.x.copy())
        start.descend(penalty_of(None, model), Stop(1e-2, max_iterations=30))
    x = start.x
    return model.grid.unit * (float(x.std() + 0.03 * abs(x).max()) or 1.0)


def _width(prior: Prior, model: Model) -> float:
    """About the deviation that the prior allows an unknown at scale 1, given the others."""
    grid = model.grid
    stiffness = prior.with_scale(grid.unit).penalty(grid).gaussian(grid.array(np.zeros(grid.shape)))
    probe = stiffness.perturbation(model.grid.device.generator(0))
    return (float((probe * probe).mean(dtype=float)) or 1.0) ** -0.5


def _with_deviations(prior: Hierarchical, orders: tuple[int, ...], values: Array) -> Hierarchical:
    deviations = np.full(4, inf)
    deviations[list(orders)] = values
    return replace(prior, deviations=tuple(deviations))


def _maximise_evidence(
    setting: Setting, asked: NoiseLaw, law: NoiseLaw, prior: Prior | None, free_scale: bool
) -> Fit:
    """MacKay's fixed point: each variance is its sum of squares over its degrees of freedom.

    The mode depends on the ratio of the prior's scale to the noise's deviation alone, or nearly,
    so the search is along the logarithm of that ratio.
    """
    if law.quadratic and isinstance(setting.source, Operator):
        setting = replace(setting, bounds=(-inf, inf))  # as the evidence itself has none
    model, data = setting.model(law, np.float64), setting.data
    x = starting_point(model, penalty_of(prior, model))
    search, free = _Root(), None
    for _ in range(_MOST_UPDATES):
        penalty = penalty_of(prior, model)
        find_mode(iterate := Iterate(model, x), penalty, 3e-3)
        x, curvature = iterate.x, iterate.curvature(penalty)
        determined, factored = determined_count(curvature), curvature.factor_cost <= AFFORDABLE
        louder, step, exact_fit = 0.0, 0.0, False
        if asked.unknown:
            leverage = determined / int(data.measured.sum())
            exact_fit = leverage > 1 - 1e-3
            if exact_fit and not free_scale:
                raise DataError(
                    "the scene can fit these data exactly, so they do not show their noise; "
                    f"give the noise law's {' and '.join(asked.unknown)}, or a stronger prior"
                )
            mean = model.grid.device.to_host(curvature.data.mean) * model.likelihood.unit
            law = asked.refit(data.values, mean, data.measured, min(max(leverage, 0), 1 - 1e-9))
            model = setting.model(law, np.float64)
            weights = curvature.data.typical_weight(), Information(model, x).typical_weight()
            louder = log(weights[0] / weights[1]) / 2
        if free_scale:
            assert prior is not None
            free = curvature.prior.log_determinant()[1] if free is None else free
            squares = 2 * curvature.prior.value(x)
            update = log(max(squares, 1e-30) / max(determined - free, 1e-9)) / 2 - louder
            # The evidence may rise for ever toward no noise, or toward the prior's mean.
            at_limit = exact_fit if update > 0 else determined - free < 1e-2
            step = 0.0 if at_limit else search.step(update)
            prior = prior.with_scale(prior.scale * exp(step + louder))
        if max(abs(step), abs(louder)) < (1e-3 if factored else 2e-2):
            return Fit(law, prior)
    return Fit(law, prior, settled=False)


class _Root:
    """Seeks where an update, which is positive below that place and negative above, vanishes."""

    def __init__(self) -> None:
        self.place, self.low, self.high = 0.0, -_RANGE, _RANGE
        self.last: tuple[float, float] | None = None

    def step(self, update: float) -> float:
        """By a secant, since the updates shrink slowly where the evidence is flat."""
        place, slope = self.place, 1.0
        if self.last is not None:
            moved = place - self.last[0]
            slope = (self.last[1] - update) / (moved or inf)
            slope = max(slope, abs(update) / max(3 * abs(moved), abs(update), 1e-30), 1e-30)
        # Each side creeps back, because the noise's other parameters may move the root.
        if update > 0:
            self.low, self.high = place, min(self.high + (self.high - place) / 8, _RANGE)
        else:
            self.low, self.high = max(self.low - (place - self.low) / 8, -_RANGE), place
        goal = place + min(max(update / slope, -3), 3)
        self.place = goal if self.low <= goal <= self.high else (self.low + self.high) / 2
        self.last = place, update
        return self.place - place
