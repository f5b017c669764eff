"""Measures noise in the patterns that the blur cannot produce.

Small patches of the data are expanded in the eigenvectors of a blurred scene's covariance. Those
of least eigenvalue hold noise alone; those of greatest show how much signal may leak into them.
"""

from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import chdtri

from ..._typing import Array, Shape
from ..scatter import Scatter, least_variance
from .colour import Spectra, coloured_spectra, room_for
from .welch import fine_spectra, holds, spread_evenly

_SIDES = {1: (16, 10, 6, 4, 3, 2), 2: (8, 6, 4, 3, 2), 3: (5, 4, 3, 2)}  # by number of axes
_MOST_PATCHES = 4096
_CALM = 0.4  # the share of the patches that is taken to hold little but noise
_CROWDED = 0.08  # the ratio of their noise to that of large patches, if those all hold some point
_APART = 100.0  # the ratio of two measures of coloured noise at which neither is believed
_ROOM = 0.35  # the least share of it that the finest spectrum must leave room for
_FEWEST, _ENOUGH_PATCHES = 20, 200


class StopBand:
    """The noise of `data` patch by patch. Leading axes that `psf` lacks index frames."""

    def __init__(self, data: Array, valid: Array, psf: Array, keep_zeros: bool = False) -> None:
        self._given = data, valid, psf
        patches, shape, independence = _patches(data, valid, psf.ndim)
        unit = float(max(patches.max(), -patches.min())) or 1.0
        patches /= unit
        floor = least_variance(patches, psf.ndim == 1)
        self._blank = Scatter(unit, patches.mean(axis=1), np.zeros(len(patches)), 1, 1, floor)
        # Padded, clipped and empty parts show no noise, and so say nothing of it.
        kept = (patches != patches[:, :1]).any(axis=1)
        self._power: Array = None
        if not kept.any():
            return
        zeros = np.count_nonzero(patches == 0, axis=1) / patches.shape[1]
        # Where zeros are rare, a patch with many lies on the rim of such a part.
        if not (keep_zeros or np.median(zeros[kept])):
            kept &= zeros < 0.1
        self._blank = replace(self._blank, independence=independence, zeros=zeros[kept])
        self._patches = patches if kept.all() else patches[kept]
        self._shape = shape[len(shape) - psf.ndim :]
        self._gains, self._patterns = _patterns(psf, self._shape)
        self._power = (self._patches @ self._patterns) ** 2

    @cached_property
    def white(self) -> Scatter:
        """If the noise is taken to be the same at all frequencies."""
        if self._power is None:
            return self._blank
        gains = self._gains
        split = gains.size - max(gains.size // 4, 1)
        loud, quiet = slice(max(split, 1)), slice(split, None)
        scatter = self._scatter(quiet, self._power)
        if len(self._patches) < _FEWEST or gains.size < 3:
            return scatter
        # Patterns nearer the stop band foretell its signal better, down to where noise takes over.
        weights = 1 / (gains[loud] + max(1e-3 * gains[0], 10 * gains[quiet].mean()))
        return scatter.cleaned(self._power[:, loud] @ (weights / weights.sum()))

    @cached_property
    def best(self) -> Scatter:
        """With the noise's colour, if it has one."""
        if self._power is None or len(self._patches) < _FEWEST or self._gains.size < 12:
            return self.white
        spectra = coloured_spectra(*self._given, self._blank.unit)
        return (spectra and self._coloured(spectra)) or self.white

    def _coloured(self, spectra: Spectra) -> Scatter | None:
        """The growth of the noise with the level is measured far from the scene, and its size is
        that in the `spectra`. None if the two disagree, as they do on a scene without noise."""
        waves = self._patterns.T.reshape(-1, *self._shape)
        waves = abs(scipy.fft.fftn(waves, spectra.noise.shape)) ** 2
        noise, scene = (np.tensordot(waves, s, s.ndim) / s.size for s in spectra[1:3])
        power, scene = self._power / noise, scene / noise
        loud, rest = np.split(np.argsort(-scene), [len(noise) // 5])
        # The floor may be rounding, which does not grow with the level.
        cost = scene + 0.3 * (spectra.colour.floor / noise) ** 2 + 3e-4 * noise.max() / noise
        scatter = self._scatter(rest[np.argsort(cost[rest])[: len(noise) // 4]], power)
        level = scatter.level
        scatter = scatter.cleaned(np.average(power[:, loud], 1, 1 / (scene[loud] + 10)))
        factor = np.median(spectra.variances / scatter.variance_at(spectra.levels))
        # Noise is in the calmest of these smaller patches too, which a scene's detail is not.
        near = np.argsort(-noise / (1 + (2 * scene) ** 2))[: max(len(noise) // 8, 3)]
        ratios = power[:, near].mean(axis=1) / scatter.variance_at(level)
        seen = np.quantile(ratios, _CALM) / chdtri(len(near), 1 - _CALM) * len(near)
        if seen < _CROWDED * factor:
            if not holds(spectra.noise.shape, self._given[2]):  # then it is haze, and not points
                return None
            factor = seen
        fine, levels = fine_spectra(*self._given[:2], waves.ndim - 1, self._blank.unit)
        fine = (fine.T / (factor * scatter.variance_at(levels))).T
        room = room_for(spectra.colour, fine, self._given[2])
        if not 1 / _APART < factor < _APART or room < _ROOM:
            return None
        power, leak = scatter.power * factor, scatter.leak * factor
        return replace(scatter, power=power, leak=leak, colour=spectra.colour)

    def _scatter(self, quiet: Any, power: Array) -> Scatter:
        """Each sample counts towards a patch's level as it does towards its power."""
        patterns = self._patterns[:, quiet]
        level = self._patches @ np.mean(patterns**2, axis=1)
        power = power[:, quiet].mean(axis=1)
        return replace(self._blank, level=level, power=power, freedom=patterns.shape[1])


def _patches(data: Array, valid: Array, blurred_axes: int) -> tuple[Array, Shape, float]:
    """Rows of valid patches from all over the data, their shape, and how little they overlap."""
    frames, grid = data.shape[: data.ndim - blurred_axes], data.shape[data.ndim - blurred_axes :]
    count = np.count_nonzero(valid)
    tries = _MOST_PATCHES * (1 if count == valid.size else 8)
    cubes = [(side,) * len(grid) for side in _SIDES.get(sum(n > 1 for n in grid), (2,))]
    lines = [1 + 7 * axis for axis in np.eye(len(grid), dtype=int)]  # between masked rows
    for sides in (*cubes, *lines, (1,) * len(grid)):
        side = max(sides)
        shape = (1,) * len(frames) + tuple(
            int(min(s, n, max(n // 4, 3))) for s, n in zip(sides, grid, strict=True)
        )
        places = np.array(data.shape) - shape + 1
        total = int(places.prod())
        index = spread_evenly(total, tries)
        corners = np.array(np.unravel_index(index, places))
        if count < valid.size:
            whole = sliding_window_view(valid, shape)[*corners].reshape(index.size, -1).all(axis=1)
            corners = corners[:, whole][:, :_MOST_PATCHES]
        if corners.shape[1] >= (min(_ENOUGH_PATCHES, total / 4) if side > 2 else 1):
            break
    patches = sliding_window_view(data, shape)[*corners].reshape(corners.shape[1], -1)
    covered = count * -np.expm1(-patches.size / count)
    return patches.astype(np.float64), shape, covered / patches.size


def _patterns(psf: Array, shape: Shape) -> tuple[Array, Array]:
    """Orthonormal patterns of zero mean in columns, and their falling power in a blurred scene."""
    torus = tuple(4 * n if n > 1 else 1 for n in shape)
    folded = np.pad(psf, [(0, -n % size) for n, size in zip(psf.shape, torus, strict=True)])
    folded = folded.reshape(
        [n for p, t in zip(folded.shape, torus, strict=True) for n in (p // t, t)]
    )
    folded = folded.sum(axis=tuple(range(0, folded.ndim, 2))) / psf.sum()
    return _patterns_of(folded.tobytes(), torus, shape)


@lru_cache(maxsize=4)  # the frames of a batch share them
def _patterns_of(folded: bytes, torus: Shape, shape: Shape) -> tuple[Array, Array]:
    transfer = scipy.fft.fftn(np.frombuffer(folded).reshape(torus))
    grids = np.meshgrid(*map(scipy.fft.fftfreq, torus), indexing="ij", sparse=True)
    frequency = np.maximum(max(torus) * np.sqrt(sum(f * f for f in grids)), 1)
    # A scene between a photograph and a star field, and a smooth trend whatever the blur.
    spectrum = np.abs(transfer) ** 2 * frequency**-1.5 + 1e-2 * frequency**-10
    by_lag = scipy.fft.ifftn(spectrum).real
    points = np.indices(shape).reshape(len(shape), -1)
    covariance = by_lag[*(points[:, :, None] - points[:, None, :])]
    zero_mean = scipy.fft.dct(np.eye(points.shape[1]), norm="ortho")[:, 1:]
    gains, mixtures = np.linalg.eigh(zero_mean.T @ covariance @ zero_mean)
    return np.maximum(gains[::-1], 1e-14 * gains[-1]), zero_mean @ mixtures[:, ::-1]
