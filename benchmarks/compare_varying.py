"""A PSF that widens by half across the frame: the operator beside PyLops', and the whole call."""

import os
import warnings
from itertools import product

import numpy as np
from pylops import signalprocessing
from scenes import galaxy
from scipy import spatial
from timing import best_time, dimensions, duration

import lensolve as ls

os.environ["NUMBA_NUM_THREADS"] = "1"
#: The shape of the frame, the PSFs along each axis, and the least deviation of one.
CASES = (
    ((4096,), 9, 4.0),
    ((256, 256), 5, 1.5),
    ((1024, 1024), 5, 1.5),
    ((1024, 1024), 3, 4.0),
    ((48, 96, 96), 3, 1.2),
)


def kernel(sigma, taps, ndim):
    """Moffat's profile, which is no outer product."""
    squares = sum(np.ix_(*[(np.arange(taps) - taps // 2) ** 2.0] * ndim))
    values = (1 + squares / (6 * sigma**2)) ** -4
    return values / values.sum()


def operators(shape, count, sigma):
    lines = [np.arange(count) * ((n - 1) // (count - 1)) for n in shape]
    positions, taps = np.array([*product(*lines)]), 2 * int(6 * sigma) + 1
    widths = sigma * (1 + np.mean(positions / shape, axis=1) / 2)
    kernels = np.float32([kernel(width, taps, len(shape)) for width in widths])
    peer = getattr(signalprocessing, f"NonStationaryConvolve{len(shape)}D")
    options = {"engine": "numba"} if shape[1:] else {}
    bank = kernels.reshape((count,) * len(shape) + kernels.shape[1:])
    return ls.VaryingConvolution(kernels, positions, shape), peer(
        shape, bank, *lines, dtype="float32", **options
    )


def whole_call(A, rng):
    """The largest error in the flux of a bright star, and the time over a constant PSF's."""
    shape, scene = A.range_shape, np.full(A.range_shape, 100.0)
    if len(shape) == 2:
        scene += 1000 * (light := galaxy(rng, shape[0], 0.3)) / light.max()
    places = rng.integers(8, np.subtract(shape, 8), (40, len(shape)))
    places = places[spatial.KDTree(places).query(places, 2)[0][:, 1] > 12]
    scene[*places.T] += 1e6
    psf = ls.psf.varying(A.weights, A.interpolation.positions)
    data, plain = (np.float32(rng.poisson((B @ scene).clip(0))) for B in (A, A.typical))
    with warnings.catch_warnings(action="ignore"):
        found = ls.deconvolve(data, psf, boundary="open").sources
        cost = best_time(lambda: ls.deconvolve(data, psf))
        cost /= best_time(lambda: ls.deconvolve(plain, A.typical.weights))
    rows = spatial.KDTree(found["position"]).query(places)[1]
    return f"{abs(found['flux'][rows] / 1e6 - 1).max():.1%}", f"{cost:.1f}"


def table(quick):
    yield (
        "Frame",
        "PSFs",
        "Of shape",
        "PyLops",
        "lensolve",
        "Ratio",
        "Difference",
        "Worst flux",
        "Call, over a constant PSF's",
    )
    rng = np.random.default_rng(17)
    for shape, count, sigma in CASES[: 2 if quick else None]:
        A, peer = operators(shape, count, sigma)
        x = rng.random(A.shape[1], np.float32)
        difference = abs(A @ x - peer @ x).max()
        slow, fast = (best_time(lambda B=B, x=x: B.rmatvec(B.matvec(x))) for B in (peer, A))
        times = duration(slow), duration(fast), f"{slow / fast:.0f}×", f"{difference:.0e}"
        yield (
            dimensions(shape),
            len(A.weights),
            dimensions(A.weights.shape[1:]),
            *times,
            *whole_call(A, rng),
        )
