import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.sparse
import scipy.sparse.linalg
from numpy.testing import assert_allclose, assert_array_equal

from lensolve import Convolution, Laplacian, Stacked, tikhonov
from lensolve._kernels import device_of
from lensolve.operators import BOUNDARIES
from lensolve.solvers import BandedCholesky, ConvergenceWarning, SpectralPreconditioner, cg
from lensolve.solvers.cholesky.banded import PanelCholesky

GRIDS = [((150,), (12,)), ((9,), (31,)), ((19, 17), (6, 5)), ((1, 40), (1, 5))]


def problem(shape, taps, boundary, dtype=float):
    rng = np.random.default_rng(0)
    weights = rng.random(taps)
    A = Convolution((weights / weights.sum()).astype(dtype), shape, boundary)
    scene = 1 + 3 * scipy.ndimage.gaussian_filter(rng.normal(size=A.domain_shape), 1.5)
    y = A.apply(scene.astype(dtype)) + rng.normal(0, 0.01, shape).astype(dtype)
    return A, Laplacian(A.domain_shape, boundary, dtype), y


def normal_matrix(A, L, delta):
    blur, stencil = A.astype(float).tosparse(), L.astype(float).tosparse()
    return (blur.T @ blur + delta**2 * stencil.T @ stencil).toarray()


def exact_solution(A, L, y, delta):
    factor = scipy.linalg.cho_factor(normal_matrix(A, L, delta))
    return scipy.linalg.cho_solve(factor, A.astype(float).tosparse().T @ y.ravel())


def error(x, exact):
    return np.linalg.norm(x.ravel() - exact.ravel()) / np.linalg.norm(exact)


def smoothness(L, delta):
    return lambda shape: (delta * L.spectrum(shape)) ** 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vector_kernels(target, dtype):
    rng = np.random.default_rng(0)
    for size in (1, 33, 400_001):
        x, y = rng.random((2, size)).astype(dtype)
        threaded, serial = device_of(x, 3), device_of(x, 1)
        assert threaded.dot(x, y) == serial.dot(x, y)
        assert_allclose(serial.dot(x, y), x.astype(float) @ y.astype(float), rtol=1e-13)
        assert_allclose(threaded.axpby(2, x, 0.5, y.copy()), 2 * x + 0.5 * y, rtol=1e-6)
        assert_array_equal(serial.axpby(2, x, 0, np.full_like(x, np.nan)), 2 * x)


