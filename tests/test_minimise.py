"""Bounded minimisation, and the pyramid and preconditioner under it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

import lensolve as ls
from lensolve._kernels import Cpu
from lensolve.solvers.minimise import Stop, minimise
from lensolve.solvers.multilevel import Multilevel
from lensolve.solvers.pyramid import Pyramid

SHAPES = [(37,), (3, 40), (1, 23), (14, 9), (6, 11, 7)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", SHAPES)
def test_coarsening_is_the_adjoint_of_refining(shape, dtype, target):
    rng, pyramid = np.random.default_rng(0), Pyramid(shape, dtype, Cpu())
    fine, coarse = (rng.normal(size=size).astype(dtype) for size in pyramid.shapes[:2])
    there = np.vdot(pyramid.coarsen(fine, 0), coarse) / coarse.size
    back = np.vdot(fine, pyramid.refine(coarse, 0)) / fine.size
    assert_allclose(there, back, atol=20 * np.finfo(dtype).eps)
    assert_allclose(pyramid.refine(np.ones_like(coarse), 0), 1, rtol=20 * np.finfo(dtype).eps)


def test_averages_are_the_curvatures_of_the_splines():
    pyramid, L = Pyramid((32, 48), float, Cpu()), ls.Laplacian((32, 48), "periodic")
    for level, found in enumerate(pyramid.averages(L.spectrum((32, 48)) ** 2)[:3]):
        unit = np.zeros(pyramid.shapes[level])
        unit[2, 3] = 1
        spline = pyramid.from_level(unit, level)
        # The averages are those of continuous splines, which sampling aliases a little.
        assert_allclose(found, np.sum(L.apply(spline) ** 2) / np.sum(spline**2), rtol=0.1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_steps_within_bounds(dtype, target):
    device = Cpu()
    x, step = np.random.default_rng(1).normal(size=(2, 40_001)).astype(dtype)
    x, taken = x.clip(-0.5, 1), step.copy()
    moved = device.bounded_step(x, -2.0, taken, -0.5, 1.0, 0.0, np.empty_like(x))
    assert_allclose(moved, (x - 2 * step).clip(-0.5, 1))
    assert_allclose(taken, moved - x)
    eased = device.bounded_step(x, -2.0, step.copy(), -0.5, 1.0, 0.4, np.empty_like(x))
    assert_allclose(eased, np.maximum(moved, 0.4 * (x + 0.5) - 0.5), atol=2e-6)
    free = device.find_free(x, step, -0.5, 1.0, np.empty(x.shape, bool))
    assert (free == ~((x == -0.5) & (step > 0) | (x == 1) & (step < 0))).all()
    assert (device.select(x, free, np.empty_like(x)) == x * free).all()


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (0.0, np.inf), (-0.2, 0.3)])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_minimum_is_that_of_scipy(shape, bounds):
    rng, device = np.random.default_rng(2), Cpu()
    A = ls.Convolution(rng.random((3,) * len(shape)), shape, "periodic")
    L = ls.Laplacian(shape, "periodic")
    system = ls.Stacked(A, 0.7, L).tosparse()
    b = np.append(rng.normal(size=A.shape[0]), np.zeros(A.shape[0]))
    pyramid = Pyramid(shape, float, device)
    spectrum = abs(A.spectrum(shape)) ** 2 + (0.7 * L.spectrum(shape)) ** 2
    terms = [(np.ones(shape), pyramid.averages(spectrum))]

    def objective(x, gradient):
        misfit = system @ x.ravel() - b
        gradient.flat = system.T @ misfit
        return misfit @ misfit / 2

    def run(stop):
        start = np.zeros(shape)
        return minimise(
            objective, start, lambda x: Multilevel(pyramid, terms), bounds, stop, device
        )

    exact, found = lsq_linear(system.toarray(), b, bounds, "bvls").x, run(Stop(1e-5))
    assert found.converged
    assert np.linalg.norm(found.x.ravel() - exact) <= 1e-5 * np.linalg.norm(exact)
    assert not run(Stop(1e-5, max_iterations=3)).converged
