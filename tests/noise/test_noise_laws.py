"""One set of properties, held by every noise law."""

import dataclasses
import json
import pickle

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.special import logsumexp

from lensolve import noise

SHAPE = (7, 43)
MAP = np.random.default_rng(0).uniform(0.5, 2, SHAPE)


class Logistic(noise.NoiseLaw):
    """A user's law, with nothing but the two methods that it must have."""

    def log_density(self, data, mean):
        return stats.logistic.logpdf(data, mean, 2)

    def simulate(self, mean, rng=None):
        return np.random.default_rng(rng).logistic(mean, 2)


class Speckle(noise.NoiseLaw):
    """A user's law that does not say that it needs a positive mean."""

    def log_density(self, data, mean):
        return stats.gamma.logpdf(data, 9, scale=mean / 9)

    def simulate(self, mean, rng=None):
        return np.random.default_rng(rng).gamma(9, mean / 9)


class Camera:
    """Poisson plus Gaussian by brute force."""

    def __init__(self, mean, read_noise, gain=1, offset=0):
        self.z = np.arange(900)[:, None, None]
        self.weights = stats.poisson.logpmf(self.z, gain * mean)
        self.readings = stats.norm(self.z / gain + offset, read_noise / gain)

    def logpdf(self, y):
        return logsumexp(self.weights + self.readings.logpdf(y), axis=0)

    def logsf(self, y):
        return logsumexp(self.weights + self.readings.logsf(y), axis=0)


class Counter:
    def __init__(self, mean, gain=1, offset=0):
        self.counts, self.gain, self.offset = stats.poisson(gain * mean), gain, offset

    def logpdf(self, y):
        return self.counts.logpmf(np.round(self.gain * (y - self.offset)))

    def logsf(self, y):
        return self.counts.logsf(np.ceil(self.gain * (y - self.offset) - 1e-9) - 1)


# Each law, with the distribution of its readings at a mean u.
LAWS = {
    "gaussian": (noise.Gaussian(3), lambda u: stats.norm(u, 3)),
    "gaussian map": (noise.Gaussian(MAP), lambda u: stats.norm(u, MAP)),
    "poisson": (noise.Poisson(), Counter),
    "poisson maps": (noise.Poisson(MAP, 100 * MAP[0]), lambda u: Counter(u, MAP, 100 * MAP[0])),
    "high count": (noise.HighCount(), lambda u: stats.norm(u, np.sqrt(u))),
    "camera": (noise.PoissonGaussian(2.5), lambda u: Camera(u, 2.5)),
    "quiet camera": (noise.PoissonGaussian(0.3, 0.5, 7), lambda u: Camera(u, 0.3, 0.5, 7)),
    "camera maps": (noise.PoissonGaussian(MAP, MAP, MAP), lambda u: Camera(u, MAP, MAP, MAP)),
    "log-normal": (noise.LogNormal(0.3, 2), lambda u: stats.lognorm(0.3, scale=2 * u)),
    "student": (noise.Additive(stats.t(5), MAP), lambda u: stats.t(5, u, MAP)),
    "laplace": (noise.Additive(stats.laplace, 2), lambda u: stats.laplace(u, 2)),
    "gamma": (noise.Additive(stats.gamma(6)), lambda u: stats.gamma(6, u)),
    "uniform": (noise.Additive(stats.uniform(-1, 2), 3), lambda u: stats.uniform(u - 3, 6)),
    "amplifier": (noise.Multiplicative(stats.gamma(20)), lambda u: stats.gamma(20, scale=u)),
    "user's": (Logistic(), lambda u: stats.logistic(u, 2)),
    "user's positive": (Speckle(), lambda u: stats.gamma(9, scale=u / 9)),
}
if hasattr(stats, "Normal"):
    LAWS["new style"] = noise.Additive(stats.Normal(mu=1, sigma=2)), lambda u: stats.norm(u + 1, 2)
    LAWS["transformed"] = noise.Additive(3 * stats.Normal()), lambda u: stats.norm(u, 3)
