"""What is lost on photographs by estimating the PSF, and what that costs in time.

Two faults were found and mended on these photographs: streaks that the search missed, and trails
fitted to texture. No other constant was chosen on them.
"""

import time
import warnings

import numpy as np
from scenes import photograph
from scipy import fft, ndimage, optimize, signal

import lensolve as ls

PHOTOGRAPHS = "astronaut", "coins", "rocket", "brick", "gravel", "immunohistochemistry"
SIDE, MARGIN, BORDER, SIGMAS = 256, 20, 15, (0.005, 0.02)


def shake(rng):
    """A wandering path of 12 to 26 pixels, at an uneven speed."""
    wander = ndimage.gaussian_filter1d(rng.normal(size=(3, 3000)), 250, axis=1)
    wander /= wander.std()
    path = np.cumsum(wander[:2] * np.exp(0.5 * wander[2]), axis=1)
    path *= rng.uniform(12, 26) / np.ptp(path, axis=1).max()
    dwell = np.histogram2d(*path - path.mean(axis=1, keepdims=True), [np.arange(-82, 83) / 4] * 2)[
        0
    ]
    dwell = ndimage.gaussian_filter(dwell, 1.6).reshape(41, 4, 41, 4).sum(axis=(1, 3))
    return dwell / dwell.sum()


def near_gaussian(rng):
    sigma = rng.uniform(1.2, 3)
    return ls.psf.gaussian(sigma), ls.psf.near(ls.psf.gaussian(sigma * rng.choice([0.87, 1.13])))


#: Each gives the true PSF, and what `deconvolve` is told of it.
BLURS = {
    "Disk": lambda rng: (ls.psf.disk(rng.uniform(2, 8)), ls.psf.disk(None)),
    "Straight motion": lambda rng: (
        ls.psf.motion(rng.uniform(7, 25), rng.uniform(0, 180)),
        ls.psf.motion(None, None),
    ),
    "Gaussian": lambda rng: (ls.psf.gaussian(rng.uniform(1.2, 3)), ls.psf.gaussian(None)),
    "`near` a Gaussian 13% off": near_gaussian,
    "Blind, camera shake": lambda rng: (shake(rng), None),
    "Blind, no blur": lambda rng: (np.ones((1, 1)), None),
}


def decibels(estimate, truth, align):
    """Of the error inside a border, at the best shift if the result may `align`."""
    spectrum = fft.fft2(np.pad(estimate, BORDER, "reflect"))
    inner = np.s_[BORDER:-BORDER, BORDER:-BORDER]

    def error(shift):
        moved = fft.ifft2(ndimage.fourier_shift(spectrum, shift)).real
        return np.mean((moved[inner] - truth)[inner] ** 2)

    if not align:
        return -10 * np.log10(error((0, 0)))
    match = signal.correlate(*map(ndimage.laplace, (estimate, truth[inner])), "valid")
    start = BORDER - np.array(np.unravel_index(match.argmax(), match.shape))
    return -10 * np.log10(optimize.minimize(error, start, method="Powell", tol=0.02).fun)


def timed(data, psf):
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        return ls.deconvolve(data, psf), time.process_time() - start


def table(quick):
    yield "Blur", "Mean loss, dB", "Median", "Worst", "Coverage", "Time, in bare calls"
    rng = np.random.default_rng(2027)
    scenes = [
        photograph(name, rng, SIDE + 2 * MARGIN) for name in PHOTOGRAPHS[: 2 if quick else None]
    ]
    frame = np.s_[MARGIN:-MARGIN, MARGIN:-MARGIN]
    for name, draw in BLURS.items():
        runs = []
        for scene, sigma in ((scene, sigma) for scene in scenes for sigma in SIGMAS):
            (true, told), truth = draw(rng), scene[frame]
            mean = signal.fftconvolve(scene, true, "same")[frame]
            data = rng.normal(mean, sigma).astype(np.float32)
            (known, bare), (found, spent) = timed(data, true), timed(data, told)
            scores = [decibels(one.estimate, truth, told is None) for one in (known, found)]
            low, high = found.interval(0.95)
            covered = np.mean((low <= truth) & (truth <= high))
            runs.append((scores[0] - scores[1], covered, spent, bare))
        losses, covered, spent, bare = np.transpose(runs)
        figures = (f"{loss:.2f}" for loss in (losses.mean(), np.median(losses), losses.max()))
        yield name, *figures, f"{covered.mean():.0%}", f"{spent.sum() / bare.sum():.1f}"
