"""Data that a detector or a pipeline has changed, under default settings."""

import io
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy import ndimage, signal

import lensolve as ls

PSF = ls.psf.gaussian((1.8, 1.8))
TENT = np.outer([1, 2, 1], [1, 2, 1]) / 16


def islands(seed, shape=(150, 140)):
    """Sharp-edged and textured, from 0 to about 1."""
    rng = np.random.default_rng(seed)
    field, texture = (ndimage.gaussian_filter(rng.normal(size=shape), s) for s in (7, 2))
    return (field > 0.3 * field.std()) * (0.8 + 0.1 * texture / texture.std())


def gain(result, data, truth):
    return 10 * np.log10(np.sum((data - truth) ** 2) / np.sum((result.estimate - truth) ** 2))


def coverage(result, truth):
    low, high = result.interval(0.95)
    return np.mean((low <= truth) & (truth <= high))


@pytest.mark.parametrize("seed", range(3))
def test_interpolated_noise_has_its_spectrum(seed):
    truth, rng = 50 + 300 * islands(seed), np.random.default_rng(seed)
    data = ndimage.convolve(rng.normal(ndimage.convolve(truth, PSF), 8), TENT)
    result = ls.deconvolve(data, signal.convolve(PSF, TENT))
    # Along an axis the tent passes cos(pi f) ** 4 of the power.
    f = np.array([0.15, 0.25])
    spectrum = np.mean(result.noise.moments(truth)[1] ** 2) * result.noise.colour.power(f)
    assert_allclose(spectrum, 64 * np.cos(np.pi * f) ** 4, rtol=0.5)
    assert gain(result, data, truth) > 1.5
    assert coverage(result, truth) > 0.9
    assert "correlated" in result.summary()


@pytest.mark.parametrize("psf", [PSF, ls.psf.moffat(3.0), ls.psf.disk(3), ls.psf.motion(9, 30)])
@pytest.mark.parametrize("sigma", [0.3, 30])
def test_white_noise_has_no_colour_and_no_warning(psf, sigma):
    data = np.random.default_rng(1).normal(ndimage.convolve(200 + 300 * islands(4), psf), sigma)
    with warnings.catch_warnings(action="error"):
        result = ls.deconvolve(data, psf)
    assert result.noise.colour is None
    assert not result.rejected.any()


@pytest.mark.parametrize("psf", [PSF, ls.psf.disk(3), ls.psf.motion(9, 30)])
@pytest.mark.parametrize("period", [6, 9, 17])
def test_a_periodic_texture_is_not_noise(psf, period):
    y, x = np.indices((150, 140))
    truth = 60 + 90 * ((x + 0.3 * y) % period < 2) + 70 * (y % (2 * period) < 2)
    data = np.random.default_rng(2).normal(ndimage.convolve(1.0 * truth, psf), 1)
    assert ls.noise.estimate(None, data, psf=psf).colour is None


@pytest.mark.parametrize("quality", [60, 90])
def test_a_jpeg_gains(quality):
    truth, file = 30 + 180 * islands(5), io.BytesIO()
    picture = np.random.default_rng(5).normal(ndimage.convolve(truth, PSF), 1.5)
    Image.fromarray(picture.round().astype(np.uint8)).save(file, "JPEG", quality=quality)
    data = np.asarray(Image.open(file))
    assert gain(ls.deconvolve(data, PSF), data, truth) > 2


@pytest.mark.parametrize(("ndim", "least"), [(1, 40), (2, 25)])
def test_data_without_noise_come_back_nearly_exact(ndim, least):
    truth, psf = np.pad(np.ones((41,) * ndim), 30), np.ones((7,) * ndim) / 7**ndim
    data = signal.fftconvolve(truth, psf, "same")
    assert gain(ls.deconvolve(data, psf), data, truth) > least


@pytest.mark.parametrize("core", [60, 20_000])
@pytest.mark.parametrize("seed", range(3))
def test_a_subtracted_sky_adds_no_light(core, seed):
    radius = np.hypot(*np.ogrid[-60:60, -60:60])
    mean = ndimage.convolve(core * np.exp(-radius / 2), PSF)
    data = np.random.default_rng(seed).poisson(mean + 900) - 900.0
    value, std = ls.deconvolve(data, PSF).sum(sky := radius > 25)
    assert abs(value - data[sky].sum()) < std


