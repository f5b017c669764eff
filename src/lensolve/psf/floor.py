"""What a measured PSF has besides the response: a background, and noise about it."""

import numpy as np
import scipy

from .._typing import Array
from .denoising import above_noise

_FLAT = 0.12  # wings that fall even as slowly as 1/r change by more across the outskirts
_NOISELESS = 1e-5  # of the level; float32 rounds by less
_CONSERVED = 0.1  # the least share of the focal plane's light that a crop of a cone holds
_FAINT_HALO = 0.01  # of the peak


def remove_floor(psf: Array, is_normalised: bool = False) -> tuple[Array, float, bool]:
    """The response alone, the mean of the background that it stood on, and whether it was noisy.

    A PSF with neither a background nor negative noise comes back as it is, and so does one with
    true negative lobes. A floor without noise was not measured, so it is taken for a halo if it
    is faint, or if the array `is_normalised` together with it.
    """
    shells = _Shells(psf)
    pedestal, ripple = shells.pedestal(), shells.outskirts.std()
    if pedestal > 0 and shells.noise < _NOISELESS * pedestal:
        pedestal *= not (is_normalised or pedestal < _FAINT_HALO * psf.max())
    if pedestal:
        is_measured = psf.ndim > 1 and shells.noise > _NOISELESS * abs(pedestal)
        level = without_sky(psf) if is_measured else psf - pedestal
        psf, pedestal = level, float(np.mean(psf - level))
        scatter = ripple = _Shells(psf).outskirts.std()
    elif psf.min() >= 0:
        return psf, 0.0, False
    else:
        scatter = np.sqrt(np.mean(psf[psf < 0] ** 2))
    # Noise is not symmetric about the peak, as the sidelobes of an interferometer are.
    ripple = min(ripple, _asymmetry(psf))
    if -psf.min() > max(0.02 * psf.max(), min(6 * ripple, max(0.2 * psf.max(), 6 * shells.noise))):
        return psf, pedestal, False
    cleaned = above_noise(psf, scatter)
    return cleaned, pedestal, not np.array_equal(cleaned, psf)


def without_sky(psf: Array) -> Array:
    """A PSF that is known to stand on some background, with that taken off."""
    psf = psf - _drift(psf) if psf.ndim > 1 else psf
    return psf if psf.ndim == 3 else psf - _Shells(psf).sky()


