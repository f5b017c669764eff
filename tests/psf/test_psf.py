import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, stats

from lensolve import psf


@pytest.mark.parametrize("make", [psf.gaussian, psf.moffat, psf.airy, psf.disk])
@pytest.mark.parametrize("width", [1e-3, 0.7, 3])
@pytest.mark.parametrize("ndim", [1, 2])
def test_shapes_are_centred_and_normalised(make, width, ndim):
    weights = make(width, ndim=ndim)
    assert weights.ndim == ndim
    assert weights.min() >= 0
    assert_allclose(weights.sum(), 1)
    assert_allclose(weights, np.flip(weights), atol=1e-12)
    even = make(width, shape=(64,) * ndim)
    assert even[(32,) * ndim] == pytest.approx(even.max())


def test_gaussian_has_a_deviation_for_each_axis():
    weights = psf.gaussian((2.5, 1, 0.5))
    assert weights.shape == (21, 9, 5)
    line = stats.norm.pdf(np.arange(-10, 11), scale=2.5)
    assert_allclose(weights.sum(axis=(1, 2)), line / line.sum())


def test_widths_mean_what_they_say():
    moffat, airy = psf.moffat(6, beta=3, shape=21), psf.airy(4, shape=21)
    assert_allclose(moffat[10, 13], moffat[10, 10] / 2)
    assert airy[10, 14] < 1e-20
    assert airy[10, 15] > 0.01 * airy.max()
    assert_allclose(1 / psf.disk(4.3).max(), np.pi * 4.3**2, rtol=1e-3)
    assert_allclose(1 / psf.disk((3, 4, 5)).max(), 4 / 3 * np.pi * 60, rtol=2e-3)


def test_motion_is_an_even_streak():
    assert_allclose(psf.motion(5), np.full((1, 5), 0.2))
    assert_allclose(psf.motion(4, 90).ravel(), [0.125, 0.25, 0.25, 0.25, 0.125])
    streak = psf.motion(15, 30)
    assert_allclose(ndimage.center_of_mass(streak), np.array(streak.shape) // 2)
    assert streak[-1, -1] > streak[0, -1] == 0


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: psf.gaussian(-1), "positive"),
        (lambda: psf.gaussian((1, 2), shape=(5, 5, 5)), "2 positive whole"),
        (lambda: psf.gaussian(1e6), "in pixels"),
        (lambda: psf.moffat(2, beta=0), "beta"),
        (lambda: psf.airy((1, 1, 1)), "one or two axes"),
        (lambda: psf.motion(0), "positive"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