def test_clipped_and_rounded_noise_adds_no_light():
    truth = 40 * islands(6) * (np.arange(140) < 50)
    data = np.random.default_rng(6).normal(ndimage.convolve(truth, PSF), 6).round().clip(0)
    assert data.sum() > 1.15 * truth.sum()
    assert ls.deconvolve(data, PSF).estimate.sum() == pytest.approx(truth.sum(), rel=0.04)


@pytest.mark.parametrize("bias", [0, 400])
@pytest.mark.parametrize("level", [1, 5])
def test_an_electron_multiplier_loses_no_light(level, bias):
    rng = np.random.default_rng(7)
    photons = rng.poisson(level * ndimage.convolve(0.2 + islands(7), PSF))
    data = 30 * rng.gamma(photons) + rng.normal(0, 5, photons.shape)
    result = ls.deconvolve(data + bias, PSF)
    assert (result.estimate - bias).sum() == pytest.approx(data.sum(), rel=0.02 if bias else 0.015)
    assert not result.rejected.any()


def test_a_scene_seen_through_a_sieve_gains():
    truth, rng = 100 + 300 * islands(8), np.random.default_rng(8)
    data = rng.poisson(ndimage.convolve(truth, PSF))
    result = ls.deconvolve(data, PSF, mask=rng.random(data.shape) < 0.75)
    assert gain(result, data, truth) > 1


def test_a_fading_recording_keeps_one_kind_of_law():
    mean = ndimage.convolve(islands(9, (48, 48)), PSF) * np.geomspace(200, 10, 12)[:, None, None]
    data = ls.noise.PoissonGaussian(5).simulate(mean + 30, 9)
    alone = {type(ls.noise.estimate(None, frame, psf=PSF)) for frame in data}
    assert len(alone) > 1
    assert isinstance(ls.deconvolve(data, PSF, axes=(1, 2)).noise, ls.noise.NoiseLaw)


def test_what_cannot_be_fitted_is_doubted():
    truth = 100 + 3000 * islands(10)
    mean = ndimage.convolve(truth, PSF)
    mean[70:, 60:] += 600 * (np.hypot(*np.ogrid[-20:60, -20:60]) < 12)  # a sharp reflection
    data, near = np.random.default_rng(10).poisson(mean), np.s_[75:105, 65:95]
    with pytest.warns(ls.FitWarning):
        doubting = ls.deconvolve(data, PSF)
    with pytest.warns(ls.FitWarning):
        trusting = ls.deconvolve(data, PSF, noise=ls.noise.Poisson())
    assert "more cautious" in doubting.summary()
    errors = [np.std((result.estimate - truth)[near]) for result in (doubting, trusting)]
    assert errors[0] < 0.9 * errors[1]
    assert doubting.std[near].mean() > doubting.std[:40, :40].mean()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_quasi_likelihood_has_a_linear_score(dtype):
    law, rng = ls.noise.QuasiPoisson(1.5, gain=0.5, offset=7), np.random.default_rng(11)
    mean = rng.uniform(0.1, 40, 500).astype(dtype)
    data = (mean + 7 + rng.normal(0, 12, 500)).astype(dtype)
    value, gradient = law.misfit(data, mean)
    variance = mean / 0.5 + (1.5 / 0.5) ** 2
    assert_allclose(gradient, (mean + 7 - data) / variance, rtol=1e-4, atol=1e-6)
    rise = law.misfit(data, mean * dtype(1.01))[0] - law.misfit(data, mean * dtype(0.99))[0]
    assert rise == pytest.approx(0.02 * gradient @ mean, rel=0.02)
    assert np.isfinite(value)


@pytest.mark.filterwarnings("ignore::lensolve.FitWarning")
@pytest.mark.parametrize("width", [1.9, 2.0])
def test_stars_that_dwarf_the_noise_are_still_listed(width):
    rng, (y, x) = np.random.default_rng(0), np.indices((160, 160))
    places, fluxes = rng.uniform(10, 150, (20, 2)), np.geomspace(1e8, 1e5, 20)
    stars = [np.exp(-((y - a) ** 2 + (x - b) ** 2) / 8) / (8 * np.pi) for a, b in places]
    data = rng.normal(30 + np.tensordot(fluxes, stars, 1), 6)
    found = ls.deconvolve(data, ls.psf.gaussian((width, width))).sources
    np.testing.assert_allclose(found["flux"][:3], fluxes[:3], rtol=0.03)
