"""The bare call, all tuning included, beside Richardson-Lucy with its default number of steps.

scikit-image takes 50 steps. The last columns give the cost of a `std` map.
"""

import time
from functools import partial

import numpy as np
from scenes import SCENES, cells, kernel, stars
from scipy import ndimage, signal
from skimage.restoration import richardson_lucy
from timing import best_time, dimensions, duration, summary

import lensolve as ls


def observed(scene, blur, peak, dtype):
    psf = kernel(blur, scene.ndim) if isinstance(blur, str) else blur
    mean = signal.fftconvolve(scene, psf, "valid").clip(0)
    counts = np.random.default_rng(0).poisson(mean * peak / mean.max())
    return counts.astype(dtype), psf.astype(dtype)


def inputs(quick):
    rng, report = np.random.default_rng(1), SCENES["report"]
    photograph = partial(report["astronaut"], rng, 470)
    yield "photograph", *observed(ndimage.zoom(photograph(), 532 / 470), "moffat", 300, np.float32)
    yield "cells", *observed(cells(rng, 621, 2.0), "gaussian", 100, np.float32)
    yield "star field", *observed(report["star field"](rng, 532), "moffat", 300, np.float32)
    yield "nuclei", *observed(cells(rng, 320, 1.0, 3), "gaussian", 100, np.float32)
    if not quick:
        mirrored = np.pad(photograph(), 287, "reflect")
        yield "photograph", *observed(mirrored, "disk", 1000, np.float32)
        yield "motion blur", *observed(mirrored[:532, :532], "motion", 3000, np.float32)
        sparse = stars(rng, 1044, 45, 0, 2e-3)
        yield "sparse stars", *observed(sparse, "gaussian", 3000, np.float32)
        yield "soft stars", *observed(stars(rng, 532, 16, 0.8, 3e-3), "moffat", 1000, np.float32)


def table(quick):
    yield "Scene", "Size", "lensolve", "scikit-image", "Speed-up", "`std`", "In solves"
    ratios = []
    for name, data, psf in inputs(quick):
        ours = best_time(partial(ls.deconvolve, data, psf), 1.5)
        theirs = best_time(partial(richardson_lucy, data, psf, clip=False), 1.5)
        result, start = ls.deconvolve(data, psf), time.process_time()
        assert result.std.shape == data.shape
        errors = time.process_time() - start
        size = f"{dimensions(data.shape)} {data.dtype}"
        times = duration(ours), duration(theirs), f"{theirs / ours:.1f}×"
        ratios.append(theirs / ours)
        yield name, size, *times, duration(errors), f"{errors / ours:.1f}"
    yield summary("The bare call", ratios)

    response = np.exp(-(((np.arange(81) - 40) / 6) ** 2) / 2)
    for channels in 4096, 40_960:
        age = np.arange(channels) / channels - 0.12
        decay = 5 + 1e4 * (age > 0) * np.exp(-27 * abs(age))
        counts = np.random.default_rng(2).poisson(
            ndimage.convolve(decay, response / response.sum())
        )
        solve = partial(ls.deconvolve, counts, response)
        alone, both = best_time(solve, 1.0), best_time(lambda solve=solve: solve().std, 1.0)
        yield f"A decay of {channels} channels: {duration(alone)}, or {duration(both)} with `std`."
