"""Tiled solves beside whole ones, and how time grows with the data and falls with the workers."""

import time

import numpy as np
import scipy.signal
import skimage.data
from compare_batches import decays
from timing import best_time, duration

import lensolve as ls
from lensolve.noise import Poisson
from lensolve.priors import Smoothness

PSF = ls.psf.gaussian((1.5, 1.5))
PRIORS = {"Smoothness": Smoothness(), "Default": None}


def photograph(size):
    scene = np.pad(2.0 * skimage.data.camera() + 5, (0, size), "symmetric")
    blurred = scipy.signal.fftconvolve(scene[: size + 32, : size + 32], PSF, "valid")
    return np.float32(Poisson().simulate(blurred[:size, :size], 0))


def timed(call, *arguments, **keywords):
    start = time.process_time()
    result = call(*arguments, **keywords)
    return result, time.process_time() - start


def wall_time(*arguments, **keywords):
    return best_time(lambda: ls.deconvolve(*arguments, **keywords), 1, time.perf_counter)


def table(quick):
    yield "Image", "Prior", "Tiles", "Whole", "Tiled", "Ratio", "Largest difference, of the peak"
    size, memory = (768, "50MB") if quick else (2048, "100MB")
    image = photograph(size)
    ls.deconvolve(image[:200, :200], PSF)  # loads what the first solve needs
    for name, prior in PRIORS.items():
        whole, one = timed(ls.deconvolve, image, PSF, prior=prior, workers=1)
        tiled, many = timed(ls.deconvolve, image, PSF, prior=prior, workers=1, memory=memory)
        gap = abs(tiled.estimate - whole.estimate).max() / whole.estimate.max()
        times = duration(one), duration(many), f"{many / one:.2f}×"
        yield f"{size}²", name, len(tiled.solved.parts), *times, f"{gap:.2%}"

    irf, mean = decays(10_000 if quick else 50_000, 256, 15)
    counts = Poisson().simulate(mean, 0)
    problem = {"axes": 1, "noise": Poisson(), "prior": Smoothness(20.0)}
    one, two = (wall_time(counts, irf, workers=n, **problem) for n in (1, 2))
    tenth = wall_time(counts[::10], irf, workers=1, **problem)
    yield (
        f"On {len(counts):,} Poisson records two threads give {one / two:.2f}× one, and the time "
        f"is {one / tenth:.1f}× that for a tenth of them."
    )
