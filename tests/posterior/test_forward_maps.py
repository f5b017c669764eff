import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pylops
import pytest
import scipy.optimize
import scipy.sparse
from references import BOUNDARIES, error, matrices, minimum, stencil_matrix, tikhonov
from scipy.sparse.linalg import aslinearoperator, cg

import lensolve as ls
from lensolve.noise import Gaussian, Poisson
from lensolve.priors import Smoothness

FORMS = {
    "array": np.asarray,
    "list": np.ndarray.tolist,
    "sparse": scipy.sparse.coo_matrix,
    "operator": aslinearoperator,
    "pylops": pylops.MatrixMult,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (30, 12), (12, 30)])
def test_any_matrix_gives_the_dense_posterior(form, shape):
    rng = np.random.default_rng(0)
    A, y, L = rng.normal(size=shape), rng.normal(size=shape[0]), stencil_matrix(shape[1:], "zero")
    result = ls.Problem(FORMS[form](A), Gaussian(0.3), Smoothness(0.7)).solve(y)
    covariance = np.linalg.inv(A.T @ A / 0.3**2 + L.T @ L / 0.7**2)
    assert result.converged
    assert error(result.estimate, tikhonov(A, L, y, 0.3, 0.7)) < 1e-8
    assert error(result.std, covariance.diagonal() ** 0.5) < 1e-8
    assert result.sum().std == pytest.approx(covariance.sum() ** 0.5, 1e-6)


@pytest.mark.parametrize("law", [Gaussian(), Poisson()])
@pytest.mark.parametrize("prior", [None, Smoothness(), ls.priors.Hierarchical()])
@pytest.mark.parametrize("factor", [1e-20, 1e20])
def test_the_scale_of_the_map_only_rescales_the_result(law, prior, factor):
    rng = np.random.default_rng(1)
    A = rng.uniform(size=(60, 10)) ** 4
    y = rng.poisson(A @ (200 + 150 * np.sin(np.arange(10))))
    plain, scaled = (ls.Problem(A * f, law, prior, (0, None)).solve(y) for f in (1, factor))
    assert error(scaled.estimate * factor, plain.estimate) < 2e-3
    assert error(scaled.std * factor, plain.std) < 1e-2


@pytest.mark.parametrize("condition", [1e3, 1e6, 1e9, 1e12])
@pytest.mark.filterwarnings("ignore::lensolve.solvers.ConvergenceWarning")
def test_an_ill_conditioned_fit_is_right_or_says_that_it_is_not(condition):
    rng = np.random.default_rng(2)
    U, _, V = np.linalg.svd(rng.normal(size=(40, 15)), full_matrices=False)
    A, y = U * np.geomspace(1, 1 / condition, 15) @ V, rng.normal(size=40)
    result = ls.Problem(A, Gaussian(1)).solve(y)
    assert result.converged or condition > 1e7
    assert not result.converged or error(result.estimate, np.linalg.pinv(A) @ y) < 1e-4


@pytest.mark.parametrize("bounds", [None, (0, None)])
def test_columns_in_very_different_units(bounds):
    rng = np.random.default_rng(3)
    units, A = np.geomspace(1e-8, 1e8, 9), rng.normal(size=(30, 9))
    y = A @ rng.normal(size=9) + 0.1 * rng.normal(size=30)
    expected = scipy.optimize.nnls(A, y)[0] if bounds else np.linalg.lstsq(A, y)[0]
    result = ls.Problem(A * units, Gaussian(0.1), bounds=bounds).solve(y)
    assert error(result.estimate * units, expected) < 1e-4


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("bounds", [(0, np.inf), (-0.1, 0.2), (np.linspace(-1, 0, 25), 0.3)])
def test_constrained_least_squares(seed, bounds):
    rng = np.random.default_rng(seed)
    A, y = rng.normal(size=(40, 25)) + seed, rng.normal(size=40)
    result = ls.Problem(A, Gaussian(1), bounds=bounds).solve(y)
    expected = scipy.optimize.lsq_linear(A, y, bounds, "bvls").x
    assert np.linalg.norm(result.estimate - expected) <= 1e-4 * np.linalg.norm(expected)
    low, high = result.interval()
    assert np.all((bounds[0] <= low) & (low <= result.estimate) & (high <= bounds[1]))


@pytest.mark.parametrize("shape", [(150,), (14, 15)])
@pytest.mark.parametrize("scale", [0.3, 3, 100])
def test_a_bounded_gaussian_deconvolution_meets_its_tolerance(shape, scale):
    rng, blur = (
        np.random.default_rng(0),
        ls.Convolution(ls.psf.gaussian(1.2, ndim=len(shape)), shape),
    )
    A, L, _ = matrices(blur)
    y = rng.normal(A @ (50 * rng.uniform(size=len(L)) ** 8), 1)
    result = ls.Problem(blur, Gaussian(1), Smoothness(scale), (0, None)).solve(y)
    expected, _ = scipy.optimize.nnls(np.vstack([A, L / scale]), np.append(y, 0 * y))
    assert error(result.estimate, expected) < 1e-4


