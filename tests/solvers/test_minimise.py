"""Bounded minimisation, and the pyramid and preconditioner under it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

import lensolve as ls
from lensolve._kernels import Cpu
from lensolve.solvers.minimise import minimise
from lensolve.solvers.preconditioners.multilevel import Multilevel
from lensolve.solvers.preconditioners.pyramid import Pyramid
from lensolve.solvers.stopping import Stop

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
def test_sums_among_the_free_samples(dtype, target):
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, 400_001)).astype(dtype)
    free, out = rng.random(a.size) < 0.7, np.empty_like(a)
    products = Cpu(2).combine([(2, a), (-0.5, b)], free, out, [a, c])
    assert_allclose(out, (2 * a - 0.5 * b) * free, rtol=4 * np.finfo(dtype).eps, atol=1e-30)
    exact = [out.astype(float) @ other for other in (a, c)]
    assert_allclose(products, exact, atol=a.size * np.finfo(dtype).eps)
    assert products == Cpu(1).combine([(2, a), (-0.5, b)], free, None, [a, c])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 40_001])
def test_steps_within_bounds(dtype, size, target):
    device, bounds = Cpu(), [np.full(size, bound, dtype) for bound in (-0.5, 1)]
    x, slope = np.random.default_rng(1).normal(size=(2, 40_001)).astype(dtype)
    x, (taken, moved, eased) = x.clip(-0.5, 1), np.empty((3, x.size), dtype)
    change = device.bounded_step(x, [(-2, slope)], None, bounds, 0.0, slope, taken, moved)
    assert_allclose(moved, (x - 2 * slope).clip(-0.5, 1))
    assert_allclose(taken, moved - x)
    assert_allclose(change, taken.astype(float) @ slope, rtol=1e-6)
    device.bounded_step(x, [(-2, slope)], None, bounds, 0.4, slope, taken, eased)
    assert_allclose(eased, np.maximum(moved, 0.4 * (x + 0.5) - 0.5), atol=2e-6)
    (product,) = device.find_free(x, slope, bounds, free := np.empty(x.shape, bool), [slope])
    assert (free == ~((x == -0.5) & (slope > 0) | (x == 1) & (slope < 0))).all()
    assert_allclose(product, np.sum(slope[free].astype(float) ** 2), rtol=1e-6)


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


@pytest.mark.parametrize("shape", [(64,), (45,), (32, 50)])
def test_a_mirrored_pyramid_keeps_sums_and_its_ends_apart(shape, target):
    pyramid, x = Pyramid(shape, float, Cpu(), wraps=False), np.zeros(shape)
    x[:3] = np.random.default_rng(0).random(x[:3].shape)
    smooth = pyramid.smooth(x, 2)
    assert_allclose(smooth.sum(), x.sum(), rtol=0.01)
    assert not smooth[-8:].any()
    assert_allclose(pyramid.smooth(x[::-1].copy(), 2), smooth[::-1], atol=1e-12)


def test_a_line_is_preconditioned_as_a_column_is(target):
    weight, v = np.random.default_rng(6).uniform(1, 5, (2, 150))
    found = []
    for shape in (150,), (150, 1):
        pyramid = Pyramid(shape, float, Cpu())
        terms = [(weight.reshape(shape), [0.3**k for k in range(len(pyramid.shapes))])]
        found.append(Multilevel(pyramid, terms).apply(v.reshape(shape), np.empty(shape)).ravel())
    assert_allclose(*found)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_function_of_a_ratio_is_looked_up(dtype, target):
    a, b = np.exp(np.random.default_rng(5).uniform(-4, 4, (2, 1001))).astype(dtype)
    a[0], b[1], nodes = 0, 0, np.arange(-5, 5, 0.25)
    found = Cpu().look_up(np.tanh(nodes).astype(dtype), -5, 0.25, a, b)
    logs = np.log(a.clip(1e-30) / b.clip(1e-30).astype(float))
    assert_allclose(found, np.interp(logs, nodes, np.tanh(nodes)), atol=1e-6)
