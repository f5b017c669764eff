import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from lensolve import psf
from lensolve.psf.axes import check_all_axes_blurred
from lensolve.psf.checks import prepare_psf

CORE = psf.gaussian(1.5, shape=25)


def about_origin(prepared, size):
    """The weights on a grid whose centre is their origin."""
    grid = np.pad(prepared.weights, size)
    return grid[
        tuple(slice(o + size - size // 2, o + 2 * size - size // 2) for o in prepared.origin)
    ]


def widefield(depth=16, size=32):
    """Planes of equal sum that spread away from a focus."""
    spreads = 0.8 + 0.6 * np.abs(np.arange(depth) - depth // 2)
    return np.array([psf.gaussian(spread, shape=size) for spread in spreads])


@pytest.mark.parametrize(
    "weights",
    [
        np.ones((3, 3), np.uint8),
        [1, 2, 3, 4],
        [[7]],
        psf.gaussian(3, shape=(8, 11)),
        psf.moffat(3, beta=1, shape=41),
        psf.moffat(2, ndim=1),
        psf.airy(2),
        psf.disk(4),
        np.sinc(np.arange(-20, 21) / 3),
        widefield(),
    ],
)
@pytest.mark.parametrize("factor", [1, 1e-300])
def test_a_clean_psf_is_only_normalised(weights, factor):
    prepared = prepare_psf(np.multiply(weights, factor))
    assert_allclose(prepared.weights, np.divide(weights, np.sum(weights)), atol=1e-15)
    assert prepared.origin == tuple(size // 2 for size in np.shape(weights))
    assert json.loads(json.dumps(prepared.record()))["sum"] == pytest.approx(
        np.sum(weights) * factor
    )
    assert prepared.signed == (np.min(weights) < 0)


def test_zero_margins_are_trimmed_up_to_the_origin():
    prepared = prepare_psf([0, 0, 0, 0, 1, 3, 0, 0], origin=2)
    assert_allclose(prepared.weights, [0, 0, 0.25, 0.75])
    assert prepared.origin == (0,)


@pytest.mark.parametrize("pedestal", [0, 0.03, -0.004])
@pytest.mark.parametrize("scatter", [0, 0.002])
def test_a_pedestal_and_noise_are_taken_off(pedestal, scatter):
    floor = np.random.default_rng(0).normal(pedestal, scatter, CORE.shape)
    prepared = prepare_psf(500 * (CORE / CORE.max() + floor))
    assert prepared.pedestal == pytest.approx(500 * pedestal, abs=0.3)
    assert not prepared.signed
    assert np.abs(about_origin(prepared, 25) - CORE).sum() < 0.02


def test_a_long_record_of_dark_counts_leaves_a_short_kernel():
    response = 5000 * np.exp(-(((np.arange(4096) - 1000) / 4) ** 2) / 2)
    measured = np.random.default_rng(1).poisson(response + 0.7)
    measured[:200] = measured[-200:] = 0
    prepared = prepare_psf(measured, origin="peak")
    assert prepared.weights.size < 100
    assert prepared.pedestal == pytest.approx(0.7, abs=0.1)


@pytest.mark.parametrize("core", [CORE, psf.moffat(1, shape=24), psf.disk(3, shape=25)])
def test_a_core_elsewhere_needs_an_origin(core):
    moved = ndimage.shift(core, (3, -4), order=0)
    with pytest.raises(ValueError, match=r'\(3, -4\).*"peak", "centroid" or an index'):
        prepare_psf(moved)
    for origin in "peak", "centroid", (15, 8):
        assert_allclose(
            about_origin(prepare_psf(moved, origin), 9),
            about_origin(prepare_psf(core), 9),
            atol=2e-4,
        )
    assert prepare_psf(moved, "center").given_origin == (12, 12)


@pytest.mark.parametrize("origin", [None, "peak", "centroid", 0, (0, 0)])
def test_a_psf_laid_out_for_an_fft_is_put_together(origin):
    wrapped = np.fft.ifftshift(CORE)
    prepared = prepare_psf(wrapped, origin)
    assert_allclose(prepared.weights, CORE)
    assert (prepared.origin, prepared.given_origin) == ((12, 12), (0, 0))


def test_an_echo_is_not_mistaken_for_a_wrapped_core():
    assert_allclose(prepare_psf([3, 0, 0, 0, 0, 1], origin=0).weights * 4, [3, 0, 0, 0, 0, 1])


def test_camera_shake_is_taken_as_it_is():
    t = np.linspace(0, 1, 300) ** 2  # it lingers at one end
    path = np.stack([4 + 14 * t, 6 + 11 * np.sin(2.5 * t)], axis=1)
    shake = ndimage.gaussian_filter(np.histogramdd(path, [np.arange(24)] * 2)[0], 0.6)
    assert prepare_psf(shake).given_origin == (11, 11)


@pytest.mark.parametrize("sigma", [0.6, 2])
def test_the_centroid_is_met_between_samples(sigma):
    rows, columns = np.indices((21, 21))
    between = np.exp(-((rows - 9.45) ** 2 + (columns - 11.3) ** 2) / (2 * sigma**2))
    prepared = prepare_psf(between, "centroid")
    assert_allclose(ndimage.center_of_mass(prepared.weights), prepared.origin, atol=0.01)
    assert not prepared.signed
    if sigma > 1:
        assert_allclose(about_origin(prepared, 15), psf.gaussian(sigma, 21)[3:-3, 3:-3], atol=1e-4)


@pytest.mark.parametrize(
    ("weights", "origin", "message"),
    [
        (np.zeros(3), None, "all zero"),
        ([1, np.nan, 1], None, "NaN"),
        ([1, -2, 1], None, "positive sum"),
        ([], None, "empty"),
        ([1j], None, "real"),
        ([1, 2, 1], "middle", '"centroid"'),
        ([1, 2, 1], 1.5, "whole"),
        ([1, 2, 1], 3, "outside"),
    ],
)
def test_mistakes_are_named(weights, origin, message):
    with pytest.raises((ValueError, TypeError), match=message):
        prepare_psf(weights, origin)


@pytest.mark.parametrize(
    ("weights", "shape", "message"),
    [
        (CORE, (40, 50, 3), r"\(40, 50, 3\).*\(25, 25\).*axes=\(0, 1\)"),
        (CORE, (6, 40, 50), r"axes=\(1, 2\)"),
        (CORE, (40,), "more axes"),
        ([psf.gaussian(s, 15) for s in (2, 1.4, 1.7, 1.1, 1.5)], (5, 40, 50), r"axes=\(1, 2\)"),
        ([CORE[12]] * 8, (8, 100), r"each frame along axis 0.*axes=\(1,\)"),
    ],
)
def test_frames_need_axes(weights, shape, message):
    with pytest.raises(ValueError, match=message):
        check_all_axes_blurred(weights, shape)


@pytest.mark.parametrize("weights", [widefield(), CORE, np.ones((3, 3))])
def test_a_psf_as_large_as_the_data_may_blur_every_axis(weights):
    assert check_all_axes_blurred(weights, weights.shape) is None
