from dataclasses import dataclass

import numpy as np
import pytest

from lensolve._kernels import dispatch
from lensolve.cli import main


@pytest.fixture(params=dispatch.TARGETS)
def target(request):
    """Run a test once for each instruction set that this machine supports."""
    previous = dispatch.select(request.param)
    yield request.param
    dispatch.select(previous)


@pytest.fixture(scope="module")
def cluster():
    """Two worker processes on loopback, stopped early so as not to upset tests of memory."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as running:
        yield running


@dataclass
class GivenResult:
    """A result made of given arrays, so that files and plots are tested apart from any solver."""

    estimate: np.ndarray
    data: np.ndarray
    fitted: np.ndarray
    residuals: np.ndarray
    axes: tuple
    sources: np.ndarray
    std_reads: int = 0

    @property
    def extended(self):
        return self.estimate / 2

    @property
    def std(self):
        self.std_reads += 1
        return abs(self.estimate) / 10

    def interval(self, level):
        return self.estimate - 2 * self.std, self.estimate + 2 * self.std

    def record(self):
        return {"converged": np.True_, "noise": {"sigma": np.float32(2)}, "log_evidence": -np.inf}


def random_sources(count, shape, axes):
    rng, batch = np.random.default_rng(0), np.delete(shape, axes)
    columns = {
        "position": rng.uniform(0, np.take(shape, axes) - 1, (count, len(axes))),
        "position_std": rng.uniform(0.01, 0.1, (count, len(axes))),
        "flux": np.sort(rng.uniform(10, 1e4, count))[::-1],
        "flux_std": rng.uniform(1, 9, count),
    }
    if len(batch):
        frames = rng.integers(batch, size=(count, len(batch)))
        columns["frame"] = frames if len(batch) > 1 else frames[:, 0]
    fields = [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
    return np.array(list(zip(*columns.values(), strict=True)), fields)


@pytest.fixture
def stars():
    """Counts of ever fainter stars on a sky of 50, through a Gaussian PSF of deviation 1.5."""

    def make(shape, places):
        y, x = np.indices(shape)
        spots = (np.exp(-((y - a) ** 2 + (x - b) ** 2) / 4.5) for a, b in places)
        mean = 50 + sum(3000 / 2**i * spot for i, spot in enumerate(spots))
        return np.random.default_rng(0).poisson(mean).astype(np.float32)

    return make


@pytest.fixture
def make_result():
    def make(shape, dtype=np.float32, axes=None, seed=0, sources=0):
        arrays = np.random.default_rng(seed).gamma(2, 30, (4, *shape)).astype(dtype)
        arrays[1].flat[0] = arrays[3].flat[0] = np.nan
        axes = axes or tuple(range(len(shape)))
        return GivenResult(*arrays, axes, random_sources(sources, shape, axes))

    return make


@pytest.fixture
def lensolve(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in the test's own folder."""
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed

    return call