@pytest.mark.parametrize("seed", range(4))
def test_non_negative_sums_of_exponentials(seed):
    rng = np.random.default_rng(seed)
    A = np.exp(-np.outer(np.linspace(0, 5, 60), np.geomspace(0.2, 20, 25)))
    y = rng.normal(A @ rng.uniform(size=25) ** 6, 1e-3)
    result = ls.Problem(A, Gaussian(1e-3), bounds=(0, None)).solve(y)
    assert error(result.estimate, scipy.optimize.nnls(A, y, maxiter=10_000)[0]) < 1e-4


@pytest.mark.parametrize("form", [scipy.sparse.csr_array, aslinearoperator])
def test_a_map_too_large_to_factor(form):
    rng, shape = np.random.default_rng(4), (64, 60)
    blur = ls.Convolution(rng.uniform(size=(3, 4)), shape).tosparse()
    A = scipy.sparse.diags_array(rng.uniform(0.5, 2, 3840)).tocsr()[::2] @ blur
    truth, L = Smoothness(0.5).sample(shape, rng), ls.Laplacian(shape).tosparse()
    y = rng.normal(A @ truth.ravel(), 2)
    result = ls.Problem(form(A), Gaussian(2), Smoothness(0.5), shape=shape).solve(y)
    assert error(result.estimate, cg(A.T @ A / 4 + L.T @ L * 4, A.T @ y / 4, rtol=1e-10)[0]) < 1e-4


def test_a_pylops_operator_keeps_its_grid():
    A, rng = pylops.Smoothing2D((3, 3), (7, 6)), np.random.default_rng(5)
    y = rng.normal(size=(7, 6))
    result = ls.Problem(A, Gaussian(1), Smoothness(2)).solve(y)
    expected = tikhonov(A.todense(), stencil_matrix((7, 6), "zero"), y.ravel(), 1, 2)
    assert result.estimate.shape == (7, 6)
    assert error(result.estimate, expected) < 1e-8


@pytest.mark.parametrize("law", [Gaussian(2.0), Gaussian(), Poisson()])
@pytest.mark.parametrize("bounds", [None, (0, None)])
def test_a_nonlinear_decay(law, bounds):
    t = np.linspace(0, 5, 80)

    def decay(p):
        return p[0] * np.exp(-p[1] * t) + p[2]

    def jacobian(p):
        return np.column_stack([np.exp(-p[1] * t), -p[0] * t * np.exp(-p[1] * t), 1 + 0 * t])

    y = np.random.default_rng(6).poisson(decay([3000, 1.3, 20]))
    result = ls.Problem((decay, jacobian), law, bounds=bounds).solve(y, x0=[1000, 0.5, 1])
    typical = np.array([3000, 1.3, 20])
    best = minimum(lambda p: -result.noise.log_likelihood(y, decay(p * typical)), np.ones(3), 0.1)
    J = jacobian(result.estimate) * result.noise.information(result.fitted)[:, None] ** 0.5
    np.testing.assert_allclose(result.estimate, best * typical, 1e-3)
    np.testing.assert_allclose(result.std, np.linalg.inv(J.T @ J).diagonal() ** 0.5, 1e-3)


def test_a_step_that_overflows_is_shortened():
    result = ls.Problem((np.exp, np.exp), Gaussian(1)).solve([1e4])
    assert result.estimate == pytest.approx(np.log(1e4))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, aslinearoperator])
def test_a_nonlinear_map_with_a_prior(form):
    rng, L = np.random.default_rng(7), stencil_matrix((12,), "zero")
    A = rng.uniform(size=(20, 12)) / 6
    forward = ls.Nonlinear(lambda x: np.exp(-A @ x), lambda x: form(-np.exp(-A @ x)[:, None] * A))
    y = rng.poisson(1e4 * forward.function(np.hanning(12)))
    problem = ls.Problem(forward, Poisson(), Smoothness(0.1), exposure=1e4, shape=12)

    def cost(x):
        mean = 1e4 * np.exp(-A @ x)
        return np.sum(mean - y - y * np.log(mean / y)) + np.sum((L @ x / 0.1) ** 2) / 2

    assert error(problem.solve(y).estimate, minimum(cost, np.zeros(12))) < 1e-3


