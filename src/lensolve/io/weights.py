"""Standard deviations from weights that may be only relative.

A coadd's weights may be exposure times, or inverse variances of the sky alone. They are trusted
for how the noise changes from place to place, and the data show its level and its growth with
the signal: ``variance = f(signal) / weight``.
"""

from dataclasses import replace

import numpy as np

from .._boxes import box_sums
from .._errors import DataError
from .._typing import Array
from ..noise import estimate
from ..psf.checks import prepare_psf
from .dataset import MASK_ONLY, Dataset
from .errors import INVERSE_VARIANCES, POWERS, deviations

#: Deviations that are within this factor of each other restore alike.
_AGREEMENT = 1.25
#: The sides of two boxes, by the number of blurred axes. The mean over the first is the signal
#: at a sample, with little of that sample's noise; that over the second lacks all fine detail.
_BOXES = {1: (7, 9), 2: (3, 5), 3: (3, 5)}


def with_weights(
    data: Dataset, name: str, weights: Array, axes: tuple[int, ...], psf: Array | None = None
) -> Dataset:
    """`data` with the deviations that follow, and with the samples of no weight masked.

    It gets no deviations if the weights add nothing to the law that its values show. `axes` and
    `psf` are as in `deconvolve`. Without the PSF, the noise of resampled data comes out too low.
    """
    nominal, values = deviations(weights, POWERS[INVERSE_VARIANCES]), np.asarray(data.values)
    data = replace(data.with_errors(name, INVERSE_VARIANCES, nominal), weights=(name, weights))
    used = np.isfinite(values) & (True if data.mask is None else ~data.mask)
    if not used.any() or nominal[used].max() < _AGREEMENT * nominal[used].min():
        return _mask_only(data, name, "being uniform", nominal)
    try:
        factors = _each_frame(nominal, values, used, axes, psf)
    except DataError:
        return _mask_only(data, name, "as the data do not show their scale", nominal)
    least, most = float(factors[used].min()), float(factors[used].max())
    if least > 1 / _AGREEMENT and most < _AGREEMENT:
        return data
    span = f"{least:.3g}" + f" to {most:.3g}" * (most > _AGREEMENT * least)
    meaning = f"relative weights, with sigma {span} at weight 1"
    return data.with_errors(name, meaning, nominal * np.where(used, factors, least))


def _mask_only(data: Dataset, name: str, reason: str, nominal: Array) -> Dataset:
    return replace(data.with_errors(name, f"{MASK_ONLY}, {reason}", nominal), sigma=None)


def _each_frame(
    nominal: Array, values: Array, used: Array, axes: tuple[int, ...], psf: Array | None
) -> Array:
    """`_noise_over` for each image or volume. Records are too short for that, so rows share it."""
    order = [i for i in range(values.ndim) if i not in axes] + list(axes)
    factors = np.ones(values.shape, nominal.dtype)
    found, nominal, values, used = (a.transpose(order) for a in (factors, nominal, values, used))
    for frame in np.ndindex(values.shape[: -max(len(axes), 2)]):
        if used[frame].any():
            blur = np.ones((1,) * len(axes)) if psf is None else _own_psf(psf, order, axes, frame)
            found[frame] = _noise_over(nominal[frame], values[frame], used[frame], blur)
    return factors


def _own_psf(psf: Array, order: list[int], axes: tuple[int, ...], frame: tuple[int, ...]) -> Array:
    if psf.ndim > len(axes):
        psf = psf.transpose(order)[frame]
    return prepare_psf(psf.reshape(-1, *psf.shape[-len(axes) :])[0], "peak").weights


def _noise_over(nominal: Array, values: Array, used: Array, psf: Array) -> Array:
    """The noise in units of the `nominal` deviations, at each sample's signal."""
    near, wide = ([side] * psf.ndim for side in _BOXES[psf.ndim])
    typical = float(np.median(nominal[used]))
    # With its fine detail scaled so, the image has the noise that uniform weights would give.
    smooth = _local_mean(values, used, wide)
    spread = np.sqrt(_local_mean((nominal / typical) ** 2, used, near))
    even = smooth + (np.where(used, values, 0) - smooth) / np.where(used, spread, 1)
    law = estimate(None, even, used, psf)
    signal = _local_mean(values, used, near) - law.offset
    if law.positive:  # a mean of zero would claim that there is no noise
        signal = np.maximum(signal, law.photon() / np.prod(near))
    return law.moments(signal)[1] / typical


def _local_mean(values: Array, used: Array, box: list[int]) -> Array:
    total = box_sums(np.where(used, values, 0).astype(float), box)
    return total / np.maximum(box_sums(used.astype(np.uint8), box), 1)
