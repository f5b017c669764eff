"""Non-negative Poisson MAP to a relative error of 1e-3, beside SciPy's L-BFGS-B.

Both have the zero boundary and the same smoothness prior. Our time is that of the whole call. The
peer starts from the data, and is stopped as soon as it is within 1e-3 of a tightly converged
solution. L-BFGS-B works in float64, but its convolutions are in the precision of the data.
"""

import time

import numpy as np
from scenes import SCENES, kernel
from scipy import ndimage, optimize, signal
from timing import best_time, duration, summary

import lensolve as ls

STENCIL = np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]]) / 4


def peer_time(counts, psf, scale, exact):
    def objective(x):
        x = x.reshape(counts.shape).astype(counts.dtype)
        mean = np.maximum(signal.fftconvolve(x, psf, "same"), 1e-6).astype(float)
        bends = ndimage.convolve(x.astype(float), STENCIL / scale, mode="constant")
        slopes = (1 - counts / mean).astype(counts.dtype)
        gradient = ndimage.convolve(bends, STENCIL / scale, mode="constant")
        gradient += signal.fftconvolve(slopes, psf[::-1, ::-1], "same")
        return np.sum(mean - counts * np.log(mean) + bends**2 / 2), gradient.ravel()

    def stop_when_there(intermediate_result):
        if np.linalg.norm(intermediate_result.x - exact.ravel()) < 1e-3 * np.linalg.norm(exact):
            raise StopIteration

    start = time.process_time()
    found = optimize.minimize(
        objective,
        ndimage.gaussian_filter(counts, 1).ravel() + 0.1,
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(0, np.inf),
        callback=stop_when_there,
        options={"ftol": 0, "gtol": 0, "maxiter": 500},
    )
    return time.process_time() - start, found.nit


def table(quick):
    yield "Scene", "Side", "Blur", "Peak", "Precision", "lensolve", "L-BFGS-B", "Ratio", "Error"
    rng, ratios = np.random.default_rng(0), []
    runs = [("astronaut", 256, "gaussian", 300), ("cell", 256, "disk", 30)]
    runs += [("spiral", 256, "moffat", 3000), ("star field", 256, "gaussian", 300)]
    runs += [] if quick else [("gravel", 464, "motion", 300), ("deep field", 512, "moffat", 300)]
    for scene, side, blur, peak in runs:
        psf = kernel(blur, 2)
        mean = signal.fftconvolve(SCENES["report"][scene](rng, side), psf, "same").clip(0)
        counts = rng.poisson(mean * peak / mean.max()).astype(float)
        options = {"noise": ls.noise.Poisson(), "boundary": "zero"}
        exact = ls.deconvolve(counts, psf, prior=ls.priors.Smoothness(), rtol=1e-5, **options)
        for dtype in (np.float32, np.float64):
            y, weights = counts.astype(dtype), psf.astype(dtype)

            def solve(y=y, weights=weights, prior=exact.prior, options=options):
                return ls.deconvolve(y, weights, prior=prior, **options).estimate

            error = np.linalg.norm(solve() - exact.estimate) / np.linalg.norm(exact.estimate)
            ours, (theirs, steps) = (
                best_time(solve, 0.5),
                peer_time(y, weights, exact.prior.scale, exact.estimate),
            )
            ratios.append(theirs / ours)
            peer = f"{duration(theirs)} ({steps} steps)"
            yield (
                scene,
                side,
                blur,
                peak,
                dtype.__name__,
                duration(ours),
                peer,
                f"{ratios[-1]:.0f}×",
                f"{error:.0e}",
            )
    yield summary("Poisson MAP", ratios)
