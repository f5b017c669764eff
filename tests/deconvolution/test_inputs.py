"""Awkward inputs, as the one call meets them."""

import gc
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import ndimage, stats

import lensolve as ls
from lensolve import noise, priors

PSF = ls.psf.gaussian(1.5)
LAWS = [
    None,
    noise.Gaussian(),
    noise.Poisson(),
    noise.PoissonGaussian(1),
    noise.HighCount(),
    noise.LogNormal(),
    noise.Additive(stats.t(8), None),
    noise.Multiplicative(stats.gamma(100, scale=0.01)),
]


def scene(shape=(36, 40)):
    """A crop of larger blurred blobs: the truth and its counts."""
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.normal(size=np.add(shape, 20)), 2)
    truth, crop = 40 + 120 * (field > 0) + 60 * np.tanh(4 * field) ** 2, (slice(10, -10),) * 2
    return truth[crop], rng.poisson(ndimage.convolve(truth, PSF)[crop]).astype(float)


TRUTH, DATA = scene()


def error(found, expected):
    return np.linalg.norm(found / np.max(expected) - expected / np.max(expected)) / np.linalg.norm(
        expected / np.max(expected)
    )


@pytest.fixture(scope="module")
def plain():
    return ls.deconvolve(DATA, PSF)


@pytest.mark.parametrize("level", [100, 0, 0.37, -5])
@pytest.mark.parametrize("shape", [(9, 9), (50,), (1,), (4, 5, 6)])
@pytest.mark.parametrize("prior", [None, priors.Smoothness()])
def test_constant_data_give_that_constant(level, shape, prior):
    result = ls.deconvolve(np.full(shape, level), np.ones((3,) * len(shape)), prior=prior)
    assert result.converged
    np.testing.assert_allclose(result.estimate, level, 1e-3, 1e-12)
    assert np.isfinite(result.sum()).all()


def test_a_crop_is_improved_up_to_its_rim(plain):
    rim = np.pad(np.zeros(np.subtract(DATA.shape, 4), bool), 2, constant_values=True)
    for part in rim, ~rim:
        assert error(plain.estimate[part], TRUTH[part]) < error(DATA[part], TRUTH[part])


