"""The shift and the exposure of one observation against another."""

from typing import NamedTuple

import numpy as np
import scipy

from .._errors import DataError
from .._typing import Array
from ..operators import Convolution
from ..psf import gaussian
from ..psf.estimation import busiest
from ..psf.resampling import interpolated
from .defaults import Optics, sound_setting
from .request import Request

_LARGEST = {1: 2**16, 2: 384, 3: 64}  # the side of the part in which they are refined
_ALIASING = 0.8  # the deviation of a further blur, which takes out what sampling has folded back
_LEAST_OVERLAP = 0.2  # of the smaller frame
_LEAST_MATCH = 6.0  # the best correlation, over that which unrelated frames would have by chance
_STEPS, _SETTLED = 12, 5e-4


class Picture(NamedTuple):
    """An observation's reading of its blurred scene, with its gaps filled; and its centred PSF."""

    values: Array
    known: Array
    psf: Array

    @classmethod
    def of(cls, request: Request) -> Picture:
        optics = Optics.of(request)
        setting, law = sound_setting(request, optics)
        known = setting.data.measured & (setting.exposure > 0)
        with np.errstate(all="ignore"):
            values = (law.signal(setting.data.values) - setting.background) / setting.exposure
        if not known.all():
            nearest = scipy.ndimage.distance_transform_edt(~known, None, False, True)
            values = values[*nearest]
        return cls(np.asarray(values, float), known, optics.psf.centred())


def registered(
    first: Picture, other: Picture, shift: Array | None, exposure: float | None
) -> tuple[Array, float]:
    """The `other`'s shift and exposure, with those that are None estimated.

    Each frame is blurred by the other's PSF, which leaves two pictures that differ only by those.
    """
    smoothing = gaussian([_ALIASING] * first.values.ndim)
    kernels = [scipy.signal.fftconvolve(one.psf, smoothing) for one in (other, first)]
    matched = [_blurred(one.values, k) for one, k in zip((first, other), kernels, strict=True)]
    is_free = np.append([shift is None] * smoothing.ndim, exposure is None)
    if shift is None:
        shift = _whole_shift(*matched, first.known, other.known)
    whole = np.rint(shift).astype(int)
    low, high = whole.clip(0), np.minimum(whole + other.values.shape, first.values.shape)
    boxes = (
        tuple(map(slice, low, high, strict=False)),
        tuple(map(slice, low - whole, high - whole, strict=False)),
    )
    part = busiest(matched[0][boxes[0]], (_LARGEST[smoothing.ndim],) * smoothing.ndim)
    pictures = [
        Picture(one.values[box][part], one.known[box][part], kernel)
        for one, box, kernel in zip((first, other), boxes, kernels, strict=True)
    ]
    rest, exposure = _refined(pictures[0], pictures[1], shift - whole, exposure or 1.0, is_free)
    return whole + rest, exposure


def _blurred(values: Array, kernel: Array) -> Array:
    return Convolution(kernel, values.shape, "reflect").apply(np.ascontiguousarray(values))


def _whole_shift(first: Array, other: Array, *known: Array) -> Array:
    """The peak of the correlation of their detail, over the lags at which they overlap enough."""

    def correlated(a: Array, b: Array) -> Array:
        return scipy.signal.correlate(a, b, method="fft")

    details = []
    for values, used in zip((first, other), known, strict=True):
        detail = (values - scipy.ndimage.uniform_filter(values, 15)) * used
        # So that many features outvote the brightest, which may be saturated or a defect.
        scale = 3 * float(np.quantile(abs(detail[used]), 0.9)) or 1.0
        details.append(np.arcsinh(detail / scale).astype(np.float32))
    masks = [used.astype(np.float32) for used in known]
    overlaps = correlated(*masks)
    enough = overlaps > _LEAST_OVERLAP * min(mask.sum() for mask in masks)
    squares = correlated(details[0] ** 2, masks[1]) * correlated(masks[0], details[1] ** 2)
    matches = correlated(*details) / squares.clip(1e-6 * squares.max() + 1e-30) ** 0.5 * enough
    # In the manner of Fisher's z, which grows with the overlap unless the match is by chance.
    scores = np.arctanh(matches.clip(-0.999, 0.999)) * overlaps.clip(0) ** 0.5
    if not enough.any() or not scores.max() > _LEAST_MATCH * np.median(abs(scores[enough])) / 0.675:
        raise DataError("no shift makes it match the first observation; give its shift")
    return np.array(np.unravel_index(scores.argmax(), scores.shape)) - other.shape + 1.0


def _refined(
    first: Picture, other: Picture, shift: Array, exposure: float, is_free: Array
) -> tuple[Array, float]:
    """By Gauss and Newton. Each `psf` is the kernel that makes its picture like the other."""
    ndim, target = first.values.ndim, _blurred(other.values, other.psf)
    used = np.ones(target.shape, bool)
    for one in first, other:  # where the blur draws little on gaps, or on what lies past the edges
        used &= (
            Convolution(abs(one.psf), used.shape).apply(1.0 * one.known) > 0.97 * abs(one.psf).sum()
        )
    if used.sum() < 4**ndim:
        used = first.known & other.known
    if not used.any():
        raise DataError("it has no samples in common with the first observation")
    for done in range(_STEPS):
        model = _blurred(first.values, interpolated(first.psf, (1,) * ndim, shift))
        if is_free[-1] and not done:
            exposure = float(np.sum(target * model, where=used) / np.sum(model**2, where=used))
        if not exposure > 0:
            raise DataError(
                "its light does not rise with the first observation's; give its exposure"
            )
        residuals = (target - exposure * model)[used]
        # The mean of the two has noise that is independent of their difference.
        mean = (target + exposure * model) / 2
        slopes = [np.gradient(mean, axis=a) if mean.shape[a] > 1 else 0 * mean for a in range(ndim)]
        columns = np.array([column[used] for column in (*slopes, mean)])[is_free]
        # Noise grows with the light, and a defect that one has alone must not count.
        height = scipy.ndimage.maximum_filter(abs(np.minimum(target, exposure * model)), 5)[used]
        spread = (1.5 * np.median(abs(residuals))) ** 2 + (0.02 * height) ** 2 + 1e-300
        weights = 1 / (spread + residuals**2 / 9 * bool(done))
        step = np.zeros(ndim + 1)
        step[is_free] = np.linalg.lstsq(
            (columns * weights) @ columns.T, columns @ (weights * residuals)
        )[0]
        shift, exposure = (
            shift + step[:-1].clip(-1, 1),
            exposure * float(np.exp(step[-1].clip(-1, 1))),
        )
        if done and abs(step).max() < _SETTLED:
            break
    return shift, exposure
