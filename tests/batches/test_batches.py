"""A batch gives what its frames give one at a time."""

import pickle
import tracemalloc

import numpy as np
import pytest

import lensolve as ls
from lensolve.deconvolution import inspect
from lensolve.io import load_result
from lensolve.noise import Gaussian, Poisson
from lensolve.priors import Smoothness
from lensolve.solvers import ConvergenceWarning


def error(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


def assert_as_alone(data, psf, own=lambda i: {}, given=None, tolerance=1e-3, **keywords):
    """`own(i)` is frame i's part of the keywords `given` to the batch."""
    axes = tuple(range(1, data.ndim))
    batch = ls.deconvolve(data, psf, axes=axes, **keywords, **(given or {}))
    assert batch.converged
    for i in (0, len(data) - 1):
        alone = ls.deconvolve(data[i], psf, rtol=1e-6, **keywords, **own(i))
        assert error(batch.estimate[i], alone.estimate) < tolerance
        seen = np.isfinite(alone.data)
        assert error(batch.fitted[i][seen], alone.fitted[seen]) < tolerance
        assert error(batch.std[i], alone.std) < 0.03
        assert error(batch.interval(0.9)[0][i], alone.interval(0.9)[0]) < 0.01
        np.testing.assert_allclose(batch.residuals[i], alone.residuals, atol=0.05)
    return batch


@pytest.mark.parametrize("boundary", ["open", "zero", "periodic", "reflect"])
@pytest.mark.parametrize("bounds", [None, (0, None), "auto"])
def test_gaussian_records(decays, irf, boundary, bounds):
    data = Gaussian(5.0).simulate(decays(9, floor=0)[1], 0)
    data[-1] -= 30
    problem = {"noise": Gaussian(5.0), "prior": Smoothness(20.0), "bounds": bounds}
    batch = assert_as_alone(data, irf, tolerance=1e-4, boundary=boundary, **problem)
    assert len(batch.solved.parts) == 1


@pytest.mark.parametrize("boundary", ["open", "zero", "periodic", "reflect"])
@pytest.mark.parametrize(("peak", "floor"), [(20, 0), (1000, 0.02), (1e5, 1e-4)])
def test_poisson_records(decays, irf, boundary, peak, floor):
    data = Poisson().simulate(decays(9, peak=peak, floor=floor)[1], 0)
    prior = Smoothness(peak / 30)
    batch = assert_as_alone(data, irf, noise=Poisson(), prior=prior, boundary=boundary)
    assert len(batch.solved.parts) == 1


def test_records_with_maps_and_masks(decays, irf):
    rng = np.random.default_rng(0)
    exposure, background = rng.uniform(0.5, 2, (6, 1)), rng.uniform(1, 9, 96)
    mean, mask = decays(6)[1] * exposure + background, rng.random((6, 96)) < 0.1
    gain = rng.uniform(1, 3, (6, 96))
    for law, own in ((Poisson(gain, 100), lambda g: Poisson(g, 100)), (Gaussian(gain), Gaussian)):
        assert_as_alone(
            np.where(mask, 1e9, law.simulate(mean, 0)),
            irf,
            lambda i, own=own: {"noise": own(gain[i]), "exposure": exposure[i], "mask": mask[i]},
            {"noise": law, "exposure": exposure, "mask": mask},
            background=background,
            prior=Smoothness(10.0),
        )


def test_records_keep_their_saturation_and_dead_ends(decays, irf):
    data = Poisson().simulate(decays(5, 300, floor=0.1)[1], 0)
    data[0] = data[0].clip(0, 330)
    data[-1, :12] = data[-1, -12:] = 0
    batch = assert_as_alone(data, irf, noise=Poisson(), prior=Smoothness(10.0))
    assert batch.estimate[0].max() > 345
    assert np.isnan(batch.data[-1, :12]).all()


@pytest.mark.parametrize("factor", [1e-30, 1e30])
@pytest.mark.parametrize("law", [lambda f: Gaussian(9 * f), lambda f: Poisson(1 / f)])
def test_records_scale_with_their_data(decays, irf, factor, law):
    data = Poisson().simulate(decays(5)[1], 0)
    plain, scaled = (
        ls.deconvolve(np.float32(data * f), irf, noise=law(f), prior=Smoothness(9 * f), axes=1)
        for f in (1.0, factor)
    )
    assert scaled.estimate.dtype == np.float32
    assert error(scaled.estimate.astype(float) / factor, plain.estimate) < 1e-3
    assert error(scaled.std.astype(float) / factor, plain.std) < 0.01


@pytest.mark.parametrize("boundary", ["open", "zero", "periodic", "reflect"])
@pytest.mark.parametrize(("count", "shape"), [(40, (20, 17)), (4, (24, 150))])
def test_gaussian_stack(scene, psf, boundary, count, shape):
    data = np.stack([Gaussian(3.0).simulate(scene(shape, i)[1], i) for i in range(count)])
    problem = {
        "noise": Gaussian(3.0),
        "prior": Smoothness(8.0),
        "bounds": None,
        "boundary": boundary,
    }
    batch = ls.deconvolve(data, psf, axes=(1, 2), **problem)
    alone = ls.deconvolve(data[3], psf, rtol=1e-6, **problem)
    assert len(batch.solved.parts) == 1
    assert error(batch.estimate[3], alone.estimate) < 1e-4
    assert error(batch.fitted[3], alone.fitted) < 1e-4
    assert error(batch.std[3], alone.std) < 0.03 * 2**0.5  # each is within 3% of the truth
    region = np.zeros(data.shape)
    region[3, 5:9, 5:9] = 1
    assert batch.sum(region) == pytest.approx(alone.sum(region[3]), rel=0.01)


def test_colours_are_restored_each_as_if_alone(scene, psf):
    mean = scene((40, 36))[1][..., None] * [1, 5, 0.05]
    data, mask = Poisson().simulate(mean, 0), np.eye(40, 36, dtype=bool)
    with pytest.raises(ValueError, match=r"\(40, 36, 3\).*axes=\(0, 1\)"):
        ls.deconvolve(data, psf)
    batch = ls.deconvolve(data, psf, axes=(0, 1), mask=mask)
    alone = [ls.deconvolve(data[..., i], psf, mask=mask) for i in range(3)]
    np.testing.assert_allclose(batch.estimate, np.dstack([one.estimate for one in alone]), 1e-6)
    with pytest.raises(ValueError, match="rank PSFs and laws wrongly"):
        batch.log_evidence  # noqa: B018
    assert batch.sum().std == pytest.approx(np.linalg.norm([one.sum().std for one in alone]))
    again = ls.deconvolve(data, psf, axes=(0, 1), mask=mask, noise=batch.noise, prior=batch.prior)
    assert error(again.estimate, batch.estimate) < 1e-3


def test_one_psf_for_each_frame(decays, irf):
    data, psfs = Poisson().simulate(decays(2)[1], 0).T, np.transpose([irf, irf**2])
    batch = ls.deconvolve(data, psfs, axes=0)
    np.testing.assert_allclose(batch.estimate[:, 1], ls.deconvolve(data[:, 1], irf**2).estimate)
    with pytest.raises(ValueError, match=r"\(any, 2\) to give one for each frame"):
        ls.deconvolve(data, np.transpose([irf] * 3), axes=0)


@pytest.mark.parametrize("prior", [None, Smoothness()])
@pytest.mark.parametrize(("count", "pool"), [(6, None), (16, True)])
def test_bad_frames_spoil_no_other(decays, irf, prior, count, pool):
    truth, mean = decays(count)
    data = Poisson().simulate(mean, 0)
    data[1], data[2, 7], data[3], data[4] = np.nan, np.inf, 0, 7
    with pytest.warns(ConvergenceWarning, match=f"2 of {count} frames"):
        batch = ls.deconvolve(data, irf, axes=1, prior=prior, pool=pool)
    assert batch.status[:5].tolist() == ["converged", "failed", "failed", "converged", "converged"]
    assert "infinite" in batch.errors[2,]
    assert not batch.converged
    assert np.isnan([batch.estimate[1:3], batch.std[1:3]]).all()
    if pool:  # under the parameters of far brighter frames
        assert (abs(batch.estimate - data)[3:5] < batch.std[3:5]).all()
    else:
        np.testing.assert_allclose(batch.estimate[3:5], data[3:5], atol=1e-3)
    alone = ls.deconvolve(data[5], irf, prior=prior).estimate
    assert error(batch.estimate[5], truth[5]) < 1.3 * error(alone, truth[5])
    assert np.isnan(batch.sum().value)
    assert "2 failed" in batch.summary()


@pytest.mark.parametrize("prior", [None, Smoothness()])
def test_a_frame_is_the_same_in_a_batch_of_any_size(decays, irf, prior):
    data = Poisson().simulate(decays(66, size=32)[1], 0)
    many, few = (ls.deconvolve(d, irf, axes=1, prior=prior).estimate for d in (data, data[:2]))
    np.testing.assert_array_equal(many[:2], few)
    np.testing.assert_array_equal(many[-1], ls.deconvolve(data[-1], irf, prior=prior).estimate)


def test_pooled_records_are_laid_end_to_end(decays, irf):
    truth, mean = decays(8)
    data = Poisson().simulate(mean, 0)
    pooled, alone = (ls.deconvolve(data, irf, axes=1, pool=pool) for pool in (True, None))
    assert (len(pooled.solved.parts), len(alone.solved.parts)) == (1, 8)
    assert error(pooled.estimate, truth) < 1.15 * error(alone.estimate, truth)


def test_only_faults_of_the_data_fail_a_frame(decays, irf):
    class Broken(Gaussian):
        def check(self, data):
            if data.max() > 1e4:
                raise ValueError("a bug")

    data = Gaussian(5.0).simulate(decays(2)[1] * [[1], [100]], 0)
    with pytest.raises(ValueError, match="a bug"):
        ls.deconvolve(data, irf, axes=1, noise=Broken(5.0))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("data", np.nan, "masked"),
        ("data", np.inf, "infinite"),
        ("data", -3, "negative"),
        ("psf", 0, "PSF is all zero"),
        ("psf", np.nan, "PSF has 11 NaN"),
        ("exposure", 0, "exposure must be"),
        ("background", np.nan, "background must be"),
        ("saturation", -1, "saturation must"),
    ],
)
def test_a_fault_of_the_data_has_its_own_exception(decays, irf, name, value, message):
    given = {"data": Poisson().simulate(decays(2, size=40)[1], 0), "psf": np.stack([irf, irf])}
    for key, level in (("exposure", 1.0), ("background", 0.0), ("saturation", 1e9)):
        given[key] = np.full((2, 40), level)
    given[name][1] = value
    with pytest.raises(ls.DataError, match=message):
        ls.deconvolve(**{key: array[1] for key, array in given.items()}, noise=Poisson())
    with pytest.warns(ConvergenceWarning, match=message):
        batch = ls.deconvolve(**given, noise=Poisson(), axes=1)
    assert batch.status.tolist() == ["converged", "failed"]


