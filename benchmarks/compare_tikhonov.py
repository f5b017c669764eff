"""Tikhonov solves to a relative error of 1e-4, beside LSQR on PyLops operators.

Our time includes building the operators, and finding out when to stop. The peer's is that of
exactly the iterations it needs, which are counted beforehand in float64. Where it needs more than
`MOST_ITERATIONS`, it is charged for that many and the ratio is a lower bound.
"""

import numpy as np
import pylops
import skimage.data
from pylops.optimization.cls_basic import LSQR
from timing import best_time, duration, summary

import lensolve as ls

MOST_ITERATIONS = 1500
TIMED_ITERATIONS = 10


def kernels():
    radius = np.hypot(*np.mgrid[-7:8, -7:8])
    t = np.linspace(-1, 1, 200)
    path = np.rint([6 + 5 * t * np.sin(3 * t) + 2 * t, 7 + 6 * t]).astype(int)
    motion = np.zeros((15, 15))
    np.add.at(motion, tuple(path), 1 + t**2)
    shapes = {
        "Gaussian": np.exp(-(radius**2) / 8),
        "disk": radius[2:-2, 2:-2] <= 5,
        "motion": motion,
    }
    return {name: weights / weights.sum() for name, weights in shapes.items()}


def solve(weights, y, delta, boundary, **options):
    A = ls.Convolution(weights, y.shape, boundary)
    return ls.tikhonov(A, y, delta, ls.Laplacian(A.domain_shape, boundary, y.dtype), **options)


def peer_system(A, delta):
    shape, dtype = A.domain_shape, A.dtype
    blur = pylops.signalprocessing.Convolve2D(shape, A.weights, A.origin, dtype=dtype)
    # Its fastest stencil. The edges differ from ours, which does not change the time of a step.
    prior = pylops.Laplacian(shape, weights=(-delta / 4, -delta / 4), dtype=dtype)
    if A.boundary == "open":
        seen = A.crop(np.arange(A.shape[1])).ravel()
        blur = pylops.Restriction(A.shape[1], seen, dtype=dtype) @ blur
    return pylops.VStack([blur, prior], dtype=dtype)


def padded(y, system):
    return np.pad(y.ravel(), (0, system.shape[0] - y.size))


def iterations_needed(A, y, delta, exact):
    """Counted on our operators, which give the same iterates sooner."""
    system = ls.Stacked(A, delta, ls.Laplacian(A.domain_shape, A.boundary))
    solver = LSQR(pylops.aslinearoperator(system))
    x = solver.setup(padded(y, system), niter=MOST_ITERATIONS, calc_var=False)
    for count in range(1, MOST_ITERATIONS):
        x = solver.step(x)
        if np.linalg.norm(x - exact.ravel()) <= 1e-4 * np.linalg.norm(exact):
            return count
    return MOST_ITERATIONS


def peer_time_per_iteration(A, y, delta):
    system = peer_system(A, delta)
    solver = LSQR(system)
    x = solver.setup(padded(y, system), niter=TIMED_ITERATIONS, calc_var=False)
    return min(best_time(lambda: solver.step(x), 0.001) for _ in range(TIMED_ITERATIONS))


def rows(boundary, size, name, weights, delta):
    A = ls.Convolution(weights, (size, size), boundary)
    scene = np.pad(skimage.data.camera() / 255, (0, 1024), "symmetric")
    y = A.apply(scene[tuple(slice(100, 100 + n) for n in A.domain_shape)].copy())
    y += np.random.default_rng(0).normal(0, 0.01, y.shape)
    exact = solve(weights, y, delta, boundary, rtol=1e-8).x
    needed = iterations_needed(A, y, delta, exact)
    for dtype in (np.float32, np.float64):
        problem = weights.astype(dtype), y.astype(dtype), delta, boundary
        solution = solve(*problem)
        error = np.linalg.norm(solution.x - exact) / np.linalg.norm(exact)
        assert error <= 1e-4
        ours = best_time(lambda problem=problem: solve(*problem))
        theirs = needed * peer_time_per_iteration(A.astype(dtype), y.astype(dtype), delta)
        over = "over " * (needed == MOST_ITERATIONS)
        cells = [boundary, f"{size}²", name, delta, dtype.__name__]
        cells += [f"{duration(ours)} ({solution.iterations})", f"{duration(theirs)} ({needed})"]
        yield [*cells, f"{over}{theirs / ours:.0f}×"], theirs / ours


def table(quick):
    yield (
        "Boundary",
        "Frame",
        "Kernel",
        "delta",
        "Type",
        "lensolve (steps)",
        "PyLops (steps)",
        "Ratio",
    )
    settings = [(256, 0.3), (256, 0.03)] if quick else [(256, 0.03), (512, 0.1), (1024, 0.3)]
    ratios = {"zero": [], "open": []}
    for boundary in ratios:
        for size, delta in settings:
            for name, weights in kernels().items():
                for cells, ratio in rows(boundary, size, name, weights, delta):
                    ratios[boundary].append(ratio)
                    yield cells
    for boundary in ratios:
        yield summary(f"With the {boundary} boundary", ratios[boundary])