SPLINED = (noise.Additive, noise.Multiplicative)


@dataclasses.dataclass
class Case:
    name: str
    law: noise.NoiseLaw
    reference: object
    mean: np.ndarray
    data: np.ndarray


@pytest.fixture(params=LAWS)
def case(request):
    law, reference = LAWS[request.param]
    rng = np.random.default_rng(1)
    mean = rng.uniform(20, 80, SHAPE)
    return Case(request.param, law, reference, mean, law.simulate(mean, rng))


def evaluate(likelihood, mean):
    gradient = np.full_like(mean, np.nan)
    return likelihood.misfit(mean, gradient), gradient


def assert_gradient(function, mean, step=1e-6, rtol=1e-5):
    direction = np.random.default_rng(2).standard_normal(mean.shape)
    change = function(mean + step * direction)[0] - function(mean - step * direction)[0]
    gradient = function(mean)[1]
    assert abs(change / (2 * step) - np.vdot(gradient, direction)) <= rtol * np.linalg.norm(
        gradient
    )


@pytest.mark.parametrize("factor", [1, 0.01, 5])
def test_log_likelihood_matches_scipy_near_and_far(case, factor):
    expected = case.reference(factor * case.mean).logpdf(case.data)
    assert_allclose(case.law.log_density(case.data, factor * case.mean), expected, rtol=1e-9)
    assert_allclose(case.law.log_likelihood(case.data, factor * case.mean), expected.sum(), 1e-10)


def test_misfit_is_the_negative_log_likelihood_with_its_gradient(case):
    law, data, mean = case.law, case.data, case.mean
    moved = mean if case.name == "uniform" else 0.9 * mean
    assert_allclose(
        law.misfit(data, moved)[0] - law.misfit(data, mean)[0],
        law.log_likelihood(data, mean) - law.log_likelihood(data, moved),
        rtol=1e-9,
    )
    assert_gradient(lambda at: law.misfit(data, at), mean)
    assert_allclose(law.misfit(data, mean)[1], -law.score(data, mean), rtol=1e-7, atol=1e-12)


def test_missing_samples_are_left_out_of_the_public_methods(case):
    bad = MAP > 1.7
    expected = case.reference(case.mean).logpdf(case.data)[~bad].sum()
    for data in np.where(bad, np.nan, case.data), np.ma.array(case.data - 1e3 * bad, mask=bad):
        assert_allclose(case.law.log_likelihood(data, case.mean), expected, rtol=1e-10)
        gradient = case.law.misfit(data, case.mean)[1]
        assert_allclose(gradient, case.law.misfit(case.data, case.mean)[1] * ~bad, 1e-6, 1e-9)


def test_curvature_is_the_variance_of_the_score(case):
    if case.name == "uniform":
        return
    rng = np.random.default_rng(3)
    scores = [case.law.misfit(case.law.simulate(case.mean, rng), case.mean)[1] for _ in range(60)]
    information = case.law.curvature(case.data, case.mean) @ np.ones(case.mean.size)
    assert np.mean(np.square(scores) / information.reshape(SHAPE)) == pytest.approx(1, abs=0.1)
    assert abs(np.mean(scores / np.sqrt(information.reshape(SHAPE)))) < 0.03


def test_residuals_are_standard_and_the_signal_unbiased(case):
    likelihood = case.law.observe(case.data, unit=4)
    residuals = likelihood.residuals(case.mean / 4)
    assert abs(residuals.mean()) < 0.2
    assert residuals.std() == pytest.approx(1, abs=0.2)
    assert np.mean(4 * likelihood.signal() / case.mean) == pytest.approx(1, abs=0.05)


