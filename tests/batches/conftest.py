import numpy as np
import pytest
from scipy import ndimage

import lensolve as ls


@pytest.fixture(scope="session")
def irf():
    t = np.arange(-5, 6)
    weights = np.exp(-(t**2) / 5) * (1 + 0.05 * t)
    return weights / weights.sum()


@pytest.fixture(scope="session")
def decays(irf):
    """Makes true decays and their blurred copies, which have a floor of 2% unless told."""

    def make(count, size=96, peak=500.0, floor=0.02):
        t = np.arange(size) - size // 5
        lifetimes = np.random.default_rng(count).uniform(8, 20, (count, 1))
        truth = peak * (np.where(t >= 0, np.exp(-abs(t) / lifetimes), 0) + floor)
        return truth, ndimage.convolve1d(truth, irf, mode="nearest")

    return make


@pytest.fixture(scope="session")
def psf():
    return ls.psf.gaussian((1.2, 1.5))


@pytest.fixture(scope="session")
def scene(psf):
    """Makes a true scene of clouds and stars, and its blurred copy."""

    def make(shape, seed=0):
        rng = np.random.default_rng(seed)
        clouds = ndimage.gaussian_filter(rng.standard_normal(shape), 4, mode="wrap")
        stars = ndimage.gaussian_filter((rng.random(shape) < 0.002) * 4000.0, 1, mode="wrap")
        truth = 60 * np.exp(0.6 * clouds / clouds.std()) + stars
        return truth, ndimage.convolve(truth, psf, mode="wrap")

    return make
