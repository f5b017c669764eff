import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.signal
from references import log_evidence, matrices
from scipy import stats

import lensolve as ls
from lensolve.noise import Additive, Gaussian, Poisson, PoissonGaussian
from lensolve.posterior.mcmc.moves import reflected
from lensolve.posterior.mcmc.tally import Tally
from lensolve.priors import Autoregressive, Smoothness
from lensolve.solvers import ConvergenceWarning

A = np.array([[0.8, 0.3], [0.2, 0.9], [0.5, 0.5]])
L = np.array([[1, -0.5], [-0.5, 1]])
short_chains = pytest.mark.filterwarnings("ignore:the chains have not mixed")


def assert_moments(mean, std, ess, nodes, log_density):
    """Within four standard errors of quadrature."""
    weights = np.exp(log_density - log_density.max())
    centre = np.average(nodes, 0, weights)
    variance, fourth = (np.average((nodes - centre) ** k, 0, weights) for k in (2, 4))
    assert np.all(ess > 60)
    assert np.all(abs(mean - centre) < 4 * np.sqrt(variance / ess))
    assert np.all(abs(std**2 - variance) < 4 * np.sqrt((fourth - variance**2) / ess))


def plane(low, high, count=300):
    line = low + (np.arange(count) + 0.5) * (high - low) / count
    return np.stack(np.meshgrid(line, line), -1).reshape(-1, 2)


@pytest.mark.parametrize(
    ("law", "data", "innovations", "bounds"),
    [
        (Poisson(), [0, 2, 1], stats.norm(0, 2), (0, None)),
        (Poisson(), [0, 0, 0], stats.laplace(), (0, None)),
        (Poisson(), [0, 3, 1], stats.norm(0, 2), None),
        (PoissonGaussian(0.7), [-1, 2.5, 0.3], stats.t(3), (0, 2)),
        (Additive(stats.uniform(-1, 2)), [1, 2, 1], stats.norm(), None),
        (Gaussian(1), [-1, 2, 0], stats.expon(), (-0.5, None)),
    ],
)
@short_chains
def test_chains_agree_with_quadrature(law, data, innovations, bounds):
    normal = innovations.dist.name == "norm"
    prior = Smoothness(innovations.std()) if normal else Autoregressive(innovations)
    chains = ls.Problem(A, law, prior, bounds).solve(data).mcmc(300, chains=2, warmup=50)
    low, high = bounds or (-8, None)
    nodes = plane(low, high or 14)
    with np.errstate(all="ignore"):
        terms = law.log_density(*np.broadcast_arrays(np.array(data, float), nodes @ A.T))
    log_density = terms.sum(1) + innovations.logpdf(nodes @ L).sum(1)
    assert_moments(chains.mean, chains.std, chains.ess["scene"], nodes, log_density)


@pytest.mark.parametrize("boundary", ["periodic", "open"])
@short_chains
def test_the_variances_follow_their_evidence(boundary):
    rng, blur = np.random.default_rng(0), ls.Convolution([0.2, 0.5, 0.3], 24, boundary)
    y = rng.normal(blur @ Smoothness(0.5).sample(blur.domain_shape, rng, boundary), 1)
    hyperprior = stats.lognorm(0.7)
    result = ls.Problem(blur, Gaussian(), Smoothness()).solve(y)
    chains = result.mcmc(350, chains=2, hyperpriors={"sigma": hyperprior, "scale": hyperprior})
    nodes, (B, R, _) = plane(-3, 2, 30), matrices(blur)
    log_density = np.array([log_evidence(B, R, y, *np.exp(node)) for node in nodes])
    log_density += stats.norm.logpdf(nodes, 0, 0.7).sum(1)
    logs = np.log([chains.parameters[name].ravel() for name in ("sigma", "scale")])
    ess = np.array([chains.ess["sigma"], chains.ess["scale"]])
    assert_moments(logs.mean(1), logs.std(1), ess, nodes, log_density)


