import numpy as np
import pytest
from scipy import fft, ndimage

import lensolve as ls
from lensolve import psf


@pytest.mark.parametrize("fwhm", [2.2, 3.2, 5])
def test_stars_on_a_galaxy(fwhm, star_field, misplaced):
    field = star_field(fwhm)
    found = psf.from_sources(field.data)
    assert misplaced(found, field.psf) < 0.01
    assert found.max() == pytest.approx(field.psf.max(), rel=0.03)
    assert found.min() >= 0
    assert found.sum() == pytest.approx(1)


def test_defects_saturation_and_galaxies_are_left_out(star_field, misplaced):
    field, rng = star_field(seed=1), np.random.default_rng(0)
    data = field.data.copy()
    for row, column in rng.integers(10, 200, (8, 2)):
        data[row : row + 21, column : column + 21] += 2e5 * psf.gaussian(2.2, 21)
    for row, column in rng.integers(0, 220, (120, 2)):
        data[row, column : column + rng.integers(1, 4)] += 10 ** rng.uniform(3, 4.5)
    data[:, 60:63] = np.nan
    found = psf.from_sources(1e-12 * (data.clip(None, 3e4) - 500), shape=25)
    assert found.shape == (25, 25)
    assert misplaced(found, field.psf) < 0.01


@pytest.mark.parametrize("seed", [2, 7])  # with these, the typical star stands in a hollow
def test_uneven_ground_takes_no_light_from_the_wings(seed):
    true, rng = psf.moffat(3.0, 4.0, shape=25), np.random.default_rng(seed)
    ground, stars = ndimage.gaussian_filter(rng.normal(size=(128, 128)), 4), np.zeros((128, 128))
    stars[10::20, 10::20] = rng.uniform(3e4, 1e5, (6, 6))
    mean = 900 + 100 * ground / ground.std() + ndimage.convolve(stars, true)
    assert psf.from_sources(rng.poisson(mean)).max() == pytest.approx(true.max(), rel=0.05)


def test_narrow_lines(misplaced):
    rng, channel = np.random.default_rng(0), np.arange(3000)[:, None]

    def line(offsets):
        return np.exp(-((offsets / 2.5) ** 2) / 2) + 0.05 / (1 + (offsets / 5) ** 4)

    mean = line(channel - rng.uniform(0, 3000, 25)) @ 10 ** rng.uniform(3, 4.5, 25)
    data = rng.poisson(mean + 100 + 50 * np.sin(channel[:, 0] / 200))
    assert misplaced(psf.from_sources(data), line(np.arange(-20, 21)), 10) < 0.01


def test_beads_lose_their_size_and_a_drifting_background(misplaced):
    shape, sigmas, rng = (32, 96, 96), np.array([2.0, 1.3, 1.3]), np.random.default_rng(0)
    waves = np.ix_(fft.fftfreq(32), fft.fftfreq(96), fft.rfftfreq(96))
    inside = np.argwhere(np.linalg.norm(np.indices((21,) * 3) - 10, axis=0) <= 10) / 10 - 1
    places = rng.uniform((14, 8, 8), (18, 88, 88), (8, 3))
    points = (places[:, None] + inside[::7] * (0.8, 1.25, 1.25)).reshape(-1, 3)
    phases = [
        np.exp(-2j * np.pi * np.outer(x, f.ravel())) for x, f in zip(points.T, waves, strict=True)
    ]
    blur = np.exp(-2 * np.pi**2 * sum((f * s) ** 2 for f, s in zip(waves, sigmas, strict=True)))
    beads = fft.irfftn(np.einsum("pi,pj,pk->ijk", *phases, optimize=True) * blur, shape)
    drift = 100 + 10 * np.exp(-np.arange(32) / 10)[:, None, None]
    data, true = rng.poisson(2e4 * beads / beads.max() + drift), psf.gaussian(sigmas)
    found = psf.from_sources(data, (1.6, 2.5, 2.5), shape=(21, 25, 25))
    assert misplaced(found, true) < 0.025 < 0.1 < misplaced(psf.from_sources(data, shape=21), true)
    assert found.max() == pytest.approx(true.max(), rel=0.03)
    with pytest.raises(ls.DataError, match="smaller beads"):
        psf.from_sources(data, 9, shape=15)


@pytest.mark.parametrize(
    ("data", "keywords", "message"),
    [
        (np.random.default_rng(0).poisson(50, (60, 60)), {}, "no star or bead"),
        (np.zeros((60, 60)), {}, "no star or bead"),
        (np.pad([[9.0]], 20), {}, "no star or bead"),
        (np.ones((60, 60, 3)), {}, "each channel"),
        (np.ones((60, 60)), {"diameter": -1}, "diameter"),
    ],
)
def test_mistakes_are_named(data, keywords, message):
    with pytest.raises(ValueError, match=message):
        psf.from_sources(data, **keywords)


def test_neighbours_in_a_stack_leave_no_light_in_the_wings():
    rng, grid = np.random.default_rng(0), np.indices((24, 72, 72))
    places = [(12, 14, 14), (11.5, 14, 54), (12, 54.3, 14), (12.4, 54, 54), (12, 34, 34)]
    spots = (
        np.exp(-(((grid.T - place) / (2, 1.3, 1.3)) ** 2).sum(axis=-1).T / 2) for place in places
    )
    found = psf.from_sources(rng.poisson(100 + 4000 * sum(spots)))
    assert found[*(slice(n // 2 - 7, n // 2 + 8) for n in found.shape)].sum() > 0.98


def test_sparse_counts_and_scattered_gaps(misplaced):
    rng, (y, x) = np.random.default_rng(0), np.indices((160, 160))
    spots = (np.exp(-((y - a) ** 2 + (x - b) ** 2) / 4.5) for a, b in rng.uniform(0, 160, (40, 2)))
    data, gaps = rng.poisson(0.05 + 30 * sum(spots)), rng.random((160, 160)) < 0.08
    found = psf.from_sources(data, mask=gaps)
    assert found.max() == pytest.approx(psf.gaussian(1.5).max(), rel=0.08)
    assert misplaced(found, psf.gaussian(1.5)) < 0.08
