from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage, signal


def seeing(rows, columns, fwhm):
    """Moffat's profile with beta 3, which sums to about one."""
    steepness = 4 * (2 ** (1 / 3) - 1) / fwhm**2
    return (1 + steepness * (rows**2 + columns**2)) ** -3 * 2 * steepness / np.pi


@pytest.fixture(scope="session")
def star_field():
    """Eighty stars between samples on a galaxy, with their PSF."""

    def make(fwhm=3.2, seed=0, size=224):
        rng, (y, x) = np.random.default_rng(seed), np.indices((size, size))
        mean = 80 + 1500 * np.exp(-np.hypot(y - 100, (x - 120) / 1.5) / 25)
        places, fluxes = rng.uniform(4, size - 5, (80, 2)), 10 ** rng.uniform(3.5, 6, 80)
        for (row, column), flux in zip(places, fluxes, strict=True):
            mean += flux * seeing(y - row, x - column, fwhm)
        psf = seeing(*np.indices((41, 41)) - 20, fwhm)
        data = rng.poisson(mean).astype(np.float32)
        return SimpleNamespace(data=data, psf=psf / psf.sum(), places=places, fluxes=fluxes)

    return make


@pytest.fixture(scope="session")
def misplaced():
    """The share of the light in the core that two centred PSFs put in different samples."""

    def share(first, second, reach=5):
        cores = [
            p[*(slice(n // 2 - reach, n // 2 + reach + 1) for n in p.shape)]
            for p in (first, second)
        ]
        return abs(cores[0] / cores[0].sum() - cores[1] / cores[1].sum()).sum()

    return share


@pytest.fixture(scope="session")
def leaves():
    """Discs of all sizes that hide each other, which have a photograph's edges and spectrum."""

    def observe(psf, sigma=0.005, seed=0, size=192):
        rng, side = np.random.default_rng(seed), 2 * (size + 48)
        scene, (y, x) = np.full((side, side), 0.5), np.ogrid[:side, :side]
        for radius in np.sort(6 / rng.uniform(0.004, 1, 900) ** 0.5)[::-1]:
            row, column = rng.uniform(0, side, 2)
            scene[(y - row) ** 2 + (x - column) ** 2 < radius**2] = rng.uniform(0.1, 0.9)
        scene = ndimage.gaussian_filter(scene, 0.9)[::2, ::2]
        mean = signal.fftconvolve(scene, psf, "same")[24:-24, 24:-24]
        return mean + rng.normal(0, sigma, mean.shape), scene[24:-24, 24:-24]

    return observe