def test_pooling_can_be_chosen(decays, irf):
    data = Gaussian(5.0).simulate(decays(8)[1], 0)
    problem = {"axes": 1, "noise": Gaussian(), "prior": Smoothness()}
    together = ls.deconvolve(data, irf, pool=True, **problem)
    assert together.noise.sigma == pytest.approx(5, rel=0.15)
    assert isinstance(together.prior, Smoothness)
    assert "pooled" in together.summary()
    apart = ls.deconvolve(data, irf, pool=False, **problem)
    assert apart.noise.sigma.shape == (8, 1)
    assert apart.prior.shape == (8,)


def test_laws_with_maps_and_priors_may_differ_by_frame(decays, irf):
    sigma = np.random.default_rng(0).uniform(2, 9, (5, 96))
    data, priors = Gaussian(sigma).simulate(decays(5)[1], 0), [Smoothness(9.0)] * 4
    priors.append(Smoothness(2.0))

    def own(i):
        return {"noise": Gaussian(sigma[i]), "prior": priors[i]}

    for noise in (Gaussian(sigma), list(map(Gaussian, sigma))):
        assert_as_alone(data, irf, own, {"noise": noise, "prior": priors})


def test_draws_are_independent_and_repeatable(decays, irf):
    data = np.tile(Poisson().simulate(decays(1)[1], 0), (2, 2, 1))
    batch = ls.deconvolve(data, irf, axes=2, noise=Poisson(), prior=Smoothness(10.0))
    draws = batch.sample(40, rng=1)
    assert draws.shape == (40, 2, 2, 96)
    np.testing.assert_array_equal(draws, pickle.loads(pickle.dumps(batch)).sample(40, rng=1))
    z = (draws - draws.mean(axis=0)) / batch.std
    assert z.std() == pytest.approx(1, abs=0.1)
    assert abs(np.mean(z[:, 0] * z[:, 1])) < 0.1
    assert not np.array_equal(batch.sample(), batch.sample())


