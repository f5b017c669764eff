"""Every law with every prior, on a detector with all its faults."""

import json
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse
from references import MODES, blur_matrix, error, minimum, stencil_matrix
from scipy import stats

import lensolve as ls
from lensolve import noise, priors

SIZE = 8
KERNEL = np.array([0.2, 0.7, 0.1])
TRUTH = 40 + 25 * np.sin(np.arange(SIZE) / 1.5)
LAGS = np.abs(np.subtract.outer(np.arange(SIZE), np.arange(SIZE)))
L = stencil_matrix((SIZE,), "zero")
PAST = np.random.default_rng(0).normal(40, 15, 60)


class Speckle(noise.NoiseLaw):
    positive = True

    def log_density(self, data, mean):
        return 49 * np.log(data) - 50 * (data / mean + np.log(mean / 50)) - 144.56574394634490

    def simulate(self, mean, rng=None):
        return np.random.default_rng(rng).gamma(50, mean / 50)


@dataclass(frozen=True)
class Logistic(priors.InnovationPrior):
    scale: float = 10.0
    distribution = stats.logistic(4)


LAWS = {
    "gaussian": noise.Gaussian(3),
    "map": noise.Gaussian(np.linspace(2, 5, SIZE)),
    "covariance": noise.Gaussian(covariance=9 * 0.5**LAGS),
    "poisson": noise.Poisson(2, 5),
    "camera": noise.PoissonGaussian(2, np.linspace(1, 2, SIZE), 10),
    "high count": noise.HighCount(),
    "log-normal": noise.LogNormal(0.1, 1.5),
    "additive": noise.Additive(stats.t(5), 3),
    "multiplicative": noise.Multiplicative(stats.gamma(60, scale=1 / 60)),
    "own": Speckle(),
}
#: Each with its log-density, written independently.
PRIORS = {
    "smoothness": (
        priors.Smoothness(12),
        lambda x: stats.norm.logpdf(L @ x, 0, 12).sum() + np.linalg.slogdet(L)[1],
    ),
    "autoregressive": (
        priors.Autoregressive(stats.t(4), 10),
        lambda x: stats.t.logpdf(L @ x, 4, 0, 10).sum() + np.linalg.slogdet(L)[1],
    ),
    "variances": (
        priors.Gaussian(40, np.arange(1, SIZE + 1), scale=5),
        stats.multivariate_normal([40] * SIZE, 25 * np.arange(1, SIZE + 1)).logpdf,
    ),
    "covariance": (
        priors.Gaussian(TRUTH / 2, scipy.sparse.csr_array(0.7**LAGS), scale=9),
        stats.multivariate_normal(TRUTH / 2, 81 * 0.7**LAGS).logpdf,
    ),
    "factor": (
        priors.Gaussian(40, precision_factor=np.triu(0.5**LAGS), scale=20),
        lambda x: stats.norm.logpdf(np.triu(0.5**LAGS) @ (x - 40), 0, 20).sum(),
    ),
    "samples": (
        priors.Gaussian.from_samples(PAST),
        lambda x: stats.norm.logpdf(x, PAST.mean(), PAST.std()).sum(),
    ),
    "histogram": (
        priors.Histogram([20, 40, 65], [1, 2, 1], 12),
        lambda x: np.log(stats.norm.pdf(x[:, None], [20, 40, 65], 12) @ [0.25, 0.5, 0.25]).sum(),
    ),
    "own": (Logistic(), lambda x: stats.logistic.logpdf(x, 40, 10).sum()),
}


def gradient(function, x):
    return np.array([function(x + h) - function(x - h) for h in 1e-4 * np.eye(x.size)]) / 2e-4


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("name", [*PRIORS, None])
def test_the_estimate_is_the_mode(law, name):
    law, (prior, log_prior) = LAWS[law], PRIORS.get(name, (None, lambda x: 0))
    exposure = np.linspace(1, 2, SIZE)
    A = exposure[:, None] * blur_matrix(KERNEL, (SIZE,), "zero")
    data = law.simulate(A @ TRUTH + 3, 1)
    if prior is not None:
        data[3] = np.nan
    options = {"exposure": exposure, "background": 3, "bounds": (0, None)}
    if prior is None:
        result = ls.Problem(ls.Convolution(KERNEL, SIZE), law, **options).solve(data)
    else:
        result = ls.deconvolve(data, KERNEL, noise=law, prior=prior, boundary="zero", **options)
    general = ls.Problem(blur_matrix(KERNEL, (SIZE,), "zero"), law, prior, **options).solve(data)

    def cost(x):
        return -law.log_likelihood(data, A @ x + 3) - log_prior(x)

    for found in result, general:
        # The Gauss-Newton step to the mode, whose length the posterior's variances bound.
        step = (gradient(cost, found.estimate) * found.std) * found.std
        assert np.linalg.norm(step) < 1e-3 * np.linalg.norm(found.estimate)
        assert found.converged
        assert np.isfinite(found.log_evidence)
        json.dumps(found.record(), allow_nan=False)
    assert error(general.estimate, result.estimate) < 1e-3


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("prior", [priors.Smoothness(), None, priors.Edges(), priors.Points()])
def test_fitted_priors_with_a_saturated_peak(law, prior):
    law, truth = LAWS[law], 30 + 90 * np.hanning(SIZE) ** 2
    data = law.simulate(blur_matrix(KERNEL, (SIZE,), "reflect") @ truth, 2)
    level = data.max() - 1e-3
    result = ls.deconvolve(data, KERNEL, noise=law, prior=prior, saturation=level)
    assert result.converged
    assert np.mean(result.residuals**2) < 4


