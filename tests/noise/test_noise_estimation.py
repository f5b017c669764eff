import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, stats

from lensolve import noise, psf
from lensolve.noise import estimate

BLUR = psf.gaussian(1.8)


def blurred(kind, shape=(160, 160), weights=BLUR):
    """A scene from 0 to 1."""
    rng = np.random.default_rng(0)
    if kind == "stars":
        scene = (rng.random(shape) < 0.005) * rng.uniform(0.1, 1, shape)
    else:
        scene = np.round(
            ndimage.gaussian_filter(rng.normal(size=shape), 6) * 6 ** (len(shape) / 2) * 8
        )
    image = ndimage.convolve(scene, weights)
    return (image - image.min()) / np.ptp(image)


def deviation(law, mean):
    return np.broadcast_to(law.moments(mean - law.offset)[1], mean.shape)


def counts(mean):
    return noise.Poisson().simulate(mean, 1)


@pytest.mark.parametrize("kind", ["stars", "edges"])
@pytest.mark.parametrize("peak", [0.5, 30, 3000])
@pytest.mark.parametrize("weights", [BLUR, psf.disk(3), psf.motion(9, 30)])
def test_counts_are_recognised(kind, peak, weights):
    data = counts(peak * (blurred(kind, weights=weights) + 0.01))
    assert estimate(None, data, psf=weights) == noise.Poisson()


@pytest.mark.parametrize("shape", [(3000,), (160, 160), (24, 40, 40)])
@pytest.mark.parametrize("masked", [0, 0.1])
@pytest.mark.parametrize(
    "truth", [noise.Gaussian(3), noise.Poisson(2.5), noise.PoissonGaussian(6, 2)], ids=repr
)
def test_the_law_is_found_in_any_dimension(shape, masked, truth):
    weights = psf.gaussian(1.8, ndim=len(shape))
    mean = 2 + 200 * blurred("edges", shape, weights) ** 2
    valid = np.random.default_rng(2).random(shape) >= masked
    law = estimate(None, np.where(valid, truth.simulate(mean, 3), 1e9), valid, weights)
    assert isinstance(law, type(truth))
    assert np.mean(np.abs(deviation(law, mean) / deviation(truth, mean) - 1)) < 0.08


@pytest.mark.parametrize("power", [1, 3, 6])
@pytest.mark.parametrize("peak", [10, 100, 1000])
def test_counts_are_recognised_where_they_fade_to_nothing(peak, power):
    assert estimate(None, counts(peak * blurred("edges") ** power), psf=BLUR) == noise.Poisson()


def test_whole_numbers_need_not_be_counts():
    photograph = np.round(noise.Gaussian(1.5).simulate(20 + 200 * blurred("edges"), 4))
    law = estimate(None, photograph.astype(np.uint8), psf=BLUR)
    assert law == estimate(None, photograph, psf=BLUR)
    assert law.sigma == pytest.approx(np.sqrt(1.5**2 + 1 / 12), rel=0.04)


def test_a_cameras_offset_gives_the_right_deviations_and_no_shift():
    camera, mean = noise.PoissonGaussian(2, 0.5, 100), 20 + 400 * blurred("edges") ** 3
    data = np.round(camera.simulate(mean, 5))
    law = estimate(None, data, psf=BLUR)
    assert law.offset == 0
    assert np.mean(np.abs(deviation(law, mean + 100) / deviation(camera, mean + 100) - 1)) < 0.08
    shared = estimate(None, data, psf=BLUR, maps=False)
    assert all(np.isscalar(value) or value is None for value in shared.describe().values())


def test_signed_signals_get_additive_noise():
    assert type(estimate(None, counts(1000 * blurred("edges")) - 500, psf=BLUR)) is noise.Gaussian


def test_hot_pixels_and_padding_are_ignored():
    data = noise.Gaussian(2).simulate(100 * blurred("edges"), 6)
    data[::37, ::41] += 500
    assert estimate(None, np.pad(data, 60), psf=BLUR).sigma == pytest.approx(2, rel=0.06)


def test_smoothed_noise_is_read_beside_the_signal():
    white = np.random.default_rng(7).normal(size=(160, 160))
    wide = psf.gaussian(4)
    data = 30 * blurred("edges", weights=wide) + ndimage.gaussian_filter(white, 0.6)
    assert 0.5 < estimate(noise.Gaussian(), data, psf=wide).sigma < 1.1


def test_frames_share_a_law():
    frames = noise.Gaussian(2).simulate(
        100 * blurred("edges", (50, 90), psf.gaussian((0.01, 2))), 8
    )
    assert estimate(None, frames, psf=psf.gaussian([2])).sigma == pytest.approx(2, rel=0.06)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("factor", [1e-30, 0.37, 1e30])
