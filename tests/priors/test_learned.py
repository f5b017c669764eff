import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, optimize, signal

import lensolve as ls
from lensolve.priors import Grid, Hierarchical, Learned
from lensolve.priors.learned.bank import Bank
from lensolve.priors.learned.experts import Experts

PSF = ls.psf.motion(7, 30)


def leaves(seed, side=96):
    """Disks that hide each other, whose statistics are much like a photograph's."""
    rng, (y, x) = np.random.default_rng(seed), np.indices((2 * side,) * 2)
    scene = np.full(y.shape, 0.5)
    for radius in np.sort(4 / rng.uniform(0.004, 1, 500) ** 0.5)[::-1]:
        row, column = rng.uniform(0, 2 * side, 2)
        scene[np.hypot(y - row, x - column) < radius] = rng.uniform(0.1, 0.9)
    return scene.reshape(side, 2, side, 2).mean(axis=(1, 3))


def spectrum(seed, size=1024):
    rng, x = np.random.default_rng(seed), np.arange(size)[:, None]
    lines = 1 / (1 + ((x - rng.uniform(0, size, 25)) / rng.uniform(1.5, 6, 25)) ** 2)
    return 0.1 + lines @ rng.uniform(0.1, 1, 25)


def observe(scene, psf, sigma=0.02):
    return ndimage.convolve(scene, psf) + np.random.default_rng(0).normal(0, sigma, scene.shape)


def gain(prior, data, psf, truth, **keywords):
    default, learned = (ls.deconvolve(data, psf, prior=p, **keywords) for p in (None, prior))
    return 20 * np.log10(np.std(default.estimate - truth) / np.std(learned.estimate - truth))


@pytest.mark.parametrize("boundary", ["periodic", "open"])
@pytest.mark.parametrize("shape", [(40,), (9, 7), (5, 4, 6)])
def test_the_cost_is_that_of_scipys_correlations(shape, boundary):
    rng = np.random.default_rng(0)
    bank = Bank(rng.normal(size=(4, *[3] * len(shape))), rng.random(4), np.zeros(2), 0.0)
    pilot = Hierarchical((1, 1, 1, 1)).penalty(Grid(shape, boundary))
    experts, x = Experts(bank, 2.0, 0.7, pilot), rng.normal(size=shape)
    mode = "wrap" if boundary == "periodic" else "reflect"

    def cost(flat):
        responses = [ndimage.correlate(flat.reshape(shape) / 2, f, mode=mode) for f in bank.filters]
        return 0.7 * bank.tails @ np.log1p(np.square(responses)).reshape(4, -1).sum(axis=1)

    assert experts.add(x, gradient := np.zeros(shape)) == pytest.approx(cost(x))
    assert_allclose(gradient.ravel(), optimize.approx_fprime(x.ravel(), cost), atol=1e-4)


def test_the_spectrum_is_the_curvature_on_a_flat_scene():
    bank = Learned().bank
    power = [abs(np.fft.rfft2(f, (12, 16))) ** 2 for f in bank.filters]
    assert_allclose(bank.spectrum((12, 16)), 2 * np.tensordot(bank.tails, power, 1), atol=1e-9)


def test_it_beats_the_default_and_its_intervals_cover():
    truth = leaves(0)
    data = observe(truth, PSF, 0.005)
    assert gain(Learned(), data, PSF, truth) > 0.5
    low, high = ls.deconvolve(data, PSF, prior=Learned()).interval()
    assert 0.9 < np.mean((low < truth) & (truth < high)) < 0.98


@pytest.mark.parametrize("factor", [1e-9, 4096.0])
def test_rescaling_the_data_rescales_the_result(factor):
    data = observe(leaves(1, 48), PSF)
    plain, scaled = (ls.deconvolve(k * data, PSF, prior=Learned()) for k in (1, factor))
    assert np.std((scaled.estimate / factor - plain.estimate) / plain.std) < 0.02
    assert_allclose(scaled.std / factor, plain.std, rtol=0.02)