@pytest.mark.parametrize("size", [1, 2, 5, 36])
def test_levinson(target, size):
    lags = np.fft.ifft(np.random.default_rng(0).random((3, 64)) + 0.01)[:, :size]
    expected = [np.linalg.inv(scipy.linalg.toeplitz(column))[:, 0] for column in lags]
    assert_allclose(device_of(lags).levinson(lags), expected, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("delta", [0.003, 0.1, 3])
@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize(("shape", "taps"), GRIDS)
def test_error_is_within_the_default_tolerance(shape, taps, boundary, delta, dtype):
    A, L, y = problem(shape, taps, boundary, dtype)
    exact = exact_solution(A, L, y, delta)
    for method in ("auto", "cg", "lsqr"):
        solution = tikhonov(A, y, delta, L, method)
        assert solution.converged
        assert (solution.x.shape, solution.x.dtype) == (A.domain_shape, dtype)
        assert error(solution.x, exact) < 1e-4


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_volumes_to_a_tight_tolerance(boundary):
    A, L, y = problem((9, 8, 11), (3, 4, 5), boundary)
    x = tikhonov(A, y, 0.2, L, rtol=1e-10).x
    assert error(A.T @ (A @ x) + 0.04 * (L @ (L @ x)), A.T @ y) < 1e-10


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("penalty", ["stencil", "identity", "difference"])
def test_hard_zero_boundary_problems_are_solved_on_the_rim(penalty, dtype):
    A, L, y = problem((74, 91), (5, 6), "zero", dtype)
    difference = Convolution([[1], [-1]], y.shape)
    R = {"stencil": L, "identity": None, "difference": difference}[penalty]
    solution = tikhonov(A, y, 0.02, R)
    reference = tikhonov(A, y, 0.02, R, "cg", rtol=1e-5)
    assert solution.x.dtype == dtype
    assert error(solution.x, reference.x) < 1e-4
    assert solution.iterations < reference.iterations


@pytest.mark.parametrize("method", ["auto", "cg", "lsqr"])
def test_any_operator_and_any_start(method):
    pylops = pytest.importorskip("pylops")
    rng = np.random.default_rng(1)
    A, R, y = rng.normal(size=(40, 300)), np.diff(np.eye(300), axis=0), rng.normal(size=40)
    exact = np.linalg.solve(A.T @ A + 4 * R.T @ R, A.T @ y)
    wrappers = (scipy.sparse.csr_array, scipy.sparse.linalg.aslinearoperator, pylops.MatrixMult)
    for wrap in (np.asarray, *wrappers):
        solution = tikhonov(wrap(A), y, 2, wrap(R), method, x0=rng.normal(size=300))
        assert error(solution.x, exact) < 1e-4
    for x0 in (None, [0, 0], [1, 1], [-7, 1e6]):
        assert_allclose(tikhonov(np.eye(2), [2, 2], 1, method=method, x0=x0).x, 1, rtol=1e-9)
    assert_array_equal(tikhonov(np.eye(2), [0, 0], 1, method=method, x0=[1, 2]).x, 0)
    assert error(tikhonov(A, y, 0, method=method).x, np.linalg.pinv(A) @ y) < 1e-4


@pytest.mark.parametrize("method", ["cg", "lsqr"])
def test_a_small_residual_is_not_taken_for_a_small_error(method):
    A, L = np.eye(300)[::3], Laplacian(300)
    y = np.sin(np.arange(100) / 9)
    exact = np.linalg.solve(A.T @ A + 1e-6 * (L @ (L @ np.eye(300))), A.T @ y)
    assert error(tikhonov(A, y, 1e-3, L, method).x, exact) < 1e-4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_scale_of_the_data(factor, dtype):
    A, L, y = problem((30, 31), (5, 4), "open", dtype)
    scaled = tikhonov(A, (factor * y).ravel(), 0.1, L).x
    assert scaled.ndim == 1
    assert error(scaled.astype(float) / factor, tikhonov(A, y, 0.1, L).x) < 2e-4


@pytest.mark.parametrize("method", ["cg", "lsqr"])
def test_stopping_short_warns(method):
    A, L, y = problem((30, 31), (5, 4), "zero")
    with pytest.warns(ConvergenceWarning, match="2 iterations"):
        assert not tikhonov(A, y, 0.01, L, method, max_iterations=2).converged


def test_cg_admits_what_float32_cannot_reach():
    rng = np.random.default_rng(2)
    basis = np.linalg.qr(rng.normal(size=(30, 30)))[0]
    H = (basis * np.logspace(0, -6, 30) @ basis.T).astype(np.float32)
    H = (H + H.T) / 2
    b = H @ np.ones(30, np.float32)
    assert not cg(lambda x, out: H @ x, b).converged
    assert not cg(lambda x, out: -x, b).converged
    precise = cg(
        lambda x, out: H @ x,
        b,
        max_iterations=5000,  # it needs about the default limit, more or less as rounding falls
        residual=lambda x: (b - H @ x.astype(float)).astype("f"),
    )
    assert precise.converged
    assert error(precise.x, np.linalg.solve(H.astype(float), b)) < 1e-4


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("kind", [BandedCholesky, PanelCholesky])
@pytest.mark.parametrize(("size", "taps"), [(60, 6), (400, 191), (20, 13), (5, 12), (2, 1)])
def test_banded_factor(target, boundary, kind, size, taps):
    A, L, y = problem((size,), (taps,), boundary)
    weights = np.random.default_rng(3).random(size).round(1)
    blur, stencil = A.tosparse().toarray(), L.tosparse().toarray()
    H = blur.T * weights @ blur + 0.3 * stencil.T @ stencil
    factor = kind([(A, weights), (L, 0.3)])
    assert_allclose(factor.solve(H[:2]), np.eye(2, len(H)), atol=1e-9)
    assert_allclose(factor.log_determinant, np.linalg.slogdet(H)[1], rtol=1e-10)
    assert_allclose(factor.inverse_diagonal(), np.diag(np.linalg.inv(H)), rtol=1e-9)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize(("shape", "taps"), [*GRIDS, ((4, 5, 3), (2, 3, 4))])
def test_preconditioner_is_symmetric_and_positive(shape, taps, boundary):
    A, L, _ = problem(shape, taps, boundary)
    M = pickle.loads(pickle.dumps(SpectralPreconditioner(A, smoothness(L, 0.1), weight=3)))
    probes = np.random.default_rng(4).normal(size=(8, *A.domain_shape))
    gram = np.array([[np.vdot(u, z) for u in probes] for z in map(M, probes)])
    assert_allclose(gram, gram.T, atol=1e-9 * gram.max())
    assert np.linalg.eigvalsh(gram).min() > 0


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize(("shape", "taps"), [((50,), (8,)), ((9, 7), (4, 3))])
def test_preconditioner_diagonal_is_exact(boundary, shape, taps):
    A, L, _ = problem(shape, taps, boundary)
    M = SpectralPreconditioner(A, smoothness(L, 0.6), weight=4)
    units = np.eye(A.shape[1]).reshape(-1, *A.domain_shape)
    expected = [np.vdot(unit, M.additive(unit)) for unit in units]
    assert_allclose(M.diagonal().ravel(), expected, rtol=1e-4, atol=1e-6 * max(expected))


@pytest.mark.parametrize(
    ("shape", "taps", "most"), [((200, 210), (13, 11), 40), ((120, 130), (120, 130), 60)]
)
def test_rim_correction_keeps_iterations_and_memory_low(shape, taps, most):
    A, L, y = problem(shape, taps, "open")
    tracemalloc.start()
    solution = tikhonov(A, y, 0.1, L)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert solution.iterations <= most
    assert peak <= 16 * solution.x.nbytes


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"y": [1, 2, 3]}, "y must have shape"),
        ({"y": [1, np.nan]}, "NaN"),
        ({"y": [1, 1j]}, "only real"),
        ({"x0": [1]}, "x0 must have shape"),
        ({"delta": -1}, "delta"),
        ({"method": "qr"}, "method must be one of"),
        ({"rtol": 0}, "rtol"),
        ({"A": [1, 2]}, "2-D matrix"),
    ],
)
def test_bad_input_names_its_cause(changes, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        tikhonov(**{"A": np.eye(2), "y": [1, 2], "delta": 1, **changes})


def test_float32_goes_on_past_its_rounding_floor_in_an_open_gap():
    # The unseen corners hold so little of the energy that the floor is met before they are right.
    line = np.exp(-(np.arange(-7, 8) ** 2) / 8)
    weights = np.outer(line, line) / line.sum() ** 2
    y = np.random.default_rng(0).normal(np.linspace(0.2, 1, 1024), 0.01, (1024, 1024))

    def solve(dtype, **options):
        A = Convolution(weights.astype(dtype), y.shape, "open")
        L = Laplacian(A.domain_shape, "open", dtype)
        return tikhonov(A, y.astype(dtype), 0.3, L, **options).x

    exact = solve(np.float64, rtol=1e-7)
    assert np.linalg.norm(solve(np.float32) - exact) < 1e-4 * np.linalg.norm(exact)


@pytest.mark.parametrize("method", ["auto", "lsqr"])
def test_a_soft_mode_that_shows_late_is_not_missed(method):
    A = Convolution([[0.08, 0.158], [0.733, 0.029]], (18, 40), origin=(1, 1))
    L = Laplacian((18, 40))
    system = Stacked(A, 0.01, L).tosparse().toarray()
    for y in np.random.default_rng(0).normal(size=(12, 720)):
        exact = np.linalg.solve(system.T @ system, A.T @ y)
        found = tikhonov(A, y, 0.01, L, method).x
        assert np.linalg.norm(found - exact) <= 1e-4 * np.linalg.norm(exact)
