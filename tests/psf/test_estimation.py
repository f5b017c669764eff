"""PSFs that `deconvolve` finds from the data."""

import json
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, signal

import lensolve as ls
from lensolve import psf
from lensolve.psf.estimation.torus import Torus, gradient, gradient_adjoint
from lensolve.psf.stars.sampling import Sampling, table_shape


def estimate_of(result):
    return json.loads(json.dumps(result.record()["psf"]["estimate"]))


def value(result, name):
    return estimate_of(result)["parameters"][name]["value"]


def decibels(estimate, truth):
    return -10 * np.log10(np.mean((estimate - truth)[12:-12, 12:-12] ** 2))


def test_a_family_is_fitted_to_stars_and_their_fluxes_are_honest(star_field, misplaced):
    field = star_field()
    result = ls.deconvolve(field.data, psf.moffat(None, beta=None))
    assert misplaced(result.psf, field.psf) < 0.015
    assert (value(result, "fwhm"), value(result, "beta")) == pytest.approx((3.2, 3), rel=0.03)
    assert "fwhm 3.2" in result.summary().replace("3.19", "3.2")
    gaps = np.linalg.norm(result.sources["position"][:, None] - field.places, axis=2)
    found = result.sources[gaps.min(axis=1) < 0.3]
    errors = found["flux"] - field.fluxes[gaps.argmin(axis=1)[gaps.min(axis=1) < 0.3]]
    assert len(found) > 70
    assert np.mean(abs(errors) < 2 * found["flux_std"]) > 0.85


@pytest.mark.parametrize(
    "start", [psf.moffat(3.2 * 1.13, 3), psf.gaussian(3.2 / 1.13 / 2.355), None]
)
def test_stars_correct_any_start(start, star_field, misplaced):
    field = star_field(seed=2)
    result = ls.deconvolve(field.data, None if start is None else psf.near(start))
    assert misplaced(result.psf, field.psf) < 0.015


@pytest.mark.parametrize(
    ("true", "family", "loss"),
    [
        (psf.disk(4.3), psf.disk(None), 0.5),
        (psf.disk(4.3), psf.near(psf.disk(4.8)), 0.5),
        (psf.motion(13.4, 117), psf.motion(None, None), 0.5),
        (psf.motion(9.6, 90), psf.motion(None, 90), 0.5),
        (psf.gaussian(1.9), psf.gaussian(None), 1),
        (psf.gaussian(1.9), psf.near(psf.gaussian(2.3)), 1),
        (psf.disk(4.3), None, 0.5),
    ],
)
def test_little_is_lost_to_the_known_psf(true, family, loss, leaves):
    data, truth = leaves(true)
    data[np.random.default_rng(0).random(data.shape) < 1e-3] += 1  # hot pixels
    result, known = ls.deconvolve(data, family), ls.deconvolve(data, true)
    assert decibels(result.estimate, truth) > decibels(known.estimate, truth) - loss


def test_camera_shake_is_found_with_no_psf(leaves):
    time = np.linspace(0, 1, 2000)
    path = np.array([11 * time**2, 7 * np.sin(4 * time)])
    shake = np.histogram2d(*path - path.mean(axis=1, keepdims=True), [np.arange(22) - 10.5] * 2)[0]
    shake = ndimage.gaussian_filter(shake, 0.5) / 2000
    data, truth = leaves(shake)
    result = ls.deconvolve(data)
    match = signal.correlate(result.psf, shake).max() / np.linalg.norm(result.psf)
    assert match / np.linalg.norm(shake) > 0.9
    assert decibels(result.estimate, truth) > decibels(data, truth) + 5
    low, high = result.interval()
    assert np.mean((low <= truth) & (truth <= high)) > 0.9
    rough = ls.deconvolve(data, psf.near(ndimage.gaussian_filter(shake, 0.8)))
    assert decibels(rough.estimate, truth) > decibels(data, truth) + 5


def test_a_streak_at_another_angle_is_not_forced_on_the_data(leaves):
    data, truth = leaves(psf.motion(11, 60))
    with warnings.catch_warnings(action="ignore", category=ls.FitWarning):
        result = ls.deconvolve(data, psf.motion(None, 0))
    assert decibels(result.estimate, truth) > decibels(data, truth) - 0.3


def test_noise_that_was_smoothed_hides_no_blur(leaves):
    noise = ndimage.gaussian_filter(np.random.default_rng(1).normal(0, 0.01, (192, 192)), 0.55)
    result = ls.deconvolve(leaves(psf.gaussian(2.0), sigma=0)[0] + noise, psf.gaussian(None))
    assert value(result, "sigma") == pytest.approx(2, rel=0.1)


