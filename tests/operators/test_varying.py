"""A blur that varies, against sums of SciPy's convolutions."""

import pickle
from itertools import product

import numpy as np
import pytest
from scipy import interpolate, ndimage

import lensolve as ls
from lensolve.operators import varying
from lensolve.operators.interpolation import Interpolation

MODES = {"zero": "constant", "periodic": "wrap", "reflect": "reflect", "open": "wrap"}
LAYOUTS = [
    ((40,), (7,), [[3, 17.5, 30]]),
    ((9,), (21,), [[0, 8]]),
    ((18, 23), (5, 7), [[2, 15], [0, 9, 22]]),
    ((18, 23), (5, 7), [[1, 9, 16], [4]]),
    ((18, 23), (3, 9), [[4], [-3, 30]]),
    ((9, 10, 11), (5, 3, 3), [[0, 4, 8], [0], [0]]),
    ((9, 10, 11), (3, 3, 5), [[0, 8], [2, 7], [1, 9]]),
]


def reference(kernels, nodes, A, x):
    lines = [np.arange(n) - side.start for n, side in zip(x.shape, A.frame, strict=True)]
    total = 0
    for kernel, index in zip(kernels, np.ndindex(*map(len, nodes)), strict=True):
        shares = 1
        for line, known, i in zip(lines, nodes, index, strict=True):
            shares = np.multiply.outer(shares, np.interp(line, known, np.eye(len(known))[i]))
        total = total + ndimage.convolve(shares * x, kernel, mode=MODES[A.boundary])
    return total[A.frame]


@pytest.mark.parametrize("path", ["_Patches", "_Spectra"])
@pytest.mark.parametrize("boundary", [*MODES, "narrow"])
@pytest.mark.parametrize(("shape", "taps", "nodes"), LAYOUTS)
def test_every_path_agrees_with_scipy(shape, taps, nodes, boundary, path):
    rng = np.random.default_rng(0)
    positions = np.array([*product(*nodes)])
    kernels = rng.normal(size=(len(positions), *taps))
    order = rng.permutation(len(positions))
    options = {"boundary": "open", "margin": 1} if boundary == "narrow" else {"boundary": boundary}
    A = ls.VaryingConvolution(kernels[order], positions[order], shape, **options)
    A._path = getattr(varying, path)(A)
    x, y = rng.normal(size=A.domain_shape), rng.normal(size=shape)
    wanted, matrix = reference(kernels, nodes, A, x), A.tosparse()
    np.testing.assert_allclose(A.apply(x), wanted, atol=1e-11)
    np.testing.assert_allclose(matrix @ x.ravel(), wanted.ravel(), atol=1e-11)
    np.testing.assert_allclose(A.T @ y.ravel(), matrix.T @ y.ravel(), atol=1e-11)


def test_a_kernel_for_every_sample_of_a_line():
    rng = np.random.default_rng(1)
    kernels, x = rng.normal(size=(100, 5)), rng.normal(size=100)
    A = ls.VaryingConvolution(kernels, np.arange(100), 100, origin=1)
    dense = np.zeros((104, 100))
    for column, kernel in enumerate(kernels):
        dense[column : column + 5, column] = kernel
    np.testing.assert_allclose(A @ x, dense[1:101] @ x, atol=1e-12)
    np.testing.assert_allclose(A.T @ x, dense[1:101].T @ x, atol=1e-12)


@pytest.mark.parametrize("ndim", [2, 3])
def test_a_point_at_a_scattered_position_takes_that_kernel(ndim):
    rng = np.random.default_rng(2)
    positions = np.transpose([rng.permutation(20)[:7] + 2 for _ in range(ndim)])
    kernels = rng.random((7, *[3] * ndim)).astype(np.float32)
    A = pickle.loads(pickle.dumps(ls.VaryingConvolution(kernels, positions, (24,) * ndim)))
    for kernel, position in zip(kernels, positions, strict=True):
        x = np.zeros(A.domain_shape, np.float32)
        x[*position] = 1
        light = A @ x
        assert light.dtype == np.float32
        np.testing.assert_allclose(
            light[*map(slice, position - 1, position + 2, strict=False)], kernel, atol=1e-5
        )


@pytest.mark.parametrize("count", [2, 3, 12, 150])
def test_scattered_shares_are_convex_and_linear_within_the_hull(count):
    rng = np.random.default_rng(count)
    positions, points = rng.uniform(0, 100, (count, 2)), rng.uniform(-50, 150, (400, 2))
    shares = Interpolation(positions, count, 2).at(points).toarray()
    assert shares.min() >= 0
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    if count > 100:
        wanted = interpolate.LinearNDInterpolator(positions, positions[:, 0])(points)
        assert np.nanmedian(abs(shares @ positions[:, 0] - wanted)) < 1e-9


@pytest.mark.parametrize(
    ("kernels", "positions", "message"),
    [
        ([np.ones(3), np.ones(5)], [0, 1], "one shape"),
        ([], [], "one or more"),
        (np.ones((2, 3)), [0, 1, 2], "positions"),
        (np.ones((2, 3)), [1, 1], "all different"),
        (np.ones((2, 3)), [1, np.nan], "finite"),
        (np.full((2, 3), np.nan), [1, 2], "NaN"),
    ],
)
def test_bad_arguments(kernels, positions, message):
    with pytest.raises(ValueError, match=message):
        ls.VaryingConvolution(kernels, positions, 10)