@pytest.mark.parametrize(
    "truth",
    [
        noise.Gaussian(3),
        noise.Poisson(),
        noise.PoissonGaussian(9),
        noise.PoissonGaussian(1, 1, 300),
    ],
    ids=repr,
)
def test_rescaling_the_data_rescales_the_law(truth, factor, dtype):
    mean = 1 + 900 * blurred("edges") ** 3
    data = truth.simulate(mean, 9)
    plain, scaled = (estimate(None, (k * data).astype(dtype), psf=BLUR) for k in (1, factor))
    assert type(scaled) is type(plain)
    rtol = 1e-4 if dtype is np.float32 else 1e-9
    assert_allclose(deviation(scaled, factor * mean), factor * deviation(plain, mean), rtol=rtol)


@pytest.mark.parametrize(
    "law",
    [None, noise.Gaussian(), noise.PoissonGaussian(None, None, None), noise.Poisson(None)],
    ids=repr,
)
def test_tiny_flat_and_noiseless_data_get_a_usable_law(law):
    rng = np.random.default_rng(10)
    cases = [np.zeros((9, 9)), np.full((9, 9), 100.0), np.eye(1, 8, 3)[0], 50 * blurred("edges")]
    for _ in range(60):
        shape = rng.integers(1, 12, rng.integers(1, 4))
        data = rng.poisson(10 ** rng.uniform(-2, 3), shape) * rng.random(shape) ** rng.integers(2)
        cases.append(np.where(rng.random(shape) < rng.choice([0, 0.5]), np.nan, data))
    for data in cases:
        data.flat[0] = np.nan_to_num(data.flat[0])
        found = estimate(law, data, psf=np.ones(rng.integers(1, 5, data.ndim)))
        likelihood = found.observe(data)
        assert np.isfinite(likelihood.misfit(likelihood.signal(), np.empty(data.shape)))


def test_noiseless_data_get_a_small_deviation():
    assert deviation(estimate(None, blurred("edges"), psf=BLUR), np.ones(1)) < 1e-3


PARTLY_KNOWN = [
    (noise.Gaussian(3), noise.Gaussian()),
    (noise.Poisson(2), noise.Poisson(None)),
    (noise.Poisson(2, 40), noise.Poisson(2, None)),
    (noise.PoissonGaussian(8, 2, 40), noise.PoissonGaussian(None, 2, 40)),
    (noise.PoissonGaussian(8, 2, 40), noise.PoissonGaussian(8, None, 40)),
    (noise.PoissonGaussian(8, 2, 40), noise.PoissonGaussian(None, None, 40)),
    (noise.PoissonGaussian(8, 2, 40), noise.PoissonGaussian(8, None, None)),
    (noise.LogNormal(0.2, 3), noise.LogNormal(median=3)),
    (noise.Additive(stats.t(3), 2), noise.Additive(stats.t(3), None)),
    (noise.Additive(stats.cauchy, 2), noise.Additive(stats.cauchy, None)),
    (noise.Additive(stats.uniform(-1, 2), 2), noise.Additive(stats.uniform(-1, 2), None)),
]


@pytest.mark.parametrize(("truth", "partial"), PARTLY_KNOWN)
@pytest.mark.parametrize("from_residuals", [False, True])
def test_unknowns_are_filled_in_and_the_rest_kept(truth, partial, from_residuals):
    mean = 2 + 200 * blurred("edges") ** 3
    data = truth.simulate(mean, 11)
    law = partial.refit(data, mean) if from_residuals else estimate(partial, data, psf=BLUR)
    for name in law.estimable:
        if name in partial.unknown:
            assert getattr(law, name) == pytest.approx(getattr(truth, name), rel=0.12)
        else:
            assert getattr(law, name) == getattr(partial, name)


def test_refit_counts_the_freedom_that_the_fit_used():
    data, mean = np.array([1.0, 2, 6, 99]), np.full(4, 3.0)
    law = noise.Gaussian().refit(data, mean, data < 50, leverage=1 / 3)
    assert law.sigma == pytest.approx(np.std(data[:3], ddof=1))
    with pytest.raises(ValueError, match="leverage"):
        noise.Gaussian().refit(data, mean, leverage=1)


@pytest.mark.parametrize("rounded", [False, True])
def test_noise_clipped_at_zero_is_recognised(rounded):
    data = noise.ClippedGaussian(6).simulate(200 * blurred("stars"), 12)
    law = estimate(None, data.round() if rounded else data, psf=BLUR)
    assert type(law) is noise.ClippedGaussian
    assert law.sigma == pytest.approx(6, rel=0.08)


def test_counts_are_not_taken_for_clipped_gaussian_noise():
    flattened = counts(1 + blurred("stars")) * np.random.default_rng(14).uniform(0.9, 1.1, 160)
    assert type(estimate(None, flattened, psf=BLUR)) is not noise.ClippedGaussian


def test_a_clipped_camera_keeps_its_shot_noise():
    mean = 300 * blurred("edges") ** 6
    law = estimate(None, noise.PoissonGaussian(2).simulate(mean, 13).clip(0), psf=BLUR)
    assert type(law) is noise.ClippedGaussian
    assert np.median(law.sigma[mean > 50] / (mean[mean > 50] + 4) ** 0.5) == pytest.approx(1, 0.15)
