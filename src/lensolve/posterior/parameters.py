"""Estimating what a noise law and a prior leave unknown, by the evidence."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import exp, inf, log
from typing import Any, NamedTuple

import numpy as np

from .._errors import DataError
from .._typing import Array
from ..model.hessian import AFFORDABLE, CHEAP
from ..model.information import Information
from ..model.model import Model
from ..model.setting import Setting
from ..noise import NoiseLaw
from ..noise.estimation.laws import widened
from ..priors import Prior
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
    calibration = _Calibration(setting, start, asked, law, others)
    if prior is None:
        calibration.by_evidence(None, free_scale=False, near=True)
    elif prior.unknown or asked.unknown or prior.adaptive:
        prior = prior.estimated(calibration)
    return Fit(calibration.law, prior, calibration.settled)


class _Calibration:
    """What `priors.fitting.Calibration` describes. The `law` improves along with the prior."""

    def __init__(
        self,
        setting: Setting,
        start: Iterate,
        asked: NoiseLaw,
        law: NoiseLaw,
        others: Sequence[Model],
    ) -> None:
        self.setting, self.start, self.model, self.others = setting, start, start.model, others
        self.asked, self.law, self.settled = asked, law, True

    def noise_level(self) -> float:
        level = self._patches.variance**0.5 if self.model.lens else self.start.data.noise_level()
        return level * self.model.grid.unit

    def spread(self) -> float:
        """One too small could pass the whole signal off as noise."""
        model, start = self.model, self.start
        if not model.forward.linear:
            start = Iterate(model, start.x.copy())
            start.descend(penalty_of(None, model), Stop(1e-2, max_iterations=30))
        return model.grid.unit * (float(start.x.std() + 0.03 * abs(start.x).max()) or 1.0)

    def spectrum(self, orders: tuple[int, ...], given: Array, with_noise: bool) -> Array:
        if self.model.lens is None:
            return None
        unit = self.model.grid.unit
        free_sigma = with_noise and self.asked.quadratic and bool(self.asked.unknown)
        known = None if given is None else (unit / np.array(given)) ** 2
        precisions, noise = self._patches.fit(orders, free_sigma, known)
        if free_sigma:
            self.law = widened(self.law, noise)
        with np.errstate(divide="ignore"):
            return unit * precisions**-0.5

    def by_evidence(self, prior: Any, free_scale: bool, near: bool) -> Any:
        if not free_scale and not self.asked.unknown:
            return prior
        if prior is not None and prior.scale is None:
            prior = prior.with_scale(self.spread() / _width(prior, self.model))
        if near and self.model.lens and (self.others or self._factor_cost(prior) > CHEAP):
            return prior
        found = _maximise_evidence(self.setting, self.asked, self.law, prior, free_scale)
        self.law, prior, self.settled = found
        return prior

    def _factor_cost(self, prior: Prior | None) -> float:
        return self.start.curvature(penalty_of(prior, self.model)).factor_cost

    @cached_property
    def _patches(self) -> Patches:
        return Patches(self.start, self.others)


def _width(prior: Prior, model: Model) -> float:
    """About the deviation that the prior allows an unknown at scale 1, given the others."""
    grid = model.grid
    stiffness = prior.with_scale(grid.unit).penalty(grid).gaussian(grid.array(np.zeros(grid.shape)))
    probe = stiffness.perturbation(model.grid.device.generator(0))
    return (float((probe * probe).mean(dtype=float)) or 1.0) ** -0.5


def _maximise_evidence(
    setting: Setting, asked: NoiseLaw, law: NoiseLaw, prior: Prior | None, free_scale: bool
) -> Fit:
    """MacKay's fixed point: each variance is its sum of squares over its degrees of freedom.

    The mode depends on the ratio of the prior's scale to the noise's deviation alone, or nearly,
    so the search is along the logarithm of that ratio.
    """
    if law.quadratic and setting.source.linear:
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