@pytest.mark.parametrize(
    ("shape", "taps"),
    [
        ((31,), (4,)),
        ((32,), (2,)),
        ((23, 30), (4, 5)),
        ((1, 37), (1, 6)),
        ((29, 1), (3, 3)),
        ((20, 21), (1, 5)),
        ((13, 12, 11), (2, 3, 4)),
    ],
)
def test_flux_and_position_are_kept(shape, taps):
    truth, rng = np.zeros(shape), np.random.default_rng(1)
    truth[tuple(n // 2 for n in shape)] = 1e6
    psf = rng.uniform(0.7, 1, taps)
    data = rng.poisson(ndimage.convolve(truth, psf / psf.sum(), mode="reflect"))
    estimate = ls.deconvolve(data, psf).estimate
    assert estimate.shape == shape
    assert estimate.argmax() == truth.argmax()
    if 1 not in shape or 1 in taps:  # or the light may as well come from beside the frame
        assert estimate.sum() == pytest.approx(1e6, 0.01)


@pytest.mark.parametrize("psf", [PSF * 7, np.rint(PSF * 1e6).astype(int), np.pad(PSF, 30)])
def test_the_psfs_sum_type_and_size_do_not_matter(plain, psf):
    result = ls.deconvolve(DATA, psf)
    assert error(result.estimate, plain.estimate) < 0.01
    assert result.record()["psf"]["sum"] == pytest.approx(psf.sum())


@pytest.mark.parametrize("law", LAWS)
def test_a_noisy_psf_on_a_pedestal(law):
    psf = np.pad(PSF, 8)
    psf += np.random.default_rng(2).normal(1e-4, 1e-4, psf.shape)
    result = ls.deconvolve(DATA, psf, noise=law)
    assert result.converged
    assert error(result.estimate, TRUTH) < error(DATA, TRUTH)
    assert "removed" in result.summary()


@pytest.mark.filterwarnings("error")
def test_wild_outliers_under_a_law_that_expects_them():
    law = noise.Additive(stats.cauchy(), 3)
    result = ls.deconvolve(law.simulate(DATA, 0), PSF, noise=law)
    assert error(result.estimate, TRUTH) < 1.2 * error(DATA, TRUTH)


@pytest.mark.parametrize("origin", ["peak", "centroid"])
def test_an_off_centre_psf_needs_an_origin(plain, origin):
    psf = np.pad(PSF, [(0, 20), (14, 0)])
    with pytest.raises(ValueError, match="origin"):
        ls.deconvolve(DATA, psf)
    assert error(ls.deconvolve(DATA, psf, origin=origin).estimate, plain.estimate) < 0.01


def test_masked_values_do_not_matter_and_are_less_certain(plain):
    bad = np.zeros(DATA.shape, bool)
    bad[12:19, 15:22] = True
    result = ls.deconvolve(np.where(bad, np.nan, DATA), PSF)
    for other in (
        ls.deconvolve(np.where(bad, -1e30, DATA), PSF, mask=bad),
        ls.deconvolve(np.ma.masked_invalid(np.where(bad, np.inf, DATA)), PSF),
    ):
        np.testing.assert_array_equal(other.estimate, result.estimate)
    result = ls.deconvolve(DATA, PSF, mask=bad, noise=plain.noise, prior=plain.prior)
    growth = result.std / plain.std
    assert growth[15, 18] > growth[bad].mean() > max(growth[~bad].mean(), 1)


@pytest.mark.parametrize("factor", [1e-30, 1e30])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("jitter", [0, 20])
def test_the_result_scales_with_the_data(factor, dtype, jitter):
    data = np.random.default_rng(3).normal(scene((90, 80))[1], jitter)
    unit, scaled = (ls.deconvolve((data * f).astype(dtype), PSF) for f in (1, factor))
    assert scaled.estimate.dtype == dtype
    assert error(scaled.estimate.astype(float) / factor, unit.estimate) < 2e-3
    assert scaled.sum().std / factor == pytest.approx(unit.sum().std, 0.02)


@pytest.mark.parametrize(
    "convert",
    [
        *(lambda a, t=t: a.astype(t) for t in ("u1", "u2", "f2", ">f8", ">i2")),
        lambda a: np.broadcast_to(a, a.shape),
        lambda a: np.repeat(a, 2, 0)[::2],
        np.asfortranarray,
        np.ndarray.tolist,
    ],
)
def test_any_storage_gives_the_same(plain, convert):
    given = convert(DATA)
    assert error(ls.deconvolve(given, PSF).estimate, plain.estimate) < 1e-3
    np.testing.assert_array_equal(given, DATA)


def test_readings_below_an_offset_do_not_wrap():
    data = np.array([99, 100, 103], np.uint16)
    with pytest.raises(ValueError, match="PoissonGaussian"):
        ls.deconvolve(data, [1], noise=noise.Poisson(offset=100))
    assert ls.deconvolve(data, [1], noise=noise.PoissonGaussian(1, offset=100)).estimate.max() < 3


def test_sparse_counts_under_a_wide_psf_in_single_precision():
    rng = np.random.default_rng(4)
    data, psf = rng.poisson(2e-3, (90, 100)).astype(np.float32), ls.psf.moffat(4)
    data[40:43, 50:53] = 30
    assert ls.Convolution(psf.astype(np.float32), data.shape, "open").method == "fft"
    result = ls.deconvolve(data, psf, noise=noise.Poisson())
    assert result.converged
    assert min(result.estimate.min(), result.fitted.min()) >= 0
    assert np.isfinite([result.residuals, result.std]).all()


@pytest.mark.parametrize("shape", [(32,), (500,), (48, 48)])
@pytest.mark.parametrize("rate", [0.003, 0.03, 1])
@pytest.mark.parametrize("width", [0.1, 1.5])
def test_a_dark_frame_keeps_its_counts(shape, rate, width):
    data = np.random.default_rng(6).poisson(rate, shape)
    data.flat[data.size // 2] += 1
    result = ls.deconvolve(data, ls.psf.gaussian(width, ndim=len(shape)), noise=noise.Poisson())
    assert result.converged
    assert abs(result.fitted.sum() - data.sum()) < data.sum() ** 0.5


def test_the_counts_of_dark_frames_are_kept_whatever_the_draw():
    for seed in range(12):
        data = np.random.default_rng(seed).poisson(0.003, (48, 48))
        data[24, 0] += 1
        result = ls.deconvolve(data, ls.psf.gaussian((0.1, 0.1)), noise=noise.Poisson())
        assert abs(result.fitted.sum() - data.sum()) < 2 * data.sum() ** 0.5


def test_a_saturated_peak_is_restored_above_the_level():
    truth = 20 + 3000 * np.exp(-np.sum((np.mgrid[:32, :32] - 16) ** 2, axis=0) / 18)
    data = np.random.default_rng(5).poisson(ndimage.convolve(truth, PSF)).clip(None, 1500)
    result = ls.deconvolve(data, PSF)
    assert result.estimate.max() == pytest.approx(truth.max(), 0.25)
    assert "saturated at 1500" in result.summary()


def test_the_identity_with_unit_noise_has_variance_one():
    np.testing.assert_allclose(ls.Problem(np.eye(5), noise.Gaussian(1)).solve(np.arange(5)).std, 1)


@pytest.mark.parametrize("law", [noise.Gaussian, noise.Poisson, noise.PoissonGaussian])
def test_a_scalar_and_a_full_array_give_one_posterior(law):
    def solve(full):
        keywords = {"background": full(3), "exposure": full(2), "bounds": (full(0), full(500))}
        prior = priors.Smoothness(full(4))
        return ls.deconvolve(DATA, PSF, noise=law(full(2)), prior=prior, **keywords)

    scalar, array = solve(float), solve(lambda value: np.full(DATA.shape, value))
    assert error(array.estimate, scalar.estimate) < 1e-3
    assert array.sum() == pytest.approx(scalar.sum(), 1e-3)


@pytest.mark.parametrize(
    "make", [priors.Smoothness, priors.Edges, lambda: priors.Autoregressive(stats.t(4), 5)]
)
def test_one_prior_serves_two_shapes(make):
    prior = make()
    ls.deconvolve(DATA[:12, :15], PSF, prior=prior)
    used, fresh = (ls.deconvolve(DATA[0], PSF.sum(0), prior=p) for p in (prior, make()))
    np.testing.assert_array_equal(used.estimate, fresh.estimate)


def test_a_results_law_and_prior_reproduce_it(plain):
    again = ls.deconvolve(DATA, PSF, noise=plain.noise, prior=plain.prior)
    assert error(again.estimate, plain.estimate) < 1e-3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": DATA + np.inf}, "infinite"),
        ({"data": DATA + 0j}, "real"),
        ({"data": np.empty((0, 4))}, "empty"),
        ({"mask": True}, "every sample"),
        ({"psf": 0 * PSF}, "PSF"),
        ({"psf": PSF * np.nan}, "NaN"),
        ({"data": np.dstack([DATA] * 3)}, r"axes=\(0, 1\)"),
        ({"boundary": "mirror"}, "reflect"),
        ({"origin": "middle"}, "centroid"),
        ({"bounds": "positive"}, "low, high"),
        ({"exposure": -1}, "exposure"),
        ({"background": np.ones(7)}, "shape"),
        ({"noise": "poisson"}, "Poisson"),
        ({"rtol": 0}, "between 0 and 1"),
        ({"iterations": 10}, "iterations"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ls.deconvolve(**{"data": DATA, "psf": PSF} | changes)


def test_memory_levels_off_over_many_psfs():
    held = []
    tracemalloc.start()
    for width in np.linspace(1, 2, 9):
        ls.deconvolve(DATA, ls.psf.gaussian(width), noise=LAWS[2], prior=priors.Smoothness(9))
        if len(held) in (3, 8):
            gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[8] - held[3] < 3 * DATA.nbytes


def test_the_same_call_gives_the_same_result(plain):
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(ls.deconvolve, [DATA] * 2, [PSF] * 2))
    for result in results[0], pickle.loads(pickle.dumps(results[1])):
        np.testing.assert_array_equal(result.estimate, plain.estimate)
        np.testing.assert_array_equal(result.std, plain.std)
