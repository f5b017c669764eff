"""The default bounds: non-negative, unless the data go negative or their sky was taken off."""

from math import prod
from typing import Any

import numpy as np

from .._boxes import box_sums
from .._typing import Array
from ..noise import ClippedGaussian, Gaussian, NoiseLaw, QuasiPoisson

_BOX = {1: 25, 2: 5, 3: 3}  # the side over which local means are taken, by the number of axes
_ADDITIVE = 1.5  # photons of read noise, from which a dark sample's noise is nearly normal
_KEPT_NOISE = 0.05  # the light that a bound adds to each sample of an empty sky, in deviations
_FLUX_ERROR = 0.003  # the share of the flux that it may add


def is_automatic(bounds: Any) -> bool:
    return isinstance(bounds, str) and bounds == "auto"


def goes_negative(
    law: NoiseLaw, values: Array, valid: Array, background: Any, ndim: int, unbiased: bool = False
) -> Array:
    """Whether additive noise fails to explain how far the data, or their local means, fall.

    If the flux is to be `unbiased`, an empty sky counts too, since a bound would keep the positive
    half of its noise. The last `ndim` axes are a frame's, and there is an answer for each frame.
    """
    frames, shape, axes = values.shape[:-ndim], values.shape[-ndim:], tuple(range(-ndim, 0))
    if isinstance(law, ClippedGaussian) and unbiased:
        law, values = Gaussian(law.sigma), law.signal(values).astype(values.dtype)
    if isinstance(law, QuasiPoisson) and np.min(law.read_noise) > _ADDITIVE:
        law, values = Gaussian(law.read_noise / law.gain), values - law.offset
    if law.positive or not (valid & (values < background + law.offset)).any():
        return np.zeros(frames, bool)
    law.require(values.shape)
    if not law.quadratic and law.at(valid).is_positive(values[valid].astype(float)):
        return np.zeros(frames, bool)
    centre, spread = law.moments(np.broadcast_to(np.asarray(background, float), values.shape))
    deviations = np.zeros_like(values)
    with np.errstate(over="ignore", invalid="ignore"):
        np.subtract(values, centre, out=deviations, where=valid, dtype=values.dtype)
        np.divide(deviations, spread, out=deviations, dtype=values.dtype)
    if not np.isfinite(deviations.sum()):  # a batch's frames have not been checked yet
        deviations[~np.isfinite(deviations)] = 0
    width = [min(n, _BOX[ndim]) for n in shape]
    means = box_sums(deviations, width)
    means /= prod(width) ** 0.5
    overall = deviations.sum(axes) / prod(shape) ** 0.5
    lowest = np.min([deviations.min(axes), means.min(axes), overall], axis=0)
    limit = np.sqrt(2 * np.log(prod(shape))) + 1.5
    # Beside a bright peak, a slight dip is more likely an error in the sky that was taken off.
    negative = lowest < -np.clip(0.02 * means.max(axes), limit, 4 * limit)
    if not unbiased:
        return negative
    empty = 2 * np.count_nonzero(means < 0, axes)
    return negative | (_KEPT_NOISE * empty > _FLUX_ERROR * deviations.sum(axes))
