"""The compiled misfits against high-precision references, on every instruction set."""

import itertools
from functools import cache

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp, softmax

from lensolve._kernels import Cpu

PRECISIONS = [(np.float32, 3e-6), (np.float64, 1e-10)]
LAWS = ["gaussian", "poisson", "poisson_gaussian", "high_count", "log_normal"]


def run(law, data, mean, dtype, scale=1, variance=1, floor=0.0, workers=1):
    arrays = [np.array(value, dtype) for value in (data, scale, variance, mean)]
    gradient, terms = np.empty_like(arrays[-1]), np.empty_like(arrays[-1])
    return Cpu(workers).misfit(law, *arrays, gradient, floor, terms), gradient, terms


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-6), (np.float64, 1e-14)])
def test_poisson_deviances_keep_their_relative_accuracy(target, dtype, rtol):
    rng = np.random.default_rng(0)
    counts = np.round(10 ** rng.uniform(0, 7, 300)).astype(dtype)
    mean = (counts * np.exp(rng.normal(size=300) * 10 ** rng.uniform(-5, 1, 300))).astype(dtype)
    with mpmath.workdps(50):
        pairs = zip(map(mpmath.mpf, counts.tolist()), map(mpmath.mpf, mean.tolist()), strict=True)
        expected = [float(u - y + y * mpmath.log(y / u)) for y, u in pairs]
    value, gradient, terms = run("poisson", counts, mean, dtype)
    assert_allclose(terms, expected, rtol=3 * rtol)
    assert_allclose(value, terms.sum(dtype=float), rtol=rtol / 10)
    assert_allclose(gradient, (mean.astype(float) - counts) / mean, rtol=rtol)


@cache
def camera_references():
    rows = []
    readings = [-30, -1, 0, 0.5, 2.25, 17, 60.5, 700, 20000]
    means = [2.0**-40, 2.0**-7, 1, 15, 64, 650, 20100]
    for y, u, s in itertools.product(readings, means, [2.0**-4, 0.5, 1, 1.25, 4, 25]):
        with mpmath.workdps(30):
            peak = int(s * s * mpmath.lambertw(u / s**2 * mpmath.exp(y / s**2)).real)
            reach = int(9 * min(s, np.sqrt(peak + 1))) + 12
            counts = range(max(peak - reach, 0), peak + reach)
            log_u, variance = mpmath.log(u), mpmath.mpf(s * s)
            terms = [
                mpmath.exp(z * log_u - u - mpmath.loggamma(z + 1) - (y - z) ** 2 / (2 * variance))
                for z in counts
            ]
            total = mpmath.fsum(terms)
            term = -mpmath.log(total) - mpmath.log(1 + max(y, 0) / variance) / 2
            rows.append((y, u, s * s, term, 1 - mpmath.fdot(counts, terms) / total / u))
    return np.array(rows, float).T


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_poisson_gaussian_matches_its_defining_sum(target, dtype, tolerance):
    y, u, variance, expected, slope = camera_references()
    _, gradient, terms = run("poisson_gaussian", y, u, dtype, variance=variance)
    assert_allclose(terms, expected, rtol=tolerance, atol=tolerance)
    assert_allclose(gradient, slope, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_poisson_gaussian_is_accurate_where_its_two_methods_meet(target, dtype, tolerance):
    rng = np.random.default_rng(2)
    u, variance = 10 ** rng.uniform(-2, 1.8, (2, 4000))
    y = rng.normal(rng.poisson(u), 2 * np.sqrt(variance))
    y, u, variance = np.array([y, u, variance], dtype).astype(float)
    z = np.arange(250)[:, None]
    joint = stats.poisson.logpmf(z, u) + stats.norm.logpdf(y, z, np.sqrt(variance))
    expected = -logsumexp(joint, axis=0) - np.log(2 * np.pi * (y.clip(0) + variance)) / 2
    _, gradient, terms = run("poisson_gaussian", y, u, dtype, variance=variance)
    assert_allclose(terms, expected, rtol=tolerance, atol=tolerance)
    slope = 1 - np.sum(z * softmax(joint, axis=0), axis=0) / u
    assert_allclose(gradient, slope, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sizes_masks_and_threads_change_nothing(target, law, dtype):
    rng = np.random.default_rng(1)
    mean = rng.uniform(-1, 40, 70_001)
    data, kept = rng.poisson(np.abs(mean)), rng.random(mean.size) < 0.9
    value, gradient, terms = run(law, data, mean, dtype, kept, 2, 1e-3)
    assert run(law, data, mean, dtype, kept, 2, 1e-3, workers=3)[0] == value
    assert not gradient[~kept].any()
    for size in 0, 1, 7, 257:
        part = run(law, data[kept][:size], mean[kept][:size], dtype, 1, 2, 1e-3)
        assert_allclose(part[1], gradient[kept][:size], rtol=1e-4, atol=1e-6)
        assert_allclose(part[0], terms[kept][:size].sum(dtype=float), rtol=1e-5)


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wild_values_return_and_spoil_no_neighbours(target, law, dtype):
    wild = [np.nan, np.inf, -np.inf, 0, -1, 1e-44, 1e38, 3]
    data, mean, variance = np.array(list(itertools.product(wild, repeat=3))).T.copy()
    value, _, terms = run(law, data, mean, dtype, variance=variance)
    assert not np.isfinite(value)
    assert_array_equal(terms[-1], run(law, [3] * 512, [3] * 512, dtype, variance=3)[2][-1])


def test_arrays_of_the_wrong_size_or_type_are_refused():
    one, three = np.ones(1), np.ones(3)
    with pytest.raises(ValueError, match="3 samples"):
        Cpu().misfit("poisson", three, np.ones(2), one, three, three.copy())
    with pytest.raises(TypeError, match="float64"):
        Cpu().misfit("poisson", three.astype(np.float32), one, one, three, three.copy())
