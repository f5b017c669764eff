"""Tiles agree with the whole, in memory and through Dask, and memory is respected."""

import os
import signal
import tracemalloc

import numpy as np
import pytest

import lensolve as ls
from lensolve.batches.tiles import lazy
from lensolve.deconvolution import inspect
from lensolve.io import load_result
from lensolve.noise import Gaussian, Poisson
from lensolve.priors import Smoothness
from lensolve.solvers import ConvergenceWarning

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
zarr = pytest.importorskip("zarr")

GIVEN = {"noise": Gaussian(4.0), "prior": Smoothness(10.0), "bounds": None}


def gap(tiled, whole):
    return abs(np.asarray(tiled) - whole).max() / whole.max()


@pytest.fixture(scope="module")
def strip(scene, psf):
    data = np.float32(Gaussian(4.0).simulate(scene((24, 900))[1], 0))
    return data, ls.deconvolve(data, psf, **GIVEN)


@pytest.mark.parametrize("boundary", ["open", "zero", "periodic", "reflect"])
def test_tiles_agree_with_the_whole(scene, psf, boundary):
    data = np.float32(Poisson().simulate(scene((200, 190))[1], 0))
    mask = np.random.default_rng(0).random(data.shape) < 0.02
    problem = {"prior": Smoothness(), "boundary": boundary, "mask": mask, "background": 2}
    tiled = ls.deconvolve(data, psf, memory="5.5MB", **problem)
    assert len(tiled.solved.parts) >= 4
    assert tiled.converged
    assert isinstance(tiled.noise, Poisson)
    assert gap(tiled.estimate, ls.deconvolve(data, psf, **problem).estimate) < 0.005


@pytest.fixture(scope="module")
def bare(scene, psf):
    data = np.float32(Poisson().simulate(scene((100, 520))[1], 0))
    tiled = ls.deconvolve(data, psf, memory="13MB", sources=False)
    assert len(tiled.solved.parts) == 2
    return tiled, ls.deconvolve(data, psf, sources=False)


def test_the_bare_call_agrees_everywhere(bare):
    tiled, whole = bare
    assert (abs(tiled.estimate - whole.estimate) / whole.std).max() < 0.25


def test_error_bars_tile(strip, psf):
    data, whole = strip
    tiled = ls.deconvolve(data, psf, memory="3MB", **GIVEN)
    assert np.sqrt(np.mean((tiled.std / whole.std - 1) ** 2)) < 0.03
    assert gap(tiled.fitted, whole.fitted) < 0.005
    seam = tiled.solved.parts[1].where[1].start
    region = np.zeros(data.shape, bool)
    region[8:16, seam - 2 : seam + 2] = True
    assert tiled.sum(region) == pytest.approx(whole.sum(region), rel=0.01)
    assert "tiles" in tiled.summary()


