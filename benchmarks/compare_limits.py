"""The kernels beside the limits of the machine, and the cost of a call."""

import time

import numpy as np
from threadpoolctl import threadpool_limits
from timing import best_time, dimensions

import lensolve as ls


def multiply_add_rate(dtype, rng):
    x, matrix = rng.random((2, 1024, 1024)).astype(dtype)
    A = ls.Convolution(matrix[:15, :15], x.shape, method="direct")
    out = np.empty_like(x)
    ours = 2 * 15**2 * x.size / best_time(lambda: A.apply(x, out)) / 1e9
    peak = 2 * 1024**3 / best_time(lambda: np.matmul(x, matrix, out=out)) / 1e9
    return f"{ours:.0f} GFLOP/s, {ours / peak:.0%}"


def stencil_over_copy(shape, dtype, rng):
    x, out = rng.random((2, *shape)).astype(dtype)
    L = ls.Laplacian(shape, dtype=dtype)
    return f"{best_time(lambda: L.apply(x, out)) / best_time(lambda: np.copyto(out, x)):.2f}×"


def second_thread(taps, dtype, rng):
    x, out = rng.random((2, 2048, 2048)).astype(dtype)
    weights = rng.random((taps, taps)).astype(dtype)

    def elapsed(workers):
        A = ls.Convolution(weights, x.shape, workers=workers)
        return best_time(lambda: A.apply(x, out), 0.5, time.perf_counter)

    with threadpool_limits(2):
        return f"{elapsed(1) / elapsed(2):.2f}×"


def tiny_call(dtype, rng):
    x, weights = rng.random(100).astype(dtype), rng.random(5).astype(dtype)
    A = ls.Convolution(weights, x.shape)
    return f"{best_time(lambda: A @ x) / best_time(lambda: np.convolve(x, weights, 'same')):.2f}×"


def table(quick):
    rng = np.random.default_rng(0)

    def row(name, measure, *arguments):
        return name, *(measure(*arguments, dtype, rng) for dtype in (np.float32, np.float64))

    yield "Measure", "float32", "float64"
    yield row("Direct 15×15 kernel, and its share of BLAS matrix product speed", multiply_add_rate)
    for shape in [(4_000_000,), (2048, 2048), (128, 256, 256)]:
        yield row(f"Stencil on {dimensions(shape)}, time over a copy's", stencil_over_copy, shape)
    yield row("`A @ x` on 100 samples, time over `numpy.convolve`'s", tiny_call)
    for taps in () if quick else (11, 63):
        yield row(f"Speed-up from a second thread, {taps}×{taps} on 2048²", second_thread, taps)
