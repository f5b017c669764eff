"""What a measured PSF has besides the response: a pedestal, and noise about it."""

import numpy as np
import scipy

from .._typing import Array

_FLAT = 0.12  # wings that fall even as slowly as 1/r change by more across the outskirts


def remove_floor(psf: Array) -> tuple[Array, float]:
    """The response alone, and the pedestal that it stood on.

    A PSF with neither a pedestal nor negative noise comes back as it is, and so does one with
    true negative lobes, such as a sinc.
    """
    middle, inner, outer = _shells(psf)
    ripple = np.append(inner, outer).std()
    if pedestal := _pedestal(psf, middle, inner, outer):
        psf, scatter = psf - pedestal, ripple
    elif psf.min() >= 0:
        return psf, 0.0
    else:
        scatter = np.sqrt(np.mean(psf[psf < 0] ** 2))
    if -psf.min() > min(0.2 * psf.max(), max(0.02 * psf.max(), 6 * ripple)):
        return psf, pedestal
    return _above_noise(psf, scatter), pedestal


def _shells(psf: Array) -> list[Array]:
    """The values in three shells round the peak, which leave out the nearest 30%."""
    peak = np.unravel_index(psf.argmax(), psf.shape)
    grids = np.indices(psf.shape, np.float32, sparse=True)
    distance = sum(((x - p) / n) ** 2 for x, p, n in zip(grids, peak, psf.shape, strict=True))
    starts = [int(share * psf.size) for share in (0.3, 0.7, 0.85)]
    return np.split(psf.flat[np.argpartition(distance, starts, axis=None)], starts)[1:]


def _pedestal(psf: Array, middle: Array, inner: Array, outer: Array) -> float:
    """The level of outskirts that are flat, far below the peak and as dark as any part."""
    if outer.size < 3 or max(psf.shape) < 7:
        return 0.0
    outskirts = np.append(inner, outer)
    level, scatter = outer.mean(), outskirts.std()
    # Smooth wings and rings scatter too, but only noise may excuse a slope or a dark patch.
    roughness = np.median(np.abs(np.diff(psf, 4, axis=np.argmax(psf.shape))))
    noise = min(scatter, 1.48 * roughness / np.sqrt(70))
    error = noise / np.sqrt(outer.size)
    flat = abs(inner.mean() - level) <= _FLAT * abs(level) + min(2 * error, _FLAT * abs(level))
    if noise > abs(level) / 2:
        # A floor of a few counts wanders, and shows its flatness only over a longer reach.
        level, error = outskirts.mean(), scatter / np.sqrt(outskirts.size)
        flat = abs(middle.mean() - level) < abs(level) / 2
    distinct = abs(level) > max(8 * error, 0.002 * abs(psf.mean()))
    if not (flat and distinct and psf.max() > max(4 * level, level + 8 * scatter)):
        return 0.0
    # Out of focus, a microscope's PSF is flat too, but it is dark beside the focus.
    block = [max(size // 6, 1) for size in psf.shape]
    darkest = scipy.ndimage.uniform_filter(psf, block).min() + 5 * noise / np.sqrt(np.prod(block))
    return float(min(level, darkest)) if darkest > level - 0.2 * abs(level) else 0.0


def _above_noise(psf: Array, scatter: float) -> Array:
    """Keep what stands out of the noise, smoothing fainter parts over ever wider boxes.

    Merely clipping at zero would turn the noise into a pedestal of its own.
    """
    result, kept = np.zeros_like(psf), np.zeros(psf.shape, bool)
    seeds = psf >= min(10 * scatter, psf.max())
    for width in 1, 3, 7, 15, 31:
        box = np.minimum(width, psf.shape)
        total, count = (
            scipy.ndimage.uniform_filter(part, box, mode="constant") * box.prod()
            for part in (np.where(kept, 0, psf), 1.0 - kept)
        )
        count = np.maximum(count, 1)
        labels, _ = scipy.ndimage.label(kept | seeds | (total > 3 * scatter * np.sqrt(count)))
        found = np.isin(labels, np.unique(labels[seeds])) & ~kept
        result[found] = (total / count)[found] if width > 1 else psf[found]
        kept |= found
    return result
