"""A PSF that changes over the frame, and a response on an uneven axis."""

from itertools import product

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, spatial, special

import lensolve as ls

SIDE = 200
SUPPLE = ls.priors.Hierarchical((np.inf, 100, np.inf, np.inf))  # whose tiles need little overlap


def width(places):
    """It grows by half from one corner to the other."""
    return 1.4 + 0.7 * np.sum(places, axis=-1) / (2 * SIDE)


def spot(offsets, sigma):
    lines = [np.diff(special.ndtr((np.append(x, x[-1] + 1) - 0.5) / sigma)) for x in offsets]
    return np.outer(*lines)


@pytest.fixture(scope="module")
def field():
    rng = np.random.default_rng(0)
    places = np.mgrid[10:SIDE:22, 10:SIDE:22].reshape(2, -1).T + rng.uniform(-4, 4, (81, 2))
    fluxes, (y, x) = 10 ** rng.uniform(4.5, 5.5, 81), np.indices((SIDE, SIDE))
    mean = 100 + 300 * np.exp(-((y - 90) ** 2 + (x - 120) ** 2) / 3000)
    for place, flux in zip(places, fluxes, strict=True):
        mean += flux * spot(np.arange(SIDE) - place[:, None], width(place))
    nodes = np.array([*product(np.linspace(0, SIDE - 1, 4), repeat=2)])
    psf = ls.psf.varying([spot([np.arange(-12, 13)] * 2, s) for s in width(nodes)], nodes)
    return rng.poisson(mean), psf, places, fluxes


def flux_errors(result, places, fluxes, step=1):
    distances, rows = spatial.KDTree(result.sources["position"]).query((places + 0.5) * step - 0.5)
    assert distances.max() < 0.1 * step
    assert len(result.sources) == len(places)
    return abs(result.sources["flux"][rows] / fluxes - 1) - 2.5 / fluxes**0.5


@pytest.mark.parametrize(
    "keywords",
    [{}, {"memory": "14MB", "prior": SUPPLE}, {"oversample": 2}],
    ids=["whole", "tiles", "finer"],
)
def test_stars_keep_their_flux_everywhere(field, keywords):
    data, psf, *truth = field
    result = ls.deconvolve(data, psf, **keywords)
    assert flux_errors(result, *truth, keywords.get("oversample", 1)).max() < 0.01
    assert np.nanstd(result.residuals) < 1.05
    assert ("memory" in keywords) == ("batch" in result.record())
    assert "varying between 16 positions" in result.summary()


def test_a_lazy_batch_has_it_in_every_tile(field):
    data, psf, *truth = field
    lazy = da.from_array(np.stack([data, data]), (1, 100, 100))
    result = ls.deconvolve(lazy, psf, axes=(1, 2), memory="21MB", prior=SUPPLE, workers=1)
    assert result.record()["batch"]["tiles"] > 2
    assert float(np.std(result.residuals)) < 1.05


def test_from_sources_fits_one(field):
    data, _, *truth = field
    result = ls.deconvolve(data, ls.psf.from_sources(data, degree=2))
    assert flux_errors(result, *truth).max() < 0.01
    with pytest.raises(ls.DataError, match="lower the degree"):
        ls.psf.from_sources(data[:70, :70], degree=3)