class _Shells:
    """The values in three shells round the peak, which leave out the nearest 30%."""

    def __init__(self, psf: Array) -> None:
        self.psf, distance = psf, _square_distance(psf.shape, _peak(psf))
        starts = [int(share * psf.size) for share in (0.3, 0.7, 0.85)]
        index = np.split(np.argpartition(distance, starts, axis=None), starts)[1:]
        self.middle, self.inner, self.outer = (psf.flat[shell] for shell in index)
        self.outskirts = np.append(self.inner, self.outer)
        self._distances = [distance.flat[shell] for shell in index[1:]]
        self.noise = 0.0
        if max(psf.shape) >= 7:
            # Smooth wings and rings scatter too, but only noise is rough.
            roughness = np.median(np.abs(np.diff(psf, 4, axis=np.argmax(psf.shape))))
            self.noise = min(self.outskirts.std(), 1.48 * roughness / np.sqrt(70))

    def pedestal(self) -> float:
        """The level of outskirts that are flat, far below the peak and as dark as any part."""
        psf, outer, outskirts, noise = self.psf, self.outer, self.outskirts, self.noise
        if outer.size < 3 or max(psf.shape) < 7:
            return 0.0
        level, scatter, error = outer.mean(), outskirts.std(), noise / np.sqrt(outer.size)
        slack = _FLAT * abs(level)
        flat = abs(self.inner.mean() - level) <= slack + min(2 * error, slack)
        if noise > abs(level) / 2:
            # A floor of a few counts wanders, and shows its flatness only over a longer reach.
            level, error = outskirts.mean(), scatter / np.sqrt(outskirts.size)
            flat = abs(self.middle.mean() - level) < abs(level) / 2
        distinct = abs(level) > max(8 * error, 0.002 * abs(psf.mean()))
        # Only noise shows that a high floor is a sky, and not a PSF that was cut off early.
        least_peak = max(level + 8 * scatter, 4 * level * (noise < scatter / 10 or not noise))
        if not (distinct and psf.max() > least_peak and (flat or psf.ndim == 3)):
            return 0.0
        # Out of focus, a microscope's PSF is flat too, but it is dark beside the focus.
        block = [max(size // 6, 1) for size in psf.shape]
        darkest = scipy.ndimage.uniform_filter(psf, block).min() + 5 * noise / np.prod(block) ** 0.5
        if flat and darkest > level - 0.2 * abs(level):
            return float(min(level, darkest))
        stands_on_it = psf.ndim == 3 and psf.mean() / 4 < darkest < psf.max() / 20
        return float(darkest) * stands_on_it

    def sky(self) -> float:
        """The outer shell's level; in an image, less any wings that fall as 1/r⁴."""
        level, fall = self.outer.mean(), self.inner.mean() - self.outer.mean()
        if self.psf.ndim != 2 or fall <= 4 * self.noise / self.outer.size**0.5:
            return float(level)
        near, far = (np.mean(squares**-2.0) for squares in self._distances)
        return float(level - fall * far / (near - far))


def _drift(psf: Array) -> Array:
    """What is left of the background: a tilt across an image, and a level for each plane too."""
    *focus, row, column = _peak(psf)
    planes = psf.reshape(-1, *psf.shape[-2:])
    distance = _square_distance(planes.shape[1:], (row, column))
    rim = distance >= np.quantile(distance, 0.6)
    places = np.indices(rim.shape, float)
    terms = np.array([np.ones(rim.shape), *(place - place[rim].mean() for place in places)])
    fit = np.linalg.lstsq(terms[:, rim].T, planes[:, rim].T)[0]
    fit[0] = plane_drift(fit[0], planes.mean(axis=(1, 2)), focus[0]) if focus else 0
    return np.tensordot(fit.T, terms, 1).reshape(psf.shape)


def plane_drift(levels: Array, means: Array, focus: int) -> Array:
    """The planes' background `levels`, less the defocused light that raises both sides of them.

    Such light is conserved, so it counts only as far as the planes' `means` have kept it.
    """
    reach, planes = min(focus, len(levels) - 1 - focus), np.arange(len(levels))
    if reach < 2:
        return np.full(len(levels), levels[focus])
    away = np.arange(1, reach + 1)
    slope = np.median((levels[focus + away] - levels[focus - away]) / (2 * away))
    level = levels - slope * (planes - focus)
    rise = (
        np.minimum(level[focus + away], level[focus - away]) - level[focus - 1 : focus + 2].mean()
    )
    flicker = 1.48 * np.median(abs(np.diff(levels, 2))) / 6**0.5
    shown = np.interp(abs(planes - focus), [0, *away], [0, *(rise > 3 * flicker)])
    # Spherical aberration makes the two sides differ, so each keeps its own rise.
    haze = np.minimum(level - level[focus], 2 * np.interp(abs(planes - focus), away, rise))
    haze = (shown * haze).clip(0, max(whole := means[focus] - levels[focus], 0))
    kept = means - levels + haze > _CONSERVED * whole
    for side in kept[focus:], kept[focus::-1]:
        np.logical_and.accumulate(side, out=side)
    return levels - haze * kept


def _asymmetry(psf: Array) -> float:
    """The deviation of the noise that would explain how a PSF differs from its half turn."""
    reach = [min(p, n - 1 - p) for p, n in zip(_peak(psf), psf.shape, strict=True)]
    part = psf[*(slice(p - r, p + r + 1) for p, r in zip(_peak(psf), reach, strict=True))]
    return float(np.std(part - np.flip(part))) / 2**0.5 if 2 * part.size > psf.size else np.inf


def _peak(psf: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(psf.argmax(), psf.shape)))


def _square_distance(shape: tuple[int, ...], centre: tuple[int, ...]) -> Array:
    """In sides of the array."""
    grids = np.indices(shape, np.float32, sparse=True)
    return sum(((x - c) / n) ** 2 for x, c, n in zip(grids, centre, shape, strict=True))
