"""One `Result` serves a frame, every kind of batch, tiles and lazy arrays."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import lensolve as ls
from lensolve.batches.tiles import lazy
from lensolve.deconvolution import defaults
from lensolve.noise import Gaussian
from lensolve.priors import Smoothness
from lensolve.solvers import ConvergenceWarning

da = pytest.importorskip("dask.array")

IRF = ls.psf.gaussian([1.3])
GIVEN = {"noise": Gaussian(3.0), "prior": Smoothness(15.0)}
#: The shape of the data, the chunks that make them lazy, and the keywords.
KINDS = {
    "frame": ((60,), None, GIVEN),
    "frames": ((60, 2), None, GIVEN | {"axes": 0}),
    "unkept frames": ((2, 2, 60), None, {"noise": Gaussian(3.0), "axes": 2, "memory": "100kB"}),
    "records": ((5, 60), None, GIVEN | {"axes": 1}),
    "end to end": ((5, 60), None, {"noise": Gaussian(3.0), "axes": 1, "pool": True}),
    "tiles": ((1500,), None, GIVEN | {"memory": "250kB"}),
    "periodic tiles": ((1500,), None, GIVEN | {"memory": "250kB", "boundary": "periodic"}),
    "tiled frames": ((2, 1500), None, GIVEN | {"axes": 1, "memory": "250kB"}),
    "lazy tiles": ((1500,), 500, GIVEN),
    "lazy frames": ((2, 3, 60), (1, 2, 60), GIVEN | {"axes": 2}),
}
LAYERS = "estimate", "extended", "std", "data", "fitted", "residuals"


class Case:
    """Noisy records with a spike every 50 samples, each of its own height."""

    def __init__(self, kind):
        shape, self.chunks, self.keywords = KINDS[kind]
        self.axis = self.keywords.get("axes", 0)
        rng, self.spikes = np.random.default_rng(0), np.zeros(shape)
        spikes = np.moveaxis(self.spikes, self.axis, -1)[..., 3::50]
        spikes[...] = 1000 * 1.03 ** rng.permutation(spikes.size).reshape(spikes.shape)
        blurred = ndimage.convolve1d(self.spikes, IRF, self.axis, mode="constant")
        self.data = 100 + blurred + 3 * rng.standard_normal(shape)

    def solve(self, psf=IRF, **changes):
        data = self.data if self.chunks is None else da.from_array(self.data, self.chunks)
        return ls.deconvolve(data, psf, **{"sources": False} | self.keywords | changes)


@pytest.fixture(params=KINDS)
def case(request):
    return Case(request.param)


@pytest.fixture
def solves(monkeypatch):
    """The setting of each solve that the general solver makes."""
    made, solve = [], defaults.solve
    monkeypatch.setattr(defaults, "solve", lambda *given: made.append(given[0]) or solve(*given))
    return made


def use_all_of(result):
    for array in (*(getattr(result, name) for name in LAYERS), *result.interval(), result.sample()):
        assert np.asarray(array).shape[-1] == result.estimate.shape[-1]
    assert result.converged
    assert "Gaussian" in result.summary()
    assert result.sum().std > 0
    assert result.uncertainty["method"]
    assert len(result.sources) == 0


def test_there_is_one_type(case):
    result = case.solve()
    assert type(result) is ls.Result
    assert result.status.shape == tuple(np.delete(case.data.shape, case.axis))
    assert (result.status == "converged").all()
    assert result.errors == {}
    assert ("frame" in result.sources.dtype.names) == (case.data.ndim > 1)
    assert result.sources["position"].shape == (0, 1)
    assert_array_equal(result.extended, result.estimate)
    assert_array_equal(pickle.loads(pickle.dumps(result)).fitted, result.fitted)
    assert str(case.data.shape) in repr(result)
    if result.axes is not None:
        with pytest.raises(ValueError, match="mcmc needs one frame"):
            result.mcmc()


def test_later_changes_to_the_input_change_nothing(case):
    shape, size = case.data.shape, case.data.shape[case.axis]
    given = {
        "psf": IRF.copy(),
        "mask": np.zeros(shape, bool),
        "background": np.linspace(0, 9, size),
    }
    given["exposure"] = np.broadcast_to(exposure := np.full(1, 1.5), shape)
    expected, result = case.solve(**given), case.solve(**given)
    expected = [np.array(getattr(expected, name)) for name in LAYERS]
    given["psf"][0], given["mask"][...], given["background"][:], exposure[:] = 1, True, 50, 9
    if case.chunks is None:
        case.data *= 7
    for name, array in zip(LAYERS, expected, strict=True):
        assert_array_equal(getattr(result, name), array)


def test_later_changes_to_the_bounds_change_nothing():
    high = np.full(60, 300.0)
    result = Case("frame").solve(bounds=(0, high), boundary="reflect")
    high[:] = 1
    assert result.interval()[1].max() == pytest.approx(300)


@pytest.mark.parametrize("kind", ["frames", "records", "end to end", "lazy tiles", "lazy frames"])
def test_one_solve_serves_every_attribute(kind, solves, tmp_path):
    case = Case(kind)
    result = case.solve()
    use_all_of(result)
    result.save(tmp_path / "out.npy")
    assert len(solves) == {"end to end": 1, "lazy tiles": 3}.get(kind, result.status.size)


def test_tiles_are_kept_if_the_budget_has_room(solves):
    result = Case("tiles").solve(memory="430kB", workers=1)
    use_all_of(result)
    assert len(solves) == len(result.solved.parts) > 1


def test_lazy_tiles_that_are_too_large_to_keep_still_keep_their_status(solves, monkeypatch):
    monkeypatch.setattr(lazy, "_MOST_KEPT", 0)
    result = Case("lazy tiles").solve()
    assert not solves
    result.estimate.compute()
    assert result.converged
    assert len(solves) == 3
    result.fitted.compute()
    assert len(solves) == 6


def test_a_cluster_keeps_the_solved_tiles(cluster):
    from distributed import Client, get_task_stream

    result = Case("lazy tiles").solve()
    with Client(cluster), get_task_stream() as stream:
        use_all_of(result)
    assert sum("solve-" in str(task["key"]).replace("deconvolve", "") for task in stream.data) == 3
    assert result.fitted.compute().shape == (1500,)  # without the cluster


def test_sums_are_those_of_each_region(case):
    result, size = case.solve(), case.data.shape[case.axis]
    labels = np.zeros(case.data.shape, np.uint16)
    records = np.moveaxis(labels, case.axis, -1)
    first = records[(0,) * (labels.ndim - 1)]
    seam = result.solved.parts[1].where[-1].start if size > 60 else 30
    first[20 : size - 20], first[seam - 2 : seam + 3], first[5:8] = 900, 7, 3
    records[..., :2] = records[..., -2:] = 12  # in every frame, and round the ends
    table = result.sums(labels)
    assert table["label"].tolist() == [3, 7, 12, 900]
    expected = [result.sum(labels == label) for label in table["label"]]
    assert_allclose(table[["value", "std"]].tolist(), expected, rtol=1e-3)
    assert_allclose(
        table["value"], ndimage.sum(np.asarray(result.estimate), labels, table["label"])
    )
    if size > 60:
        whole = ls.deconvolve(case.data, IRF, **case.keywords | {"memory": None})
        assert_allclose(table["std"][:2], whole.sums(labels)["std"][:2], rtol=1e-3)
        assert table["std"][3] == pytest.approx(whole.sums(labels)["std"][3], rel=0.01)
    assert len(result.sums(0 * labels)) == 0


def test_a_sum_over_a_failed_frame_is_nan():
    case = Case("records")
    case.data[1] = np.nan
    with pytest.warns(ConvergenceWarning):
        result = case.solve()
    table = result.sums(np.repeat([[1], [1], [2], [2], [0]], 60, axis=1))
    assert np.isnan(table[["value", "std"]].tolist()).tolist() == [[True, True], [False, False]]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.ones(60), "must be integers, not float64"),
        (np.ones(60, bool), r"use sum\(\) for a mask"),
        (np.full(60, -1), "cannot be negative"),
        (np.ones(59, int), r"shape \(60,\), not \(59,\)"),
    ],
)
def test_labels_are_checked(labels, message):
    with pytest.raises(ValueError, match=message):
        Case("frame").solve().sums(labels)


def test_sources_are_placed_in_the_whole(case):
    result = case.solve(sources=np.arange(3, case.data.shape[case.axis], 50)[:, None] + 0.3)
    table, spikes = result.sources, np.moveaxis(case.spikes, case.axis, -1)
    frames = table["frame"].reshape(len(table), -1).T if spikes.ndim > 1 else ()
    index = (*frames, np.rint(table["position"][:, 0]).astype(int))
    assert sorted(np.transpose(index).tolist()) == np.argwhere(spikes).tolist()
    assert_allclose(table["flux"], spikes[index], rtol=0.05)
    assert (np.diff(table["flux"]) <= 0).all()


def test_starting_positions_reach_every_solve(case, monkeypatch):
    seen, setting = [], ls.Problem.setting

    def spy(problem, data):
        seen.append((problem.sources, data))
        return setting(problem, data)

    monkeypatch.setattr(ls.Problem, "setting", spy)
    result = case.solve(sources=np.arange(3, case.data.shape[case.axis], 50)[:, None])
    assert result.converged
    assert sum(len(positions) for positions, _ in seen) >= np.count_nonzero(case.spikes)
    for positions, data in seen:
        wanted = np.where(data.valid, data.values, 0)
        at = np.flatnonzero((wanted == ndimage.maximum_filter1d(wanted, 9)) & (wanted > 400))
        assert sorted(positions[:, 0]) == at.tolist()
