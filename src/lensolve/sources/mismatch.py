"""What a wrong PSF still leaves round bright points, and the allowance that is made for it."""

from math import prod

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from .._boxes import box_between
from .._typing import Array
from .light import FLUX, POSITION, SIZE
from .response import PointResponse

LARGEST_ERROR = 0.05  # of a PSF, relative
_WINGS = 0.7  # the power of the PSF to which its error is proportional, as wings are known least
_TEXTURE = 2.0  # how much rougher than its surroundings a window may be by chance
_RIM = 3  # samples past its array to which a PSF's error may reach
_SMOOTH = {1: 3, 2: 6, 3: 10}  # modes that are left to the extended light, by the number of axes


def misfits(response: PointResponse, sources: Array, residual: Array, weights: Array) -> Array:
    """The chi-square in each source's window that chance, smooth light and texture do not explain.

    The texture is judged from the windows on every side.
    """
    places, steps = sources[:, POSITION], np.diag(response.window)
    excess = _excess(response, places, residual, weights)
    if (some := np.flatnonzero(excess)).size:
        beside = [_excess(response, places[some] + s, residual, weights) for s in (*steps, *-steps)]
        excess[some] = (excess[some] - _TEXTURE * np.median(beside, axis=0)).clip(0)
    return excess


def _excess(response: PointResponse, places: Array, residual: Array, weights: Array) -> Array:
    window, samples = response.window, prod(response.window)
    corners = np.rint(places).astype(int) - response.before
    corners = corners.clip(0, np.subtract(response.frame, window))
    residual, weights = (
        sliding_window_view(image, window)[*corners.T].reshape(-1, samples).astype(float)
        for image in (residual, weights)
    )
    smooth = response.confusion(window).modes[: _SMOOTH[len(window)]]
    grams = weights @ (smooth[:, None] * smooth).reshape(-1, samples).T
    grams = grams.reshape(-1, len(smooth), len(smooth))
    grams += np.eye(len(smooth)) * (1e-9 * weights.sum(axis=1)[:, None, None] + 1e-300)
    pulls = (weights * residual) @ smooth.T
    explained = np.sum(pulls * np.linalg.solve(grams, pulls[..., None])[..., 0], axis=1)
    freedom = np.maximum(np.count_nonzero(weights, axis=1) - len(smooth), 1)
    chance = freedom + 3 * (2 * freedom) ** 0.5
    return (np.sum(weights * residual**2, axis=1) - explained - chance).clip(0)


def psf_errors(
    response: PointResponse, points: Array, residual: Array, weights: Array
) -> tuple[Array, Array]:
    """The PSF's relative error at each point, and the variance that they add to each datum.

    The second is None if no point shows an error. Neighbouring data share their error, so it counts
    as often as a source has samples.
    """
    psf, frame = np.pad(response.psf, _RIM), np.array(response.frame)
    errors, variances = np.zeros(len(points)), np.zeros_like(residual)
    excess = misfits(response, points, residual, weights)
    for k in np.flatnonzero(excess):
        start = np.rint(points[k, POSITION]).astype(int) - response.origin - _RIM
        low, high = start.clip(0, frame), (start + psf.shape).clip(0, frame)
        seen = box_between(low, high)
        widths = (points[k, SIZE] * response.core + 0.5) ** 0.5  # and past any sharp edge
        profile = scipy.ndimage.gaussian_filter(psf, widths, mode="constant")
        envelope = (abs(profile / profile.max()) ** _WINGS * profile.max()) ** 2
        squares = points[k, FLUX] ** 2 * envelope[*box_between(low - start, high - start)]
        error = (excess[k] / (np.sum(squares * weights[seen]) + 1e-300)) ** 0.5
        errors[k] = min(error, LARGEST_ERROR)
        variances[seen] += errors[k] ** 2 * squares
    return errors, variances * float(psf.sum() ** 2 / np.sum(psf**2)) if excess.any() else None
