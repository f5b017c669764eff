"""The shift, the exposure and the background of one observation against another."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from .._boxes import box_between
from .._errors import DataError
from .._typing import Array
from ..model.setting import Setting
from ..noise import NoiseLaw
from ..operators import Convolution
from ..psf import gaussian
from ..psf.centring import centred
from ..psf.checks import PreparedPsf
from ..psf.estimation import busiest
from ..psf.resampling import interpolated
from .defaults import Optics, sound_setting
from .request import Request

_LARGEST = {1: 2**16, 2: 384, 3: 64}  # the side of the part in which they are refined
_ALIASING = 0.8  # the deviation of a further blur, which takes out what sampling has folded back
_LEAST_OVERLAP = 0.2  # of the smaller frame
_LEAST_MATCH = 6.0  # the best correlation, over that which unrelated frames would have by chance
_STEPS, _SETTLED = 12, 5e-4
RELATIVE = "shift", "exposure", "background"


class Relation(NamedTuple):
    """``other[j] = exposure * first[j + shift] + background``, once both have the same blur."""

    shift: Array
    exposure: float = 1.0
    background: float = 0.0


class Picture(NamedTuple):
    """An observation's reading of its blurred scene, with its gaps filled; and its centred PSF."""

    values: Array
    variances: Array
    known: Array
    psf: Array

    @classmethod
    def of(cls, request: Request) -> Picture:
        request = replace(request, sources=False, bounds=None)
        optics = Optics.of(request)
        return cls.under(*sound_setting(request, optics), optics.psf)

    @classmethod
    def under(cls, setting: Setting, law: NoiseLaw, psf: PreparedPsf) -> Picture:
        known, signal = (
            setting.data.measured & (setting.exposure > 0),
            law.signal(setting.data.values),
        )
        deviations = law.moments(
            np.maximum(abs(signal), 0 if law.photon() is None else law.photon())
        )[1]
        with np.errstate(all="ignore"):
            pair = [
                (signal - setting.background) / setting.exposure,
                (deviations / setting.exposure) ** 2,
            ]
        pair = [np.broadcast_to(v, known.shape).astype(setting.data.dtype) for v in pair]
        if not known.all():
            nearest = scipy.ndimage.distance_transform_edt(~known, None, False, True)
            pair = [array[*nearest] for array in pair]
        return cls(pair[0], pair[1], known, centred(psf.weights, psf.origin))

    def cut(self, box: tuple[slice, ...]) -> Picture:
        return Picture(self.values[box], self.variances[box], self.known[box], self.psf)


def in_common(first: Picture, other: Picture, shift: Array) -> tuple[Any, Any] | None:
    """The box of each that shows what the other does, to the nearest sample; if there is any."""
    whole = np.rint(shift).astype(int)
    low, high = whole.clip(0), np.minimum(whole + other.known.shape, first.known.shape)
    if (high <= low).any():
        return None
    return box_between(low, high), box_between(low - whole, high - whole)