@pytest.mark.parametrize(
    ("law", "reading"),
    [
        (noise.Gaussian(3), lambda u: stats.norm(u, 3)),
        (noise.LogNormal(0.1), lambda u: stats.lognorm(0.1, scale=u)),
        (noise.Additive(stats.logistic, 2), lambda u: stats.logistic(u, 2)),
    ],
)
def test_saturation_is_censoring(law, reading):
    A = blur_matrix(KERNEL, (SIZE,), "zero")
    data = law.simulate(A @ TRUTH, 3).clip(None, 52)
    result = ls.Problem(A, law, priors.Smoothness(12)).solve(data, saturation=52)

    def cost(x):
        at = reading(A @ x)
        return np.sum((L @ x / 12) ** 2 / 2 - np.where(data < 52, at.logpdf(data), at.logsf(52)))

    assert error(result.estimate, minimum(cost, result.estimate, 1)) < 1e-3


@pytest.mark.parametrize("name", PRIORS)
class TestEveryPrior:
    def test_density(self, name):
        prior, log_prior = PRIORS[name]
        for x in TRUTH, -3 * TRUTH:
            assert prior.log_density(x) == pytest.approx(log_prior(x), 1e-10)

    def test_gradient_in_other_units(self, name):
        prior, log_prior = PRIORS[name]
        penalty, slope = prior.penalty(priors.Grid((SIZE,), unit=7.0)), np.zeros(SIZE)
        penalty.add(TRUTH / 7, slope)
        assert error(slope / -7, gradient(log_prior, TRUTH)) < 1e-3
        assert penalty.log_density(TRUTH / 7) == pytest.approx(log_prior(TRUTH), 1e-10)

    def test_draws_follow_the_density(self, name):
        """By parts, ``E[(x - c) . grad log p] = -n`` for any c."""
        prior, rng = PRIORS[name][0], np.random.default_rng(0)
        penalty, draws = prior.penalty(priors.Grid((SIZE,))), []
        for _ in range(200):
            x, slope = prior.sample(SIZE, rng), np.zeros(SIZE)
            penalty.add(x, slope)
            draws.append((x - TRUTH) @ slope)
        assert abs(np.mean(draws) - SIZE) < 4 * stats.sem(draws)

    def test_the_stand_in_is_consistent(self, name):
        gaussian = PRIORS[name][0].penalty(priors.Grid((SIZE,))).gaussian(TRUTH)
        P, rng = np.zeros((SIZE, SIZE)), np.random.default_rng(0)
        for unit, row in zip(np.eye(SIZE), P, strict=True):
            gaussian.add_product(unit, row)
        assert gaussian.log_determinant() == pytest.approx((np.linalg.slogdet(P)[1], 0))
        assert error(np.cov([gaussian.perturbation(rng) for _ in range(3000)], rowvar=0), P) < 0.1

    def test_pickle_and_description(self, name):
        prior = PRIORS[name][0]
        assert pickle.loads(pickle.dumps(prior)).log_density(TRUTH) == prior.log_density(TRUTH)
        assert json.loads(json.dumps(prior.describe()))["name"] == type(prior).__name__


@pytest.mark.parametrize("boundary", MODES)
def test_draws_of_smoothness_have_white_innovations(boundary):
    x = priors.Smoothness(2).sample((24, 25), 0, boundary)
    innovations = stencil_matrix(x.shape, boundary) @ x.ravel()
    assert stats.kstest(innovations, stats.norm(0, 2).cdf).pvalue > 0.01


def test_a_histogram_widens_about_its_mean():
    prior = priors.Histogram.from_samples(PAST)
    narrow, wide = prior.distribution, prior.with_scale(2).distribution
    assert narrow.mean() == pytest.approx(PAST.mean())
    assert (wide.mean(), wide.variance()) == pytest.approx((narrow.mean(), 4 * narrow.variance()))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: priors.Smoothness(-1), "positive"),
        (lambda: priors.Smoothness().sample(5), "needs a scale"),
        (lambda: priors.Gaussian(covariance=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: priors.Gaussian(np.ones((2, 3))).sample((3, 2)), r"shape \(2, 3\)"),
        (lambda: priors.Autoregressive(stats.poisson(3)), "continuous"),
        (lambda: priors.Histogram.from_samples([1, 1]), "differ"),
        (lambda: priors.Hierarchical((1, 1, 1, 1)).sample(5), "cannot be drawn"),
        (lambda: ls.deconvolve(TRUTH, KERNEL, prior=PRIORS["covariance"][0]), "boundary='zero'"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()
