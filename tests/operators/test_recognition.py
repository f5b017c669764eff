"""An operator gives the same answer however it is wrapped."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.linalg import LinearOperator

import lensolve as ls
from lensolve.operators import as_operator
from lensolve.operators.recognition import as_convolution

WRAPPERS = {
    "scaled": lambda A: 0.5 * (2.0 * A),
    "twice transposed": lambda A: A.T.T,
    "functions": lambda A: LinearOperator(A.shape, A.matvec, A.rmatvec, dtype=float),
    "sparse": lambda A: A.tosparse(),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("boundary", ["zero", "periodic", "reflect"])
@pytest.mark.parametrize(
    ("shape", "taps"), [((30,), (4,)), ((14, 17), (3, 6)), ((9, 8, 10), (3, 2, 4))]
)
def test_a_convolution_is_recognised(wrap, boundary, shape, taps):
    A = ls.Convolution(np.random.default_rng(0).normal(size=taps), shape, boundary)
    found = as_convolution(as_operator(wrap(A)), shape)
    assert_allclose(found.tosparse().toarray(), A.tosparse().toarray(), atol=1e-13)


def test_one_that_differs_in_a_single_entry_is_not():
    matrix = ls.Convolution([1.0, 3.0, 2.0], 40).tosparse().toarray()
    matrix[3, 30] = 1e-6
    assert as_convolution(as_operator(matrix), (40,)) is None


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_sources_and_error_bars_are_the_same(wrap):
    A, scene = (
        ls.Convolution(ls.psf.gaussian((1.5, 1.5)), (40, 44), "reflect"),
        np.full((40, 44), 20.0),
    )
    scene[12, 30], scene[25, 9] = 9e3, 4e4
    data = np.random.default_rng(0).poisson(A.apply(scene))
    model = ls.noise.Poisson(), ls.priors.Hierarchical(), (0, None)
    bare, wrapped = (ls.Problem(B, *model).solve(data) for B in (A, wrap(A)))
    assert len(wrapped.sources) == 2
    assert_allclose(wrapped.estimate, bare.estimate, rtol=1e-4)
    assert_allclose(wrapped.std, bare.std, rtol=1e-2)


def test_any_operator_gets_error_bars_from_a_few_solves():
    A, gain = ls.Convolution(ls.psf.gaussian((1.5, 1.5)), (64, 64)), np.linspace(0.5, 2, 64**2)
    B = LinearOperator(A.shape, lambda x: gain * (A @ x), lambda y: A.T @ (gain * y), dtype=float)
    data, model = (
        np.random.default_rng(0).normal(size=(64, 64)),
        (ls.noise.Gaussian(1), ls.priors.Smoothness(2)),
    )
    known = ls.Problem(A, *model, exposure=gain.reshape(64, 64)).solve(data)
    foreign = ls.Problem(B, *model).solve(data)
    assert foreign.uncertainty["draws"] <= 20
    assert np.sqrt(np.mean(np.log(foreign.std / known.std) ** 2)) < 0.1


def test_few_determined_modes_leave_wide_error_bars():
    rates, time = np.geomspace(0.05, 8, 50), np.arange(1200) * 0.04
    decays = np.exp(-np.outer(time, rates))
    truth = 2500 * np.exp(-((np.arange(50) - 17) ** 2) / 8) + 900 * np.exp(
        -((np.arange(50) - 33) ** 2) / 8
    )
    problem = ls.Problem(
        decays, ls.noise.Poisson(), ls.priors.Hierarchical(), (0, None), background=5
    )
    covered = []
    for seed in range(4):
        low, high = problem.solve(
            np.random.default_rng(seed).poisson(decays @ truth + 5)
        ).interval()
        covered += [*((low <= truth) & (truth <= high))[truth > 100]]
    assert np.mean(covered) > 0.8
