"""The splitting, against SciPy's bounded minimiser on dense matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import lensolve as ls
from lensolve._kernels import Cpu
from lensolve._kernels.cpu import Step
from lensolve.priors import Grid, Hierarchical
from lensolve.priors.hierarchical.baseline import Baseline
from lensolve.solvers.splitting import Splitting, Stiffness
from lensolve.solvers.stopping import Displacement, Stop


def roughness(shape, rng, deviations=(3.0, 2.0, 1.5, 1.0), dtype=float, workers=1):
    grid = Grid(shape, "periodic", dtype, device=Cpu(workers))
    weight, centre = (grid.array(v) for v in rng.uniform(0.3, 3, (2, *shape)))
    return Hierarchical(deviations).penalty(grid, weight, Baseline(centre, 0))


def squares(data, weights):
    return lambda signal: (weights * (signal - data), weights, None)


def counts(data, weights):
    return lambda signal: (weights * (1 - data / signal), weights / signal, signal)


@pytest.mark.parametrize("shape", [(7, 6), (3, 5, 4), (1, 9), (4, 1, 5)])
@pytest.mark.parametrize("margin", [None, 2])
@pytest.mark.parametrize("law", [squares, counts])
def test_the_minimum_is_that_of_scipy(shape, margin, law, target):
    rng = np.random.default_rng(0)
    kernel = rng.random([min(n, 4) for n in shape])
    blur = ls.Convolution(
        kernel / kernel.sum(), shape, "open" if margin else "periodic", margin=margin
    )
    prior, matrix = roughness(blur.domain_shape, rng), blur.tosparse().toarray()
    data, weights = rng.poisson(2.0, shape).astype(float), 20.0 * (rng.random(shape) > 0.2)
    bounds = 0.5, rng.uniform(2, 4, blur.domain_shape)

    def objective(x):
        signal, gradient = (matrix @ x).reshape(shape), np.zeros(blur.domain_shape)
        terms = (signal - data) ** 2 / 2 if law is squares else signal - data * np.log(signal)
        value = np.sum(weights * terms) + prior.add(x.reshape(gradient.shape), gradient)
        return value, gradient.ravel() + law(data, weights)(signal)[0].ravel() @ matrix

    start, limits = np.ones(blur.domain_shape), optimize.Bounds(bounds[0], bounds[1].ravel())
    options = {"ftol": 0, "gtol": 1e-9, "maxiter": 5000}
    exact = optimize.minimize(objective, start.ravel(), jac=True, bounds=limits, options=options).x
    assert (exact == bounds[0]).any() or (exact == bounds[1].ravel()).any()

    splitting = Splitting(blur, law(data, weights), bounds, start)
    splitting.run(prior, Stiffness(30.0, 0.3, 5.0), Stop(0, max_iterations=5))
    found = splitting.run(prior, Stiffness(5.0, 1.0, 1.0), Stop(0, max_iterations=400))
    assert_allclose(found.x.ravel(), exact, atol=1e-4)


@pytest.mark.parametrize("shape", [(37, 700), (33, 30, 31)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_pull_of_settled_duals_is_minus_the_gradient(shape, dtype, target):
    pulls = []
    for workers in 1, 2:
        rng = np.random.default_rng(1)
        prior, duals = roughness(shape, rng, dtype=dtype, workers=workers), []
        x = rng.standard_normal(shape, dtype)
        for _ in range(12):
            prior.add_pull(x, duals, pull := np.zeros_like(x), Step(20.0, 1.0))
        pulls.append(pull)
    prior.add(x, gradient := np.zeros_like(x))
    assert_allclose(pulls[0], -gradient, atol=1e-4)
    assert np.array_equal(*pulls)


@pytest.mark.parametrize("rate", [0.3, 0.7, 0.9])
def test_a_geometric_approach_is_stopped_near_its_limit(rate):
    x = np.ones(50)
    is_near = Displacement(x, ..., 0.02, span=2, growth=1 / 3)
    while not is_near(x := rate * x):
        pass
    assert 1e-7 < x[0] < 0.02
