"""A law's maps may hold anything at samples that are left out."""

import json

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats

import lensolve as ls
from lensolve import noise

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

JUNK = [np.nan, np.inf, -np.inf, 0, -3, 1e-300, 1e300]
PSF = ls.psf.gaussian((1.2, 1.2))
SMOOTH = ls.priors.Smoothness(20.0)
LAWS = {
    "gaussian": lambda m: noise.Gaussian(3 * m),
    "clipped": lambda m: noise.ClippedGaussian(3 * m),
    "gain": lambda m: noise.Poisson(m),
    "offset": lambda m: noise.Poisson(offset=m),
    "camera": lambda m: noise.PoissonGaussian(2 * m, m, m),
    "log-normal": lambda m: noise.LogNormal(m / 20, m),
    "additive": lambda m: noise.Additive(stats.t(5), m),
}


def scene(shape, make=LAWS["gaussian"]):
    """Data, a mask, and the law with a sound map and with junk under the mask."""
    rng = np.random.default_rng(4)
    mean = 100 + 200 * ndimage.gaussian_filter(rng.standard_normal(shape), 2.5).clip(-0.3, None)
    sound, bad = rng.uniform(1, 2, shape), rng.random(shape) < 0.04
    junk = sound.copy()
    junk[bad] = np.resize(JUNK, bad.sum())
    return make(sound).simulate(mean, rng), bad, make(sound), make(junk)


def spoiled(data, bad):
    data = data.copy()
    data[bad] = np.resize(JUNK[::-1], bad.sum())
    return data


def assert_same(first, second):
    for name in ("estimate", "std", "fitted", "residuals"):
        assert_array_equal(getattr(first, name), getattr(second, name))
    assert np.isfinite(first.std).all()
    assert first.summary() == second.summary()
    assert json.dumps(first.record()) == json.dumps(second.record())
    json.dumps([first.record()[key] for key in ("noise", "solve")], allow_nan=False)


@pytest.mark.parametrize("name", LAWS)
def test_one_frame_under_each_law(name):
    data, bad, sound, junk = scene((24, 28), LAWS[name])
    assert_same(
        ls.deconvolve(spoiled(data, bad), PSF, noise=junk, mask=bad),
        ls.deconvolve(np.where(bad, np.nan, data), PSF, noise=sound),
    )


@pytest.mark.parametrize(
    ("shape", "keywords"),
    [
        ((2, 20, 24), {"axes": (1, 2)}),
        ((20, 24, 3), {"axes": (0, 1), "pool": True}),
        ((6, 90), {"axes": 1, "prior": SMOOTH}),
        ((6, 90), {"axes": 1, "pool": True}),
        ((30000,), {"memory": "4 MB", "prior": SMOOTH}),
    ],
    ids=["frames", "pooled", "records", "end to end", "tiles"],
)
def test_batches_and_tiles(shape, keywords):
    data, bad, sound, junk = scene(shape)
    psf = PSF if len(shape) == 3 else ls.psf.gaussian([1.5])
    result = ls.deconvolve(np.ma.masked_array(spoiled(data, bad), bad), psf, noise=junk, **keywords)
    assert_same(result, ls.deconvolve(data, psf, noise=sound, mask=bad, **keywords))
    assert bool(result.record()["batch"]["tiles"]) == ("memory" in keywords)


@pytest.mark.parametrize(("shape", "chunks"), [((3000,), 1000), ((4, 200), (2, 200))])
def test_lazy_data_whose_gaps_show_only_when_read(shape, chunks):
    data, bad, *laws = scene(shape)
    lazy, psf = da.from_array(np.where(bad, np.nan, data), chunks), ls.psf.gaussian([1.5])
    assert_same(*(ls.deconvolve(lazy, psf, noise=law, prior=SMOOTH, axes=-1) for law in laws))


def test_lazy_data_refuse_a_bad_value_as_they_are_read():
    data, _, _, junk = scene((3000,))
    with pytest.raises(ValueError, match="within one tile.* mask those samples"):
        ls.deconvolve(da.from_array(data, 1000), ls.psf.gaussian([1.5]), noise=junk)


def test_a_law_for_each_frame():
    data, bad, *laws = scene((20, 24))
    stack, keywords = np.dstack([data, data + 5]), {"mask": bad, "axes": (0, 1), "prior": SMOOTH}
    assert_same(*(ls.deconvolve(stack, PSF, noise=[law, None], **keywords) for law in laws))


def test_an_unknown_parameter_beside_a_map():
    data, bad, *laws = scene((32, 32), LAWS["gain"])
    laws = (noise.PoissonGaussian(None, law.gain) for law in laws)
    assert_same(*(ls.deconvolve(data, PSF, noise=law, mask=bad) for law in laws))


def test_a_problem():
    data, bad, *laws = scene((60,))
    assert_same(*(ls.Problem(np.eye(60), law, SMOOTH).solve(data, mask=bad) for law in laws))


@pytest.mark.parametrize("name", LAWS)
def test_a_law_on_its_own(name):
    data, bad, sound, junk = scene((200,), LAWS[name])
    gappy, mean = np.where(bad, np.nan, data), np.full(200, 110, np.float32)
    assert junk.log_likelihood(gappy, mean) == sound.log_likelihood(gappy, mean)
    assert_allclose(junk.misfit(gappy, mean)[1], sound.misfit(gappy, mean)[1])
    assert_array_equal(junk.observe(gappy).weights(mean), sound.observe(gappy).weights(mean))
    json.dumps(junk.describe(), allow_nan=False)
    for refused in (junk.misfit, junk.log_likelihood, lambda _, mean: junk.simulate(mean)):
        with pytest.raises(ValueError, match="mask those samples"):
            refused(data, mean)


@pytest.mark.parametrize("value", [np.nan, np.inf, 0, -1, np.ma.masked])
@pytest.mark.parametrize("call", [ls.deconvolve, ls.deconvolution.inspect])
def test_a_bad_value_at_a_used_sample_is_named(call, value):
    sigma = np.ma.ones((2, 20, 24))
    sigma[1, 3, 7] = value
    with pytest.raises(ValueError, match="sigma must be positive.* index 1, 3, 7; .* mask"):
        call(scene(sigma.shape)[0], PSF, noise=noise.Gaussian(sigma), axes=(1, 2))


@pytest.mark.parametrize("sigma", [0, np.nan, np.inf, np.zeros(5)])
def test_no_valid_value_is_refused_at_once(sigma):
    with pytest.raises(ValueError, match="positive and finite"):
        noise.Gaussian(sigma)
