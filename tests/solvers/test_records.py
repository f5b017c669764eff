"""The kernels that solve records side by side, against dense algebra."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse

import lensolve as ls
from lensolve._kernels import Cpu
from lensolve.solvers.cholesky.records import Recurrence, Rows

BOUNDARIES = ("open", "zero", "periodic", "reflect")


def system(boundary, size=23):
    A = ls.Convolution(np.array([0.1, 0.2, 0.4, 0.25, 0.05]), size, boundary)
    return A.tosparse(), ls.Laplacian(A.domain_shape, boundary).tosparse()


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("count", [1, 67])
def test_recurrence(target, boundary, count):
    A, L = system(boundary)
    y = np.random.default_rng(0).random((count, A.shape[0]))
    exact = np.linalg.solve((A.T @ A + 0.09 * L.T @ L).toarray(), A.T @ y.T).T
    np.testing.assert_allclose(Recurrence(A, 0.3 * L).solve(y), exact, atol=1e-10)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_variances(target, boundary):
    rows, rng = Rows.of(scipy.sparse.vstack(system(boundary))), np.random.default_rng(0)
    B = rows.forward.toarray()
    weights, ridge = rng.random((35, len(B))), rng.random((35, B.shape[1]))
    exact = [
        np.linalg.inv(B.T * w @ B + np.diag(r)).diagonal()
        for w, r in zip(weights, ridge, strict=True)
    ]
    np.testing.assert_allclose(Cpu.record_variances(rows, weights, ridge), exact, rtol=1e-10)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_non_negative_least_squares(target, boundary, dtype):
    rows, rng = Rows.of(scipy.sparse.vstack(system(boundary))), np.random.default_rng(0)
    B = rows.forward.toarray()
    gain = rng.uniform(20, 40, (5, len(B))).astype(dtype)
    data = (gain * rng.normal(0.1, 0.3, gain.shape)).astype(dtype)
    x = np.ones((5, B.shape[1]), dtype)
    steps = Cpu.fit_records(rows.astype(dtype), gain, 0 * gain, data, x, 0, True, slice(None), 1e-3)
    assert steps.all()
    for found, g, y in zip(x, gain, data, strict=True):
        exact = scipy.optimize.nnls(g[:, None] * B, y.astype(float), maxiter=10_000)[0]
        assert np.linalg.norm(found - exact) < 1e-3 * np.linalg.norm(exact)


def test_sizes_are_checked():
    rows = Rows.of(scipy.sparse.vstack(system("zero")))
    short = np.ones((2, 5))
    with pytest.raises(ValueError, match="expected"):
        Cpu.fit_records(rows, short, short, short, short, 0, True, slice(None), 1e-3)
    with pytest.raises(ValueError, match="expected"):
        Cpu.record_variances(rows, short, short)
    with pytest.raises(ValueError, match="expected"):
        Recurrence(*system("zero")).solve(short)