@pytest.mark.parametrize(
    ("boundary", "dtype"), [*((b, np.float32) for b in BOUNDARIES), ("zero", np.float64)]
)
def test_default_tolerances_are_met_on_a_large_image(boundary, dtype):
    rng, shape = np.random.default_rng(8), (104, 100)
    blur = ls.Convolution(rng.dirichlet(np.ones(20)).reshape(4, 5), shape, boundary)
    A, L = blur.tosparse(), ls.Laplacian(blur.domain_shape, boundary).tosparse()
    scene = Smoothness(1).sample(blur.domain_shape, rng, boundary).clip(0) + 0.5
    y = rng.poisson(A @ scene.ravel()).astype(dtype)
    options = {"prior": Smoothness(2), "boundary": boundary, "origin": "center"}

    result = ls.deconvolve(
        y.reshape(shape), blur.weights, noise=Gaussian(4), bounds=None, **options
    )
    a, r = aslinearoperator(A), aslinearoperator(L)
    expected, _ = cg(a.T @ a / 16 + r.T @ r / 4, A.T @ y / 16, rtol=1e-8)
    assert result.estimate.dtype == dtype
    assert error(result.estimate, blur.crop(expected)) < 1e-4

    def cost(x):
        mean, bends = A @ x + 0.1, L @ x / 2
        value = np.sum(mean - y - scipy.special.xlogy(y, mean / y.clip(1))) + bends @ bends / 2
        return value, A.T @ (1 - y / mean) + L.T @ bends / 2

    result = ls.deconvolve(
        y.reshape(shape), blur.weights, noise=Poisson(), background=0.1, **options
    )
    expected = scipy.optimize.minimize(
        cost, expected.clip(0.1), jac=True, method="L-BFGS-B",
        bounds=scipy.optimize.Bounds(0), options={"ftol": 1e-12},
    ).x  # fmt: skip
    assert error(result.estimate, blur.crop(expected)) < 1e-3


def test_maps_on_the_frame_are_continued_past_an_open_one():
    rng, kernel = np.random.default_rng(9), np.array([1, 2, 1]) / 4
    y, mean = rng.normal(size=20), np.linspace(-1, 1, 20)
    A, _, frame = matrices(ls.Convolution(kernel, 20, "open"))
    wide = np.interp(np.arange(A.shape[1]), frame, mean)
    expected = wide + tikhonov(A, np.eye(wide.size), y - A @ wide, 0.5, 1)
    options = {"noise": Gaussian(0.5), "prior": ls.priors.Gaussian(mean)}
    assert error(ls.deconvolve(y, kernel, bounds=None, **options).estimate, expected[frame]) < 1e-6
    assert np.all(ls.deconvolve(y, kernel, bounds=(mean, None), **options).estimate >= mean)


def estimate_of(problem, data):
    return problem.solve(data).estimate


@pytest.mark.parametrize("prior", [Smoothness(), ls.priors.Hierarchical()])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_pickle_and_fork(prior):
    data = np.random.default_rng(10).poisson(50 * np.outer(np.hanning(40), np.hanning(50)) + 1)
    blur = ls.Convolution(ls.psf.gaussian(1.2), data.shape, "open")
    problem = ls.Problem(blur, Poisson(), prior, (0, None))
    with ThreadPoolExecutor(3) as pool:
        others = list(pool.map(estimate_of, [problem] * 3, [data] * 3))
    others.append(estimate_of(pickle.loads(pickle.dumps(problem)), data))
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            others.append(pool.apply_async(estimate_of, (problem, data)).get(60))
    result = problem.solve(data)
    for other in others:
        np.testing.assert_array_equal(other, result.estimate)
    deviation = result.sum().std
    assert pickle.loads(pickle.dumps(result)).sum().std == deviation


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ls.Problem(np.eye(3), Gaussian(1)).solve(np.ones(4)), r"shape \(3,\)"),
        (lambda: ls.Problem(np.exp, Gaussian(1)), "Nonlinear"),
        (lambda: ls.Problem(np.eye(3), "poisson"), "noise.Poisson"),
        (lambda: ls.Problem(np.eye(3), Gaussian(1), bounds=(1, 0)).solve([1, 2, 3]), "below"),
        (lambda: ls.Problem(np.eye(3), Gaussian()).solve([1, 2, 4]), "sigma"),
        (
            lambda: ls.Problem(np.vander([1, 2, 3]), Poisson(offset=None)).solve([1, 2, 4]),
            "column of ones",
        ),
        (lambda: ls.Problem(np.ones((2, 3)), Gaussian(1)).solve([1, 2]).std, "proper prior"),
        (lambda: ls.Problem((np.exp, np.exp), Gaussian(1)).solve([1, 2]), "Jacobian"),
        (lambda: ls.Problem(np.eye(4), Gaussian(1), shape=(3, 2)).solve(np.ones(4)), "4 unknowns"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()
