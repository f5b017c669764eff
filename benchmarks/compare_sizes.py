"""The bare call from small to large, on one thread and on two, by the wall clock.

scikit-image's Richardson-Lucy is given the same threads for its FFTs, and is charged for 50 steps
at the measured time of a few.
"""

import time
from functools import partial

import numpy as np
import scipy.fft
from compare_bare import observed
from scenes import cells, kernel, spectrum
from skimage.restoration import richardson_lucy
from timing import best_time, dimensions, duration

import lensolve as ls

CASES = [
    ((100,), np.float64, None),
    ((100_003,), np.float64, None),
    ((127, 131), np.float32, None),
    ((255, 257), np.float32, 255),
    ((1021, 1531), np.float32, None),
    ((1021, 1531), np.float64, None),
    ((4096, 4096), np.float32, None),
    ((41, 253, 255), np.float32, None),
    ((128, 512, 512), np.float32, None),
]


def observation(shape, dtype, taps):
    """Cells, or spectral lines, mirrored until they fill the frame and the blur's reach."""
    rng, ndim = np.random.default_rng(3), len(shape)
    psf = kernel("moffat", ndim) if taps is None else ls.psf.moffat(5.0, shape=(taps,) * ndim)
    tile = spectrum(rng, 512, 2.0) if ndim == 1 else cells(rng, 480, 1.5, ndim)
    wanted = np.add(shape, psf.shape) - 1
    scene = np.pad(
        tile.astype(np.float32), [(0, n) for n in (wanted - tile.shape).clip(0)], "reflect"
    )
    return observed(scene[tuple(map(slice, wanted))], psf, 300, dtype)


def table(quick):
    yield "Size", "PSF", "Type", "Threads", "lensolve", "scikit-image", "Speed-up"
    for shape, dtype, taps in CASES[:4] if quick else CASES:
        data, psf = observation(shape, dtype, taps)
        steps = 50 if data.size < 1e6 else 4
        for workers in (1, 2) if data.size > 1e6 else (1,):
            ours = best_time(
                partial(ls.deconvolve, data, psf, workers=workers), 1, time.perf_counter
            )
            with scipy.fft.set_workers(workers):
                peer = partial(richardson_lucy, data, psf, steps, clip=False)
                theirs = best_time(peer, 1, time.perf_counter) * 50 / steps
            size = dimensions(shape), dimensions(psf.shape), data.dtype, workers
            yield *size, duration(ours), duration(theirs), f"{theirs / ours:.2g}×"
