"""Points on extended light, through the one call."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, spatial

import lensolve as ls

SHAPE = 120, 132
Y, X = np.indices(SHAPE)
GALAXY = 40 + 350 * np.exp(-np.hypot(np.hypot(Y - 70, (X - 75) / 1.3), 3) / 18)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def counts(mean, seed=0):
    return np.random.default_rng(seed).poisson(mean)


def lattice(seed):
    """Sixteen stars between samples, over nearly three decades."""
    rng = np.random.default_rng(seed)
    places = (np.indices((4, 4)).reshape(2, -1).T + 0.5) * np.divide(SHAPE, 4)
    return places + rng.uniform(-4, 4, (16, 2)), rng.permutation(np.geomspace(3e3, 1e6, 16))


def matched(result, positions):
    """The row for each true position. There must be no others."""
    distances, rows = spatial.KDTree(result.sources["position"]).query(positions)
    assert distances.max() < 1
    assert sorted(rows) == list(range(len(result.sources)))
    return result.sources[rows]


def starry(light, psf, seed=0):
    """The galaxy's counts alone and with stars whose `light` is that of a position."""
    positions, fluxes = lattice(seed)
    alone = counts(ndimage.convolve(GALAXY, psf / psf.sum()), seed)
    stars = sum(flux * light(position) for position, flux in zip(positions, fluxes, strict=True))
    return alone, alone + counts(stars, seed + 50), positions, fluxes


@pytest.mark.parametrize("sigma", [0.8, 1.7])
def test_stars_on_a_galaxy(sigma, gaussian):
    psf, scores, errors = gaussian((21, 21), (10, 10), sigma), [], []
    for seed in range(4):
        alone, data, positions, fluxes = starry(lambda p: gaussian(SHAPE, p, sigma), psf, seed)
        result = ls.deconvolve(data, psf)
        found = matched(result, positions)
        scores += [*(found["flux"] - fluxes) / found["flux_std"]]
        scores += [*((found["position"] - positions) / found["position_std"]).ravel()]
        errors.append(
            [rms(x - GALAXY) for x in (result.extended, ls.deconvolve(alone, psf).estimate)]
        )
        assert (np.diff(result.sources["flux"]) <= 0).all()
    assert abs(np.mean(scores)) < 0.25
    assert 0.8 < np.std(scores) < 1.2
    assert rms(np.array(errors)[:, 0]) < 1.25 * rms(np.array(errors)[:, 1])


@pytest.mark.parametrize(
    ("shape", "sigma"), [((700,), 2.5), ((50, 60), 1.5), ((26, 30, 34), (2, 1.2, 1.2))]
)
def test_the_estimate_keeps_each_flux_and_centroid(shape, sigma, gaussian):
    positions, fluxes = np.outer([0.31, 0.68], shape), np.array([9e4, 2e4])
    psf = gaussian((21,) * len(shape), (10,) * len(shape), sigma)
    slope = 50 + 100 * np.indices(shape)[-1] / shape[-1]
    data = counts(
        slope + sum(f * gaussian(shape, p, sigma) for p, f in zip(positions, fluxes, strict=True))
    )
    result = ls.deconvolve(data, psf)
    found, points = matched(result, positions), result.estimate - result.extended
    assert (abs(found["flux"] - fluxes) < 3.5 * found["flux_std"]).all()
    assert abs(result.extended / slope - 1).max() < 0.1
    assert np.count_nonzero(points > 1e-6) <= 2 * 2 ** len(shape)
    assert_allclose(points.sum(), found["flux"].sum())
    assert_allclose(ndimage.center_of_mass(points), np.average(found["position"], 0, found["flux"]))


@pytest.mark.parametrize(("gap", "ratio"), [(2.5, 1), (3.5, 5), (6, 40)])
def test_a_blend_is_parted(gap, ratio, gaussian):
    positions = np.array([[30.2, 29.6], [30.2 + 0.6 * gap, 29.6 + 0.8 * gap]])
    fluxes = np.array([2e5, 2e5 / ratio])
    mean = 100 + sum(f * gaussian((64, 64), p, 1.7) for p, f in zip(positions, fluxes, strict=True))
    found = matched(ls.deconvolve(counts(mean), ls.psf.gaussian((1.7, 1.7))), positions)
    assert (abs(found["flux"] - fluxes) < 3 * found["flux_std"]).all()


