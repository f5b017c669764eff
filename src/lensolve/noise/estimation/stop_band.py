"""Measures noise in the patterns that the blur cannot produce.

Small patches of the data are expanded in the eigenvectors of a blurred scene's covariance. Those
of least eigenvalue hold noise alone; those of greatest show how much signal may leak into them.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from ..._typing import Array, Shape
from ..scatter import MEDIAN_SQUARE, Scatter, least_variance

_SIDES = {1: (16, 10, 6, 4, 3, 2), 2: (8, 6, 4, 3, 2), 3: (5, 4, 3, 2)}  # by number of axes
_MOST_PATCHES = 4096
_ENOUGH_PATCHES = 200


def measure(data: Array, valid: Array, psf: Array, keep_zeros: bool = False) -> Scatter:
    """The noise of `data` patch by patch. Leading axes that `psf` lacks index frames."""
    patches, shape, independence = _patches(data, valid, psf.ndim)
    unit = float(max(patches.max(), -patches.min())) or 1.0
    patches /= unit
    floor = least_variance(patches)
    # Padded, clipped and empty parts show no noise, and so say nothing of it.
    varied = (patches != patches[:, :1]).any(axis=1)
    if not varied.any():
        return Scatter(unit, patches.mean(axis=1), np.zeros(len(patches)), 1, 1, floor)
    zeros = np.count_nonzero(patches == 0, axis=1) / patches.shape[1]
    # Where zeros are rare, a patch with many lies on the rim of such a part.
    kept = varied if keep_zeros or np.median(zeros[varied]) else varied & (zeros < 0.1)
    patches = patches if kept.all() else patches[kept]

    gains, patterns = _patterns(psf, shape[len(shape) - psf.ndim :])
    power = patches @ patterns
    power *= power
    split = gains.size - max(gains.size // 4, 1)
    loud, quiet = slice(max(split, 1)), slice(split, None)
    # Patterns nearer the stop band foretell its signal better, down to where noise takes over.
    weights = 1 / (gains[loud] + max(1e-3 * gains[0], 10 * gains[quiet].mean()))
    weights /= weights.sum()
    structure = power[:, loud] @ weights
    # Each sample counts towards a patch's level as it does towards its power.
    level = patches @ np.mean(patterns[:, quiet] ** 2, axis=1)
    noise, freedom = power[:, quiet].mean(axis=1), gains[quiet].size
    scatter = Scatter(unit, level, noise, freedom, independence, floor, zeros=zeros[kept])
    if len(patches) < 20 or gains.size < 3:
        return scatter
    scatter = scatter.cleaned(structure)

    slope, base = scatter.line_from_darkest
    variance = np.maximum(slope * np.maximum(level - scatter.darkest, 0) + base, floor)
    top = slice(max(gains.size // 6, 3))
    strength = power[:, top].mean(axis=1) / gains[top].mean() / variance
    excess = _excess(power, variance, strength, gains, independence)
    if excess == 1:
        return scatter
    return replace(scatter, power=scatter.power * excess, leak=scatter.leak * excess)


def _excess(
    power: Array, variance: Array, strength: Array, gains: Array, independence: float
) -> float:
    """How much stronger the noise is just past the pass band than in the quietest patterns.

    Resampling smooths noise, but what disturbs a restoration is the noise beside the signal.
    """
    calm = strength <= np.quantile(strength, 0.3)
    ranked = np.sort(np.ascontiguousarray(power[calm].T) / variance[calm])  # faster than a median
    spectrum = (ranked[:, (calm.sum() - 1) // 2] + ranked[:, calm.sum() // 2]) / (2 * MEDIAN_SQUARE)
    signal = np.median(strength[calm]) * gains
    past = np.flatnonzero(signal < 0.05 * spectrum)[: max(gains.size // 6, 3)]
    if not past.size:
        return 1.0
    excess = float(np.median(spectrum[past] - signal[past]))
    error = np.sqrt(5.4 / (calm.sum() * past.size * independence))
    return excess if excess > 1.2 + 3 * error else 1.0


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
        # Multiples of the golden ratio spread evenly, and line up with no row length.
        index = np.arange(min(total, tries))
        if total > tries:
            index = (index * 0.6180339887498949 % 1 * total).astype(int)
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
