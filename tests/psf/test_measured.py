"""PSFs as an instrument or another program gives them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, special

import lensolve as ls
from lensolve import psf
from lensolve.psf.checks import prepare_psf


def integrated(sigma, size, step=1.0, centre=None):
    """A Gaussian's light in each sample of a line."""
    edges = (np.arange(size + 1) - 0.5 - (size // 2 if centre is None else centre)) * step
    return np.diff(special.ndtr(edges / sigma))


@pytest.mark.parametrize("factors", [(3, 3), (4, 2), (2.7, 1.3), (1, 0.7)])
def test_oversampling_sums_over_the_datas_samples(factors):
    fine = np.outer(*(integrated(1.6, int(17 * f) | 1, 1 / f) for f in factors))
    found = np.asarray(psf.oversampled(fine, factors))
    assert_allclose(found, np.outer(*(integrated(1.6, n) for n in found.shape)), atol=6e-4)
    assert_allclose(prepare_psf(psf.oversampled(fine, factors)).centred(), found, atol=1e-9)


def test_a_whole_factor_is_exact_and_an_even_array_has_its_own_middle():
    fine = np.outer(*[integrated(5, 44, centre=21.5)] * 2)
    sums = fine.reshape(11, 4, 11, 4).sum(axis=(1, 3))
    assert_allclose(np.asarray(psf.oversampled(fine, 4)), sums / sums.sum(), atol=1e-12)
    with pytest.raises(ValueError, match="one for each of the PSF's 2 axes"):
        psf.oversampled(fine, (2, 2, 2))


def test_the_origin_of_an_oversampled_psf_counts_its_own_samples():
    fine = psf.oversampled(10 + 1e4 * integrated(4.5, 90, centre=31), 3)
    with pytest.raises(ValueError, match="origin may be"):
        prepare_psf(fine)
    found = prepare_psf(fine, 31)
    assert found.pedestal == pytest.approx(10, rel=1e-3)
    assert_allclose(found.centred(), integrated(1.5, len(found.centred())), atol=1e-3)


@pytest.mark.parametrize(("peak", "error"), [(2e3, 0.1), (1e5, 0.01)])
def test_a_star_loses_its_sky_and_keeps_its_wings(peak, error):
    star, (y, x) = psf.moffat(3.5, 2.5, 35), np.indices((35, 35))
    cut_out = np.random.default_rng(0).poisson(900 + x - y / 2 + peak * star / star.max())
    assert prepare_psf(cut_out).weights.max() == pytest.approx(star.max(), rel=error)


@pytest.mark.parametrize("make", [psf.widefield, psf.confocal])
def test_a_bead_loses_a_drifting_background_and_keeps_its_cone(make):
    bead, rng = make(1.3, 0.52, 1.515, (0.2, 0.1, 0.1), (31, 65, 65)), np.random.default_rng(0)
    drift = 100 + 9 * np.exp(-np.arange(31) / 12) + rng.normal(0, 0.3, 31)
    stack = rng.poisson(3e4 * bead / bead.max() + drift[:, None, None] + np.linspace(0, 2, 65))
    assert prepare_psf(stack).weights.max() == pytest.approx(bead.max(), rel=0.05)


def test_a_second_star_is_asked_about():
    star, rng = psf.gaussian(1.4, 35), np.random.default_rng(0)
    pair = star + 0.2 * ndimage.shift(star, (8, -6))
    with pytest.raises(ls.DataError, match=r"\(8, -6\).*from_sources"):
        prepare_psf(rng.poisson(50 + 3e4 * pair))
    assert prepare_psf(rng.poisson(50 + 3e4 * pair), "center").weights.max() < 0.87 * star.max()
    assert_allclose(prepare_psf(pair.clip(0)).centred(), pair / pair.sum(), atol=1e-6)
    lobes = rng.poisson(50 + 3e4 * (pair + np.flip(pair)).clip(0))
    assert prepare_psf(lobes).pedestal == pytest.approx(50, rel=0.03)


@pytest.mark.parametrize(("share", "scale"), [(0.6, 1), (0.1, 500)])
def test_a_halo_without_noise_stays(share, scale):
    haloed = (1 - share) * psf.gaussian(2, 33) + share / 33**2
    assert_allclose(prepare_psf(scale * haloed).weights, haloed)


def test_the_sidelobes_of_an_interferometer_stay():
    baselines, places = np.random.default_rng(3).normal(0, 0.6, (500, 2)), np.indices((41, 41)) - 20
    beam = np.cos(np.tensordot(baselines, places, 1)).mean(axis=0)
    assert -0.2 < beam.min() < -0.02
    assert_allclose(prepare_psf(beam).weights, beam / beam.sum())
