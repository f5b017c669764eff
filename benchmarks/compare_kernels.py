"""Convolution and the stencil, beside the fastest peer for each case.

Kernels are random, so not separable. Every call allocates its result, and must agree with ours.
"""

import cv2
import numpy as np
import scipy.ndimage
import scipy.signal
from timing import best_time, dimensions, duration, summary

import lensolve as ls

CONVOLUTIONS = [
    *[((100_000,), taps) for taps in (5, 17, 129)],
    *[((512, 512), taps) for taps in (3, 7, 15, 31, 63)],
    *[((1201, 1603), taps) for taps in (5, 11, 45)],
    *[((48, 100, 100), taps) for taps in (3, 7, 15)],
]
STENCILS = [(1_000_000,), (1024, 1024), (64, 128, 128)]


def peers(x, weights):
    yield "scipy.signal.fftconvolve", lambda: scipy.signal.fftconvolve(x, weights, "same")
    yield "scipy.signal.oaconvolve", lambda: scipy.signal.oaconvolve(x, weights, "same")
    if weights.size < 400:
        yield "scipy.ndimage", lambda: scipy.ndimage.convolve(x, weights, mode="constant")
    if x.ndim == 1:
        yield "numpy.convolve", lambda: np.convolve(x, weights, "same")
    if x.ndim < 3:
        image, flipped = np.atleast_2d(x, np.flip(weights).copy())
        yield "OpenCV", lambda: cv2.filter2D(image, -1, flipped, borderType=cv2.BORDER_CONSTANT)


def cases(dtype, rng):
    for shape, taps in CONVOLUTIONS:
        weights = rng.random((taps,) * len(shape)).astype(dtype)
        A = ls.Convolution(weights, shape)
        yield f"{dimensions(weights.shape)} kernel ({A.method})", A, weights
    for shape in STENCILS:
        impulse = np.pad(np.ones((1,) * len(shape), dtype), 1)
        weights = ls.Laplacian(impulse.shape, dtype=dtype).apply(impulse)
        yield "stencil", ls.Laplacian(shape, dtype=dtype), weights


def row(name, A, weights, x):
    ours, times = best_time(lambda: A.apply(x)), {}
    for peer, call in peers(x, weights):
        np.testing.assert_allclose(call().reshape(x.shape), A.apply(x), 1e-3, 1e-5)
        times[peer] = best_time(call, 0.1)
    fastest = min(times, key=times.get)
    ratio = times[fastest] / ours
    cells = [dimensions(x.shape), name, x.dtype, duration(ours), fastest, duration(times[fastest])]
    return [*cells, f"{ratio:.1f}×"], ratio


def table(quick):
    cv2.setNumThreads(1)
    rng, ratios = np.random.default_rng(0), []
    yield "Grid", "Work", "Type", "lensolve", "Fastest peer", "Its time", "Ratio"
    for dtype in (np.float32,) if quick else (np.float32, np.float64):
        for name, A, weights in cases(dtype, rng):
            cells, ratio = row(name, A, weights, rng.random(A.domain_shape).astype(dtype))
            ratios.append(ratio)
            yield cells
    yield summary("Speed-up", ratios)
