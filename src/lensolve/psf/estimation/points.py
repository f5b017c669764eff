"""Fitting a model of the PSF to the one that stars show."""

from dataclasses import replace

import numpy as np

from ..._typing import Array
from ..centring import centred_in, difference
from ..core import core_centre
from ..shapes import offsets
from ..stars import Distilled
from .parametric import Estimate, Parametric, Stretched, fitted, resampled

_TOLERANCE = 0.003  # relative, below which a model's misfit counts as noise
_DEPARTURES = np.geomspace(0.003, 1, 12)  # relative, of the stars from a given PSF, that are tried
_HIDDEN_WINGS = 0.007  # the share of the light that may lie past the stars' stamps
_UNEVEN = 15.0  # how much more their background errs than its noise alone would make it


def fit_to_stars(model: Parametric, stars: Distilled) -> Estimate:
    parameters, covariance, misfit = _fit(model, stars)
    found = Estimate.of(model, parameters, covariance, _basis(stars))
    # What the shape cannot follow, beyond the noise, is an error of it too.
    shortfall = difference(stars.cleaned(), found.psf) * max(1 - 1 / misfit, 0) ** 0.5
    return replace(found, errors=[*found.errors, shortfall, _wings(found.psf, stars)])


def of_stars(stars: Distilled, diameter: Array = 0.0) -> Estimate:
    psf = stars.cleaned(diameter)
    return Estimate(psf, _errors(psf, stars), "stars", _basis(stars), {})


def refined_by_stars(given: Array, stars: Distilled) -> Estimate:
    """The given PSF, stretched to fit them, and then drawn to theirs wherever that is precise."""
    seen = stars.psf
    for axis, shift in enumerate(core_centre(given) - core_centre(centred_in(seen, given.shape))):
        seen = resampled(seen, offsets(seen.shape[axis]) - shift, axis)
    stars = replace(stars, psf=seen)
    found = fit_to_stars(Stretched(given, evenly=False), stars)
    shape = tuple(np.maximum(found.psf.shape, seen.shape))
    model = centred_in(found.psf, seen.shape)
    scale = np.sum(stars.precision * model**2) / np.sum(stars.precision * model * seen)
    gap, noise = scale * seen - model, scale**2 / stars.precision.clip(1e-300)
    # Wings are known least, and even where the given PSF is dark the true one may not be.
    envelope = (abs(model) + 1e-3 * model.max()) ** 1.4 * model.max() ** 0.6
    costs = [np.sum(gap**2 / (v := noise + d**2 * envelope) + np.log(v)) for d in _DEPARTURES]
    doubt = _DEPARTURES[np.argmin(costs)] ** 2 * envelope
    psf = centred_in(found.psf, shape) + centred_in(gap * doubt / (doubt + noise), shape)
    psf = psf.clip(0) if given.min() >= 0 else psf
    return replace(found, psf=psf / psf.sum(), errors=_errors(psf / psf.sum(), stars))


def _fit(model: Parametric, stars: Distilled) -> tuple[Array, Array, float]:
    """The parameters, their covariance and the reduced chi-square, for any scale and pedestal."""
    seen = stars.psf.ravel()
    root = (1 / stars.precision.ravel().clip(1e-300) + (_TOLERANCE * seen) ** 2) ** -0.5

    def residuals(parameters: Array) -> Array:
        psf = model.psf(model.clipped(parameters), stars.psf.shape)
        columns = np.array([psf.ravel(), np.ones(psf.size)]) * root
        amounts = np.linalg.solve(columns @ columns.T, columns @ (seen * root))
        return np.append(
            amounts @ columns - seen * root, (parameters - model.centre) / model.deviations
        )

    def jacobian(parameters: Array) -> Array:
        pairs = model.nudged(parameters)
        return np.transpose(
            [(residuals(above) - residuals(below)) / gap for above, below, gap in pairs]
        )

    start = model.of_width(stars.width)
    if "angle" in model.names:
        turns = [np.append(start[:-1], angle) for angle in np.arange(8) * np.pi / 8]
        start = min(turns, key=lambda guess: np.sum(residuals(guess) ** 2))
    parameters, covariance, cost = fitted(residuals, start, jacobian, steps=15)
    misfit = max(cost / seen.size, 1)
    return model.clipped(parameters), covariance * misfit, misfit


def _errors(psf: Array, stars: Distilled) -> list[Array]:
    """Those of a PSF that follows the stars closely: of its width, and of its wings."""
    model = Stretched(psf, evenly=True)
    variances = np.diag([1 / np.sum(stars.precision * stars.psf**2)] * len(model.centre))
    return [*Estimate.of(model, model.centre, 2 * variances, None).errors, _wings(psf, stars)]


def _wings(psf: Array, stars: Distilled) -> Array:
    """The error of the light that is too spread out to tell from the stars' background."""
    formal = (stars.psf.size / np.median(stars.precision)) ** 0.5
    return min(np.hypot(_HIDDEN_WINGS, _UNEVEN * formal), 0.3) * (1 / psf.size - psf)


def _basis(stars: Distilled) -> str:
    return f"{stars.count} point source{'s' * (stars.count != 1)}"
