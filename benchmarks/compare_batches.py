"""Batches through `deconvolve`, checks and set-up included, beside loops over the peers.

The banded Cholesky factor is made beforehand and solves all records in one call. L-BFGS-B and
LSQR are charged for exactly the iterations that they need to reach our accuracy.
"""

import time

import numpy as np
import scipy.linalg
import scipy.ndimage
import scipy.optimize
import skimage.data
from compare_tikhonov import iterations_needed, kernels, peer_time_per_iteration
from timing import best_time, duration, summary

import lensolve as ls
from lensolve.noise import Gaussian, Poisson
from lensolve.priors import Smoothness

STENCIL = np.array([-0.5, 1, -0.5])
FRAMES = {"open": {64: 64, 128: 32, 256: 16}, "zero": {64: 1000, 128: 1000, 256: 32}}


def decays(count, size, taps):
    """The instrument's response, and blurred decays that peak near 1000."""
    irf = np.exp(-(np.linspace(-3, 3, taps) ** 2) / 2)
    irf /= irf.sum()
    t = np.arange(size) - size // 8
    lifetimes = np.random.default_rng(0).uniform(size / 16, size / 6, (count, 1))
    truth = 5 + 1000 * np.exp(-abs(t) / lifetimes) * (t >= 0)
    return irf, scipy.ndimage.convolve1d(truth, irf, mode="constant")


def error(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


def gaussian_records(count, size, taps):
    irf, mean = decays(count, size, taps)
    data = Gaussian(10.0).simulate(mean, 0)
    A, L = ls.Convolution(irf, size).tosparse(), ls.Laplacian(size).tosparse()
    normal = A.T @ A + L.T @ L / 4
    band = [np.pad(normal.diagonal(k), (0, k)) for k in range(taps)]
    factor = scipy.linalg.cholesky_banded(band, lower=True), True

    def peer():
        right = scipy.ndimage.correlate1d(data, irf, mode="constant").T
        return scipy.linalg.cho_solve_banded(factor, right, True, check_finite=False).T

    def ours():
        problem = {"noise": Gaussian(10.0), "prior": Smoothness(20.0), "bounds": None}
        return ls.deconvolve(data, irf, axes=1, boundary="zero", **problem).estimate

    assert error(ours(), peer()) < 1e-4
    return best_time(ours, 0.5) / count, best_time(peer, 0.5) / count


def lbfgsb(y, irf, scale, **options):
    def objective(x):
        mean = np.convolve(x, irf, "same") + 1e-12
        rough = np.convolve(x, STENCIL, "same") / scale
        slope = (
            np.correlate(1 - y / mean, irf, "same") + np.convolve(rough, STENCIL, "same") / scale
        )
        return mean.sum() - y @ np.log(mean) + rough @ rough / 2, slope

    bounds = scipy.optimize.Bounds(0, np.inf)
    return scipy.optimize.minimize(
        objective, y + 1, jac=True, method="L-BFGS-B", bounds=bounds, **options
    )


def poisson_records(count, size, taps, scale=20.0):
    irf, mean = decays(count, size, taps)
    data = Poisson().simulate(mean, 0)

    def ours():
        problem = {"noise": Poisson(), "prior": Smoothness(scale), "boundary": "zero"}
        return ls.deconvolve(data, irf, axes=1, **problem).estimate

    times = []
    for y, found in zip(data[:4], ours(), strict=False):
        path, tight = [], {"ftol": 0, "gtol": 0}
        exact = lbfgsb(y, irf, scale, callback=lambda x, p=path: p.append(x), options=tight).x
        assert error(found, exact) < 1e-3
        enough = tight | {"maxiter": 1 + np.argmax([error(x, exact) < 1e-3 for x in path])}
        times.append(best_time(lambda y=y, o=enough: lbfgsb(y, irf, scale, options=o), 0.05))
    return best_time(ours, 0.5) / count, np.mean(times)


def stack(boundary, size, weights, delta=0.1):
    count = FRAMES[boundary][size]
    A = ls.Convolution(weights, (size, size), boundary)
    scene, rng = skimage.data.camera() / 255, np.random.default_rng(0)
    corners = rng.integers(0, 512 - max(A.domain_shape), (count, 2))
    frames = [scene[i:, j:][tuple(map(slice, A.domain_shape))].copy() for i, j in corners]
    data = np.float32([A.apply(x) + rng.normal(0, 0.01, A.range_shape) for x in frames])
    problem = {"noise": Gaussian(0.01), "prior": Smoothness(0.01 / delta), "bounds": None}

    def ours():
        return ls.deconvolve(
            data, weights, axes=(1, 2), boundary=boundary, origin="center", **problem
        )

    start = time.process_time()
    found = ours().estimate[0]
    elapsed = time.process_time() - start
    y, L = data[0].astype(float), ls.Laplacian(A.domain_shape, boundary)
    exact = ls.tikhonov(A, y, delta, L, rtol=1e-8).x
    assert error(found, A.crop(exact)) < 1e-4
    step = peer_time_per_iteration(A.astype(np.float32), data[0], delta)
    return elapsed / count, step * iterations_needed(A, y, delta, exact)


def cases(quick):
    for size, taps in [(256, 15)] if quick else [(128, 9), (256, 15), (1024, 31)]:
        shape, count = f"{size} samples, {taps} taps", 2**22 // size
        yield "Gaussian records", shape, "banded Cholesky", gaussian_records(count, size, taps)
        yield "Poisson records", shape, "L-BFGS-B", poisson_records(count // 8, size, taps)
    for boundary in ("open", "zero"):
        for size in (64,) if quick else (64, 128, 256):
            for name, weights in kernels().items():
                times = stack(boundary, size, weights)
                yield (
                    f"Stacks, {boundary} boundary",
                    f"{FRAMES[boundary][size]} of {size}², {name}",
                    "PyLops LSQR",
                    times,
                )


def table(quick):
    yield "Work", "Frame", "Peer", "lensolve, a frame", "Peer, a frame", "Ratio"
    ratios = {}
    for work, frame, peer, (ours, theirs) in cases(quick):
        ratios.setdefault(work, []).append(theirs / ours)
        yield work, frame, peer, duration(ours), duration(theirs), f"{theirs / ours:.1f}×"
    for work in ratios:
        yield summary(work, ratios[work])