def matching_kernels(first: Picture, other: Picture, shift: Array) -> tuple[Array, Array]:
    """One for each, after which the `first` looks like the `other`: mainly the PSF of the other."""
    line = gaussian(_ALIASING, ndim=1)
    kernels = []
    for one in other, first:
        kernel = np.pad(one.psf, len(line) // 2)
        for axis in range(kernel.ndim):
            kernel = scipy.ndimage.convolve1d(kernel, line, axis)
        kernels.append(kernel)
    return interpolated(kernels[0], (1,) * len(shift), shift), kernels[1]


def blurred(values: Array, kernel: Array, boundary: str = "reflect") -> Array:
    blur = Convolution(kernel.astype(values.dtype), values.shape, boundary)
    return blur.apply(np.ascontiguousarray(values))


def registered(first: Picture, other: Picture, given: Relation, unknown: list[str]) -> Relation:
    """What is `given`, with its `unknown` parts estimated.

    Each frame is blurred by the other's PSF, which leaves two pictures that differ only by those.
    """
    ndim, shift = first.known.ndim, given.shift
    if "shift" in unknown:
        kernels = matching_kernels(first, other, np.zeros(ndim))
        matched = (blurred(one.values, k) for one, k in zip((first, other), kernels, strict=True))
        shift = _whole_shift(list(matched), [first.known, other.known])
    boxes = in_common(first, other, shift)
    assert boxes is not None
    first, other, whole = first.cut(boxes[0]), other.cut(boxes[1]), np.rint(shift)
    part = busiest(first.values, (_LARGEST[ndim],) * ndim)
    found = _refined(first.cut(part), other.cut(part), shift - whole, unknown)
    return found._replace(shift=whole + found.shift)


def _whole_shift(pictures: list[Array], known: list[Array]) -> Array:
    """The peak of the correlation of their detail, over the lags at which they overlap enough."""

    def correlated(a: Array, b: Array) -> Array:
        return scipy.signal.correlate(a, b, method="fft")

    details = []
    for values, used in zip(pictures, known, strict=True):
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
    return np.array(np.unravel_index(scores.argmax(), scores.shape)) - known[1].shape + 1.0


def _refined(first: Picture, other: Picture, shift: Array, unknown: list[str]) -> Relation:
    """By Gauss and Newton."""
    ndim, kernels = len(shift), matching_kernels(first, other, 0 * shift)
    target, used = blurred(other.values.astype(float), kernels[1]), first.known & other.known
    # Only where the blur draws little on gaps, or on what lies past the edges.
    for one, kernel in zip((first, other), map(abs, kernels), strict=True):
        used &= blurred(1.0 * one.known, kernel, "zero") > 0.97 * kernel.sum()
    if used.sum() < 4**ndim:
        used = first.known & other.known
    if not used.any():
        raise DataError("it has no samples in common with the first observation")
    is_free = np.repeat([name in unknown for name in RELATIVE], [ndim, 1, 1])
    exposure, background = 1.0, 0.0
    for done in range(_STEPS):
        model = blurred(first.values.astype(float), interpolated(kernels[0], (1,) * ndim, shift))
        if not done:
            exposure, background = _first_levels(model[used], target[used], unknown)
        model, light = exposure * model, target - background
        residuals = (light - model)[used]
        # The mean of the two has noise that is independent of their difference.
        mean = (light + model) / 2
        slopes = [np.gradient(mean, axis=a) if mean.shape[a] > 1 else 0 * mean for a in range(ndim)]
        scale = float(np.std(mean[used])) or 1.0
        columns = np.array([column[used] for column in (*slopes, mean, 0 * mean + scale)])[is_free]
        # Noise grows with the light, and a defect that one has alone must not count.
        height = scipy.ndimage.maximum_filter(np.minimum(light, model), 5)[used]
        spread = (1.5 * np.median(abs(residuals))) ** 2 + (0.02 * (height - height.min())) ** 2
        weights = 1 / (spread + residuals**2 / 9 * bool(done) + (1e-9 * scale) ** 2)
        step, weighted = np.zeros(ndim + 2), columns * weights
        step[is_free] = np.linalg.lstsq(weighted @ columns.T, weighted @ residuals)[0]
        shift = shift + step[:ndim].clip(-1, 1)
        exposure *= 1 + float(step[-2].clip(-0.5, 1))
        background += float(step[-1]) * scale
        if done and abs(step).max() < _SETTLED:
            break
    return Relation(shift, exposure, background)


def _first_levels(first: Array, other: Array, unknown: list[str]) -> tuple[float, float]:
    """The exposure and the background, by plain least squares."""
    means = (first.mean(), other.mean()) if "background" in unknown else (0.0, 0.0)
    first, other = first - means[0], other - means[1]
    exposure = (
        float(first @ other) / (float(first @ first) or 1.0) if "exposure" in unknown else 1.0
    )
    if not exposure > 0:
        raise DataError("its light does not rise with the first observation's; give its exposure")
    return exposure, float(means[1] - exposure * means[0])
