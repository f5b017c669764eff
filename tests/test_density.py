import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from lensolve._density import Density

LOG_CONCAVE = [
    stats.norm(1e6, 3),
    stats.laplace(scale=1e-30),
    stats.gumbel_r(),
    stats.uniform(-1, 2),
    stats.expon(),
    stats.gamma(2),
    stats.beta(3, 1),
    stats.triang(0.3),
    stats.truncnorm(-1, 4),
]
OTHERS = [
    stats.cauchy(),
    stats.t(3),
    stats.gamma(0.5),
    stats.lognorm(1.5),
    stats.dgamma(2),
    stats.pareto(2),
]


def name(distribution):
    return distribution.dist.name


@pytest.mark.parametrize("distribution", LOG_CONCAVE + OTHERS, ids=name)
def test_the_cost_follows_the_density(target, distribution):
    density = Density(distribution)
    x = distribution.ppf(np.linspace(0.03, 0.97, 100))
    assert_allclose(density.cost(x)[0], -distribution.logpdf(x), atol=0.02)
    assert_allclose(density.tail_cost(x)[0], -distribution.logsf(x), atol=1e-3)


@pytest.mark.parametrize("distribution", LOG_CONCAVE + OTHERS, ids=name)
def test_the_cost_is_smooth_and_leads_back_from_afar(distribution):
    density = Density(distribution)
    x = density.median + density.width * np.linspace(-6, 6, 200_001)
    value, slope = density.cost(x)
    assert_allclose(
        integrate.cumulative_trapezoid(slope, x), value[1:] - value[0], atol=1e-3 * np.ptp(value)
    )
    value, slope = density.cost(density.median + density.width * np.array([-1e12, -1e3, 1e3, 1e12]))
    assert np.isfinite(value).all()
    assert list(np.sign(slope)) == [-1, -1, 1, 1]


@pytest.mark.parametrize("distribution", LOG_CONCAVE, ids=name)
def test_a_log_concave_density_has_a_convex_cost(distribution):
    density = Density(distribution)
    _, slope = density.cost(density.median + density.width * np.linspace(-20, 20, 50_000))
    assert np.diff(slope).min() * density.width > -1e-6


@pytest.mark.parametrize(
    ("distribution", "information"),
    [(stats.norm(0, 2), 1 / 4), (stats.laplace(), 1), (stats.t(4), 5 / 7), (stats.cauchy(), 1 / 2)],
)
def test_information_matches_the_textbook(distribution, information):
    assert Density(distribution).information == pytest.approx(information, rel=0.01)