def test_threads_change_nothing(decays, irf):
    data = Poisson().simulate(decays(2000)[1], 0)
    problem = {"axes": 1, "noise": Poisson(), "prior": Smoothness(10.0)}
    one, two = (ls.deconvolve(data, irf, workers=n, **problem).estimate for n in (1, 2))
    np.testing.assert_array_equal(one, two)
    np.testing.assert_array_equal(ls.deconvolve(data[3:50], irf, **problem).estimate, one[3:50])


def test_a_result_holds_little_but_its_data_and_estimate(decays, irf):
    data = Gaussian(1.0).simulate(decays(20_000)[1], 0)
    tracemalloc.start()
    batch = ls.deconvolve(
        data, irf, axes=1, noise=Gaussian(1.0), prior=Smoothness(1.0), bounds=None
    )
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held - data.nbytes < 1.3 * batch.estimate.nbytes


def test_saved_channels_keep_their_ratio(scene, psf, tmp_path):
    data = Poisson().simulate(scene((32, 32))[1], 0) * np.reshape([1, 5], (2, 1, 1))
    batch = ls.deconvolve(data, psf, axes=(1, 2))
    batch.save(tmp_path / "out.tif")
    stored = load_result(tmp_path / "out.tif")
    assert error(stored.estimate[1], 5 * stored.estimate[0]) < 5e-3
    assert stored.record["batch"]["statuses"] == {"converged": 2}
    assert batch.plot().axes
    assert "Poisson" in inspect(data, psf, axes=(1, 2)).summary()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"axes": 2}, "axes must be"),
        ({"axes": (1, 1)}, "axes must be"),
        ({"axes": ()}, "axes must be"),
        ({"pool": "yes"}, "pool must be"),
        ({"sources": True}, "sources must be"),
        ({"sources": "all"}, "sources must be"),
        ({"sources": [[1, 2]]}, r"shape \(n, 1\)"),
        ({"sources": [np.nan]}, "finite positions"),
        ({"memory": "lots"}, "memory must be"),
        ({"boundary": "wrap"}, "boundary must be"),
        ({"rtol": 2}, "rtol must"),
        ({"mask": np.zeros(7)}, "mask has shape"),
        ({"mask": True}, "every sample is masked"),
        ({"noise": [Poisson()] * 2}, "one for each frame"),
        ({"noise": Poisson(offset=1e6)}, "PoissonGaussian"),
        ({"exposure": -1, "noise": Poisson(), "prior": Smoothness(1.0)}, "exposure must be"),
    ],
)
def test_refusals(decays, irf, keywords, message):
    with pytest.raises(ValueError, match=message):
        ls.deconvolve(decays(5)[1], irf, **{"axes": 1} | keywords)
