import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import scipy.sparse
import scipy.sparse.linalg
from numpy.testing import assert_allclose, assert_array_equal

from lensolve import Convolution, Laplacian, Stacked
from lensolve.operators import BOUNDARIES, as_operator
from lensolve.operators.paths import Fourier, Segments

PADDING = {"zero": "constant", "periodic": "wrap", "reflect": "symmetric", "open": "wrap"}
DTYPES = [np.float32, np.float64]


def reference(A, x):
    """Pad, convolve and crop, in float64."""
    widths = [(k - 1 - o, o) for k, o in zip(A.weights.shape, A.origin, strict=True)]
    padded = np.pad(x.astype(float), widths, PADDING[A.boundary])
    return scipy.signal.fftconvolve(padded, A.weights.astype(float), "valid")[A.frame]


def assert_close(found, expected):
    limit = 100 * np.finfo(found.dtype).eps * max(abs(expected).max(), 1)
    assert_allclose(found, expected, rtol=0, atol=limit)


def assert_consistent(A, rng):
    matrix = A.tosparse().astype(float)
    x = rng.normal(size=A.domain_shape).astype(A.dtype)
    y = rng.normal(size=A.range_shape).astype(A.dtype)
    assert_close(A.apply(x, np.full_like(y, np.nan)).ravel(), matrix @ x.ravel())
    assert_close(A.apply_adjoint(y, np.full_like(x, np.nan)).ravel(), matrix.T @ y.ravel())
    return x


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("method", ["direct", "separable", "fft"])
def test_convolution_on_random_shapes(target, method, boundary, dtype):
    rng = np.random.default_rng(1)
    for ndim in [2, 3] * 6 if method == "separable" else [1, 2, 3] * 6:
        shape = rng.choice([1, 2, 3, 7, 12, 29, 101][: 9 - ndim - ndim // 3], ndim)
        taps = rng.integers(1, 18 // ndim, ndim)
        weights = rng.normal(size=taps)
        if method == "separable":
            weights = reduce(np.multiply.outer, [rng.normal(size=k) for k in taps])
        A = Convolution(weights.astype(dtype), shape, boundary, rng.integers(taps), method=method)
        x = assert_consistent(A, rng)
        assert_close(A.apply(x), reference(A, x))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize(
    ("shape", "taps"), [((70001,), (33,)), ((45, 4500), (5, 4)), ((37, 41, 53), (3, 4, 5))]
)
def test_many_blocks_and_threads(target, shape, taps, boundary, dtype):
    rng = np.random.default_rng(2)
    weights = rng.normal(size=taps).astype(dtype)
    A, serial = (Convolution(weights, shape, boundary, workers=n, method="direct") for n in (3, 1))
    x = rng.normal(size=A.domain_shape).astype(dtype)
    assert_close(A.apply(x), reference(A, x))
    assert_array_equal(A.apply(x), serial.apply(x))
    in_bands = by(Fourier, Convolution(weights, shape, boundary, workers=1))
    assert_close(in_bands.apply(x), A.apply(x))
    assert_close(in_bands.apply_adjoint(x[A.frame].copy()), A.apply_adjoint(x[A.frame].copy()))


def by(path, A):
    A._path = path(A._kernel, A._geometry, A.device)
    return A


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("path", [Fourier, Segments])
def test_either_transform_on_random_shapes(target, path, boundary, dtype):
    rng = np.random.default_rng(3)
    for ndim in [1, 2, 3] * 8:
        shape = rng.choice([1, 2, 3, 7, 12, 29, 101][: 9 - ndim - ndim // 3], ndim)
        taps = rng.integers(1, 18 // ndim, ndim)
        weights = rng.normal(size=taps).astype(dtype)
        assert_consistent(by(path, Convolution(weights, shape, boundary, rng.integers(taps))), rng)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize(
    ("shape", "taps"),
    [((400_001,), (70,)), ((333, 2700), (20, 7)), ((31, 150, 290), (5, 4, 3))],
)
def test_overlap_save_in_many_bands_tiles_and_threads(shape, taps, boundary):
    rng = np.random.default_rng(4)
    weights, origin = rng.normal(size=taps), rng.integers(taps)
    A, serial = (by(Segments, Convolution(weights, shape, boundary, origin, n)) for n in (3, 1))
    x, y = rng.normal(size=A.domain_shape), rng.normal(size=shape)
    assert_close(A.apply(x), reference(A, x))
    assert_close(serial.apply(x), reference(A, x))
    direct = Convolution(weights, shape, boundary, origin, method="direct")
    assert_close(A.apply_adjoint(y, np.full_like(x, np.nan)), direct.apply_adjoint(y))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_long_signal_and_long_kernel(boundary, dtype):
    rng = np.random.default_rng(11)
    A = Convolution(rng.normal(size=700).astype(dtype), 150_001, boundary, origin=9)
    x, y = (rng.normal(size=n).astype(dtype) for n in A.shape[::-1])
    assert_close(A.apply(x), reference(A, x))
    direct = Convolution(A.weights, 150_001, boundary, origin=9, method="direct")
    assert_close(A.apply_adjoint(y), direct.apply_adjoint(y))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize(
    "shape", [(1,), (2,), (40001,), (1, 9), (9, 1), (150, 131), (2, 1, 3), (21, 30, 37)]
)
def test_laplacian(target, shape, boundary, dtype):
    L = Laplacian(shape, boundary, dtype)
    x = assert_consistent(L, np.random.default_rng(3))
    mode = {"zero": "constant", "reflect": "reflect"}.get(boundary, "wrap")
    assert_close(L.apply(x), scipy.ndimage.laplace(x.astype(float), mode=mode) / (-2 * len(shape)))


@pytest.mark.parametrize("method", ["direct", "fft"])
def test_conventions(method):
    impulse = Convolution([1, 2, 3, 4], 8, method=method) @ np.eye(8)[3]
    assert_allclose(impulse, [0, 1, 2, 3, 4, 0, 0, 0], atol=1e-14)
    rows = Convolution([1, 2, 4], 3, "reflect", method=method) @ np.eye(3)
    assert_allclose(rows, [[6, 1, 0], [4, 2, 1], [0, 4, 3]], atol=1e-14)
    for boundary, expected in {"zero": [3, 3], "periodic": [11, 10], "reflect": [11, 10]}.items():
        assert_allclose(Convolution(np.ones(7), 2, boundary, method=method) @ [1, 2], expected)


def test_open_domain_ignores_zero_margins():
    weights = np.random.default_rng(4).random((3, 4))
    plain, padded = (Convolution(w, (20, 31), "open") for w in (weights, np.pad(weights, 9)))
    assert plain.domain_shape == padded.domain_shape == (40, 50)
    assert (plain.tosparse() != padded.tosparse()).nnz == 0
    assert plain.crop(np.zeros(2000)).shape == (20, 31)


def test_spectra_diagonalise_periodic_operators():
    rng = np.random.default_rng(5)
    x = rng.normal(size=(6, 7))
    blur = Convolution(rng.normal(size=(9, 4)), x.shape, "periodic", (2, 3))
    for A in (blur, Laplacian(x.shape, "periodic")):
        assert_close(np.fft.rfftn(A @ x).real, (A.spectrum(x.shape) * np.fft.rfftn(x)).real)


def test_path_follows_cost():
    rng = np.random.default_rng(6)
    assert Convolution(rng.random((5, 5)), (256, 256)).method == "direct"
    assert Convolution(np.ones((21, 21)), (256, 256)).method == "separable"
    assert Convolution(rng.random((63, 63)), (256, 256)).method == "fft"


def test_scipy_interface():
    rng = np.random.default_rng(7)
    A = Convolution(rng.random((3, 2), np.float32), (5, 6), "reflect")
    matrix = A.astype(float).tosparse().toarray()
    x = rng.normal(size=(30, 3))
    assert (2.0 * A).dtype == (A * 2).dtype == A.T.dtype == np.float32
    assert (A @ x[:, 0].astype(np.float32)).dtype == np.float32
    for operand in (x, x[:, 0], x[:, :1], x[:, 0].astype(">f8"), x[:, 0] + 1j * x[:, 1]):
        assert_allclose(A @ operand, matrix @ operand, atol=1e-13)
        assert_allclose((2 * A).T @ operand, 2 * matrix.T @ operand, atol=1e-13)
    assert_allclose((A.H @ A) @ x, matrix.T @ matrix @ x, atol=1e-12)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_scipy_solvers(boundary):
    rng = np.random.default_rng(8)
    A = Convolution(rng.random(5), 30, boundary)
    S = Stacked(A, 0.5, Laplacian(A.domain_shape, boundary))
    assert_consistent(S, rng)
    b = rng.normal(size=S.shape[0])
    expected = np.linalg.lstsq(S.tosparse().toarray(), b)[0]
    for x in (
        scipy.sparse.linalg.lsqr(S, b, atol=1e-13, btol=1e-13, iter_lim=999)[0],
        scipy.sparse.linalg.lsmr(S, b, atol=1e-13, btol=1e-13, maxiter=999)[0],
        scipy.sparse.linalg.cg(S.T @ S, S.T @ b, rtol=1e-13)[0],
    ):
        assert_allclose(x, expected, atol=1e-7)


def test_wrapping():
    pylops = pytest.importorskip("pylops")
    rng = np.random.default_rng(9)
    matrix = rng.normal(size=(4, 6))
    wrappers = (list, scipy.sparse.coo_matrix, scipy.sparse.linalg.aslinearoperator)
    for wrapper in (*wrappers, pylops.MatrixMult):
        A = as_operator(wrapper(matrix))
        assert_allclose(A.tosparse().toarray(), matrix)
        assert_consistent(A.astype(np.float32), rng)
    assert as_operator(pylops.Laplacian((4, 5))).domain_shape == (4, 5)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["direct", "fft"])
def test_threads_pickle_and_fork(method):
    rng = np.random.default_rng(10)
    A = Convolution(rng.random((7, 7)), (300, 300), workers=2, method=method)
    x = rng.random(A.domain_shape)
    expected = A.apply(x)
    assert_array_equal(pickle.loads(pickle.dumps(A)).apply(x), expected)
    with ThreadPoolExecutor(3) as threads:
        for found in threads.map(A.apply, [x] * 6):
            assert_array_equal(found, expected)
    if hasattr(os, "fork"):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert_array_equal(pool.apply_async(A.apply, [x]).get(30), expected)


def test_thread_limits_hold_from_the_first_call():
    script = """
import lensolve, threadpoolctl
with threadpoolctl.threadpool_limits(1):
    assert lensolve.Laplacian(3).device.workers == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Convolution([1], 4, "mirror"), "boundary must be one of"),
        (lambda: Convolution([1], 0), "positive integers"),
        (lambda: Convolution([1], (4, 4)), "cannot blur"),
        (lambda: Convolution([np.nan], 4), "NaN"),
        (lambda: Convolution([1j], 4), "only real"),
        (lambda: Convolution([1, 2], 4, origin=2), "origin"),
        (lambda: Convolution([1], 4, workers=0), "workers"),
        (lambda: Convolution(np.eye(2), (4, 4), method="separable"), "outer product"),
        (lambda: Convolution([1], 4).apply(np.ones(5)), "shape"),
        (lambda: Convolution([1], 4).apply(np.ones(4, np.float32)), "float64"),
        (lambda: Convolution([1], 4).apply(np.ones(8)[::2]), "contiguous"),
        (lambda: Convolution([1], 4).apply(x := np.ones(4), out=x), "overlap"),
        (lambda: Laplacian(4).apply(np.ones(4, int)), "float"),
        (lambda: Stacked(np.eye(2), -1), "delta"),
        (lambda: Stacked(np.eye(2), 1, np.eye(3)), "domain_shape"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call()


@pytest.mark.parametrize("margin", [0, 3, (9, 2), 30])
@pytest.mark.parametrize("origin", [None, (1, 20)])
def test_an_open_margin_of_any_width_is_a_window_on_a_torus(margin, origin):
    rng = np.random.default_rng(0)
    A = Convolution(rng.random((7, 25)), (10, 12), "open", origin, margin=margin)
    x, y = rng.random(A.domain_shape), rng.random(A.range_shape)
    assert (np.subtract(A.domain_shape, A.range_shape) >= margin).all()
    rolled = sum(
        weight * np.roll(x, np.subtract(tap, A.origin), (0, 1))
        for tap, weight in np.ndenumerate(A.weights)
    )
    assert_allclose(A.apply(x), A.crop(rolled))
    assert_allclose(A.apply_adjoint(y).ravel(), y.ravel() @ A.tosparse(), atol=1e-12)
    assert A.astype(np.float32).domain_shape == A.domain_shape


@pytest.mark.parametrize("margin", [-1, 2.5, (1, 2, 3)])
def test_a_bad_margin_is_refused(margin):
    with pytest.raises(ValueError, match="margin must be"):
        Convolution(np.ones((3, 3)), (8, 8), "open", margin=margin)
