"""Several observations of one scene, and a finer grid."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, spatial, special

import lensolve as ls
from lensolve.deconvolution import inspect
from lensolve.io import load_result

DITHERS = [(0, 0), (0, 0.5), (0.5, 0), (0.5, 0.5)]
SCATTERED = [(0, 0), (0.3, 0.7), (-1.6, 2.2), (3.45, -0.4)]
MARGIN = 16


def patchwork(rng, side):
    """Flat regions and texture, on a grid twice as fine as the data's, with a margin."""
    field = ndimage.gaussian_filter(rng.normal(size=(2, *[2 * side + 2 * MARGIN] * 2)), (0, 4, 4))
    texture = ndimage.gaussian_filter(rng.normal(size=field[0].shape), 0.8)
    return 1500 + 1200 * (field[0] > 0) + 900 * (field[1] > 0.05) + 250 * texture


def smooth(side):
    y, x = np.indices([2 * side + 2 * MARGIN] * 2) / side - 1
    return 30 + 200 * np.exp(-3 * (y**2 + 2 * x**2))


def blurred(scene, sigma, shift):
    spectrum = ndimage.fourier_uniform(ndimage.fourier_gaussian(np.fft.fft2(scene), 2 * sigma), 1)
    moved = np.fft.ifft2(ndimage.fourier_shift(spectrum, -2 * np.array(shift))).real
    moved = moved[MARGIN:-MARGIN, MARGIN:-MARGIN]
    return moved.reshape(len(moved) // 2, 2, -1, 2).sum(axis=(1, 3))


def starlight(stars, sigma, side, shift):
    edges = np.arange(side + 1) - 0.5 + np.array(shift)[:, None]
    lines = np.diff(special.ndtr((edges - stars[:, :2, None]) / sigma))
    return np.einsum("k,ki,kj->ij", stars[:, 2], lines[:, 0], lines[:, 1])


def some_stars(rng, side):
    grid = np.mgrid[8 : side - 6 : 16, 8 : side - 6 : 16].reshape(2, -1).T
    return np.column_stack(
        [grid + rng.uniform(-3, 3, grid.shape), 10 ** rng.uniform(4, 5.3, len(grid))]
    )


def fine_psf(sigma):
    return ls.psf.oversampled(ls.psf.gaussian(8 * sigma), 8)


def observe(scene, shifts, sigmas, stars=None, seed=0, **keywords):
    rng, side, found = np.random.default_rng(seed), len(scene) // 2 - MARGIN, []
    for shift, sigma in zip(shifts, np.broadcast_to(sigmas, len(shifts)), strict=True):
        mean = blurred(scene, sigma, shift)
        mean += 0 if stars is None else starlight(stars, sigma, side, shift)
        found.append(ls.Observation(rng.poisson(mean), fine_psf(sigma), shift=shift, **keywords))
    return found


def changed(observation, **changes):
    return ls.Observation(**vars(observation) | changes)


def inside(scene):
    return scene[MARGIN:-MARGIN, MARGIN:-MARGIN]


def decibels(estimate, truth):
    return -10 * np.log10(np.mean((estimate - truth) ** 2))


def matched(result, stars, step):
    places = (stars[:, :2] + 0.5) * step - 0.5
    distances, rows = spatial.KDTree(result.sources["position"]).query(places)
    assert distances.max() < 0.2 * step
    return result.sources[rows], places


@pytest.fixture(scope="module")
def dithered():
    scene = patchwork(np.random.default_rng(0), 64)
    observations = observe(scene, DITHERS, 0.35)
    return inside(scene), observations, ls.deconvolve(observations, oversample=2)


@pytest.mark.parametrize("boundary", ["periodic", "zero"])
@pytest.mark.parametrize("step", [1, 2, 3])
def test_a_gaussian_problem_agrees_with_dense_algebra(step, boundary):
    rng, size = np.random.default_rng(step), 24
    fine, rows, data, observations = size * step, [], [], []
    truth = 20 + np.cumsum(rng.normal(size=fine))
    for width, offset, sigma, exposure, sky in (
        (1.0, 0, 0.5, 1, 0),
        (2.0, 1, 2.0, 3, 7),
        (1.5, -2, 1.0, 0.5, 1),
    ):
        psf = ls.psf.gaussian(width * step, ndim=1)
        mode = "wrap" if boundary == "periodic" else "constant"
        wide = np.pad(np.eye(fine), ((fine, fine), (0, 0)), mode)
        blur = ndimage.convolve1d(wide, psf, 0)[fine + offset : 2 * fine + offset]
        matrix = exposure * blur.reshape(size, step, fine).sum(axis=1)
        values = rng.normal(matrix @ truth + sky, sigma)
        values[3] = np.nan
        rows.append(np.delete(matrix, 3, 0) / sigma)
        data.append(np.delete(values - sky, 3) / sigma)
        noise, psf = ls.noise.Gaussian(sigma), ls.psf.oversampled(psf, step)
        observations.append(ls.Observation(values, psf, noise, sky, exposure, shift=offset / step))
    prior = ls.priors.Smoothness(0.7)
    result = ls.deconvolve(
        observations, oversample=step, prior=prior, boundary=boundary, bounds=None, rtol=1e-9
    )
    matrix, bending = np.vstack(rows), ls.Laplacian(fine, boundary).tosparse().toarray() / 0.7
    covariance = np.linalg.inv(matrix.T @ matrix + bending.T @ bending)
    wanted = covariance @ matrix.T @ np.concatenate(data)
    assert_allclose(result.estimate, wanted, rtol=1e-5, atol=1e-5)
    assert_allclose(result.std, covariance.diagonal() ** 0.5, rtol=1e-4)
    assert_allclose(result.sum().std, covariance.sum() ** 0.5, rtol=1e-2)
    assert_allclose(np.delete(result.residuals[1], 3), data[1] - rows[1] @ wanted, atol=1e-3)


def test_dithers_beat_one_exposure_and_their_shifted_sum(dithered):
    truth, observations, result = dithered
    single = ls.deconvolve(observations[0].data, observations[0].psf, oversample=2)
    moved = [
        ndimage.shift(
            np.kron(one.data, np.ones((2, 2))), 2 * np.array(one.shift), order=0, mode="nearest"
        )
        for one in observations
    ]
    box = np.outer([1, 2, 1], [1, 2, 1]) / 16
    summed = ls.deconvolve(sum(moved) / 16, ndimage.convolve(np.pad(ls.psf.gaussian(0.76), 1), box))
    score = decibels(result.estimate, truth)
    assert score > decibels(single.estimate, truth) + 2
    assert score > decibels(summed.estimate, truth)
    assert result.estimate.sum() == pytest.approx(truth.sum(), rel=2e-3)
    assert single.fitted.shape == observations[0].data.shape


def test_the_intervals_cover(dithered):
    truth, _, result = dithered
    low, high = result.interval(0.95)
    assert 0.9 < np.mean((low <= truth) & (truth <= high)) < 0.99


def test_every_observation_has_its_own_fit_and_record(dithered, tmp_path):
    truth, observations, result = dithered
    for one, data, fitted, residuals in zip(
        observations, result.data, result.fitted, result.residuals, strict=True
    ):
        assert_allclose(data, one.data)
        assert_allclose(residuals, (data - fitted) / fitted**0.5, atol=1e-3)
    assert len(result.noise) == len(result.psf) == len(result.rejected) == 4
    record = json.loads(json.dumps(result.record()))
    assert [one["shift"] for one in record["observations"]] == [list(s) for s in DITHERS]
    assert "Observation 3: shift (0.5, 0.5)" in result.summary()
    assert result.sample(2).shape == (2, *truth.shape)
    assert result.sums(1 + (np.indices(truth.shape)[0] > 50))["value"].sum() == pytest.approx(
        result.sum().value
    )
    result.save(tmp_path / "joint.npy")
    assert_allclose(load_result(tmp_path / "joint.npy").std, result.std)
    assert_allclose(pickle.loads(pickle.dumps(result)).fitted[2], result.fitted[2])
    assert len(result.plot().axes) >= 20
    assert inspect(observations, oversample=2).record()["prior"] == result.record()["prior"]


@pytest.mark.parametrize("step", [1, 2, 3])
def test_stars_seen_through_different_seeing(step):
    stars = some_stars(np.random.default_rng(1), 80)
    result = ls.deconvolve(
        observe(smooth(80), SCATTERED, [0.7, 0.9, 1.2, 1.6], stars), oversample=step
    )
    found, places = matched(result, stars, step)
    assert len(result.sources) == len(stars)
    assert 0.5 < np.std((found["flux"] - stars[:, 2]) / found["flux_std"]) < 1.5
    assert 0.5 < np.std((found["position"] - places) / found["position_std"]) < 1.5
    assert result.record()["fit"]["chi_square"] < 1.1


def test_given_positions_count_the_estimates_samples():
    stars = some_stars(np.random.default_rng(2), 48)
    observations = observe(smooth(48), SCATTERED[::2], 0.6, stars)
    result = ls.deconvolve(observations, oversample=2, sources=2 * stars[:, :2] + 0.8)
    assert_allclose(matched(result, stars, 2)[0]["flux"], stars[:, 2], rtol=0.03)


@pytest.mark.parametrize("kind", ["stars", "patchwork"])
def test_shifts_exposures_and_backgrounds_are_estimated(kind):
    rng, shifts = np.random.default_rng(3), [(0, 0), (0.3, 0.7), (-5.6, 7.2)]
    scene, stars = (
        (smooth(80), some_stars(rng, 80)) if kind == "stars" else (patchwork(rng, 80), None)
    )
    first, *others = observe(scene, shifts, [0.6, 0.8, 1.1], stars)
    others = [
        changed(
            one,
            data=rng.binomial(one.data, share) + rng.poisson(sky, (80, 80)),
            shift=None,
            exposure=None,
            background=None,
        )
        for one, share, sky in zip(others, (0.5, 0.8), (40, 0), strict=True)
    ]
    others[0].data[30, 31] += 30_000
    found = ls.deconvolve([first, *others], oversample=2).record()["observations"]
    assert_allclose([one["shift"] for one in found], shifts, atol=0.02)
    assert_allclose([one["exposure"] for one in found], [1, 0.5, 0.8], rtol=0.01)
    assert_allclose([one["background"] for one in found], [0, 40, 0], atol=0.01 * first.data.mean())


def test_unrelated_frames_are_not_aligned():
    first, second = (
        observe(patchwork(np.random.default_rng(n), 64), [(0, 0)], 0.8)[0] for n in (0, 1)
    )
    with pytest.raises(ls.DataError, match="observation 1.*give its shift"):
        ls.deconvolve([first, changed(second, shift=None)])


def test_defects_masks_and_saturation_are_each_observations_own():
    rng, stars = np.random.default_rng(4), some_stars(np.random.default_rng(4), 64)
    observations = observe(smooth(64), SCATTERED, 1.0, stars)
    hits = tuple(rng.integers(2, 62, (2, 12)))
    observations[0].data[hits] += 20_000
    mask = np.zeros((64, 64), bool)
    mask[20:30] = True
    observations[1] = changed(
        observations[1], data=np.where(mask, -1e9, observations[1].data), mask=mask
    )
    observations[2] = changed(
        observations[2], data=observations[2].data.clip(0, 6000), saturation=6000
    )
    observations[3] = changed(observations[3], data=rng.normal(observations[3].data[:50, :40], 30))
    result = ls.deconvolve(observations, oversample=2)
    assert result.rejected[0][hits].mean() > 0.8
    assert np.isnan(result.residuals[1][mask]).all()
    assert result.fitted[3].shape == (50, 40)
    assert_allclose(matched(result, stars, 2)[0]["flux"], stars[:, 2], rtol=0.03)


def test_cosmic_rays_that_look_like_undersampled_stars_are_outvoted():
    rng, stars = np.random.default_rng(5), some_stars(np.random.default_rng(5), 64)
    observations = observe(smooth(64), DITHERS, 0.4, stars)
    clean = ls.deconvolve(observations, oversample=2)
    for one in observations:
        for y, x in rng.integers(2, 60, (6, 2)):
            if np.hypot(*(stars[:, :2] - (y, x)).T).min() > 4:
                one.data[y : y + 2, x : x + 2] += rng.integers(500, 5000, (2, 2))
    result = ls.deconvolve(observations, oversample=2)
    assert len(result.sources) == len(stars)
    assert abs(result.extended - clean.extended).max() < 0.25 * clean.extended.max()


@pytest.mark.parametrize("loss", ["saturation", "mask"])
def test_a_short_exposure_supplies_the_cores_that_a_long_one_lost(loss):
    stars = some_stars(np.random.default_rng(2), 64)
    stars[:, 2] = np.linspace(1e4, 3e4, len(stars))
    mean = blurred(smooth(64), 1.3, (0, 0)) + starlight(stars, 1.3, 64, (0, 0))
    rng, psf = np.random.default_rng(0), fine_psf(1.3)
    long = np.minimum(rng.poisson(20 * mean), 20_000)
    lost = {"saturation": 20_000} if loss == "saturation" else {"mask": long == 20_000}
    pair = [ls.Observation(rng.poisson(mean), psf), ls.Observation(long, psf, exposure=20, **lost)]
    found, _ = matched(ls.deconvolve(pair, noise=ls.noise.Poisson()), stars, 1)
    assert_allclose(found["flux"], stars[:, 2], rtol=0.05)


def test_light_from_past_the_edge_is_not_outvoted():
    stars = np.array([[-4.0, 20.0, 3e4], [30.0, 51.0, 3e4]])
    (sharp,) = observe(smooth(48), [(0, 0)], 1.0, stars)
    (deep,) = observe(30 * smooth(48), [(0, 0)], 3.0, stars * [1, 1, 30], exposure=30)
    result = ls.deconvolve([sharp, deep], noise=ls.noise.Poisson())
    assert not np.any(result.rejected)


def test_tiles_agree_with_the_whole():
    stars = some_stars(np.random.default_rng(6), 200)[::3]
    scene = patchwork(np.random.default_rng(6), 200) / 20
    observations = observe(scene, SCATTERED[:3], [0.7, 0.8, 1.0], stars)
    whole, tiled = (ls.deconvolve(observations, oversample=2, memory=m) for m in (None, "30MB"))
    assert tiled.record()["batch"]["tiles"] > 1
    assert np.mean(((tiled.extended - whole.extended) / whole.std) ** 2) < 0.1
    assert_allclose(
        matched(tiled, stars, 2)[0]["flux"], matched(whole, stars, 2)[0]["flux"], rtol=0.02
    )
    for own, other in zip(tiled.residuals, whole.residuals, strict=True):
        assert np.mean((own - other) ** 2) < 0.05
    assert tiled.sum().value == pytest.approx(whole.sum().value, rel=1e-3)
    assert "Observation 2" in tiled.summary()


def test_colours_are_solved_apart():
    rng = np.random.default_rng(7)
    colours = [observe(patchwork(rng, 32), DITHERS[::3], 0.6, seed=n) for n in range(2)]
    stacked = [changed(a, data=np.dstack([a.data, b.data])) for a, b in zip(*colours, strict=True)]
    result, second = (
        ls.deconvolve(stacked, oversample=2, axes=(0, 1)),
        ls.deconvolve(colours[1], oversample=2),
    )
    assert_allclose(result.estimate[..., 1], second.estimate)
    assert_allclose(result.std[..., 1], second.std, rtol=0.1)
    assert_allclose(result.fitted[1][..., 1], second.fitted[1])
    assert result.status.tolist() == ["converged"] * 2
    assert "Observation 1" in result.summary()
    assert result.plot().axes


def test_two_views_of_a_stack_fill_each_others_blind_axis():
    rng = np.random.default_rng(8)
    truth = 10 + 4e4 * ndimage.gaussian_filter(1.0 * (rng.random((32, 32, 32)) < 0.004), 1.2)
    views = [
        ls.Observation(rng.poisson(ndimage.gaussian_filter(truth, sigma)), ls.psf.gaussian(sigma))
        for sigma in ((3, 1, 1), (1, 1, 3))
    ]
    both, one = (ls.deconvolve(some, sources=False) for some in (views, views[:1]))
    assert both.converged
    assert decibels(both.estimate, truth) > decibels(one.estimate, truth) + 2


def test_the_posterior_can_be_sampled():
    data = np.random.default_rng(9).normal(10, 1, (2, 20))
    noise, psf = ls.noise.Gaussian(1.0), ls.psf.gaussian(1.0, ndim=1)
    observations = [
        ls.Observation(data[0], psf, noise),
        ls.Observation(data[1], psf, noise, shift=2.5),
    ]
    result = ls.deconvolve(observations, oversample=2, prior=ls.priors.Smoothness(0.3), bounds=None)
    assert_allclose(result.mcmc(1000, hyperpriors={}, rng=0).std, result.std, rtol=0.1)


FRAME, PSF = np.random.default_rng(0).poisson(50, (16, 16)), ls.psf.gaussian(1.0)
PLAIN = ls.Observation(FRAME, PSF)


@pytest.mark.parametrize(
    ("data", "keywords", "message"),
    [
        ([PLAIN, PLAIN], {"psf": PSF}, "give psf to each Observation"),
        ([PLAIN, PLAIN], {"background": 3}, "give background to each"),
        ([changed(PLAIN, shift=1)], {}, "must be 0"),
        ([PLAIN, changed(PLAIN, shift=40)], {}, "observation 1.*nothing in common"),
        ([PLAIN, changed(PLAIN, shift=(1, 2, 3))], {}, "observation 1.*finite number"),
        ([PLAIN, changed(PLAIN, data=FRAME[0], psf=PSF[4])], {}, "observation 1.*same axes"),
        ([PLAIN, changed(PLAIN, data=FRAME[1:])], {"boundary": "zero"}, "open"),
        ([PLAIN, changed(PLAIN, data=FRAME - 60, noise=ls.noise.Poisson())], {}, "observation 1"),
        (FRAME, {"psf": PSF, "oversample": 1.5}, "whole number"),
        (FRAME, {"psf": PSF, "oversample": 0}, "whole number"),
        (FRAME, {"psf": PSF, "oversample": (2, 2, 2)}, "whole number"),
    ],
)
def test_refusals(data, keywords, message):
    with pytest.raises(ValueError, match=message):
        ls.deconvolve(data, **keywords)