def test_a_sharp_picture_is_left_as_it_is(leaves):
    data, truth = leaves(np.ones((1, 1)))
    result = ls.deconvolve(data)
    assert result.psf.tolist() == [[1]]
    assert decibels(result.estimate, truth) >= decibels(data, truth)


def test_steps_on_a_line_show_a_width():
    rng = np.random.default_rng(0)
    truth = np.repeat(rng.uniform(500, 9000, 70), rng.integers(20, 90, 70))
    assert value(
        ls.deconvolve(rng.poisson(ndimage.gaussian_filter(truth, 3))), "sigma"
    ) == pytest.approx(3, rel=0.15)


def test_a_stack_has_an_axial_width_of_its_own():
    rng, sigmas = np.random.default_rng(0), (1.4, 2.0, 2.0)
    truth = 50.0 + 900 * (ndimage.gaussian_filter(rng.normal(size=(32, 64, 64)), (3, 6, 6)) > 0)
    result = ls.deconvolve(rng.poisson(ndimage.gaussian_filter(truth, sigmas)), psf.gaussian(None))
    found = value(result, "sigma_z"), value(result, "sigma_yx")
    assert found == pytest.approx(sigmas[:2], rel=0.15)


@pytest.mark.parametrize(("shift", "origin"), [(-2.4, 0), (1.3, "peak")])
def test_a_decay_shifts_its_response(shift, origin):
    time = np.arange(900)

    def response(delay):
        return np.exp(-(((time - delay) / 4) ** 2) / 2) + 0.1 * np.exp(
            -(((time - delay - 14) / 8) ** 2)
        )

    decay = 3e3 * np.exp(-time / 150) + 2e3 * np.exp(-time / 25)
    data = np.random.default_rng(0).poisson(np.convolve(response(90 + shift), decay)[:900] + 8)
    result = ls.deconvolve(data, psf.near(response(90)), origin=origin)
    found = estimate_of(result)["parameters"]["shift"]
    assert abs(found["value"] - shift) < 4 * found["std"] < 0.6
    moved = (
        ndimage.center_of_mass(result.psf)[0] - len(result.psf) // 2 + (0 if origin == 0 else 90)
    )
    assert moved == pytest.approx(ndimage.center_of_mass(response(90 + shift))[0], abs=0.3)


@pytest.mark.parametrize(
    "wanted", [None, psf.moffat(None, None), psf.disk(None), psf.near(psf.gaussian(1.5))]
)
@pytest.mark.parametrize("size", [6, 96])
def test_where_nothing_shows_the_psf_little_is_sharpened(wanted, size):
    rng = np.random.default_rng(0)
    smooth = 1e3 + 3e3 * ndimage.gaussian_filter(rng.normal(size=(size, size)), 8)
    with pytest.warns(ls.FitWarning, match="do not determine the PSF"):
        result = ls.deconvolve(rng.poisson(smooth), wanted)
    assert "NOT determined" in result.summary()
    assert result.psf.max() > 0.9 or np.allclose(result.psf.max(), psf.gaussian(1.5).max())
    assert np.isfinite(result.std).all()


def test_the_psfs_error_is_how_far_the_estimate_moves_with_it(leaves):
    data, _ = leaves(psf.gaussian(2.0), size=64)
    model = {"noise": ls.noise.Gaussian(0.005), "prior": ls.priors.Smoothness(0.02), "bounds": None}
    result = ls.deconvolve(data, psf.gaussian(None), **model)
    sigma, error = estimate_of(result)["parameters"]["sigma"].values()
    fixed, wide, narrow = (
        ls.deconvolve(data, psf.gaussian(sigma + s * error), **model) for s in (0, 1, -1)
    )
    moved, inside = (wide.estimate - narrow.estimate) / 2, np.s_[12:-12, 12:-12]
    added = np.sqrt((result.std**2 - fixed.std**2).clip(0))
    assert np.linalg.norm((added - abs(moved))[inside]) < 0.3 * np.linalg.norm(moved[inside])
    region = np.pad(moved[inside] > 0, 12)
    expected = np.hypot(fixed.sum(region).std, moved[region].sum())
    assert result.sum(region).std == pytest.approx(expected, rel=0.15)
    sums = (result.sample(60, 0) * region).sum(axis=(1, 2))
    assert sums.std() == pytest.approx(expected, rel=0.3)
    assert_allclose(pickle.loads(pickle.dumps(result)).std, result.std)


