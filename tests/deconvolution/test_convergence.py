"""The default stop, the narrow margin and the formula for error bars, on hard blurs."""

import re

import numpy as np
import pytest
from scipy import ndimage, signal

import lensolve as ls
from lensolve.deconvolution.margin import open_margin
from lensolve.posterior.progress import NEAR_MODE, VARIANCES, Progress, progress_bar


def cone(depth, side):
    """Every plane of a widefield blur holds the same light."""
    z, y, x = np.ogrid[-depth : depth + 1, -side : side + 1, -side : side + 1]
    spread = 0.8 + 0.8 * z**2
    psf = np.exp(-(y**2 + x**2) / (2 * spread)) / spread
    return psf / psf.sum()


def observe(psf, shape, peak, seed=0):
    """Patches on a dim ground, which run on past the frame."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=np.add(shape, psf.shape) - 1), 3)
    scene = peak * (0.05 + ndimage.gaussian_filter(1.0 * (field > field.std()), 0.8))
    data = rng.poisson(signal.fftconvolve(scene, psf, "valid")).astype(np.float32)
    return data, scene[
        tuple(slice(k // 2, k // 2 + n) for k, n in zip(psf.shape, shape, strict=True))
    ]


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize(
    ("psf", "peak"),
    [
        (ls.psf.moffat(4.0, shape=(15, 15)), 200),
        (ls.psf.gaussian(2.0), 30_000),
        (ls.psf.disk(3.5), 3000),
        (ls.psf.motion(11, 30), 3000),
    ],
)
def test_the_default_stops_within_a_tenth_of_the_error_bars(psf, peak):
    data, _ = observe(psf, (120, 130), peak)
    quick, exact = (ls.deconvolve(data, psf, rtol=rtol, sources=False) for rtol in (None, 1e-4))
    assert quick.converged
    assert exact.converged
    assert quick.iterations < exact.iterations
    assert rms((quick.estimate - exact.estimate) / quick.std) < 0.1


def test_the_rim_of_a_bright_frame_does_not_ring():
    psf = ls.psf.gaussian(2.0)
    data, truth = observe(psf, (110, 120), 50_000, seed=4)
    quick, exact = (ls.deconvolve(data, psf, rtol=rtol, sources=False) for rtol in (None, 1e-3))
    assert rms(quick.estimate - truth) < 1.05 * rms(exact.estimate - truth)


def test_a_widefield_stack_is_restored_on_a_narrow_margin():
    psf = cone(23, 47)
    data, truth = observe(psf, (24, 48, 48), 2000)
    result = ls.deconvolve(data, psf)
    low, high = result.interval(0.95)
    assert result.converged
    assert result.iterations < 100
    assert result.posterior.x.size < np.prod(np.add(data.shape, psf.shape)) / 3
    assert rms(result.estimate - truth) < 0.4 * rms(data - truth)
    assert rms(result.residuals) < 1.1
    assert np.mean((low <= truth) & (truth <= high)) > 0.8


def test_a_widefield_stack_gains_from_more_light_and_survives_any():
    psf, errors = cone(10, 17), []
    for peak in 1e3, 1e5, 1e7:
        data, truth = observe(psf, (16, 40, 40), peak, seed=1)
        errors.append(rms(ls.deconvolve(data, psf, sources=False).estimate - truth) / peak)
    assert errors[1] < 0.8 * errors[0]
    assert errors[2] < 1.1 * errors[0]  # far past any camera, the default stop limits it


def test_the_margin_holds_a_small_psf_and_a_distant_lobe_but_not_faint_wings():
    def margin(psf, side, origin=None):
        return open_margin(psf, origin or (len(psf) // 2,) * 2, (side, side), adaptive=True)

    assert min(margin(ls.psf.moffat(4.0, shape=(15, 15)), 64)) >= 14
    assert max(margin(ls.psf.moffat(4.0, shape=(255, 255)), 128)) < 64
    spot = np.pad(ls.psf.gaussian(1.5), 60) + 1e-12
    assert margin(spot + 0.1 * np.roll(spot, 55, axis=1), 64)[1] > 55
    assert margin(np.roll(spot, 45, axis=1), 64)[1] > 45


@pytest.mark.parametrize("psf", [ls.psf.moffat(4.0, shape=(15, 15)), ls.psf.motion(9, 20)])
@pytest.mark.parametrize("hole", [False, True])
def test_error_bars_agree_with_many_draws(psf, hole):
    mask, draws = np.zeros((60, 64), bool), 150
    mask[20:32, 25:40] = hole
    result = ls.deconvolve(
        observe(psf, mask.shape, 1000)[0], psf, mask=mask, bounds=None, sources=False
    )
    assert bool(result.uncertainty["draws"]) == hole
    errors = np.log(result.std / result.sample(draws).std(axis=0))
    assert rms(errors) < 1.3 * np.hypot(result.uncertainty["precision"], (2 * draws) ** -0.5)
    assert not hole or abs(errors[mask].mean()) < 0.2


def test_error_bars_of_a_long_decay_need_no_draws():
    channel, response = np.arange(30_000), ls.psf.gaussian(60.0, ndim=1)
    decay = 5 + 1e4 * (channel > 4000) * np.exp(-abs(channel - 4000) / 1500)
    data = np.random.default_rng(0).poisson(ndimage.convolve(decay, response))
    result = ls.deconvolve(data, response)
    assert not result.uncertainty["draws"]
    assert np.mean(abs(result.estimate - decay) < 2 * result.std) > 0.9


def test_progress_rises_and_never_passes_a_stage():
    shares = []
    progress = Progress(shares.append)
    for stage in VARIANCES, NEAR_MODE:
        progress.begin(stage)
        for _ in range(10 * stage.steps):
            progress.tick()
        assert 0.95 * stage.end < sum(shares) < stage.end
    assert min(shares) > 0


def test_the_bar_shows_the_share_and_the_time_left(capsys):
    with progress_bar(True) as progress:
        progress.tick()
        progress.advance.__self__.refresh()
    assert re.search(r"Solving: +\d+%.* about \S+ left", capsys.readouterr().err)