def test_the_solvers_misfit_agrees_with_the_exact_one(case):
    likelihood = case.law.observe(case.data, unit=4)
    _, gradient = evaluate(likelihood, case.mean / 4)
    exact = 4 * case.law.misfit(case.data, case.mean)[1]
    rounded = case.name == "laplace" and np.abs(case.data - case.mean) < 0.02
    tolerance = 3e-4 if isinstance(case.law, SPLINED) else 1e-9
    assert np.linalg.norm(np.where(rounded, 0, gradient - exact)) <= tolerance * np.linalg.norm(
        exact
    )
    expected = case.law.log_likelihood(case.data, case.mean)
    assert_allclose(likelihood.log_likelihood(case.mean / 4), expected, rtol=1e-10)
    information = case.law.curvature(case.data, case.mean) @ np.ones(exact.size)
    assert_allclose(likelihood.weights(case.mean / 4).ravel(), 16 * information, rtol=0.01)


@pytest.mark.parametrize("factor", [1, 0.01, -0.3, 30])
def test_the_solvers_misfit_is_finite_and_smooth_everywhere(case, factor):
    likelihood = case.law.observe(case.data, MAP < 1.8, np.quantile(case.data, 0.9))
    assert_gradient(lambda at: evaluate(likelihood, at), factor * case.mean, 1e-5, 1e-4)
    for mean in factor * case.mean, np.zeros(SHAPE):
        value, gradient = evaluate(likelihood, mean)
        weights = likelihood.weights(mean)
        assert np.isfinite(value + gradient.sum() + weights.sum())
        assert weights.min() >= 0


def test_the_solvers_misfit_leads_back_to_the_data(case):
    likelihood = case.law.observe(case.data)
    assert (evaluate(likelihood, np.full(SHAPE, -50.0))[1] < 0).all()
    assert (evaluate(likelihood, np.full(SHAPE, 500.0))[1] > 0).all()


def test_masked_samples_do_not_matter(case):
    valid, results = MAP < 1.7, []
    for junk in np.nan, -1e30, 5.0:
        likelihood = case.law.observe(np.where(valid, case.data, junk), valid)
        mean = np.where(valid, case.mean, junk if np.isfinite(junk) else 0)
        results.append((*evaluate(likelihood, mean), likelihood.signal()))
        assert not results[-1][1][~valid].any()
        assert not likelihood.weights(case.mean)[~valid].any()
        assert_array_equal(np.isnan(likelihood.residuals(case.mean)), ~valid)
    for other in results[1:]:
        for a, b in zip(results[0], other, strict=True):
            assert_array_equal(a, b)


@pytest.mark.parametrize("factor", [1, 0.6])
def test_saturated_samples_count_by_their_tail(case, factor):
    level, mean = np.quantile(case.data, 0.8), factor * case.mean
    if case.name == "uniform":
        mean = case.mean
    reference = case.reference(mean)
    expected = np.where(case.data >= level, reference.logsf(level), reference.logpdf(case.data))
    likelihood = case.law.observe(np.minimum(case.data, level), saturation=level)
    assert not likelihood.quadratic
    rtol = 1e-4 if isinstance(case.law, SPLINED) else 1e-8
    assert_allclose(likelihood.log_likelihood(mean), expected.sum(), rtol=rtol)


def test_single_precision_agrees_with_double(case):
    data, mean = case.data.astype(np.float32), (0.97 * case.mean).astype(np.float32)
    value, gradient = evaluate(case.law.observe(data, dtype=np.float32), mean)
    expected = evaluate(case.law.observe(data), mean.astype(float))
    assert gradient.dtype == np.float32
    assert_allclose(value, expected[0], rtol=1e-6)
    assert np.linalg.norm(gradient - expected[1]) <= 1e-5 * np.linalg.norm(expected[1])


def test_a_law_pickles_and_describes_itself(case):
    copy = pickle.loads(pickle.dumps(case.law))
    assert copy.log_likelihood(case.data, case.mean) == case.law.log_likelihood(
        case.data, case.mean
    )
    assert json.loads(json.dumps(case.law.describe()))["law"] == type(case.law).__name__
    assert case.law.unknown == ()


