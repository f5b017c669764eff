"""Four dithered, undersampled exposures on a grid twice as fine, against simpler uses of them."""

import warnings

import numpy as np
from scenes import galaxy, photograph
from scipy import ndimage
from timing import best_time

import lensolve as ls

SIDE, MARGIN, SIGMA = 128, 16, 0.35  # of the data, of the scene, and in the data's samples
SHIFTS = (0, 0), (0, 0.5), (0.5, 0), (0.5, 0.5)
PHOTOGRAPHS = "astronaut", "coins", "rocket", "brick", "gravel", "immunohistochemistry"
PSF = ls.psf.gaussian(2 * SIGMA)


def exposures(scene, rng):
    blurred = ndimage.convolve(scene, PSF)
    for shift in SHIFTS:
        rows, columns = (slice(MARGIN + int(2 * s), int(2 * s) - MARGIN) for s in shift)
        mean = blurred[rows, columns].reshape(SIDE, 2, SIDE, 2).sum(axis=(1, 3))
        counts = rng.poisson(mean).astype(np.float32)
        yield ls.Observation(counts, ls.psf.oversampled(PSF, 2), shift=shift)


def shifted_sum(observations):
    """Each pixel is dropped on the four fine samples that it covers. Its PSF comes with it."""
    drops = (np.kron(one.data, np.ones((2, 2), np.float32)) for one in observations)
    moved = [
        ndimage.shift(d, 2 * np.array(s), order=0, mode="nearest")
        for d, s in zip(drops, SHIFTS, strict=True)
    ]
    return sum(moved) / 16, ndimage.convolve(np.pad(PSF, 1), np.outer([1, 2, 1], [1, 2, 1]) / 16)


def decibels(estimate, truth):
    return -10 * np.log10(np.mean((estimate - truth)[4:-4, 4:-4] ** 2))


def run(scene, rng):
    observations, truth = list(exposures(scene, rng)), scene[MARGIN:-MARGIN, MARGIN:-MARGIN]
    joint = ls.deconvolve(observations, oversample=2)
    singles = [
        ls.deconvolve(observations[0].data, observations[0].psf, oversample=k) for k in (1, 2)
    ]
    rivals = [
        ndimage.zoom(singles[0].estimate / 4, 2, grid_mode=True, mode="reflect"),
        singles[1].estimate,
    ]
    rivals.append(ls.deconvolve(*shifted_sum(observations)).estimate)
    gains = [decibels(joint.estimate, truth) - decibels(rival, truth) for rival in rivals]
    low, high = joint.interval(0.95)
    bare = rng.poisson(ndimage.convolve(truth, PSF)).astype(np.float32)
    cost = best_time(lambda: ls.deconvolve(observations, oversample=2))
    return (
        *gains,
        np.mean((low <= truth) & (truth <= high)),
        cost / best_time(lambda: ls.deconvolve(bare, PSF)),
    )


def table(quick):
    yield (
        "Peak count",
        "Over one, on its own grid",
        "Over one, on the finer grid",
        "Over the shifted sum",
        "Coverage",
        "Time, in bare calls",
    )
    rng, side = np.random.default_rng(17), 2 * SIDE + 2 * MARGIN
    scenes = [photograph(name, rng, side) for name in PHOTOGRAPHS] + [galaxy(rng, side, 0.3)]
    for peak in 300, 3000, 30_000:
        with warnings.catch_warnings(action="ignore"):
            runs = np.array(
                [run(peak / 4 * s / s.max(), rng) for s in scenes[: 1 if quick else None]]
            )
        gains = (f"{column.mean():+.1f} ({column.min():+.1f})" for column in runs.T[:3])
        yield peak, *gains, f"{runs[:, 3].mean():.0%}", f"{runs[:, 4].mean():.1f}"
