"""Where a PSF's core lies."""

import numpy as np
import scipy

from .._typing import Array

_FAINTEST_COMPANION = 0.05  # of the peak; speckles and the lobes of aberrations are fainter


def profiles(psf: Array) -> list[Array]:
    """The maximum over the other axes, along each."""
    return [np.moveaxis(psf, axis, 0).reshape(n, -1).max(1) for axis, n in enumerate(psf.shape)]


def unwrapping(psf: Array) -> Array:
    """The roll that centres a core which falls away evenly on both sides of an array's end."""
    roll = np.zeros(psf.ndim, int)
    for axis, profile in enumerate(profiles(psf)):
        size, peak = profile.size, profile.argmax()
        if size >= 5 and peak in (0, size - 1) and profile.min() < profile.max() / 4:
            around = np.roll(profile - profile.min(), -peak)
            low, high = np.sort(around[[1, -1]])
            falling = all(
                np.diff(side[: size // 2]).max(initial=0) < around[0] / 10
                for side in (around, around[::-1])
            )
            if falling and 0 < high < 5 * low and 10 * around[size // 2] < low:
                roll[axis] = size // 2 - peak
    return roll


def find_core(psf: Array) -> tuple[Array, Array | None]:
    """The centre of the bright body round the peak, and its deviations if it is a single core.

    A trail of camera shake is none: it is in pieces, a streak, or fills little of its ellipse.
    """
    body, share = _body(psf, 0.05)
    points, mass = np.argwhere(body), psf[body]
    centre = np.average(points, axis=0, weights=mass)
    covariance = (points - centre).T * mass @ (points - centre) / mass.sum() + np.eye(psf.ndim) / 12
    widths = np.sqrt(np.linalg.eigvalsh(covariance))
    # 1 for a Gaussian or a disk.
    filling = mass.sum() ** 2 / (mass @ mass) / np.prod(np.sqrt(4 * np.pi) * widths)
    plane = np.sum(np.array(psf.shape) > 1) == 2
    streak = plane and widths[-1] > 1.2 and (widths[-1] > 2.2 * widths[-2] or filling < 0.7)
    single = min(share, _body(psf, 0.4)[1]) > 0.8 and filling > 0.4 and not streak
    return centre, np.sqrt(covariance.diagonal()) if single else None


def _body(psf: Array, level: float) -> tuple[Array, float]:
    """The samples above `level` times the peak that join it, and their share of all above it."""
    bright = psf > level * psf.max()
    points = np.argwhere(bright)
    inward = np.sign(np.unravel_index(psf.argmax(), psf.shape) - points)
    if bright[*(points + inward).T].all():  # as is usual; that spares loading ndimage
        return bright, 1.0
    labels, _ = scipy.ndimage.label(bright, np.ones((3,) * psf.ndim))
    body = labels == labels.flat[psf.argmax()]
    return body, psf[body].sum() / psf[bright].sum()


def find_peak(psf: Array, core: Array) -> Array:
    """The highest sample; of several, the one nearest the core, and then the last."""
    highest = np.argwhere(psf >= psf.max() * (1 - 1e-9))[::-1]
    return highest[np.argmin(np.round(np.sum((highest - core) ** 2, axis=1), 6))]


def centroid(psf: Array) -> Array:
    return np.array(scipy.ndimage.center_of_mass(psf))


def core_centre(psf: Array) -> Array:
    """The centroid of its square above a tenth of the peak, where there is little noise."""
    return centroid((psf - psf.max() / 10).clip(0).astype(float) ** 2)


def find_companion(psf: Array) -> Array | None:
    """Where a second image of the core stands alone, off the axis, with none opposite it.

    Sidelobes come in pairs or rings, and those of a microscope lie along its axis.
    """
    peak = np.array(np.unravel_index(psf.argmax(), psf.shape))
    core_size = np.count_nonzero(_body(psf, 0.5)[0])
    tops = (psf > _FAINTEST_COMPANION * psf.max()) & (psf == scipy.ndimage.maximum_filter(psf, 5))
    for place in np.argwhere(tops)[np.argsort(-psf[tops])][1:9]:
        height, mirror = psf[*place], 2 * peak - place
        opposite = psf[*(slice(max(i - 1, 0), max(i + 2, 0)) for i in mirror)].max(initial=0)
        if abs(place - peak)[-2:].max() <= 2 or opposite > height / 3:
            continue
        labels = [scipy.ndimage.label(psf > level * height)[0] for level in (0.35, 0.5)]
        size = np.count_nonzero(labels[1] == labels[1][*place])
        if labels[0][*place] != labels[0][*peak] and core_size / 3 <= size <= 2 * core_size:
            return place - peak
    return None