def test_the_budget_is_kept(scene, psf):
    data = np.float32(Poisson().simulate(scene((300, 300))[1], 0))
    tracemalloc.start()
    result = ls.deconvolve(data, psf, noise=Poisson(), prior=Smoothness(20.0), memory="8MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6 + result.estimate.nbytes


def test_what_cannot_fit_is_refused(psf):
    with pytest.raises(MemoryError, match=r"takes 8 TB, but only .* Zarr"):
        ls.deconvolve(np.broadcast_to(np.float32(1), (10**6, 10**6)), psf)
    data = np.random.default_rng(0).random((200, 200))
    with pytest.raises(MemoryError, match=r"smallest tile.* needs .* 100 kB.*memory="):
        ls.deconvolve(data, psf, memory=1e5, **GIVEN)


def test_frames_of_a_batch_are_tiled_under_their_own_priors(strip, psf):
    data = np.stack([strip[0], 100 * strip[0]])
    tiled = ls.deconvolve(data, psf, axes=(1, 2), prior=Smoothness(), memory="4MB")
    assert len(tiled.solved.parts) > 2
    assert gap(tiled.estimate[1], 100 * tiled.estimate[0]) < 0.001
    assert tiled.prior[1].scale == pytest.approx(100 * tiled.prior[0].scale, rel=0.01)


def test_a_tiled_frame_keeps_its_bound_beside_one_that_goes_negative(strip, psf):
    dark = Gaussian(4.0).simulate(np.zeros(strip[0].shape), 1).astype(np.float32)
    problem = GIVEN | {"bounds": "auto", "axes": (1, 2), "memory": "3MB"}
    lowest = ls.deconvolve(np.stack([dark, dark - 50]), psf, **problem).estimate.min(axis=(1, 2))
    assert lowest[0] == 0
    assert lowest[1] < -50


def test_a_tile_without_data_is_reported(strip, psf):
    data = strip[0].copy()
    data[:, :500] = np.nan
    with pytest.warns(ConvergenceWarning, match="masked"):
        tiled = ls.deconvolve(data, psf, memory="3MB", **GIVEN)
    assert not tiled.converged
    assert gap(tiled.estimate[:, 550:], strip[1].estimate[:, 550:]) < 0.005


@pytest.mark.parametrize("boundary", ["open", "periodic"])
def test_dask_in_gives_dask_out(strip, psf, boundary):
    data, exposure = strip[0], np.linspace(1, 2, 900)
    problem = GIVEN | {"boundary": boundary, "exposure": exposure}
    result = ls.deconvolve(da.from_array(data, (24, 100)), psf, **problem)
    whole = ls.deconvolve(data, psf, **problem)
    assert isinstance(result.estimate, da.Array)
    assert result.estimate.npartitions > 1
    estimate, residuals = dask.compute(result.estimate, result.residuals)
    assert estimate.dtype == np.float32
    assert gap(estimate, whole.estimate) < 0.005
    np.testing.assert_allclose(residuals, whole.residuals, atol=0.1)
    assert result.converged
    assert "Gaussian" in inspect(da.from_array(data), psf, **problem).summary()


def test_a_lazy_batch(decays, irf, tmp_path):
    data = Poisson().simulate(decays(24)[1], 0).reshape(4, 6, 96)
    problem = {"axes": -1, "noise": Poisson(), "prior": Smoothness(10.0)}
    store = zarr.create_array(str(tmp_path / "in.zarr"), data=data, chunks=(2, 3, 50))
    result, eager = (ls.deconvolve(given, irf, **problem) for given in (store, data))
    np.testing.assert_array_equal(result.estimate, eager.estimate)
    np.testing.assert_allclose(result.std, eager.std, 0.01)
    assert result.status.shape == (4, 6)
    assert result.sum() == pytest.approx(eager.sum())
    assert result.sample(2).compute().shape == (2, 4, 6, 96)
    result.save(tmp_path / "out.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), eager.estimate)


def test_a_save_that_was_cut_short_is_taken_up(strip, psf, tmp_path, monkeypatch):
    solve, solved, path = lazy.solve_tile, [], tmp_path / "out.zarr"

    def failing(request, keep):
        if len(solved) == limit:
            raise KeyboardInterrupt
        solved.append(request)
        return solve(request, keep)

    def save(data):
        result = ls.deconvolve(da.from_array(data, (24, 100)), psf, **GIVEN)
        with dask.config.set(scheduler="synchronous"):
            result.save(path, overwrite=True)
        return len(result.solved.parts)

    monkeypatch.setattr(lazy, "solve_tile", failing)
    limit = 2
    with pytest.raises(KeyboardInterrupt):
        save(strip[0])
    assert not path.exists()
    limit = None
    assert save(strip[0]) == len(solved)
    stored = load_result(path)
    assert gap(stored.estimate, strip[1].estimate) < 0.005
    assert stored.record["solve"]["converged"]
    assert {file.name for file in tmp_path.iterdir()} == {"out.zarr", "out.std.zarr", "out.json"}

    # Tiles from other data are not taken for finished.
    limit = len(solved) + 2
    with pytest.raises(KeyboardInterrupt):
        save(strip[0] + 50)
    limit = None
    save(strip[0])
    np.testing.assert_array_equal(load_result(path).estimate, stored.estimate)


def test_a_cluster_outlives_a_worker(strip, psf, cluster):
    from distributed import Client, as_completed, futures_of

    data = np.tile(strip[0], 2)
    result = ls.deconvolve(da.from_array(data, (24, 100)), psf, **GIVEN)
    expected = result.estimate.compute()
    with Client(cluster) as client:
        workers = client.run(os.getpid)
        estimate = client.persist(result.estimate)
        first = next(as_completed(futures_of(estimate)))
        os.kill(workers[client.who_has([first])[first.key][0]], signal.SIGTERM)
        np.testing.assert_array_equal(estimate.compute(), expected)


def test_stars_on_a_galaxy_differ_from_the_whole_by_less_than_their_errors(psf):
    rng, (y, x) = np.random.default_rng(3), np.indices((100, 520))
    scene = 30 + 400 * np.exp(-np.hypot(y - 50, (x - 250) / 2) / 25)
    scene[rng.integers(5, 95, 25), np.arange(25) * 20 + 15] += np.geomspace(3e3, 3e5, 25)
    data = np.float32(rng.poisson(ls.Convolution(psf, scene.shape, "reflect") @ scene))
    whole, tiled = (ls.deconvolve(data, psf, memory=limit) for limit in (None, "13MB"))
    assert "tiles" in tiled.summary()
    assert len(whole.sources) == len(tiled.sources) == 25
    gaps = (tiled.sources["flux"] - whole.sources["flux"]) / whole.sources["flux_std"]
    assert abs(gaps).max() < 0.5
    assert (abs(tiled.extended - whole.extended) < whole.std).all()
