"""A solve under each named law, and with samples masked, over the plain Poisson solve.

Each law is given data of its own making, at about the same signal-to-noise ratio.
"""

from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter
from timing import best_time, duration

import lensolve as ls

CASES = {
    "Poisson": (ls.noise.Poisson(), 0),
    "Poisson, 10% masked": (ls.noise.Poisson(), 0.1),
    "Gaussian": (ls.noise.Gaussian(15), 0),
    "High count": (ls.noise.HighCount(), 0),
    "Poisson plus Gaussian": (ls.noise.PoissonGaussian(3), 0),
    "Log-normal": (ls.noise.LogNormal(0.07), 0),
}


def table(quick):
    side, rng, psf = 192 if quick else 512, np.random.default_rng(0), ls.psf.gaussian(2.0)
    field = gaussian_filter(rng.normal(size=(side, side)), 4)
    mean = gaussian_filter(30 + 400 * (field > 0), 2.0)
    yield "Law", "float32", "Over Poisson", "float64", "Over Poisson"
    plain = None
    for name, (law, masked) in CASES.items():
        data = np.where(rng.random(mean.shape) < masked, np.nan, law.simulate(mean, rng))
        solve = partial(ls.deconvolve, psf=psf, noise=law, prior=ls.priors.Smoothness(10))
        times = [best_time(partial(solve, data.astype(t)), 0.5) for t in (np.float32, np.float64)]
        plain = plain or times
        pairs = zip(times, plain, strict=True)
        yield name, *(cell for t, base in pairs for cell in (duration(t), f"{t / base:.1f}×"))
    yield f"Each solve is of {side}² samples, non-negative, with the open boundary."
