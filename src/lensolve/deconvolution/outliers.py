"""Hot and dead pixels: lone samples that no blurred scene could give.

Left in, one of them reads as detail that the blur almost stopped, and turns a frame to speckle.
"""

from dataclasses import replace

import numpy as np

from .._typing import Array
from ..model.readings import PreparedData
from ..noise import ClippedGaussian, Gaussian, NoiseLaw, Poisson, PoissonGaussian
from ..operators import Laplacian

_DEVIATIONS = 8.0  # of the noise, by which an outlier stands clear of all its neighbours
_SHARPER = 3.0  # how much sharper than the PSF's own peak it must be
_MOST = 0.01  # of the samples; more than that are a sign of the wrong PSF instead


def without_outliers(data: PreparedData, psf: Array, law: NoiseLaw) -> PreparedData:
    """The same data with any such samples masked, and counted."""
    light_tailed = isinstance(law, Gaussian | ClippedGaussian | Poisson | PoissonGaussian)
    if not light_tailed or getattr(law, "covariance", None) is not None:
        return data
    padded = np.pad(psf, 2)
    peak = np.array(np.unravel_index(padded.argmax(), padded.shape))[:, None]
    axes = np.flatnonzero(np.array(data.values.shape) >= 5)
    if not axes.size:
        return data
    near, far = (_ring(padded, peak, axes, reach).mean() / padded.max() for reach in (1, 2))
    if near < 0.25:  # so sharp a PSF could give anything
        return data

    values = data.values
    places = _sharpest(values)
    places = places[:, data.valid[*places] & _ring(data.valid, places, axes, 1).all(axis=0)]
    own, beside = values[*places].astype(float), _ring(values, places, axes, 1).astype(float)
    chosen = np.zeros(values.shape, bool)
    chosen[*places] = True
    margin = _DEVIATIONS * _deviation(law.at(chosen), np.maximum(own, beside.max(axis=0)))
    clearance = np.maximum(own - beside.max(axis=0), beside.min(axis=0) - own)
    # A true point raises its neighbours above theirs, in a ratio that the PSF's own peak shows.
    rise = own - beside.mean(axis=0)
    shoulder = (np.sign(rise) * (beside - _ring(values, places, axes, 2))).max(axis=0)
    allowed = _SHARPER * (1 - near) / max(near - far, 0.01) * shoulder.clip(0)
    lone = (clearance > margin) & (np.abs(rise) > allowed + margin)
    if not 0 < lone.sum() <= max(int(_MOST * values.size), 1):
        return data
    valid = data.valid.copy()
    valid[*places[:, lone]] = False
    return replace(data, values=values * valid, valid=valid, outliers=int(lone.sum()))


def _sharpest(values: Array) -> Array:
    """The indices, one row for each axis, of the only samples that could qualify."""
    bends = Laplacian(values.shape, "reflect", values.dtype).apply(values).ravel()
    np.abs(bends, out=bends)
    typical = np.median(bends[:: bends.size // 4096 + 1])
    return np.array(np.unravel_index(np.flatnonzero(bends > 6 * typical), values.shape))


def _deviation(law: NoiseLaw, readings: Array) -> Array:
    mean = readings - law.offset
    return law.moments(mean.clip(1e-30) if law.positive else mean)[1]


def _ring(array: Array, places: Array, axes: Array, reach: int) -> Array:
    """The samples `reach` before and after each of `places` along `axes`, mirrored at the ends."""
    ring = []
    for axis in axes:
        last = array.shape[axis] - 1
        for step in (-reach, reach):
            moved = places.copy()
            moved[axis] = last - np.abs(last - np.abs(moved[axis] + step))
            ring.append(array[*moved])
    return np.array(ring)
