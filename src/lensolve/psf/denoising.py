"""Keeping the part of a measured PSF that stands out of its noise."""

import numpy as np
import scipy

from .._typing import Array

_BOXES = 3, 7, 15, 31
_SEED, _SIGNIFICANT = 10, 3  # deviations
_BRIGHT = 0.05  # of the peak: a lone sample that is fainter is a defect


def above_noise(psf: Array, scatter: float) -> Array:
    """Keep what is significant and joins the core, smoothing fainter parts over ever wider boxes.

    Merely clipping at zero would turn the noise into a pedestal of its own.
    """
    around = (_box_sums(psf, 3) - psf) / (3**psf.ndim - 1) ** 0.5
    seeds = psf >= min(_SEED * scatter, psf.max())
    seeds &= (around > _SIGNIFICANT * scatter) | (psf >= _BRIGHT * psf.max())
    kept = _joined(psf > _SIGNIFICANT * scatter, seeds)
    result = psf * kept
    for width in _BOXES:
        total, count = _box_sums(psf * ~kept, width), _box_sums(1.0 - kept, width).clip(1)
        # Light is positive, so negative sums show how uneven the background is on this scale.
        score = total / np.sqrt(count)
        dips = score[(score < 0) & ~kept]
        spread = max(scatter, np.sqrt(np.mean(dips**2))) if dips.size else scatter
        found = _joined(kept | (score > _SIGNIFICANT * spread), seeds) & ~kept
        result[found] = (total / count)[found]
        kept |= found
    return result + _skirt(psf - result, kept, scatter)


def _skirt(rest: Array, kept: Array, scatter: float) -> Array:
    """The light that shows only in the mean over a whole shell round what is `kept`."""
    skirt, ceiling = np.zeros_like(rest), np.inf
    owed = float(rest[kept].sum())  # the choice of samples favoured their noise
    for width in _BOXES:
        shell = scipy.ndimage.maximum_filter(kept, width, mode="constant") & ~kept
        count, total = np.count_nonzero(shell), float(rest[shell].sum()) + owed
        if total <= 2 * scatter * count**0.5 or not count or total > ceiling * count:
            break
        # Wings fall from shell to shell, as an uneven background does not.
        skirt[shell], kept, owed, ceiling = total / count, kept | shell, 0.0, 0.7 * total / count
    return skirt


def _joined(marked: Array, seeds: Array) -> Array:
    labels, count = scipy.ndimage.label(marked | seeds)
    return (np.bincount(labels[seeds], minlength=count + 1) > 0)[labels]


def _box_sums(values: Array, width: int) -> Array:
    box = np.minimum(width, values.shape)
    return scipy.ndimage.uniform_filter(values, box, mode="constant") * box.prod()