@pytest.mark.parametrize("size", [1e-30, 1e30])
@pytest.mark.parametrize(
    "make",
    [
        lambda k: noise.Gaussian(2 * k),
        lambda k: noise.Poisson(1 / k),
        lambda k: noise.PoissonGaussian(2, 1 / k, -3 * k),
        lambda k: noise.LogNormal(0.2),
        lambda k: noise.Additive(stats.t(3), k),
    ],
)
def test_the_unit_carries_single_precision_through_any_scale(make, size):
    mean = (30 * MAP).astype(np.float32)
    data = make(1).simulate(mean, 0)
    plain, scaled = (
        make(k).observe((k * data).astype(np.float32), MAP < 1.9, 55.5 * k, k, np.float32)
        for k in (1, size)
    )
    assert_allclose(evaluate(scaled, mean)[0], evaluate(plain, mean)[0], rtol=1e-5)
    assert_allclose(evaluate(scaled, mean)[1], evaluate(plain, mean)[1], atol=1e-4)
    assert_allclose(scaled.weights(mean), plain.weights(mean), rtol=1e-3)


@pytest.mark.parametrize(("level", "read_noise"), [(250, 1), (250, 6), (30, 25)])
def test_a_cameras_tail_at_high_counts(level, read_noise):
    mean = level * np.array([[0.001, 0.5, 0.9, 0.999, 1, 1.01, 1.1, 2]])
    law = noise.PoissonGaussian(read_noise)
    cost, _ = law.tail_cost(level, mean)
    assert_allclose(cost, -Camera(mean, read_noise).logsf(level), rtol=1e-5, atol=1e-5)
    likelihood = law.observe(np.full(mean.shape, level), saturation=level)
    assert_gradient(lambda at: evaluate(likelihood, at), mean)


def test_poisson_at_the_edge_of_its_domain():
    law = noise.Poisson()
    assert law.log_likelihood(0, 0) == 0
    assert law.misfit([0.0], [0.0]) == (0, [1])
    assert law.log_likelihood(3, 0) == -np.inf
    assert law.misfit([3.0], [0.0])[0] == np.inf
    assert law.misfit([0.0], [-1.0])[0] == np.inf
    assert_allclose(law.misfit([2.0], [1e-9])[1], 1 - 2e9)
    assert_gradient(lambda at: law.misfit([2.0], at), np.array([1e-9]), step=1e-13)


@pytest.mark.parametrize(("count", "mean"), [(2.5, 3), (1e3 + 1, 900), (1e12, 1e12 + 1e6)])
def test_poisson_for_fractional_and_huge_counts(count, mean):
    with mpmath.workdps(40):
        expected = count * mpmath.log(mean) - mean - mpmath.loggamma(count + 1)
    assert_allclose(noise.Poisson().log_likelihood(count, mean), float(expected), rtol=1e-10)


def test_a_count_that_rounds_below_zero_is_zero():
    likelihood = noise.Poisson().observe(np.array([-1e-13, 2.0]))
    assert evaluate(likelihood, np.array([1.0, 2.0]))[0] == 1


def test_a_zero_count_holds_an_unbounded_mean_near_zero():
    likelihood = noise.Poisson().observe(np.array([0.0, 0.0, 4.0]))
    assert_array_equal(np.sign(evaluate(likelihood, np.array([0, -1e-4, 4]))[1]), [1, -1, 0])


def test_unsigned_readings_do_not_wrap_below_the_offset():
    data, mean = np.array([99, 100, 103], np.uint16), np.ones(3)
    assert noise.PoissonGaussian(1, offset=100).log_likelihood(data, mean) == pytest.approx(
        noise.PoissonGaussian(1).log_likelihood([-1, 0, 3], mean)
    )
    assert noise.PoissonGaussian(1).log_likelihood(-1, 0.5) == pytest.approx(-1.8111016, abs=1e-7)
    law = noise.Poisson(offset=100)
    for refused in law.log_likelihood, law.misfit, lambda data, _: law.observe(data):
        with pytest.raises(ValueError, match="PoissonGaussian"):
            refused(data, mean)


