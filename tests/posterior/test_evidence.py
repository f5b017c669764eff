import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from references import BOUNDARIES, log_evidence, matrices, stencil_matrix
from scipy.integrate import quad
from scipy.sparse.linalg import aslinearoperator

import lensolve as ls
from lensolve.noise import Gaussian, Poisson
from lensolve.posterior import evidence, parameters
from lensolve.priors import Autoregressive, Smoothness
from lensolve.solvers import ConvergenceWarning


def blurred(shape, boundary, sigma=0.5, scale=0.8):
    rng = np.random.default_rng(0)
    kernel = rng.dirichlet(np.ones(3 ** len(shape))).reshape((3,) * len(shape))
    blur = ls.Convolution(kernel, shape, boundary)
    truth = Smoothness(scale).sample(blur.domain_shape, rng, boundary)
    return blur, rng.normal(blur.apply(truth), sigma)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("shape", [(70,), (6, 7)])
def test_the_evidence_of_a_gaussian_problem(shape, boundary):
    blur, y = blurred(shape, boundary)
    A, L, _ = matrices(blur)
    kept = np.arange(y.size) % 7 > 0
    problem = ls.Problem(blur, Gaussian(0.4), Smoothness(1.1), exposure=3, background=2)
    expected = log_evidence(3 * A[kept], L, y.ravel()[kept] - 2, 0.4, 1.1)
    assert problem.solve(y, mask=~kept.reshape(shape)).log_evidence == pytest.approx(expected, 1e-8)


def test_the_evidence_is_the_density_of_the_data():
    rng = np.random.default_rng(1)
    A, mean, y = rng.normal(size=(8, 5)), rng.normal(size=5), rng.normal(size=8)
    C, N = (np.cov(rng.normal(size=(n, 20))) for n in (5, 8))
    problem = ls.Problem(A, Gaussian(covariance=N), ls.priors.Gaussian(mean, C, scale=2))
    expected = scipy.stats.multivariate_normal(A @ mean, 4 * A @ C @ A.T + N).logpdf(y)
    assert problem.solve(y).log_evidence == pytest.approx(expected, 1e-10)


def test_laplaces_formula_is_near_the_integral_at_high_counts():
    problem = ls.Problem([[3.0]], Poisson(), ls.priors.Gaussian(90, scale=20))
    integral, _ = quad(
        lambda x: scipy.stats.poisson.pmf(320, 3 * x) * scipy.stats.norm.pdf(x, 90, 20), 50, 170
    )
    assert problem.solve([320]).log_evidence == pytest.approx(np.log(integral), abs=0.01)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("spectral", [True, False])
def test_the_approximations_for_large_problems(boundary, spectral, monkeypatch):
    """Within what the manual states."""
    blur, y = blurred((24, 22), boundary)
    forward = blur if spectral else aslinearoperator(blur.tosparse())
    problem = ls.Problem(
        forward, Gaussian(0.5), Smoothness(0.8), shape=blur.domain_shape, boundary=boundary
    )
    exact = problem.solve(y).log_evidence
    monkeypatch.setattr(evidence, "AFFORDABLE", 0)
    assert problem.solve(y).log_evidence == pytest.approx(exact, abs=0.06 * y.size)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize(("sigma", "scale"), [(None, None), (0.6, None), (None, 0.1)])