def test_a_saturated_core_is_measured_by_its_wings(moffat):
    mean = 200 + 2e7 * moffat((80, 80), (40.3, 37.6), 3.5)
    result = ls.deconvolve(counts(mean).clip(0, 20_000), moffat((61, 61), (30, 30), 3.5))
    assert result.record()["data"]["saturated"] > 50
    assert_allclose(matched(result, [[40.3, 37.6]])["flux"], 2e7, rtol=0.02)
    assert result.extended.min() > 150


def test_faint_counts_give_the_sources_and_no_more(gaussian):
    positions, _ = lattice(1)
    mean = 0.02 + 60 * sum(gaussian(SHAPE, position, 1.5) for position in positions)
    found = matched(ls.deconvolve(counts(mean), ls.psf.gaussian((1.5, 1.5))), positions)
    assert found["flux"].mean() == pytest.approx(60, abs=6)


@pytest.mark.parametrize("width", [0.9, 1.6, 2.4])
@pytest.mark.parametrize("flux", [3e4, 2e6])
def test_what_is_just_resolved_is_neither_split_nor_ringed(width, flux, gaussian):
    blurred = gaussian((70, 70), (33.4, 36.7), np.hypot(width, 1.8))
    result = ls.deconvolve(counts(50 + flux * blurred), ls.psf.gaussian((1.8, 1.8)))
    truth = 50 + flux * gaussian((70, 70), (33.4, 36.7), width)
    assert len(result.sources) == 0
    assert result.estimate.min() > 45
    assert abs(result.estimate - truth).max() < 0.1 * truth.max()


@pytest.mark.parametrize(
    "true",
    [{"core": 3.65}, {"core": 3.35}, {"core": 3.5, "squash": 1.03}, {"core": 3.9, "beta": 3.6}],
)
@pytest.mark.parametrize("half", [11, 20])
def test_a_wrong_or_cropped_psf_gives_no_moats_or_companions(true, half, moffat):
    psf = moffat((2 * half + 1,) * 2, (half, half), 3.5)
    _, data, positions, fluxes = starry(lambda position: moffat(SHAPE, position, **true), psf)
    result = ls.deconvolve(data, psf)
    found = matched(result, positions)
    assert (result.extended > 0.75 * GALAXY).all()
    assert (abs(found["flux"] - fluxes) < 4 * found["flux_std"]).all()
    assert result.record()["sources"]["psf_corrected"]


@pytest.mark.parametrize("bright", ["star", "star outside", "disk"])
def test_nothing_bright_changes_what_is_far_from_it(bright, gaussian):
    psf, far = ls.psf.gaussian((1.7, 1.7)), np.s_[50:, 50:]
    light = {
        "star": gaussian(SHAPE, (15.3, 20.6), 1.7),
        "star outside": gaussian(SHAPE, (-1.8, 90.4), 1.7),
        "disk": ndimage.convolve((np.hypot(Y - 18, X - 18) < 7) / 150, psf),
    }[bright]
    alone = counts(ndimage.convolve(GALAXY, psf))
    errors = [
        rms((ls.deconvolve(d, psf).extended - GALAXY)[far])
        for d in (alone, alone + counts(1e6 * light, 1))
    ]
    assert errors[1] < 1.25 * errors[0]


def test_a_nucleus_leaves_its_host_honest_error_bars(gaussian):
    radius = np.hypot(*(np.indices((60, 60)) - 29.6))
    host, ring = 10 + 200 * np.exp(-np.hypot(radius, 2) / 5), (radius > 2) & (radius < 12)
    psf, scores = ls.psf.gaussian((1.8, 1.8)), []
    for seed in range(5):
        data = counts(
            ndimage.convolve(host, psf) + 3e5 * gaussian(host.shape, (29.6, 29.6), 1.8), seed
        )
        value, deviation = ls.deconvolve(data, psf).sum(ring)
        scores.append((value - host[ring].sum()) / deviation)
    assert rms(scores) < 3


