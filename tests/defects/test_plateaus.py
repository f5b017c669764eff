import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import lensolve as ls
from lensolve.defects import filled_regions

CHANNELS = np.arange(1000)
PEAK = np.exp(-(((CHANNELS - 400) / 30) ** 2))
RESPONSE = ls.psf.gaussian([4.0])


def filled(data, psf):
    return filled_regions(1.0 * data, np.ones(data.shape, bool), np.zeros(data.shape, bool), psf)


def test_dead_channels_are_left_out():
    counts = np.random.default_rng(2).poisson(5 + 1000 * PEAK)
    counts[:60] = counts[-25:] = 0
    assert_array_equal(filled(counts, RESPONSE), (CHANNELS < 60) | (CHANNELS >= 975))


@pytest.mark.parametrize(
    "scene",
    [
        1000 * PEAK,
        5 * PEAK,
        0.3 + 50 * PEAK,
        500 * np.exp((100 - CHANNELS) / 90) * (CHANNELS > 100),
    ],
)
def test_true_zeros_are_kept(scene):
    rng, mean = np.random.default_rng(3), ndimage.convolve(scene, RESPONSE)
    for data in mean, *rng.poisson(mean, (20, mean.size)):
        assert not filled(data, RESPONSE).any()


@pytest.mark.parametrize("value", [0, -32768, 65535, 3e30])
@pytest.mark.parametrize("psf", [ls.psf.gaussian((1.6, 1.6)), ls.psf.disk(3), ls.psf.motion(9)])
def test_the_corners_of_a_rotated_frame_count_as_masked(value, psf):
    rng, (y, x) = np.random.default_rng(4), np.indices((80, 90))
    scene = 300 + 200 * np.sin(x / 5) * np.cos(y / 7)
    data, empty = rng.poisson(ndimage.convolve(scene, psf)).astype(float), abs(x - y - 5) > 55
    result = ls.deconvolve(np.where(empty, value, data), psf)
    assert_array_equal(result.rejected, empty)
    assert_allclose(result.estimate, ls.deconvolve(data, psf, mask=empty).estimate, rtol=1e-3)


@pytest.mark.parametrize("band", [np.s_[:, :7], np.s_[-2:], np.s_[:, 30:33], np.s_[20:29]])
def test_a_band_across_the_frame_is_found_either_way(band):
    data = np.random.default_rng(9).poisson(200, (50, 70))
    data[band] = 0
    assert_array_equal(filled(data, ls.psf.gaussian((1.5, 1.5))), data == 0)


def test_an_empty_border_round_a_subtracted_sky():
    noise = np.pad(np.random.default_rng(5).normal(size=(60, 60)), 10)
    assert_array_equal(filled(noise, ls.psf.gaussian((2.0, 2.0))), noise == 0)


@pytest.mark.parametrize(
    "psf", [ls.psf.gaussian((1.0, 1.0)), ls.psf.disk(3), ls.psf.motion(13, 45)]
)
@pytest.mark.parametrize("level", [3, 50, 1e4])
def test_shapes_on_a_black_ground_keep_it(psf, level):
    y, x = np.indices((90, 90))
    scene = level * ((abs(x - y) < 12) | (np.hypot(x - 70, y - 20) < 8))
    assert not filled(np.random.default_rng(6).poisson(ndimage.convolve(scene, psf)), psf).any()


def test_a_star_that_saturated_before_the_flat_field_keeps_its_flux():
    rng, psf, scene = (
        np.random.default_rng(7),
        ls.psf.moffat(4.0, shape=(41, 41)),
        np.zeros((80, 80)),
    )
    scene[45, 33] = 3e7
    flat = rng.normal(1, 0.007, scene.shape)
    data = np.minimum(rng.poisson((ndimage.convolve(scene, psf) + 150) * flat), 50_000) / flat
    result = ls.deconvolve(data, psf)
    assert result.record()["data"]["saturated"] > 50
    assert result.sources["flux"][0] == pytest.approx(3e7, rel=0.1)


def test_a_rounded_plateau_is_not_saturation():
    disc = 180.0 * (np.hypot(*np.ogrid[-45:45, -45:45]) < 25)
    psf = ls.psf.gaussian((1.7, 1.7))
    result = ls.deconvolve(ndimage.convolve(disc, psf).round().astype(np.uint8), psf)
    assert result.record()["data"]["saturation"] is None
    assert result.estimate[35:55, 35:55].mean() == pytest.approx(180, abs=0.5)


@pytest.mark.parametrize(
    "keywords",
    [{}, {"pool": True}, {"noise": ls.noise.Poisson(), "prior": ls.priors.Smoothness(9.0)}],
)
def test_every_path_for_records_reports_dead_channels(keywords):
    counts = np.random.default_rng(8).poisson(30 + 1000 * PEAK, (6, 1000))
    counts[2, :40] = 0
    assert_array_equal(ls.deconvolve(counts, RESPONSE, axes=1, **keywords).rejected, counts == 0)


@pytest.mark.filterwarnings("ignore::lensolve.FitWarning")
@pytest.mark.parametrize("ndim", [1, 2])
def test_slightly_saturated_points_keep_their_flux(ndim):
    rng, psf = np.random.default_rng(5), ls.psf.moffat(4.5, shape=(41,) * ndim)
    scene, fluxes = np.zeros((700,) if ndim == 1 else (90, 90)), np.array([4e6, 2.5e6]) / psf.max()
    scene[(25,) * ndim], scene[(60,) * ndim] = fluxes
    flat = rng.normal(1, 0.003, scene.shape)
    data = np.minimum(rng.poisson((ndimage.convolve(scene, psf) + 3000) * flat), 1e6) / flat
    assert_allclose(ls.deconvolve(data, psf).sources["flux"][:2], fluxes, rtol=0.02)
