"""Stars between samples on a galaxy, beside photutils' PSF photometry.

photutils is given the true positions to start from, each pixel's error, and blends in groups. Its
background is a median in a ring, or the true galaxy, which no real user has. Errors are relative,
over the stars that stand ten deviations clear of the sky. In a crowd, one that is not found
counts as 100%. The galaxy has a bulge, or else a cusp into which its arms wind.
"""

import warnings

import numpy as np
from astropy.table import QTable
from photutils.background import LocalBackground
from photutils.psf import ImagePSF, PSFPhotometry, SourceGrouper
from scenes import kernel, with_points
from scipy import ndimage, spatial

import lensolve as ls

SIDE, MARGIN = 240, 26
WINGS = 15  # more samples, so that the brightest star fades into the sky within its array
FRAME = (slice(MARGIN, -MARGIN),) * 2


def field(rng, count, blur, core):
    """The galaxy, and its stars: on a jittered lattice if they are few, otherwise anywhere."""
    y, x = np.indices((SIDE + 2 * MARGIN,) * 2) - rng.uniform(124, 164, (2, 1, 1))
    radius = np.hypot(x, rng.uniform(1, 1.6) * y)
    arms = np.cos(2 * np.arctan2(y, x) - 4 * np.log(radius + 6)) * radius**2 / (radius**2 + core**2)
    galaxy = 50 + 400 * np.exp(-np.hypot(radius, core) / 40) * (1 + 0.3 * arms)
    if count == 49:
        positions = (np.indices((7, 7)).reshape(2, -1).T + 0.5) * SIDE / 7
        positions += rng.uniform(-5, 5, positions.shape)
        fluxes = rng.permutation(np.geomspace(2e3, 2e6, count))
    else:
        positions = rng.uniform(3, SIDE - 4, (count, 2))
        fluxes = 2e3 * rng.uniform(1e-3**0.6, 1, count) ** (-1 / 0.6)
    means = (
        with_points(galaxy, blur, positions + MARGIN, k * fluxes, WINGS)[1][FRAME] for k in (0, 1)
    )
    return galaxy[FRAME], positions, fluxes, *means


def photutils_fluxes(data, psf, positions, background):
    ring = LocalBackground(10, 16) if background is None else None
    fit = PSFPhotometry(
        ImagePSF(psf), 13, grouper=SourceGrouper(7), aperture_radius=4, local_bkg_estimator=ring,
        xy_bounds=2,
    )  # fmt: skip
    errors = np.sqrt(ndimage.uniform_filter(data, 3).clip(1))
    start = QTable({"y": positions[:, 0], "x": positions[:, 1]})
    with warnings.catch_warnings(action="ignore"):
        found = fit(data if ring else data - background, error=errors, init_params=start)
    return np.array(found["flux_fit"])


def run(seed, count, blur, stretch, core):
    rng = np.random.default_rng(seed)
    galaxy, positions, fluxes, smooth, mean = field(rng, count, blur, core)
    alone, psf = rng.poisson(smooth).astype(float), kernel(blur, 2, stretch, more=WINGS)
    data = alone + rng.poisson((mean - smooth).clip(0))
    result = ls.deconvolve(data, psf)
    table = result.sources
    distance, nearest = spatial.KDTree(table["position"]).query(positions)
    mutual = spatial.KDTree(positions).query(table["position"])[1][nearest] == np.arange(count)
    found = mutual & (distance < 2)
    ours = np.where(found, table["flux"][nearest], 0)
    theirs = (photutils_fluxes(data, psf, positions, sky) for sky in (None, smooth))
    errors = np.array([ours, *theirs]) / fluxes - 1
    covered = abs(ours - fluxes) < 1.96 * table["flux_std"][nearest]
    sky = smooth[*np.rint(positions).astype(int).T]
    clear = fluxes * np.linalg.norm(psf) > 10 * sky**0.5
    scenes = result.extended, ls.deconvolve(alone, psf).estimate
    squares = [np.mean((scene - galaxy) ** 2) for scene in scenes]
    return errors[:, clear], found[clear], covered[clear & found], len(table) - found.sum(), squares


def table(quick):
    yield (
        "Field", "Found", "False", "Bias", "Coverage", "Galaxy's error",
        "Scatter", "photutils", "with the true galaxy",
    )  # fmt: skip
    for name, count, blur, stretch, core, seeds in (
        ("49 stars, Gaussian PSF", 49, "gaussian", 1, 10, 8),
        ("49 stars, Moffat PSF", 49, "moffat", 1, 10, 8),
        ("The same, PSF 4% too wide", 49, "moffat", 1.04, 10, 4),
        ("The same, PSF 4% too narrow", 49, "moffat", 0.96, 10, 4),
        ("The same, right PSF, one star by a cusp", 49, "moffat", 1, 0, 8),
        ("400 stars", 400, "moffat", 1, 10, 2),
    ):
        runs = [
            run(100 + seed, count, blur, stretch, core) for seed in range(1 if quick else seeds)
        ]
        *columns, false, squares = zip(*runs, strict=True)
        errors, found, covered = (np.concatenate(column, axis=-1) for column in columns)
        # Blends give outliers, so among them the scatter is the width that holds 68% of the errors.
        crowded = count > 49
        scatter = (
            np.quantile(abs(errors), 0.68, axis=1) if crowded else errors[:, found].std(axis=1)
        )
        bias = (np.median if crowded else np.mean)(errors[0, found])
        with_stars, without = np.mean(squares, axis=0) ** 0.5
        yield (
            name, f"{found.mean():.1%}", sum(false), f"{bias:+.2%}", f"{covered.mean():.1%}",
            f"{with_stars / without:.2f}×", *(f"{value:.2%}" for value in scatter),
        )  # fmt: skip
