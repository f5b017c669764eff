"""Astropy's containers bring their mask and their uncertainty."""

import pickle

import dask.array as da
import numpy as np
import pytest
from astropy import units
from astropy.nddata import (
    CCDData,
    InverseVariance,
    NDData,
    NDDataArray,
    StdDevUncertainty,
    VarianceUncertainty,
)
from numpy.testing import assert_allclose, assert_array_equal

import lensolve as ls

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

RNG = np.random.default_rng(11)
Y, X = np.indices((26, 30))
SIGMA = 1 + Y / 6
BAD = (abs(Y - 8) < 2) & (abs(X - 21) < 3)
DATA = 50 + 30 * np.sin(X / 3) * np.cos(Y / 4) + SIGMA * RNG.standard_normal(Y.shape) + 900 * BAD
PSF, PRIOR = ls.psf.gaussian((1.1, 1.1)), ls.priors.Smoothness(5.0)


def solve(data, **keywords):
    return ls.deconvolve(data, PSF, prior=PRIOR, rtol=1e-8, **keywords)


def told(data=DATA, mask=BAD, sigma=SIGMA, **keywords):
    return solve(data, noise=ls.noise.Gaussian(sigma), mask=mask, **keywords).estimate


@pytest.mark.parametrize("container", [NDData, NDDataArray, CCDData])
@pytest.mark.parametrize(
    ("kind", "power"), [(StdDevUncertainty, 1), (VarianceUncertainty, 2), (InverseVariance, -2)]
)
def test_each_kind_in_another_unit(container, kind, power):
    errors = kind((1000 * SIGMA) ** power, unit=units.mJy**power)
    frame = container(DATA, uncertainty=errors, mask=BAD, unit="Jy")
    result = solve(frame)
    assert_allclose(result.estimate, told(), rtol=1e-6)
    origin = f"from the {container.__name__}'s {kind.__name__}"
    assert origin in result.summary()
    assert origin in ls.deconvolution.inspect(frame, PSF).summary()


@pytest.mark.parametrize(("kind", "power"), [(StdDevUncertainty, 1), (InverseVariance, -2)])
def test_masks_join_and_useless_errors_are_left_out(kind, power):
    errors, more = SIGMA**power, (Y == 20) & (X < 5)
    errors[2, 3:7] = np.nan, np.inf, 0, -1
    frame = NDData(DATA, kind(errors), BAD.astype(int))
    result = solve(frame, mask=more)
    assert_allclose(result.estimate, told(mask=BAD | more | (errors != SIGMA**power)), rtol=1e-6)
    assert result.record()["data"]["masked"] == BAD.sum() + 9
    assert_array_equal(frame.mask, BAD)
    assert_array_equal(frame.uncertainty.array, errors)


def test_a_given_law_wins_whatever_the_uncertainty():
    result = solve(NDData(DATA, 0 * SIGMA, BAD), noise=ls.noise.Gaussian(2.0))
    assert_array_equal(result.estimate, told(sigma=2.0))
    assert result.record()["chosen"]["noise"] == "given"


def test_parts_may_be_absent_or_scalar():
    assert_array_equal(solve(NDData(DATA, mask=BAD)).estimate, solve(DATA, mask=BAD).estimate)
    assert_array_equal(solve(NDData(DATA, StdDevUncertainty())).estimate, solve(DATA).estimate)
    frame = NDData(DATA, VarianceUncertainty(4.0), mask=False)
    assert_allclose(solve(frame).estimate, told(mask=None, sigma=2.0), rtol=1e-6)


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_a_batch_with_a_mask_of_one_frame(wrap):
    data, sigma, bad = np.dstack([DATA, 2 * DATA]), np.dstack([SIGMA, 3 * SIGMA]), Y == 3
    flags = np.dstack([BAD, BAD | (X == 4)])
    result = solve(NDData(wrap(data), StdDevUncertainty(sigma), flags), axes=(0, 1), mask=bad)
    expected = told(data, flags | bad[..., None], sigma, axes=(0, 1))
    assert_allclose(result.estimate, expected, rtol=1e-6)


def test_pooled_frames_still_say_where_the_noise_came_from():
    frame = NDData(np.stack([DATA] * 2), StdDevUncertainty(np.stack([SIGMA] * 2)), BAD)
    chosen = ls.deconvolve(frame, PSF, axes=(1, 2), pool=True).record()["chosen"]
    assert chosen["noise"] == "from the NDData's StdDevUncertainty"
    assert chosen["prior"] == "pooled over the frames"


def test_the_root_of_counts_does_not_mask_the_zeros():
    counts = np.random.default_rng(2).poisson(1.5, Y.shape)
    result = solve(CCDData(counts / 4, StdDevUncertainty(np.sqrt(counts) / 4), unit="adu"))
    assert isinstance(result.noise, ls.noise.Poisson)
    assert result.record()["data"]["masked"] == 0
    assert "root of counts" in result.summary()


def test_a_problem_takes_one_too():
    frame = CCDData(DATA[8], VarianceUncertainty(SIGMA[8] ** 2), BAD[8], unit="adu")
    result = ls.Problem(np.eye(30), None, PRIOR).solve(frame)
    expected = ls.Problem(np.eye(30), ls.noise.Gaussian(SIGMA[8]), PRIOR)
    assert_allclose(result.estimate, expected.solve(DATA[8], mask=BAD[8]).estimate, rtol=1e-6)
    assert "CCDData's VarianceUncertainty" in pickle.loads(pickle.dumps(result)).summary()


@pytest.mark.parametrize(
    ("uncertainty", "message"),
    [
        (SIGMA, "'unknown'.*StdDevUncertainty.*noise="),
        (InverseVariance(0 * SIGMA), "nowhere positive"),
        (StdDevUncertainty(SIGMA[:5]), r"uncertainty has shape \(5, 30\)"),
    ],
)
def test_a_useless_uncertainty_is_refused(uncertainty, message):
    with pytest.raises((TypeError, ValueError), match=message):
        solve(NDData(DATA, uncertainty))


def test_a_list_does_not_lose_its_masks_in_silence():
    with pytest.raises(TypeError, match="stack"):
        solve([CCDData(DATA, mask=BAD, unit="adu")] * 2, axes=(1, 2))