@pytest.fixture(scope="module")
def field(gaussian):
    psf = ls.psf.gaussian((1.7, 1.7))
    _, data, positions, fluxes = starry(lambda position: gaussian(SHAPE, position, 1.7), psf)
    return data, psf, positions, ls.deconvolve(data, psf)


def test_draws_deviations_and_sums_agree(field):
    *_, result = field
    labels, draws = 1 + Y // 20 * 6 + X // 22, result.sample(60, rng=0)
    sums = result.sums(labels)
    scatter = np.std([ndimage.sum_labels(draw, labels, sums["label"]) for draw in draws], axis=0)
    assert rms(np.log(scatter / sums["std"])) < 0.15
    for row in sums[::7]:
        assert result.sum(labels == row["label"]) == pytest.approx((row["value"], row["std"]), 0.03)
    points = result.estimate > result.extended + 100
    assert rms(np.log(draws.std(axis=0) / result.std)[points]) < 0.2
    low, high = result.interval(0.95)
    assert np.mean(((low <= draws) & (draws <= high))[:, points]) == pytest.approx(0.95, abs=0.03)


def test_the_search_can_be_turned_off_or_given_its_positions(field):
    data, psf, positions, result = field
    for none in {"sources": False}, {"prior": ls.priors.Smoothness()}:
        plain = ls.deconvolve(data[:40, :40], psf, **none)
        assert plain.converged
        assert len(plain.sources) == 0
        assert (plain.extended == plain.estimate).all()
    given = ls.deconvolve(data, psf, prior=ls.priors.Smoothness(), sources=positions.round())
    gaps = matched(given, positions)["flux"] - matched(result, positions)["flux"]
    assert (abs(gaps) < matched(result, positions)["flux_std"]).all()
    with pytest.raises(ValueError, match="upper bound"):
        ls.deconvolve(data, psf, sources=positions, bounds=(0, 1e5))


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_sources_scale_with_the_data(field, factor):
    data, psf, _, result = field
    scaled = ls.deconvolve(data * factor, psf).sources
    assert_allclose(scaled["flux"] / factor, result.sources["flux"], rtol=1e-3)
    assert_allclose(scaled["flux_std"] / factor, result.sources["flux_std"], rtol=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_texture_and_noise_have_no_points(seed):
    rng, psf = np.random.default_rng(seed), ls.psf.gaussian((1.5, 1.5))
    clouds = ndimage.gaussian_filter(rng.normal(size=SHAPE), 3)
    for scene in (
        np.full(SHAPE, 5.0),
        300 * np.exp(0.5 * clouds / clouds.std()),
        50 + 500 * (clouds > 0),
    ):
        assert (
            len(ls.deconvolve(counts(ndimage.convolve(1.0 * scene, psf), seed), psf).sources) == 0
        )


@pytest.mark.parametrize("boundary", ["open", "zero", "periodic", "reflect"])
@pytest.mark.parametrize("place", [(0, 20), (1, 1), (38, 25), (39, 43)])
def test_a_star_at_an_edge_is_counted_once(boundary, place):
    psf, scene = ls.psf.gaussian((1.4, 1.4)), np.full((40, 44), 60.0)
    scene[place] += 8e4
    mode = {"periodic": "wrap", "reflect": "reflect"}.get(boundary, "constant")
    mean = ndimage.convolve(scene, psf, mode=mode, cval=60 * (boundary == "open"))
    result = ls.deconvolve(counts(mean), psf, boundary=boundary)
    found = matched(result, [place])
    assert abs(found["flux"] - 8e4) < 3.5 * found["flux_std"] < 1e4
    assert result.extended.min() > 45


@pytest.mark.parametrize("side", [3, 5])
def test_points_between_samples_under_a_box(side):
    scene, box = np.full((50, 50), 40.0), np.ones((side, side)) / side**2
    scene[20:22, 30:32] += 6e4 * np.outer([0.7, 0.3], [0.45, 0.55])
    found = matched(ls.deconvolve(counts(ndimage.convolve(scene, box)), box), [[20.3, 30.55]])
    assert abs(found["flux"] - 6e4) < 3 * found["flux_std"] < 2e3


def test_given_positions_may_be_rough_but_not_repeated(field):
    data, psf, positions, result = field
    rough = ls.deconvolve(data, psf, sources=positions + [2, -1])
    assert_allclose(rough.sources["flux"], result.sources["flux"], rtol=0.02)
    with pytest.raises(ValueError, match="two positions"):
        ls.deconvolve(data, psf, sources=np.vstack([positions, positions[0] + 0.01]))


@pytest.mark.parametrize("side", [4, 8])
def test_sums_on_an_empty_sky_are_not_independent(side):
    result = ls.deconvolve(counts(np.full((48, 48), 50.0)), ls.psf.gaussian((1.5, 1.5)))
    labels = 1 + Y[:48, :48] // side * 48 + X[:48, :48] // side
    for row in result.sums(labels)[::9]:
        assert row["std"] == pytest.approx(result.sum(labels == row["label"]).std, rel=0.25)


def test_opposite_ends_of_a_slope_do_not_pull_on_each_other():
    slope = np.linspace(50, 500, 700)
    estimate = ls.deconvolve(counts(slope), ls.psf.gaussian([2.5])).estimate
    assert abs(estimate / slope - 1).max() < 0.06


def test_a_faint_star_on_a_bulge_is_found_among_other_stars(gaussian):
    y, x = np.indices((160, 160)) - 80.0
    radius = np.hypot(x, 1.3 * y)
    arms = np.cos(2 * np.arctan2(y, x) - 4 * np.log(radius + 6)) * radius**2 / (radius**2 + 100)
    galaxy = 50 + 400 * np.exp(-np.hypot(radius, 10) / 40) * (1 + 0.3 * arms)
    positions = np.indices((5, 5)).reshape(2, -1).T * 30 + [21.3, 24.6]
    fluxes = np.where(np.arange(25) == 12, 2700, 5e4)
    stars = sum(f * gaussian(y.shape, p, 2.0) for f, p in zip(fluxes, positions, strict=True))
    psf = ls.psf.gaussian((2.0, 2.0))
    for seed in range(3):
        found = ls.deconvolve(counts(ndimage.convolve(galaxy, psf) + stars, seed), psf).sources
        assert len(found) == 25
        assert found["position"][-1] == pytest.approx(positions[12], abs=1)


def test_a_star_too_loud_for_float32_leaves_the_rest_in_it_with_error_bars(gaussian):
    sky = 20 + 15 * np.sin(np.indices((200, 200)) / 7).prod(axis=0)
    psf = ls.psf.gaussian((1.7, 1.7))
    data = counts(ndimage.convolve(sky, psf) + 5e6 * gaussian(sky.shape, (90.3, 70.6), 1.7))
    result = ls.deconvolve(data, psf)
    assert result.posterior.x.dtype == np.float32
    assert abs(result.sources["flux"][0] - 5e6) < 4 * result.sources["flux_std"][0]
    assert np.mean(abs(result.extended - sky) < 2 * result.std) > 0.9
    total = result.sums(np.ones(sky.shape, int))[0]
    assert abs(total["value"] - sky.sum() - 5e6) < 4 * total["std"]
    assert result.sample(2).sum(axis=(1, 2)) == pytest.approx(total["value"], 0.005)


def test_threads_are_not_taken_for_strings_of_sources():
    rng, psf = np.random.default_rng(3), ls.psf.gaussian(1.5)
    scene = np.full(SHAPE, 10.0)
    for angle, offset in rng.uniform((0, -50), (np.pi, 50), (7, 2)):
        across = (Y - 60) * np.cos(angle) + (X - 66) * np.sin(angle) - offset
        scene += 2000 * np.exp(-(across**2) / 2)
    data = counts(ndimage.convolve(scene, psf))
    errors = [rms(ls.deconvolve(data, psf, sources=s).estimate - scene) for s in ("auto", False)]
    assert errors[0] < 1.1 * errors[1]