def test_estimates_maximise_the_evidence(boundary, dense, sigma, scale):
    blur, y = blurred((70,), boundary, scale=0.2)
    A, L, _ = matrices(blur)
    problem = ls.Problem(
        A if dense else blur, Gaussian(sigma), Smoothness(scale), boundary=boundary
    )
    result = problem.solve(y)
    best = scipy.optimize.minimize(
        lambda p: -log_evidence(A, L, y, sigma or np.exp(p[0]), scale or np.exp(p[1])),
        np.log([sigma or 0.5, scale or 0.2]),
        method="Nelder-Mead",
    )
    assert result.converged
    assert result.noise.sigma == pytest.approx(sigma or np.exp(best.x[0]), 5e-3)
    assert result.prior.scale == pytest.approx(scale or np.exp(best.x[1]), 5e-3)
    assert result.log_evidence == pytest.approx(-best.fun, abs=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_estimates_for_random_matrices(seed):
    rng = np.random.default_rng(seed)
    m, n = rng.integers(8, 50, 2)
    A = rng.normal(size=(m, n)) * np.geomspace(1, 1e-3, n) * 10.0 ** rng.integers(-5, 5)
    clean = A @ rng.normal(size=n)
    y = rng.normal(clean, clean.std() * 10 ** rng.uniform(-2, 0.5))
    factor = 10.0 ** rng.integers(-15, 15) * np.eye(n)
    result = ls.Problem(A, Gaussian(), ls.priors.Gaussian(0, None, factor, None)).solve(y)
    best = scipy.optimize.minimize(
        lambda p: -log_evidence(A, factor, y, *np.exp(p)),
        np.log([result.noise.sigma, result.prior.scale]),
        method="Nelder-Mead",
        options={"maxfev": 50},
    )
    assert result.converged
    assert result.log_evidence == pytest.approx(-best.fun, abs=0.02)


def test_estimates_for_an_operator_too_large_to_factor():
    blur, y = blurred((56, 54), "zero", scale=0.3)
    order = np.random.default_rng(0).permutation(y.size)  # so that it is no convolution
    shuffled = aslinearoperator(blur.tosparse()[order])
    problem = ls.Problem(shuffled, Gaussian(), Smoothness(), shape=y.shape)
    result = problem.solve(y.ravel()[order])
    assert (result.noise.sigma, result.prior.scale) == pytest.approx((0.5, 0.3), 0.08)


@pytest.mark.parametrize("shape", [scipy.stats.laplace(), scipy.stats.t(4)])
def test_the_scale_of_other_innovations_and_errors(shape):
    rng, L = np.random.default_rng(2), stencil_matrix((400,), "zero")
    truth = np.linalg.solve(L, 0.3 * shape.rvs(400, rng))
    blur = ls.Convolution([0.25, 0.5, 0.25], 400)
    y = blur @ truth + 0.4 * shape.rvs(400, rng)
    result = ls.Problem(blur, ls.noise.Additive(shape, None), Autoregressive(shape, None)).solve(y)
    assert result.converged
    assert (result.noise.scale, result.prior.scale) == pytest.approx((0.4, 0.3), 0.25)


@pytest.mark.parametrize(
    ("asked", "law", "name"),
    [
        (None, Gaussian(5), "sigma"),
        (Poisson(None), Poisson(3), "gain"),
        (ls.noise.PoissonGaussian(None), ls.noise.PoissonGaussian(40), "read_noise"),
        (ls.noise.LogNormal(), ls.noise.LogNormal(0.05), "sigma"),
    ],
)
@pytest.mark.parametrize("prior", [None, Smoothness()])
def test_a_laws_parameter_under_any_matrix(asked, law, name, prior):
    A = np.random.default_rng(3).uniform(size=(600, 15)) ** 4
    data = law.simulate(A @ (100 + 50 * np.sin(np.arange(15) / 2)), 0)
    found = ls.Problem(A, asked, prior, (0, None)).solve(data).noise
    assert getattr(found, name) == pytest.approx(getattr(law, name), 0.15)


def test_estimates_under_a_nonlinear_map_from_a_poor_start():
    rng, truth = np.random.default_rng(4), 100 + 50 * np.sin(np.arange(15) / 2)
    A = rng.uniform(size=(200, 15)) ** 4
    root = ls.Nonlinear(lambda x: np.sqrt(A @ x), lambda x: A / 2 / np.sqrt(A @ x)[:, None])
    data = rng.normal(root.function(truth), 0.05)
    result = ls.Problem(root, Gaussian(), Smoothness(), shape=15).solve(data)
    assert result.noise.sigma == pytest.approx(0.05, 0.15)


def test_estimates_that_stop_short_are_not_converged(monkeypatch):
    monkeypatch.setattr(parameters, "_MOST_UPDATES", 1)
    blur, y = blurred((70,), "zero")
    with pytest.warns(ConvergenceWarning, match="did not settle"):
        assert not ls.Problem(blur.tosparse(), Gaussian(), Smoothness()).solve(y).converged
