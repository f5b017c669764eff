"""What real detectors and pipelines do to a blurred scene.

Each function takes the mean counts and a generator, and returns a `Readout`.
"""

import io
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage


class Readout(NamedTuple):
    data: np.ndarray
    #: False where the detector saw nothing of the scene, so that no score is kept there.
    seen: Any = True
    #: The blur that the processing adds to the PSF.
    smoothing: Any = None


def counts(mean, rng):
    return rng.poisson(mean).astype(float)


def outer(line, ndim):
    return reduce(np.multiply.outer, [np.divide(line, np.sum(line))] * ndim)


def charge(mean, rng, count):
    """From ten deviations of the brightest part up to thirty times its level."""
    return np.rint(np.geomspace(10 * mean.max() ** 0.5, 30 * mean.max(), 99)[rng.choice(99, count)])


def clean(mean, rng):
    return Readout(counts(mean, rng))


def hot_pixels(mean, rng):
    data, places = counts(mean, rng), rng.choice(mean.size - 1, mean.size // 500 + 1, replace=False)
    places = np.append(places, places[::3] + 1)
    data.flat[places] += charge(mean, rng, len(places))
    return Readout(data)


def cosmic_rays(mean, rng):
    data = counts(mean, rng)
    for energy in charge(mean, rng, 5):
        direction = rng.normal(size=mean.ndim)
        steps = np.arange(rng.integers(1, 4) if mean.ndim == 1 else rng.integers(3, 16))[:, None]
        track = rng.uniform(0, mean.shape) + steps * direction / abs(direction).max()
        track = track.astype(int).clip(0, np.subtract(mean.shape, 1))
        data[*track.T] += np.rint(energy * rng.uniform(0.5, 1.5, len(track)))
    return Readout(data)


def bad_columns(mean, rng):
    data, (dead, hot) = counts(mean, rng), rng.choice(mean.shape[-1], 2, replace=False)
    data[..., dead] = 0
    data[..., hot] += charge(mean, rng, 1)[0]
    return Readout(data)


def fill_values(mean, rng):
    seen = np.ones(mean.shape, bool)
    for side in 1, 3, 8:
        corner = rng.integers(0, np.subtract(mean.shape, side))
        seen[*map(slice, corner, corner + side, strict=False)] = False
    return Readout(np.where(seen, counts(mean, rng), -9999), seen)


def empty_border(mean, rng):
    places = np.indices(mean.shape)
    across = places[-1] / mean.shape[-1] - (mean.ndim > 1) * 0.15 * places[0] / mean.shape[0]
    seen = (across > 0.04) & (across < rng.uniform(0.75, 0.9))
    return Readout(counts(mean, rng) * seen, seen)


def smeared_saturation(mean, rng):
    flat, full = rng.normal(1, 0.003, mean.shape), np.quantile(mean, 0.995).round()
    return Readout(np.minimum(counts(mean * flat, rng), full) / flat)


def heavy_mask(mean, rng):
    return Readout(np.where(rng.random(mean.shape) < 0.7, np.nan, counts(mean, rng)))


def interpolated(mean, rng):
    """Moved by half a sample and back."""
    kernel = outer([1, 2, 1], mean.ndim)
    return Readout(ndimage.convolve(counts(mean, rng), kernel), smoothing=kernel)


def drizzled(mean, rng):
    """Drops that are a little wider than a sample."""
    kernel = outer([1, 5, 1], mean.ndim)
    return Readout(ndimage.convolve(counts(mean, rng), kernel), smoothing=kernel)


def smoothed(mean, rng):
    """By a Savitzky-Golay filter, which leaves the signal nearly as it is, and is not declared."""
    return Readout(ndimage.convolve(counts(mean, rng), outer([-3, 12, 17, 12, -3], mean.ndim)))


def demosaiced(mean, rng):
    mosaic, known = np.zeros(mean.shape), (slice(None, None, 2),) * mean.ndim
    mosaic[known], kernel = counts(mean, rng)[known] * 2**mean.ndim, outer([1, 2, 1], mean.ndim)
    return Readout(ndimage.convolve(mosaic, kernel, mode="mirror").round(), smoothing=kernel)


def compressed(mean, rng):
    """As JPEG, plane by plane. The noise is that of a photograph, if the counts give more."""
    step, noise = mean.max() / 240, counts(mean, rng) - mean
    noise *= min(2 * step / noise.std(), 1)
    planes = ((mean + noise) / step).round().clip(0, 255).astype(np.uint8)
    planes = planes.reshape(-1, *np.atleast_2d(mean).shape[-2:])
    for plane in planes:
        Image.fromarray(plane).save(file := io.BytesIO(), "JPEG", quality=80)
        plane[...] = Image.open(file)
    return Readout(step * planes.reshape(mean.shape))


def noiseless(mean, rng):
    return Readout(mean)


def subtracted_sky(mean, rng):
    sky = mean.max().round()
    return Readout(counts(mean + sky, rng) - sky)


def clipped(mean, rng):
    return Readout(subtracted_sky(mean, rng).data.clip(0))


def electron_multiplying(mean, rng):
    """In photons, with the bias taken off, and read noise of a fifth of a photon."""
    return Readout(rng.gamma(counts(mean, rng)) + rng.normal(0, 0.2, mean.shape))


#: Each with the factor on the scene's counts, and whether the scene's own sky is taken off first.
DETECTORS = {
    "clean": (clean, 1, False),
    "hot pixels": (hot_pixels, 1, False),
    "cosmic rays": (cosmic_rays, 1, False),
    "bad columns": (bad_columns, 1, False),
    "fill values": (fill_values, 1, False),
    "empty border": (empty_border, 1, False),
    "smeared saturation": (smeared_saturation, 100, False),
    "70% masked": (heavy_mask, 1, False),
    "interpolated": (interpolated, 1, False),
    "drizzled": (drizzled, 1, False),
    "smoothed": (smoothed, 1, False),
    "demosaiced": (demosaiced, 1, False),
    "compressed": (compressed, 1, False),
    "no noise": (noiseless, 1, False),
    "subtracted sky": (subtracted_sky, 1, True),
    "clipped at zero": (clipped, 1, True),
    "faint counts": (clean, 0.01, False),
    "electron multiplying": (electron_multiplying, 0.1, False),
}
