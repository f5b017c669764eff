import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import lensolve as ls
from lensolve.defects import Predictors, find_spikes

SHAPES = {1: (900,), 2: (90, 110), 3: (20, 40, 44)}


def blurred(psf, seed, points=0.0):
    rng, shape = np.random.default_rng(seed), SHAPES[psf.ndim]
    field = ndimage.gaussian_filter(rng.normal(size=shape), 4)
    scene = 60 + 400 * (field > 0) + points * (rng.random(shape) < 0.004) * rng.random(shape)
    return ndimage.convolve(scene, psf / psf.sum(), mode="mirror")


def spikes(data, psf, valid=True):
    valid = np.broadcast_to(valid, data.shape)
    predictors, none = Predictors(psf, data.shape), np.zeros(data.shape, bool)
    return find_spikes(
        data * valid, valid, none, predictors, lambda *parts: sum(parts).clip(1) ** 0.5
    )


def counts(mean, seed):
    return np.random.default_rng(seed).poisson(mean).astype(float)


@pytest.mark.parametrize("ndim", [1, 2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_exactly_the_hot_samples_are_found(ndim, seed):
    psf, rng = ls.psf.gaussian(1.8, ndim=ndim), np.random.default_rng(seed)
    data, hot = counts(blurred(psf, seed), seed), np.zeros(SHAPES[ndim], bool)
    hot.flat[np.arange(31, hot.size - 9, 293) + rng.integers(5)] = True
    hot.flat[np.flatnonzero(hot)[::3] + 1] = True
    data[hot] += 10 ** rng.uniform(3, 8, hot.sum())
    assert_array_equal(spikes(data, psf), hot)


@pytest.mark.parametrize("slope", [0, 0.4, 1])
@pytest.mark.parametrize("psf", [ls.psf.moffat(3.2), ls.psf.disk(3), ls.psf.gaussian((1.3, 2.5))])
def test_a_track_is_found(psf, slope):
    data, columns = counts(blurred(psf, 1), 2), np.arange(30, 44)
    track = np.zeros(data.shape, bool)
    track[(20 + slope * columns).astype(int), columns] = True
    data[track] += np.random.default_rng(3).uniform(2000, 5000, columns.size)
    assert_array_equal(spikes(data, psf), track)


def test_a_column_too_faint_for_any_one_of_its_samples():
    psf, mean = ls.psf.gaussian((2.0, 2.0)), np.full((200, 60), 100.0)
    mean[:, 17] += 25
    found = spikes(counts(mean, 4), psf)
    assert found[:, 17].all()
    assert found.sum() == 200


@pytest.mark.parametrize("ndim", [1, 2, 3])
@pytest.mark.parametrize("width", [0.6, 1.0, 2.0])
@pytest.mark.parametrize("masked", [0, 0.5])
def test_points_stay_under_a_psf_a_quarter_too_wide(ndim, width, masked):
    data = counts(blurred(ls.psf.gaussian(width, ndim=ndim), 5, points=1e6), 6)
    valid = np.random.default_rng(7).random(data.shape) >= masked
    assert not spikes(data, ls.psf.gaussian(1.25 * width, ndim=ndim), valid).any()


def test_streaks_without_noise_stay():
    psf, scene = ls.psf.motion(9, angle=35), np.zeros((60, 60))
    scene[12::17, 10::19] = 1.0
    assert not ls.deconvolve(ndimage.convolve(scene, psf), psf).rejected.any()


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_the_unit_plays_no_part(unit):
    psf = ls.psf.gaussian((1.8, 1.8))
    data = counts(blurred(psf, 8), 9).astype(np.float32)
    data[40:42, 50] = 9000
    plain, scaled = (ls.deconvolve(data * np.float32(factor), psf) for factor in (1, unit))
    assert plain.rejected.sum() == 2
    assert_array_equal(scaled.rejected, plain.rejected)
    assert_allclose(scaled.estimate / unit, plain.estimate, atol=0.02 * plain.estimate.max())


@pytest.mark.parametrize("keywords", [{}, {"pool": True}, {"memory": "3 MB"}])
def test_batches_and_tiles_report_their_defects(keywords):
    psf = ls.psf.gaussian((1.5, 1.5))
    data = np.stack([counts(np.pad(blurred(psf, seed), 50, "reflect"), seed) for seed in range(2)])
    data[0, 7, 9] = data[1, 120, 140] = 20_000
    data[1, 50, 50] = np.nan
    result = ls.deconvolve(data, psf, axes=(1, 2), **keywords)
    assert np.argwhere(result.rejected).tolist() == [[0, 7, 9], [1, 120, 140]]
    assert any("1 rejected" in panel.get_xlabel() for panel in result.plot().axes)


@pytest.mark.parametrize("faintest", [10, 20])
def test_a_column_is_found_whole_if_only_part_of_it_stands_out(faintest):
    psf, mean = ls.psf.gaussian((2.0, 2.0)), np.full((200, 60), 100.0)
    mean[:, 17] += np.geomspace(faintest, 3000, 200)
    assert_array_equal(spikes(counts(mean, 4), psf), mean > 100)