def test_each_frame_has_its_own_psf_unless_they_are_pooled(leaves):
    radii = 2.5, 4.0
    data = np.array(
        [leaves(psf.disk(radius), size=96)[0] for radius in radii] + [np.full((96, 96), np.nan)]
    )
    with pytest.warns(ls.solvers.ConvergenceWarning, match="1 of 3 frames"):
        result = ls.deconvolve(data, psf.disk(None), axes=(1, 2))
    assert_allclose(result.psf.max(axis=(1, 2))[:2], [psf.disk(r).max() for r in radii], rtol=0.05)
    assert_allclose(result.estimate[1], ls.deconvolve(data[1], psf.disk(None)).estimate)
    assert ls.deconvolve(data[[1, 1]], psf.disk(None), axes=(1, 2), pool=True).psf.ndim == 2
    listed = ls.deconvolve(data[:2], [psf.disk(2.5), psf.oversampled(psf.disk(12), 3)], axes=(1, 2))
    assert_allclose(listed.psf.max(axis=(1, 2)), result.psf.max(axis=(1, 2))[:2], rtol=0.05)
    with pytest.raises(ValueError, match="2 PSFs"):
        ls.deconvolve(data, [psf.disk(2), psf.disk(None)], axes=(1, 2))


def test_tiles_and_lazy_arrays_share_one_estimate(leaves):
    data, truth = leaves(psf.disk(3), size=256, sigma=0.03)
    smooth = ls.priors.Smoothness()
    whole = ls.deconvolve(data, psf.disk(None), prior=smooth)
    lazy = pytest.importorskip("dask.array").from_array(data, 128)
    for parts in (
        ls.deconvolve(data, psf.disk(None), memory="12MB", prior=smooth),
        ls.deconvolve(lazy, psf.disk(None), prior=smooth),
    ):
        assert_allclose(parts.psf, whole.psf)
        assert decibels(np.asarray(parts.estimate), truth) > decibels(whole.estimate, truth) - 0.5


def test_the_psf_that_was_used_gives_the_same_result(leaves):
    data, _ = leaves(psf.disk(2), size=48)
    given = np.pad(3 * psf.disk(2), 4)
    assert_allclose(ls.deconvolve(data, given).psf, given / 3)
    first = ls.deconvolve(data, given[:-3, 2:], origin=(6, 4))
    assert_allclose(ls.deconvolve(data, first.psf).estimate, first.estimate)


def test_the_evidence_is_refused_under_the_default_prior_and_adds_up_under_others():
    data, blur = np.random.default_rng(0).poisson(50, (2, 24, 24)), psf.gaussian(1)
    with pytest.raises(ValueError, match="Smoothness"):
        ls.deconvolve(data[0], blur).log_evidence  # noqa: B018
    model = {"noise": ls.noise.Poisson(), "prior": ls.priors.Smoothness(2.0)}
    each = [ls.deconvolve(frame, blur, **model).log_evidence for frame in data]
    assert ls.deconvolve(data, blur, axes=(1, 2), **model).log_evidence == pytest.approx(sum(each))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ls.deconvolve(np.ones((20, 20, 20))), "one or two axes"),
        (lambda: ls.deconvolve(np.ones((40, 40, 3))), r"axes=\(0, 1\)"),
        (lambda: ls.deconvolve(np.ones(40), psf.motion(None, None)), "1 axes"),
        (lambda: ls.deconvolve(np.ones((40, 40)), psf.near(np.ones(3))), "1 axes"),
        (lambda: ls.deconvolve(np.ones(40), psf.gaussian(None), origin="peak"), "leave origin out"),
        (lambda: psf.moffat(-1, beta=None), "positive"),
        (lambda: ls.Convolution(psf.gaussian(None), (9, 9)), "yet to be estimated"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_adjoints_are_exact(ndim):
    rng, reach, fineness = (
        np.random.default_rng(ndim),
        np.array([5, 3, 4][:ndim]),
        np.array([2, 1, 2][:ndim]),
    )
    sampling = Sampling(rng.uniform(-2, 2, (4, ndim)), reach, fineness)
    table, stamps = (
        rng.normal(size=table_shape(reach, fineness)),
        rng.normal(size=(4, *2 * reach + 1)),
    )
    assert np.vdot(sampling.apply(table), stamps) == pytest.approx(
        np.vdot(table, sampling.adjoint(stamps))
    )
    slopes, torus = rng.normal(size=(ndim, *table.shape)), Torus(table.shape)
    assert np.vdot(gradient(table), slopes) == pytest.approx(
        np.vdot(table, gradient_adjoint(slopes))
    )
    bent = torus.inverse(torus.forward(table) * torus.roughness)
    assert_allclose(gradient_adjoint(gradient(table)), bent, atol=1e-4)
