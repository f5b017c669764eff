"""The memory that there is, and how Dask's threads share it."""

import gc
import sys
from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import proclimits
import psutil
import pytest
from distributed import Client, wait

import lensolve as ls
from lensolve.batches.memory import free_memory

DATA = np.random.default_rng(0).normal(100, 4, (16, 60)).astype(np.float32)
GIVEN = {"noise": ls.noise.Gaussian(4.0), "prior": ls.priors.Smoothness(10.0), "bounds": None}


@pytest.fixture
def client():
    options = {"processes": False, "protocol": "inproc://", "dashboard_address": None}
    with Client(n_workers=2, threads_per_worker=3, **options) as running:
        yield running


def test_a_limit_on_the_control_group_counts(monkeypatch):
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: SimpleNamespace(available=12345))
    assert free_memory() == 12345


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the limit")
def test_a_limit_on_resident_memory_counts():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_RSS)
    process.rlimit(psutil.RLIMIT_RSS, (process.memory_info().rss + 10**7, before[1]))
    try:
        assert 0 < free_memory() < 2e7
    finally:
        process.rlimit(psutil.RLIMIT_RSS, before)


def room_of_a_task(psf, **keywords):
    return ls.deconvolve(
        da.from_array(DATA), psf, memory=9e8, **GIVEN, **keywords
    ).solved.tiling.room


def test_the_budget_is_shared_among_the_threads_that_run(psf):
    alone = room_of_a_task(psf, workers=1)
    with dask.config.set(num_workers=5):
        assert room_of_a_task(psf) == pytest.approx(alone / 5)
    with dask.config.set(scheduler="synchronous"):
        assert room_of_a_task(psf) == alone


def test_on_a_cluster_those_are_the_threads_of_one_worker(psf, client):
    assert room_of_a_task(psf) == pytest.approx(9e8 / 1.5 / 3)


def test_an_estimate_keeps_its_persisted_input_alive(psf, client):
    persisted = (da.from_array(DATA, (16, 20)) + 1).persist()
    wait(persisted)
    estimate = ls.deconvolve(persisted, psf, **GIVEN).estimate
    del persisted
    gc.collect()
    client.run_on_scheduler(lambda: None)  # by now any release has been sent
    expected = ls.deconvolve(DATA + 1, psf, **GIVEN).estimate
    np.testing.assert_allclose(estimate.compute(), expected, rtol=1e-3)