@pytest.mark.parametrize("peak", [3, 300])
def test_counts_keep_their_flux(peak):
    truth = peak * leaves(2)
    counts = np.random.default_rng(0).poisson(ndimage.convolve(truth, PSF))
    result = ls.deconvolve(counts, PSF, prior=Learned())
    assert result.converged
    assert result.estimate.sum() == pytest.approx(counts.sum(), rel=0.01)
    assert np.std(result.estimate - truth) < 0.8 * np.std(counts - truth)


def test_data_without_noise_are_left_to_the_default():
    truth, noise = leaves(5, 48), ls.noise.Gaussian(1e-4)
    data = observe(truth, PSF, 1e-4)
    assert gain(Learned(), data, PSF, truth, noise=noise) == pytest.approx(0, abs=0.01)


def test_a_map_that_is_no_convolution():
    truth, rng = leaves(3, 24), np.random.default_rng(0)
    matrix = rng.normal(size=(300, truth.size)) / 24
    data, errors = matrix @ truth.ravel() + rng.normal(0, 0.01, 300), []
    for prior in Hierarchical(), Learned():
        problem = ls.Problem(matrix, ls.noise.Gaussian(0.01), prior, shape=truth.shape)
        errors.append(np.std(problem.solve(data).estimate - truth))
    assert errors[1] < errors[0]


def test_tiles_agree_with_the_whole():
    psf = ls.psf.gaussian(1.0)
    data = observe(np.tile(leaves(4), (4, 4)), psf)
    whole, tiled = (ls.deconvolve(data, psf, prior=Learned(), memory=m) for m in (None, "15MB"))
    assert "tiles" in tiled.summary()
    assert np.std((tiled.estimate - whole.estimate) / whole.std) < 0.3


def test_trained_on_spectra_it_beats_the_default_on_fresh_ones(tmp_path):
    prior, psf = (
        Learned.from_samples(map(spectrum, range(12)), steps=80),
        ls.psf.gaussian(1.5, ndim=1),
    )
    prior.save(tmp_path / "lines")
    truths = [spectrum(seed) for seed in range(100, 104)]
    for again in Learned.load(tmp_path / "lines"), pickle.loads(pickle.dumps(prior)):
        assert_allclose(again.bank.filters, prior.bank.filters, rtol=0)
    assert np.mean([gain(again, observe(one, psf), psf, one) for one in truths]) > 0.3
    with pytest.raises(FileExistsError):
        prior.save(tmp_path / "lines")


def test_a_stack_can_be_trained_on():
    scene = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(12, 24, 24)), 1.5)
    prior, psf = Learned.from_samples([scene], steps=3), ls.psf.gaussian(1.0, ndim=3)
    data = observe(scene, psf, 0.005)
    assert np.std(ls.deconvolve(data, psf, prior=prior).estimate - scene) < np.std(data - scene)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([], "list of scenes"),
        ([np.ones(99), np.ones((20, 20))], "list of scenes"),
        (np.arange(99.0), "list of scenes"),
        ([np.random.default_rng(0).random((40, 40, 3))], "each colour"),
        ([np.ones((20, 20))], "flat"),
        ([np.where(np.eye(20), np.nan, 1)], "gaps"),
    ],
)
def test_bad_samples_are_refused(images, message):
    with pytest.raises(ValueError, match=message):
        Learned.from_samples(images)


def test_the_wrong_axes_and_the_wrong_file_are_refused(tmp_path):
    with pytest.raises(ValueError, match="from_samples"):
        ls.deconvolve(spectrum(0), signal.windows.hann(9), prior=Learned())
    np.save(tmp_path / "a.npy", np.ones(3))
    with pytest.raises(ValueError, match="not a prior"):
        Learned.load(tmp_path / "a.npy")