def test_from_sources_follows_a_tilt_that_turns():
    rng, (y, x) = np.random.default_rng(1), np.indices((SIDE, SIDE), float)

    def tilted(y, x, shear):
        values = np.exp(-(y**2 + x**2 - 2 * shear * y * x) / (6 * (1 - shear**2)))
        return values / values.sum()

    places = np.mgrid[12:SIDE:22, 12:SIDE:22].reshape(2, -1).T + rng.uniform(-3, 3, (81, 2))
    mean = 100 + sum(1e5 * tilted(y - a, x - b, 0.4 * (b / SIDE - 0.5)) for a, b in places)
    found = ls.psf.from_sources(rng.poisson(mean), degree=1)
    for psf, (_, column) in zip(found.psfs, found.positions, strict=True):
        wanted = tilted(*np.indices(psf.shape) - len(psf) // 2, 0.4 * (column / SIDE - 0.5))
        assert abs(psf - wanted).sum() < 0.04


def test_a_gaussian_problem_agrees_with_dense_algebra():
    rng, size = np.random.default_rng(2), 60
    kernels = [ls.psf.gaussian(sigma, shape=21, ndim=1) for sigma in (1.0, 2.5)]
    shares = np.interp(np.arange(size), [10, 50], [0, 1])
    matrices = [ndimage.convolve1d(np.eye(size), kernel, 0, mode="constant") for kernel in kernels]
    matrix = matrices[0] * (1 - shares) + matrices[1] * shares
    data = rng.normal(matrix @ rng.uniform(5, 15, size), 0.1)
    model = {"noise": ls.noise.Gaussian(0.1), "prior": ls.priors.Smoothness(2.0), "bounds": None}
    bending = ls.Laplacian(size).tosparse().toarray() / 2
    covariance = np.linalg.inv(matrix.T @ matrix / 0.01 + bending.T @ bending)
    psf = ls.psf.varying(kernels, [10, 50])
    one = ls.deconvolve(data, psf, boundary="zero", rtol=1e-9, **model)
    many = ls.deconvolve(np.tile(data, (6, 1)), psf, axes=1, boundary="zero", rtol=1e-9, **model)
    given = ls.Problem(ls.VaryingConvolution(kernels, [10, 50], size), **model).solve(
        data, rtol=1e-9
    )
    for estimate in one.estimate, many.estimate[4], given.estimate:
        assert_allclose(estimate, covariance @ matrix.T @ data / 0.01, rtol=1e-5)
    assert_allclose(one.std, covariance.diagonal() ** 0.5, rtol=1e-4)


def test_lines_under_a_response_that_widens_threefold():
    rng, x = np.random.default_rng(3), np.arange(2000)
    places, nodes = np.arange(60, 1950, 90) + rng.uniform(-9, 9, 21), np.linspace(0, 1999, 17)
    widths = 2 + 4 * places[:, None] / 2000
    lines = np.exp(-(((x - places[:, None]) / widths) ** 2) / 2) / (widths * (2 * np.pi) ** 0.5)
    psf = ls.psf.varying([ls.psf.gaussian(2 + 4 * n / 2000, ndim=1) for n in nodes], nodes)
    result = ls.deconvolve(rng.poisson(200 + x / 10 + 1e5 * lines.sum(axis=0)), psf)
    assert flux_errors(result, places[:, None], np.full(21, 1e5)).max() < 0.01


def test_widefield_changes_with_depth():
    optics = 1.3, 0.52, 1.515, (0.25, 0.1, 0.1), (21, 31, 31)
    psf = ls.psf.widefield(*optics, sample_index=1.33, depth=1, planes=41)
    assert_allclose(psf.positions[[0, -1]], [(0, 0, 0), (40, 0, 0)])
    assert_allclose(psf.psfs[0], ls.psf.widefield(*optics, sample_index=1.33, depth=1))
    deepest = 1 + 10 * 1.33 / 1.515
    assert_allclose(psf.psfs[-1], ls.psf.widefield(*optics, sample_index=1.33, depth=deepest))
    assert len(ls.psf.widefield(*optics, planes=41).psfs) == 2


@pytest.mark.parametrize("kind", ["rising", "falling", "two steps", "rows missing"])
def test_an_uneven_axis_has_the_same_response_all_along(kind):
    rng = np.random.default_rng(4)
    axis = {
        "rising": np.geomspace(10, 40, 700),
        "falling": np.geomspace(40, 10, 700),
        "two steps": np.r_[10:25:0.1, 25:40:0.025],
        "rows missing": np.delete(np.linspace(10, 40, 700), np.r_[100, 150, 300:306, 523]),
    }[kind]

    def bands(variance):
        """Three Gaussians, whose blur by another is known exactly."""
        peaks = np.exp(-((axis - [[16], [25], [33]]) ** 2) / (2 * variance)) / variance**0.5
        return 20 + 100 * peaks.sum(axis=0)

    psf = ls.psf.on_axis(ls.psf.gaussian(30, ndim=1), 0.01, axis)
    result = ls.deconvolve(rng.normal(bands(0.25 + 0.09), 0.2), psf, sources=False)
    errors = result.estimate - bands(0.25)
    assert np.mean(errors**2) ** 0.5 < 0.15 * np.std(bands(0.34) - bands(0.25))
    assert np.mean(abs(errors) < 2 * result.std) > 0.95
    assert abs(result.fitted - bands(0.34)).max() < 0.5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ls.psf.varying([], []), "one or more"),
        (lambda: ls.psf.varying([ls.psf.moffat(None)], [(0, 0)]), "from_sources"),
        (lambda: ls.psf.varying([np.ones(3), np.ones((3, 3))], [0, 1]), "same number of axes"),
        (lambda: ls.psf.on_axis(np.ones(3), 1, [1, 3, 2]), "only rise"),
        (lambda: ls.psf.on_axis(np.ones(3), 0, [1, 2, 4]), "step"),
        (lambda: ls.deconvolve(np.ones(9), ls.psf.on_axis(np.ones(3), 1, [1, 2, 4])), "3 points"),
        (lambda: ls.deconvolve(np.ones((9, 9)), ls.psf.varying([np.ones(3)], [0])), "axes"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()
