"""Value and gradient of the counting laws through the public `misfit`, beside NumPy.

The Poisson plus Gaussian peer sums the narrowest window that is accurate in each precision,
centred on the largest term, with factorials looked up and work arrays small enough for the cache.
"""

import numpy as np
from scipy.special import gammaln, wrightomega
from timing import best_time, duration

import lensolve as ls

CAMERAS = [(10, 1.0), (100, 3.0), (3000, 10.0)]  # peak counts and read noise


def numpy_poisson(data, mean):
    # Zero counts are raised inside the logarithm alone, which is faster than xlogy or a mask.
    ratio = data / mean
    terms = mean - data + data * np.log(np.maximum(ratio, 1e-30))
    return terms.sum(dtype=np.float64), 1 - ratio


def numpy_camera(data, mean, read_noise):
    variance = read_noise**2
    centre = variance * wrightomega(np.log(mean / variance) + (data + 0.5) / variance) - 0.5
    width = (1 / variance + 1 / (centre.max() + 1)) ** -0.5
    reach = int(6 * width + 3 if mean.dtype == np.float32 else 7 * width + 4)
    first = np.maximum(np.rint(centre).astype(int) - reach, 0)
    log_factorial = gammaln(np.arange(first.max() + 2 * reach + 1) + 1)
    value, gradient = 0.0, np.empty_like(mean)
    for start in range(0, mean.size, 512):
        y, u, z = (part[start : start + 512, None] for part in (data, mean, first))
        z = z + np.arange(2 * reach + 1)
        terms = z * np.log(u, dtype=np.float64) - log_factorial[z] - (y - z) ** 2 / (2 * variance)
        top = terms.max(axis=1, keepdims=True)
        terms = np.exp(terms - top, dtype=mean.dtype)
        total = terms.sum(axis=1)
        value += np.sum(u - top) - np.log(total).sum()
        gradient[start : start + 512] = 1 - np.einsum("ij,ij->i", terms, z) / (total * u[:, 0])
    return value, gradient


def row(name, law, peak, dtype, size, peer, *parameters):
    rng = np.random.default_rng(0)
    mean = (peak * rng.uniform(0.1, 1, size)).astype(dtype)
    data = law.simulate(mean, rng).astype(dtype)
    expected = peer(data, mean, *parameters)[1]
    tolerance = 1e-5 if dtype is np.float32 else 1e-9
    np.testing.assert_allclose(law.misfit(data, mean)[1], expected, tolerance, tolerance)
    ours = best_time(lambda: law.misfit(data, mean))
    theirs = best_time(lambda: peer(data, mean, *parameters))
    return name, peak, dtype.__name__, duration(ours), duration(theirs), f"{theirs / ours:.1f}×"


def table(quick):
    side = 128 if quick else 512
    yield "Law", "Peak counts", "Type", "lensolve", "NumPy", "Ratio"
    for dtype in np.float32, np.float64:
        yield row("Poisson", ls.noise.Poisson(), 100, dtype, side**2, numpy_poisson)
        for peak, read_noise in CAMERAS:
            name, law = (
                f"Poisson plus read noise {read_noise:g}",
                ls.noise.PoissonGaussian(read_noise),
            )
            yield row(name, law, peak, dtype, side**2, numpy_camera, read_noise)
    yield f"Each time is for {side}² samples."
