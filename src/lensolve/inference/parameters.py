"""Estimating what a noise law and a prior leave unknown, by the evidence."""

from dataclasses import replace
from math import exp, inf, log

import numpy as np

from .._typing import Array
from ..noise import Gaussian, NoiseLaw
from ..priors import Hierarchical, Prior, Smoothness
from .curvature import AFFORDABLE, CHEAP, Curvature
from .evidence import determined_count
from .mode import find_mode, penalty_of, starting_point
from .model import Information, Model
from .periodogram import Periodogram
from .setting import Setting

_MOST_UPDATES = 60
_RANGE = 25.0  # of the logarithm of a scale, either side of where it starts


def fit_parameters(
    setting: Setting, model: Model, asked: NoiseLaw, law: NoiseLaw, prior: Prior | None, x: Array
) -> tuple[NoiseLaw, Prior | None]:
    """Complete the `prior`, and improve `law`, a first estimate of the one `asked` for.

    A convolution's spectrum gives the answer at once. The evidence itself is maximised where
    there is no such spectrum, or where that is cheap too.
    """
    if isinstance(prior, Hierarchical):
        if prior.deviations is not None:
            return law, prior
        if model.lens:
            precisions, _ = _fit_spectrum(model, x, prior.orders)
            return law, _with_deviations(prior, prior.orders, precisions**-0.5 * model.grid.unit)
        order = (min(max(prior.orders), 2),)
        single = _with_deviations(prior, order, [1.0]).with_scale(model.grid.unit)
        law, fitted = _maximise_evidence(setting, asked, law, single, True)
        assert fitted is not None
        return law, _with_deviations(prior, order, [fitted.scale])

    free_scale = prior is not None and prior.scale is None
    if not free_scale and not asked.unknown:
        return law, prior
    settled = model.lens is not None and not free_scale
    if model.lens and isinstance(prior, Smoothness) and not np.ndim(prior.scale):
        known = None if free_scale else np.array([(model.grid.unit / prior.scale) ** 2])
        free_sigma = isinstance(asked, Gaussian) and bool(asked.unknown)
        (precision,), noise = _fit_spectrum(model, x, (2,), free_sigma, known)
        if free_sigma:
            law = Gaussian(law.sigma * noise**0.5)  # type: ignore[attr-defined]
        if free_scale:
            prior = prior.with_scale(float(model.grid.unit * precision**-0.5))
        settled = True
    elif prior is not None and free_scale:
        prior = prior.with_scale(model.grid.unit * (float(x.std()) or float(abs(x).max()) or 1.0))
    if settled:
        penalty = penalty_of(prior, model)
        if Curvature(Information(model, x), penalty.gaussian(x)).factor_cost > CHEAP:
            return law, prior
    return _maximise_evidence(setting, asked, law, prior, free_scale)


def _with_deviations(prior: Hierarchical, orders: tuple[int, ...], values: Array) -> Hierarchical:
    deviations = np.full(4, inf)
    deviations[list(orders)] = values
    return replace(prior, deviations=tuple(deviations))


def _fit_spectrum(
    model: Model, x: Array, orders: tuple[int, ...], free_noise: bool = False, known: Array = None
) -> tuple[Array, float]:
    """The precision of each order, and the noise's variance relative to what the model has."""
    assert model.lens is not None
    device, law = model.grid.device, model.likelihood.law
    signal, trust = model.signal()
    data = Information(model, x)
    variance = 1 / data.typical_weight()
    if trust.min() < trust.max():
        # Poor samples are drawn toward the smooth guess until they are no noisier than good ones.
        smooth = model.lens.blur.apply(x).reshape(signal.shape)
        kept = (trust / float(device.xp.median(trust[trust > 0]))).clip(0, 1)
        noisy = (kept * kept / data.weights.clip(1e-30, None))[model.measured]
        variance = float(noisy.sum(dtype=float)) / kept.size
        signal = smooth + kept * (signal - smooth)
    # Under other laws the data's variance may be far from what their curvature suggests.
    free_noise = free_noise or not (law.quadratic or law.photon() is not None)
    frame = device.to_host(signal).reshape(model.lens.blur.range_shape)
    precisions, fitted = Periodogram([frame], model.lens.blur).fit(
        orders, variance, free_noise, known
    )
    return precisions, fitted / variance


def _maximise_evidence(
    setting: Setting, asked: NoiseLaw, law: NoiseLaw, prior: Prior | None, free_scale: bool
) -> tuple[NoiseLaw, Prior | None]:
    """MacKay's fixed point: each variance is its sum of squares over its degrees of freedom."""
    if law.quadratic:
        setting = replace(setting, bounds=(-inf, inf))  # as the evidence itself has none
    model, data = setting.model(law, np.float64), setting.data
    x = starting_point(model, penalty_of(prior, model))
    place, last, free, noise_level = 0.0, None, None, inf
    for _ in range(_MOST_UPDATES):
        penalty = penalty_of(prior, model)
        x = find_mode(model, penalty, x, 1e-3).x
        curvature = Curvature(Information(model, x), penalty.gaussian(x))
        determined, step = determined_count(curvature), 0.0
        if free_scale:
            assert prior is not None
            free = curvature.prior.log_determinant()[1] if free is None else free
            squares = 2 * curvature.prior.value(x)
            update = log(max(squares, 1e-30) / max(determined - free, 1e-3)) / 2
            # The updates shrink slowly where the evidence is flat; a secant sees where they end.
            slope = 1.0 if last is None else (last[1] - update) / (place - last[0] or inf)
            step = float(np.clip(update / np.clip(slope, 0.2, 1.0), -3, 3))
            step = float(np.clip(place + step, -_RANGE, _RANGE)) - place
            last, place = (place, update), place + step
            prior = prior.with_scale(prior.scale * exp(step))
            if determined - free < 1e-2:  # the data are consistent with the prior's mean
                step = 0.0
        if asked.unknown:
            leverage = determined / np.count_nonzero(data.measured)
            if leverage > 1 - 1e-3:
                if free_scale:  # the evidence favours no noise at all
                    break
                raise ValueError(
                    "the scene can fit these data exactly, so they do not show their noise; "
                    f"give the noise law's {' and '.join(asked.unknown)}, or a stronger prior"
                )
            mean = model.grid.device.to_host(curvature.data.mean) * model.likelihood.unit
            law = asked.refit(data.values, mean, data.measured, leverage)
            model = setting.model(law, np.float64)
            previous, noise_level = noise_level, log(curvature.data.typical_weight())
            step = max(abs(step), abs(noise_level - previous) / 2)
        if abs(step) < (1e-3 if curvature.factor_cost <= AFFORDABLE else 2e-2):
            break
    return law, prior
