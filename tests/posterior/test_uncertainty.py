"""Error bars against dense inverses and `scipy.stats`."""

import tracemalloc

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import lensolve as ls
from lensolve.operators import BOUNDARIES
from lensolve.posterior.variances import diagonal
from lensolve.posterior.variances.marginals import Marginals
from lensolve.posterior.variances.short_blur import short_blur_variances


def gaussian_problem(shape, boundary, masked=False):
    """A result, and the covariance of its frame by dense algebra."""
    rng = np.random.default_rng(0)
    psf, mask = rng.random((4, 5)[-len(shape) :]) ** 3, rng.random(shape) < 0.1 * masked
    result = ls.deconvolve(
        rng.normal(size=shape), psf, noise=ls.noise.Gaussian(0.2), prior=ls.priors.Smoothness(0.8),
        boundary=boundary, bounds=None, origin="center", mask=mask,
    )  # fmt: skip
    A = ls.Convolution(psf / psf.sum(), shape, boundary)
    blur = A.tosparse()[~mask.ravel()] / 0.2
    stencil = ls.Laplacian(A.domain_shape, boundary).tosparse() / 0.8
    inside = A.crop(np.arange(A.shape[1])).ravel()
    covariance = np.linalg.inv((blur.T @ blur + stencil.T @ stencil).toarray())
    return result, covariance[np.ix_(inside, inside)]


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("shape", [(300,), (9, 11)])
def test_small_and_banded_problems_are_exact(shape, boundary):
    result, covariance = gaussian_problem(shape, boundary)
    assert_allclose(result.std.ravel() ** 2, covariance.diagonal(), rtol=1e-7)
    assert result.uncertainty["precision"] == 0
    low, high = result.interval(0.9)
    assert_allclose(high - low, 2 * scipy.stats.norm.ppf(0.95) * result.std)


@pytest.mark.parametrize(
    ("boundary", "masked"), [*((b, False) for b in BOUNDARIES), ("open", True)]
)
def test_sampled_deviations_and_sums(boundary, masked, monkeypatch):
    monkeypatch.setattr(diagonal, "AFFORDABLE", 0)
    result, covariance = gaussian_problem((20, 23), boundary, masked)
    errors = result.std.ravel() / np.sqrt(covariance.diagonal()) - 1
    assert np.sqrt(np.mean(errors**2)) < 0.03
    assert result.uncertainty["precision"] < 0.03
    region = np.zeros((20, 23), bool)
    region[:7, 3:15] = True
    value, std = result.sum(region)
    assert_allclose(value, result.estimate[region].sum())
    assert_allclose(std**2, region.ravel() @ covariance @ region.ravel(), rtol=0.01)


def test_draws_have_the_posteriors_covariance_and_advance_one_stream():
    result, covariance = gaussian_problem((40,), "open")
    draws = result.sample(400) - result.estimate
    white = np.linalg.solve(np.linalg.cholesky(covariance), draws.T)
    assert scipy.stats.kstest(white.ravel(), "norm").pvalue > 0.01
    assert not np.allclose(result.sample(1), result.sample(1))
    assert_allclose(result.sample(2, rng=5), result.sample(2, rng=5))


@pytest.mark.parametrize("bounds", [(0.0, np.inf), (0.0, 1.5), (-np.inf, 2.0)])
def test_marginals_are_truncated_normals(bounds):
    mode, deviation = np.array([0, 0.1, 0.7, 1.5]), np.array([1, 0.3, 0.1, 4])
    marginals = Marginals(mode, deviation, bounds, np)
    exact = scipy.stats.truncnorm(*((b - mode) / deviation for b in bounds), mode, deviation)
    assert_allclose(marginals.std(), exact.std(), rtol=1e-7)
    low, high = marginals.interval(0.95)
    assert_allclose(exact.cdf(high) - exact.cdf(low), 0.95)
    assert np.all((bounds[0] <= low) & (low <= mode) & (mode <= high) & (high <= bounds[1]))
    for z in (-1.3, 0.4):
        assert_allclose(marginals.bend(z * deviation), exact.ppf(scipy.stats.norm.cdf(z)))


def test_intervals_narrow_where_counts_are_faint():
    psf = ls.psf.gaussian((1.5, 1.5))
    mean = np.where(np.arange(80) < 40, 0.3, 300.0) * np.ones((60, 1))
    counts = np.random.default_rng(0).poisson(ls.Convolution(psf, mean.shape, "reflect") @ mean)
    result = ls.deconvolve(counts, psf)
    assert "variances" not in vars(result.posterior)
    low, high = result.interval(0.95)
    assert low.min() >= 0
    assert result.sample(2).min() >= 0
    assert np.median((high - low)[:, :25]) < np.median((high - low)[:, 55:]) / 5


def test_memory_does_not_grow_with_the_draws(monkeypatch):
    monkeypatch.setattr(diagonal, "AFFORDABLE", 0)
    monkeypatch.setattr(diagonal, "_TARGET", 0)
    peaks = []
    for draws in (10, 150):
        monkeypatch.setattr(diagonal, "_MOST", draws)
        result, _ = gaussian_problem((30, 30), "periodic")
        tracemalloc.start()
        assert result.uncertainty["draws"] == draws
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize("origin", [0, 20])
def test_faint_tails_of_a_response_are_left_out_of_the_factor(origin):
    channel = np.arange(1500.0)
    response = np.exp(-(((channel[:400] - 20) / 4) ** 2) / 2) + 0.02 * np.exp(-channel[:400] / 60)
    decay = 5 + 1e4 * (channel > 300) * np.exp(-channel / 200)
    mean = np.convolve(decay, response / response.sum())[:1500]
    result = ls.deconvolve(np.random.default_rng(0).poisson(mean), response, origin=origin)
    assert "tails" in result.uncertainty["method"]
    posterior = result.posterior
    identity = np.eye(posterior.x.size)
    H = np.array([posterior.curvature.apply(unit, 0 * unit) for unit in identity])
    exact = np.linalg.inv(H).diagonal()[posterior.model.frame]
    found = short_blur_variances(posterior.curvature).values[posterior.model.frame]
    errors = np.sqrt(found / exact) - 1
    assert np.sqrt(np.mean(errors**2)) < 0.02


def test_the_sky_between_stars_has_the_error_of_its_level():
    psf, covered, deviations = ls.psf.gaussian(2.0), [], []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        truth = np.full((120, 120), 30.0)
        truth[tuple(rng.integers(5, 40, (2, 6)))] = 3000
        data = ls.Convolution(psf, truth.shape, "reflect") @ truth + rng.normal(0, 8, truth.shape)
        result, sky = ls.deconvolve(data, psf), np.zeros(truth.shape, bool)
        sky[60:110, 60:110] = True
        low, high = result.interval(0.95)
        covered.append(np.mean((low < truth) & (truth < high)))
        value, deviation = result.sum(sky)
        deviations.append((value - truth[sky].sum()) / deviation)
    assert np.mean(covered) > 0.9
    assert 0.3 < np.sqrt(np.mean(np.square(deviations))) < 2
    assert 0.5 < result.sample(40)[:, sky].sum(axis=1).std() / deviation < 1.5
