"""The default prior, and what the bare call makes of scenes that no prior generated."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy import ndimage, signal

import lensolve as ls
import lensolve.deconvolution
from lensolve.operators import BOUNDARIES, as_operator
from lensolve.priors import Grid, Hierarchical
from lensolve.priors.hierarchical.baseline import Baseline

PSF = ls.psf.moffat(4.0, shape=(15, 15))


def scene(kind, side=110):
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.normal(size=(side, side)), 5)
    if kind == "clouds":
        return 150 * np.exp(0.5 * field / field.std())
    if kind == "blocks":
        return 40 + 300.0 * (field > 0)
    return 2 + (rng.random(field.shape) < 0.004) * 10 ** rng.uniform(2, 4, field.shape)


def observe(truth, psf=PSF):
    counts = np.random.default_rng(1).poisson(signal.convolve(truth, psf, "valid").clip(0))
    return counts.astype(np.float32), truth[tuple(slice(k // 2, -(k // 2)) for k in psf.shape)]


def error(estimate, truth):
    return np.sqrt(np.mean((estimate - truth) ** 2))


def best_richardson_lucy(counts, truth):
    padded = np.pad(counts, 15, "symmetric")
    A = ls.Convolution(PSF, padded.shape, "periodic")
    x, errors = np.full(padded.shape, padded.mean(), float), []
    for _ in range(300):
        x *= A.apply_adjoint(padded / A.apply(x))
        errors.append(error(x[15:-15, 15:-15], truth))
    return min(errors)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("shape", [(9,), (1, 6), (5, 4), (3, 4, 2)])
def test_the_penalty_agrees_with_its_matrix(shape, boundary, target):
    rng = np.random.default_rng(0)
    weight, x = rng.uniform(0.2, 3, shape), rng.normal(size=shape)
    penalty = Hierarchical((2, 1, 0.5, 0.7)).penalty(Grid(shape, boundary), weight)
    matrix = 0
    for B, w in penalty.terms():
        B = as_operator(B).tosparse()
        matrix = matrix + (B.T @ scipy.sparse.diags_array(w.ravel()) @ B).toarray()
    value = penalty.add(x, gradient := np.zeros(shape))
    assert_allclose(gradient.ravel(), matrix @ x.ravel(), atol=1e-12)
    assert_allclose([value, np.sum(weight * penalty.energy(x)) / 2], np.vdot(x, gradient) / 2)
    probes = [np.vdot(x, penalty.perturbation(rng)) for _ in range(1000)]
    assert_allclose(np.var(probes), 2 * value, rtol=0.2)


def test_a_stiff_baseline_costs_no_precision(target):
    rng, grid = np.random.default_rng(0), Grid((40, 300), "open", np.float32)
    level, weight = rng.uniform(0.5, 1, (2, *grid.shape)).astype(np.float32)
    x = level + rng.normal(0, 1e-4, grid.shape).astype(np.float32)
    penalty = ls.priors.Points((1e-4, *[np.inf] * 3)).penalty(grid, weight, Baseline(level, 3))
    value, departure = penalty.add(x, gradient := 0 * x), (x - level).astype(float) / 1e-4
    assert_allclose(gradient, weight * departure / 1e-4, rtol=1e-6)
    assert_allclose(penalty.energy(x), departure**2, rtol=1e-6)
    assert_allclose(value, np.sum(weight * departure**2) / 2, rtol=1e-6)


@pytest.mark.parametrize("kind", ["clouds", "blocks", "stars"])
def test_it_beats_richardson_lucy_tuned_on_the_truth(kind):
    counts, truth = observe(scene(kind))
    result = ls.deconvolve(counts, PSF)
    assert result.converged
    assert error(result.estimate, truth) < best_richardson_lucy(counts, truth)
    low, high = result.interval(0.95)
    assert np.mean((low <= truth) & (truth <= high)) > 0.9
    assert not result.record()["fit"]["problems"]


def test_the_spectrum_follows_the_scene():
    clouds, stars = (
        ls.deconvolve(observe(scene(k))[0], PSF, sources=False).prior for k in ("clouds", "stars")
    )
    assert np.argmin(clouds.deviations) == 3
    assert np.argmin(stars.deviations) == 0


def test_the_dial_goes_from_smoother_to_sharper():
    counts, _ = observe(scene("blocks"))
    estimates = [ls.deconvolve(counts, PSF, sharpness=dial).estimate for dial in (-1, 0, 1)]
    roughness = [np.sum(ndimage.laplace(estimate) ** 2) for estimate in estimates]
    assert roughness == sorted(roughness)


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_a_long_record_of_sparse_counts_gains_no_flux(rate):
    counts = np.random.default_rng(0).poisson(rate * (1 + np.sin(np.arange(30_000) / 300)))
    result = ls.deconvolve(counts, np.exp(-0.5 * (np.arange(-20, 21) / 5) ** 2))
    assert result.estimate.sum() == pytest.approx(counts.sum(), rel=0.1)


def test_sparse_counts_keep_their_flux():
    counts, _ = observe(scene("stars", 160) / 40)
    assert np.mean(counts == 0) > 0.8
    result = ls.deconvolve(counts, PSF)
    assert_allclose(result.fitted.sum(), counts.sum(), rtol=0.02)


def test_a_decay_has_a_sharp_rise_and_a_smooth_tail():
    channel = np.arange(2060.0)
    response = ls.psf.gaussian(5.0, shape=(61,))
    counts, truth = observe(5 + 1e4 * (channel > 400) * np.exp(-abs(channel - 400) / 120), response)
    estimate = ls.deconvolve(counts, response).estimate
    assert np.diff(estimate).max() > 3 * np.diff(ndimage.gaussian_filter1d(truth, 5.0)).max()
    assert error(estimate[1300:], truth[1300:]) < error(counts[1300:], truth[1300:]) / 4


def test_a_psf_that_cannot_fit_is_flagged():
    counts, _ = observe(100 * scene("stars"))
    assert "Poor fit" in ls.deconvolve(counts, ls.psf.moffat(6.5), rtol=0.03).summary()


def test_a_psf_turned_half_round_is_named():
    streak = np.zeros((11, 11))
    streak[5, 1:10], streak[1:6, 9] = np.linspace(3, 1, 9), 1
    counts, _ = observe(10 * scene("blocks"), streak / streak.sum())
    right, turned = (ls.deconvolve(counts, k, origin="center") for k in (streak, np.flip(streak)))
    assert "half round" in turned.summary()
    assert "half round" not in right.summary()


@pytest.mark.parametrize("reading", [0, 4000, 60_000])
def test_a_hot_or_dead_pixel_is_left_out_and_reported(reading):
    counts, _ = observe(4 * scene("blocks", 62))
    counts[10, 30] = reading
    result = ls.deconvolve(counts, PSF)
    assert np.argwhere(result.rejected).tolist() == [[10, 30]]
    assert "1 are defects" in result.summary()
    counts[10, 30] = np.nan
    assert_allclose(result.estimate, ls.deconvolve(counts, PSF).estimate, rtol=1e-3)


@pytest.mark.parametrize("psf", [PSF, ls.psf.gaussian((0.7, 0.7)), np.ones((3, 3)) / 9])
def test_stars_are_not_taken_for_hot_pixels(psf):
    counts, _ = observe(30 * scene("stars"), psf)
    assert lensolve.deconvolution.inspect(counts, psf).record()["data"]["rejected"] == 0


@pytest.mark.parametrize("seed", range(6))
def test_true_zeros_at_the_ends_of_a_record_are_kept(seed):
    truth, response = 100.0 * (abs(np.arange(300) - 150) < 50), ls.psf.gaussian([1.0])
    counts = np.random.default_rng(seed).poisson(np.convolve(truth, response, "same"))
    assert_allclose(ls.deconvolve(counts, response).estimate.sum(), counts.sum(), rtol=0.01)


def test_stars_on_a_cameras_pedestal_keep_their_spectrum():
    counts, _ = observe(scene("stars", 80))
    readings = counts + np.random.default_rng(2).normal(100, 2, counts.shape)
    result, plain = (ls.deconvolve(data, PSF, sources=False) for data in (readings, counts))
    assert np.ndim(result.noise.sigma) == 2
    assert_allclose(result.prior.deviations, plain.prior.deviations, rtol=0.05)


@pytest.mark.parametrize("psf", [np.ones((1, 1)), np.ones((3, 3)) / 9])
def test_a_noise_free_impulse_is_not_read_as_a_few_photons(psf):
    truth = np.zeros((32, 32))
    truth[10, 12], truth[20, 7] = 900, 0 if psf.size > 1 else 2467
    estimate = ls.deconvolve(ndimage.convolve(truth, psf), psf).estimate
    assert_allclose(estimate, truth, atol=0.02 * truth.max())


def test_interlaced_rows_still_show_their_noise():
    counts, _ = observe(scene("blocks", 70))
    counts[::2] = np.nan
    assert ls.deconvolve(counts, PSF).noise == ls.noise.Poisson()


@pytest.mark.parametrize("memory", [None, "10MB"])
def test_a_lone_source_between_the_sampled_patches_is_restored(memory):
    truth = np.full((60, 900), 10.0)
    truth[30, 295] = 5e4
    counts, _ = observe(truth)
    result = ls.deconvolve(counts, PSF, memory=memory)
    assert result.estimate.max() > 5 * counts.max()


def test_a_bright_sky_grows_no_false_stars():
    truth = np.full((114, 114), 100.0)
    truth[30, 40], truth[70, 25] = 3e4, 8e3
    counts, truth = observe(truth)
    estimate = ls.deconvolve(counts, PSF).estimate
    sky = ndimage.maximum_filter(truth, 13) == 100
    assert estimate[sky].std() < 10 / 5  # the noise's deviation is 10
    assert estimate[sky].max() - 100 < 10 / np.linalg.norm(PSF)  # and this, of a point's flux
    assert estimate.max() > 2e4


def test_noise_clipped_at_zero_raises_no_background():
    truth = (scene("clouds") - 200).clip(0) / 4
    mean = signal.convolve(truth, PSF, "valid")
    data, truth = mean + np.random.default_rng(2).normal(0, 5, mean.shape), truth[7:-7, 7:-7]
    clipped, whole = ls.deconvolve(data.clip(0), PSF), ls.deconvolve(data, PSF)
    low, high = clipped.interval(0.95)
    assert np.mean((low <= truth) & (truth <= high)) > 0.9
    assert error(clipped.estimate, truth) < 1.1 * error(whole.estimate, truth)


def test_bright_crowded_stars_are_solved_to_the_tolerance():
    psf, rng = ls.psf.gaussian(2.0), np.random.default_rng(2)
    truth = 100 + (rng.random((130, 130)) < 0.007) * 10 ** rng.uniform(2.3, 4.8, (130, 130))
    counts = observe(truth, psf)[0].astype(float)
    result, exact = (ls.deconvolve(counts, psf, rtol=rtol) for rtol in (None, 1e-6))
    assert result.converged
    assert exact.converged
    assert np.linalg.norm(result.estimate - exact.estimate) < 1e-3 * np.linalg.norm(exact.estimate)
    assert result.iterations < 100


def test_a_widefield_stack_is_solved_to_the_tolerance():
    z, y, x = np.ogrid[-5:6, -10:11, -10:11]
    spread = 1 + 0.8 * z**2  # every plane of a widefield blur holds the same light
    psf = np.exp(-(y**2 + x**2) / (2 * spread)) / spread
    rng = np.random.default_rng(0)
    beads = ndimage.gaussian_filter(1.0 * (rng.random((24, 44, 44)) < 4e-4), 1.5)
    counts = observe(40 + 3000 * beads / beads.max(), psf / psf.sum())[0].astype(float)
    result, exact = (ls.deconvolve(counts, psf, rtol=rtol, sources=False) for rtol in (1e-3, 1e-4))
    assert np.linalg.norm(result.estimate - exact.estimate) < 1e-3 * np.linalg.norm(exact.estimate)
    assert result.converged


def test_an_empty_stack_under_a_wide_blur_stays_empty():
    z, y, x = np.ogrid[-7:8, -10:11, -10:11]
    psf = np.exp(-(y**2 + x**2) / (2 + 1.6 * z**2)) / (1 + 0.8 * z**2)
    result = ls.deconvolve(np.zeros((12, 32, 32)), psf, noise=ls.noise.Poisson())
    assert result.converged
    assert result.estimate.max() < 1e-9


def test_amplified_sparse_counts_keep_their_flux():
    truth, rng = scene("clouds", 142) / 200, np.random.default_rng(0)
    counts, truth = observe(truth)
    result = ls.deconvolve(rng.gamma(counts), PSF)
    assert_allclose(result.estimate.sum(), truth.sum(), rtol=0.05)
