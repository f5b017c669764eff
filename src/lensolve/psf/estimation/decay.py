"""What the rise of a decay says of the instrument's response: its shape, and its shift in time."""

from dataclasses import replace

import numpy as np
import scipy

from ..._typing import Array
from ..centring import centred_in
from ..shapes import offsets
from .parametric import Estimate, Parametric, fitted, resampled
from .sample import Sample

_LIFETIMES = 16  # in the mixture, from half the response's width to twice the record
_TOLERANCE = 0.01  # relative, of that mixture
_POOR = 2.5  # a mean squared residual
_LOPSIDED = 3.0  # the time that a decay takes to fall to half, over that to rise from it
_NUDGE = 0.05  # samples


def fit_to_decay(model: Parametric, sample: Sample, onsets: list[int]) -> Estimate | None:
    """None unless the data are a floor plus exponentials that all start at once.

    A shift cannot be told from a later start. So the decay is taken to start at the first of the
    `onsets` that is near its rise, or else at the nearest sample.
    """
    values, measured = sample.sound.values.astype(float), sample.sound.measured
    if not (rise := _rise(values, measured)):
        return None
    middle, width = rise
    start = model.of_width(np.array([width]))
    first = model.psf(start)
    # Half the response's light has come by the middle of the rise.
    onset = round(middle - (np.argmax(first.cumsum() >= 0.5) - len(first) // 2))
    root = 1 / np.hypot(sample.deviations, _TOLERANCE * values)[measured]
    delays, farthest = np.flatnonzero(measured) - onset, 3 * width + 3
    lifetimes = np.geomspace(max(width / 2, 1), 2 * len(values), _LIFETIMES)[:, None]
    room = len(first) + 2 * int(farthest) + 8  # for half of any response that is tried
    span = max(delays[-1], 0) + room
    size = scipy.fft.next_fast_len(span + 2 * room + max(-delays[0], 0), True)
    decays = scipy.fft.rfft(np.exp(-np.arange(span) / lifetimes), size)

    def residuals(x: Array) -> Array:
        psf = _shifted(model.psf(model.clipped(x[:-1])), float(x[-1].clip(-farthest, farthest)))
        psf = centred_in(psf, (min(len(psf), 2 * room - 1),))
        curves: Array = scipy.fft.irfft(decays * scipy.fft.rfft(psf, size), size)
        curves = curves[:, delays + len(psf) // 2]
        columns = np.vstack([curves * root, root, -root, values[measured] * root]).T
        triangle: Array = np.linalg.qr(columns, mode="r")
        amounts = scipy.optimize.nnls(triangle[:, :-1], triangle[:, -1], maxiter=1000)[0]
        return np.append(
            columns @ np.append(amounts, -1), (x[:-1] - model.centre) / model.deviations
        )

    def jacobian(x: Array) -> Array:
        here, steps = residuals(x), np.diag([0.005] * len(start) + [_NUDGE])
        return np.transpose([(residuals(x + step) - here) / step.sum() for step in steps])

    x, covariance, cost = fitted(residuals, np.append(start, 0), jacobian, steps=12)
    if cost > _POOR * len(root):
        return None
    near = [time for time in onsets if abs(onset + x[-1] - time) < 2 * width + 3]
    shift = float(onset + x[-1] - (near[0] if near else round(onset + x[-1])))
    found = Estimate.of(model, model.clipped(x[:-1]), covariance[:-1, :-1], "the rise of a decay")
    if model.kind != "near":  # a shape stays centred
        return found
    doubt, psf = float(covariance[-1, -1]) ** 0.5, _shifted(found.psf, shift)
    errors = [*(_shifted(error, shift) for error in found.errors), doubt * np.gradient(psf)]
    psf = psf.clip(0) if found.psf.min() >= 0 else psf
    return replace(
        found,
        psf=psf / psf.sum(),
        errors=errors,
        parameters=found.parameters | {"shift": (shift, doubt)},
    )


def _rise(values: Array, measured: Array) -> tuple[float, float] | None:
    """When the data are half way up to their peak, and about the response's full width."""
    places = np.flatnonzero(measured)
    if len(places) < 32:
        return None
    smooth = scipy.ndimage.uniform_filter1d(values[places], 3)
    peak = int(smooth.argmax())
    heights = smooth - smooth.min()
    heights /= heights[peak] or 1
    low, half, high = (float(places[np.argmax(heights > level)]) for level in (0.12, 0.5, 0.88))
    fallen = places[len(places) - 1 - np.argmax(heights[::-1] > 0.25)]
    if fallen - places[peak] < _LOPSIDED * max(high - half, 1) or heights[: peak + 1].min() > 0.7:
        return None
    fall = scipy.ndimage.uniform_filter1d(heights[peak:], max(len(places) // 50, 1))
    if (fall - np.minimum.accumulate(fall)).max() > 0.15:  # it rises again
        return None
    return half, max(high - low, 1.5)


def _shifted(psf: Array, shift: float) -> Array:
    return resampled(psf, offsets(2 * (len(psf) // 2 + int(abs(shift)) + 1) + 1) - shift, 0)