@pytest.mark.parametrize(
    "law", [noise.HighCount(), noise.LogNormal(1), noise.Multiplicative(stats.gamma(3))]
)
def test_low_counts_are_refused_with_a_law_that_fits(law):
    with pytest.raises(ValueError, match="Poisson"):
        law.observe(np.array([0.0, 2.0, 1.0]))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: noise.Gaussian(-1), "positive"),
        (lambda: noise.Poisson(offset=np.nan), "finite"),
        (lambda: noise.PoissonGaussian(0), "use Poisson"),
        (lambda: noise.Gaussian(1, np.eye(2)), "not both"),
        (lambda: noise.Gaussian(covariance=np.ones((2, 2))), "positive definite"),
        (lambda: noise.Gaussian(covariance=-sparse.eye_array(2)), "positive definite"),
        (lambda: noise.Gaussian(covariance=np.eye(2)).observe(np.ones(3)), "3 samples"),
        (lambda: noise.Gaussian().misfit([1.0], [1.0]), "needs sigma"),
        (lambda: noise.Gaussian(np.ones(2)).observe(np.ones(3)), r"shape \(2,\)"),
        (lambda: noise.Gaussian(1).observe(np.array([np.nan])), "every sample is masked"),
        (lambda: noise.Poisson().simulate([-1.0]), "means >= 0"),
        (lambda: noise.Additive(stats.poisson(3)), "continuous"),
        (lambda: noise.Additive(stats.t), "shape parameters"),
        (lambda: noise.Additive(stats.t(-1)), "valid parameters"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()


@pytest.mark.parametrize("store", [np.array, sparse.csr_array, sparse.linalg.aslinearoperator])
def test_a_covariance_matches_the_multivariate_normal(store):
    rng = np.random.default_rng(4)
    factor = np.eye(12) + np.diag(rng.uniform(-1, 1, 11), 1)
    covariance = factor @ factor.T
    law = pickle.loads(pickle.dumps(noise.Gaussian(covariance=store(covariance))))
    mean = rng.normal(size=(3, 4))
    errors = np.reshape([law.simulate(mean, rng) - mean for _ in range(4000)], (-1, 12))
    assert_allclose(np.cov(errors.T), covariance, atol=0.15)

    data, valid = law.simulate(mean, rng), rng.random((3, 4)) < 0.7
    expected = stats.multivariate_normal(mean.ravel(), covariance).logpdf(data.ravel())
    assert_allclose(law.log_likelihood(data, mean), expected, rtol=1e-12)
    assert_allclose(law.curvature(data, mean) @ covariance, np.eye(12), atol=1e-10)
    marginal = stats.multivariate_normal(mean[valid], covariance[np.ix_(*[valid.ravel()] * 2)])
    likelihood = law.observe(data, valid, unit=2)
    assert_allclose(likelihood.log_likelihood(mean / 2), marginal.logpdf(data[valid]), rtol=1e-12)
    censored = law.observe(data, valid, saturation=0.5, unit=2)
    assert_gradient(lambda at: evaluate(censored, at), mean)


def test_a_clipped_reading_counts_by_its_probability():
    law, mean = noise.ClippedGaussian(MAP), np.random.default_rng(2).uniform(-2, 3, SHAPE)
    data, normal = law.simulate(mean, 3), stats.norm(mean, MAP)
    expected = np.where(data > 0, normal.logpdf(data), normal.logcdf(0))
    assert_allclose(law.log_likelihood(data, mean), expected.sum())
    slopes = (law.log_density(data, mean - 1e-6) - law.log_density(data, mean + 1e-6)) / 2e-6
    assert_allclose(law.misfit(data, mean)[1], slopes, atol=1e-6)
    assert_allclose(evaluate(law.observe(data), mean)[1], slopes, atol=1e-6)
    first, second = (stats.norm(1, 2).expect(lambda y, k=k: y**k, lb=0) for k in (1, 2))
    assert_allclose(noise.ClippedGaussian(2).moments(1.0), (first, np.sqrt(second - first**2)))
    with pytest.raises(ValueError, match="negative"):
        law.observe(data - 1)