@short_chains
def test_simulation_based_calibration():
    """The truth's rank among draws given data made from it is uniform (Talts and others, 2018)."""
    rng, hyperprior, ranks = np.random.default_rng(0), stats.lognorm(0.4), []
    problem = ls.Problem(A, Poisson(), Smoothness(1), (0, None), background=0.2)
    while len(ranks) < 40:
        scale = hyperprior.rvs(random_state=rng)
        truth = problem.prior.with_scale(scale).sample(2, rng)
        if truth.min() < 0:
            continue
        result = problem.solve(rng.poisson(A @ truth + 0.2))
        chains = result.mcmc(40, chains=1, warmup=10, hyperpriors={"scale": hyperprior}, rng=rng)
        draws = np.column_stack([chains.draws[0], chains.parameters["scale"][0]])[4::5]
        ranks.append((draws < [*truth, scale]).sum(0) + rng.uniform(size=3))
    assert stats.kstest(np.array(ranks) / 9, "uniform").pvalue.min() > 0.01


@pytest.mark.parametrize("prior", [Smoothness(3), ls.priors.Hierarchical()])
def test_at_high_counts_the_approximation_agrees(prior):
    y = np.random.default_rng(1).poisson(300 + 50 * np.sin(np.arange(40) / 5))
    result = ls.deconvolve(y, [1, 2, 1], noise=Poisson(), prior=prior, boundary="reflect")
    chains = result.mcmc(300, chains=2)
    assert np.all(abs(chains.mean - result.estimate) < 0.3 * result.std)
    assert np.mean(chains.std / result.std) == pytest.approx(1, abs=0.06)
    assert ("inferred variances" in chains.summary()) == isinstance(prior, ls.priors.Hierarchical)


def test_the_tally_of_an_autoregression():
    white = np.random.default_rng(2).normal(size=(4, 1100, 200))
    chains = 1e6 + scipy.signal.lfilter([1], [1, -0.6], white, axis=1)[:, 100:]
    tally = Tally(np.full(200, 1e6), 1000, np)
    for draw in chains.reshape(-1, 200):
        tally.add(draw)
    halves = chains.reshape(8, 500, 200)
    ratio = halves.mean(1).var(0, ddof=1) / halves.var(1, ddof=1).mean(0)
    np.testing.assert_allclose(tally.std, chains.std((0, 1), ddof=1))
    np.testing.assert_allclose(tally.rhat, np.sqrt(499 / 500 + ratio))
    assert tally.ess.mean() == pytest.approx(4000 * 0.4 / 1.6, 0.06)


def test_reflection_folds_any_number_of_times():
    x, momentum = np.array([0.5, -0.25, 1.25, 2.25, -1.25, -2.25]), np.ones(6)
    assert list(reflected(x, (0, 1), np, momentum)) == [0.5, 0.25, 0.75, 0.25, 0.75, 0.25]
    assert list(momentum) == [1, -1, -1, 1, 1, -1]


@pytest.fixture(scope="module")
def image():
    y = np.random.default_rng(3).normal(Smoothness(1).sample((32, 30), 0, "periodic"), 2)
    options = {"noise": Gaussian(), "prior": Smoothness(), "boundary": "periodic"}
    return ls.deconvolve(y.astype(np.float32), np.ones((2, 2)), **options)


@short_chains
def test_memory_does_not_grow_with_the_draws(image):
    peaks = []
    for draws in 20, 20, 400:
        tracemalloc.start()
        image.mcmc(draws, chains=1, keep=10, hyperpriors={})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@short_chains
def test_draws_repeat_pickle_and_open_in_arviz(image):
    chains, again = (image.mcmc(25, warmup=5, keep=7, rng=1) for _ in range(2))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(chains)).draws, again.draws)
    assert chains.mean.dtype == chains.interval()[0].dtype == np.float32
    pytest.importorskip("arviz")
    posterior = chains.to_arviz().posterior
    assert posterior["scene"].shape == (4, 6, 32, 30)
    assert posterior["sigma"].shape == posterior["scale"].shape == (4, 6)


def test_chains_that_have_not_mixed_say_so(image):
    with pytest.warns(ConvergenceWarning, match="R-hat"):
        assert not image.mcmc(20, warmup=0).converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 5}, "draws must"),
        ({"chains": 1.5}, "chains must"),
        ({"hyperpriors": {"gain": None}}, "'scale', 'sigma'"),
        ({"hyperpriors": {"sigma": stats.uniform(50, 1)}}, "starting value"),
    ],
)
def test_mistakes_are_named(image, options, message):
    with pytest.raises(ValueError, match=message):
        image.mcmc(**options)
