"""The PSF from eighty stars on a galaxy, against photutils' effective PSF."""

import warnings

import numpy as np
from astropy.nddata import NDData
from astropy.table import Table
from photutils.psf import EPSFBuilder, extract_stars
from scenes import galaxy
from scipy import signal
from timing import best_time, duration

import lensolve as ls

SIDE, CORE = 256, 5


def moffat(rows, columns, fwhm):
    steepness = 4 * (2 ** (1 / 3) - 1) / fwhm**2
    return (1 + steepness * (rows**2 + columns**2)) ** -3 * 2 * steepness / np.pi


def field(seed, fwhm, brightest):
    """Counts, the blurred galaxy in them, and the stars' places. They span 2.5 decades."""
    rng, grid = np.random.default_rng(seed), np.indices((SIDE, SIDE))
    psf = moffat(*np.indices((49, 49)) - 24, fwhm)
    sky = signal.fftconvolve(100 + 2000 * galaxy(rng, SIDE + 48, knots=5), psf, "valid")
    places, fluxes = rng.uniform(0, SIDE, (80, 2)), brightest / 10 ** rng.uniform(0, 2.5, 80)
    stars = sum(f * moffat(*(grid.T - at).T, fwhm) for at, f in zip(places, fluxes, strict=True))
    return rng.poisson(sky + stars).astype(np.float32), sky, places


def by_photutils(data, sky, places):
    """It is given the true galaxy, and the places of the stars that stand alone."""
    gaps = np.linalg.norm(places[:, None] - places, axis=2) + 99 * np.eye(len(places))
    alone = places[(gaps.min(axis=1) > 12) & (abs(places - SIDE / 2).max(axis=1) < SIDE / 2 - 12)]
    with warnings.catch_warnings(action="ignore"):
        stars = extract_stars(NDData(data - sky), Table(alone[:, ::-1], names="xy"), size=17)
        model, _ = EPSFBuilder(oversampling=2, maxiters=5, progress_bar=False)(stars)
    return model.evaluate(*(np.indices((17, 17)) - 8)[::-1], 1, 0, 0)


def misplaced(psf, fwhm):
    """The sum of the absolute differences in the central 11² samples, each scaled to sum to one."""
    core = psf[*(slice(n // 2 - CORE, n // 2 + CORE + 1) for n in psf.shape)]
    true = moffat(*np.indices(core.shape) - CORE, fwhm)
    return abs(core / core.sum() - true / true.sum()).sum()


def scores(data, sky, places, fwhm):
    """The error and the time of each method."""
    starts = [ls.psf.near(ls.psf.moffat(fwhm * factor, 3)) for factor in (1.13, 1 / 1.13)]
    wanted = [ls.psf.moffat(None, None), *starts, ls.psf.moffat(fwhm, 3)]
    calls = [lambda: by_photutils(data, sky, places), lambda: ls.psf.from_sources(data)]
    calls += [lambda psf=psf: ls.deconvolve(data, psf).psf for psf in wanted]
    return [(misplaced(call(), fwhm), best_time(call, 0.01)) for call in calls]


def table(quick):
    yield (
        "FWHM", "Brightest", "photutils", "`from_sources`", "Moffat family", "`near`, 13% wide",
        "13% narrow", "Times of the first two", "Family, in bare calls", "`near`",
    )  # fmt: skip
    for fwhm, brightest in [(3.0, 1e6)] + [(2.0, 1e6), (4.5, 1e6), (3.0, 1e5)] * (not quick):
        runs = [scores(*field(seed, fwhm, brightest), fwhm) for seed in range(101, 106)]
        errors, times = np.max(runs, axis=0)[:-1, 0], np.sum(runs, axis=0)[:, 1] / len(runs)
        costs = times[2] / times[-1], times[3:5].mean() / times[-1]
        yield (
            fwhm, f"{brightest:.0e}", *(f"{error:.2%}" for error in errors),
            ", ".join(map(duration, times[:2])), *(f"{cost:.1f}" for cost in costs),
        )  # fmt: skip
