"""Any shape, type, memory layout and boundary, through `deconvolve` and down to the kernels."""

import numpy as np
import pytest
from scipy import ndimage

import lensolve as ls

DTYPES = ["u1", ">u2", "i2", "i8", "f2", "f4", ">f4", "f8", ">f8"]
MODES = {"open": "nearest", "zero": "constant", "periodic": "wrap", "reflect": "reflect"}


def scattered(values, rng):
    """A read-only, unaligned view of equal values, with its axes strided, reversed and swapped."""
    order, steps = rng.permutation(values.ndim), rng.choice([-2, -1, 1, 3], values.ndim)
    shape = np.array(values.shape)[order] * abs(steps)
    memory = np.zeros(shape.prod() * values.itemsize + 1, np.uint8)[rng.integers(2) :]
    view = np.ndarray(shape, values.dtype, memory)[tuple(slice(None, None, s) for s in steps)]
    view = view.transpose(np.argsort(order))
    view[...] = values
    view.flags.writeable = False
    return view


@pytest.mark.parametrize("boundary", MODES)
@pytest.mark.parametrize("seed", range(len(DTYPES) * 2))
def test_the_result_is_that_of_a_plain_copy(seed, boundary):
    rng = np.random.default_rng([seed, list(MODES).index(boundary)])
    dtype, ndim = np.dtype(DTYPES[seed % len(DTYPES)]), rng.integers(1, 4)
    shape = tuple(rng.integers(1, {1: 150, 2: 36, 3: 9}[ndim], ndim))
    psf = rng.uniform(0.2, 1, rng.integers(1, {1: 20, 2: 8, 3: 5}[ndim], ndim))
    mean = ndimage.convolve(rng.uniform(5, 150, shape), psf / psf.sum(), mode=MODES[boundary])
    data = rng.poisson(mean).astype(dtype)
    keywords = {
        "noise": rng.choice([None, ls.noise.Gaussian(9), ls.noise.PoissonGaussian(2)]),
        "prior": rng.choice([None, ls.priors.Smoothness()]),
        "boundary": boundary,
        "origin": "center",
        "axes": tuple(range(ndim)),
    }
    precision = np.result_type(dtype, np.float32)

    result = ls.deconvolve(scattered(data, rng), scattered(psf, rng), **keywords)
    plain = ls.deconvolve(data.astype(precision), psf, **keywords)

    assert result.converged
    assert (result.estimate.shape, result.estimate.dtype) == (shape, precision)
    assert np.all(result.estimate >= 0)
    assert np.linalg.norm(result.estimate - plain.estimate) <= 1e-3 * np.linalg.norm(plain.estimate)
    assert np.all(np.isfinite(result.std))
