"""Tiles as a Dask graph, which any of its schedulers can run."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler, tokenize
from dask.highlevelgraph import HighLevelGraph
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured
lazy from distributed import as_completed, default_client
lazy from tqdm.dask import TqdmCallback

from ..._typing import Array
from ..._warnings import warn
from ...deconvolution.request import Request
from ...io.dataset import Dataset, Restoration, with_labels
from ...io.results import check_depth, save_result
from ...io.zarr.tiles import TileStore
from ...operators.boundaries import along
from ...posterior import Result
from ...posterior.solved import Outcomes, Solved
from ...solvers import ConvergenceWarning
from ...sources import source_table
from ..assembled import call, layers
from ..memory import budget, fits_whole
from ..threads import counted, one_blas_thread
from .tiled import Tile, Tiled, solve_tile
from .tiling import Tiling

_MOST_KEPT = 2**29  # bytes of solved tiles, unless a budget is given


class Lazy(Tiled):
    """Its arrays are Dask's. Anything else runs the tiles that it needs when it is asked for."""

    def __init__(self, tiling: Tiling, solve_in_memory: Callable[[Request], Result]) -> None:
        request = tiling.request
        room = min(budget(request) / 4, _MOST_KEPT if request.memory is None else np.inf)
        super().__init__(tiling, tiling.retained() < room)
        self._solve_in_memory, self._cache = solve_in_memory, _Cache(self.parts[0].keep)
        self._stored_sources: list[tuple[Array, Array]] | None = None
        windows = {name: self._windows(array) for name, array in request.arrays().items()}
        self._requests = [
            dask.delayed(_filled)(
                _Opaque(tile.request(dict.fromkeys(windows))),
                {name: cut[tile.number] for name, cut in windows.items()},
            )
            for tile in self.parts
        ]
        solve = dask.delayed(self._cache.solve)
        self._solves = [solve(number, own) for number, own in enumerate(self._requests)]

    @cached_property
    def outcomes(self) -> Outcomes:  # type: ignore[override]
        known, outcomes = self._cache.outcomes, Outcomes(self.request.batch_shape)
        if missing := [tile for tile in self.parts if tile.number not in known]:
            known.update(
                zip((t.number for t in missing), self._ask(missing, _outcomes), strict=True)
            )
        for tile in self.parts:
            outcomes.merge(tile.frames, known[tile.number])
        return outcomes

    def layer(self, name: str) -> Array:
        """Built anew each time, so that it uses the tiles that have been solved since."""
        return self._gather(partial(layers, names=(name,)), 1)[0]

    def sources(self) -> list[tuple[Array, Array]]:
        return super().sources() if self._stored_sources is None else self._stored_sources

    def preview(self) -> Solved:
        return self._solved(self.parts[0]).compute()

    def save(
        self, result: Restoration, path: str | PathLike[str], overwrite: bool, uint16: bool
    ) -> list[Path]:
        check_depth(Path(path), uint16)
        labels = getattr(result, "labels", None)
        source = labels[0].layout() if labels else None
        if Path(path).suffix.lower() == ".zarr":
            return self.store(Path(path), overwrite, source)[0]
        whole = result if self._cache.keep else self.computed()
        return save_result(whole, path, source, overwrite, uint16=uint16)

    def computed(self) -> Result:
        """The result of the same data in memory, for what needs all of its arrays at once."""
        fits_whole(self.request)  # refuses what could not be held
        return self._solve_in_memory(self.request.with_arrays(*dask.compute(self.request.arrays())))

    def store(
        self,
        path: Path,
        overwrite: bool,
        source: Any = None,
        with_std: bool = True,
        notes: Any = None,
        regions: Array | None = None,
    ) -> tuple[list[Path], dict[str, Any]]:
        """Save to Zarr, and return the files with the record, which costs no further solve."""
        names, axes = ("estimate", "extended", "std")[: 2 + with_std], self.request.axes
        like = da.empty(self.shape, chunks=-1, dtype=self.request.dtype)
        layout = with_labels(replace(source or Dataset.plain(like), values=like), axes)
        store = TileStore(path, names, layout, tuple(self.tiling.core), overwrite)
        tasks = [
            dask.delayed(_store_tile)(
                _Opaque((store, self._cache, t.number, t.where, t.inside)), own
            )
            for t, own in zip(self.parts, self._requests, strict=True)
        ]
        accounts = _compute(tasks, self.request)
        first = [record for account in accounts for record in account["first"]]
        record = self._combined([account["outcomes"] for account in accounts], first)
        dtype = source_table(0, len(axes)).dtype
        self._stored_sources = [
            tile.locate(unstructured_to_structured(np.array(rows, float), dtype), np.array(frames))
            for tile, account in zip(self.parts, accounts, strict=True)
            for rows, frames in account["sources"]
        ]
        return store.publish(Result(self), layout, axes, regions, record | (notes or {})), record

    def _windows(self, array: Array) -> list[Any]:
        """Each tile's window on an array, as a task if the array is lazy."""
        if not isinstance(array, da.Array):
            return [tile.window(array) for tile in self.parts]
        if any(self.tiling.padding):
            array = da.pad(array, [(pad, pad) for pad in self.tiling.padding], "wrap")
        for axis, row in enumerate(self.tiling.windows):
            strips = [array[along(axis, window)].rechunk({axis: -1}) for window in row]
            array = da.concatenate(strips, axis)
        return list(array.to_delayed().flat)

    def _solved(self, tile: Tile) -> Any:
        """The task that gives a solved tile. Kept tiles are held here, or else by a cluster."""
        cache, number = self._cache, tile.number
        client: Any = getattr(get_scheduler(), "__self__", None)
        if cache.keep and hasattr(client, "persist"):
            if (client.id, number) not in cache.persisted:
                cache.persisted[client.id, number] = self._solves[number].persist()
            return cache.persisted[client.id, number]
        if number in cache.solved:
            return dask.delayed(cache.solved[number], traverse=False)
        return self._solves[number]

    def _tasks(self, parts: Sequence[Any], question: Any, *columns: Any) -> list[Any]:
        return [
            dask.delayed(_answer)(self._solved(tile), _Opaque((question, tile.inside, *arguments)))
            for tile, *arguments in zip(parts, *columns, strict=True)
        ]

    def _ask(self, parts: Sequence[Any], question: Any, *columns: Any) -> list[Any]:
        return _compute(self._tasks(parts, question, *columns), self.request)

    def _gather(self, question: Any, count: int, *columns: Any) -> Array:
        tasks = self._tasks(self.parts, question, *columns)
        name, dtype = f"deconvolve-{tokenize([task.key for task in tasks])}", self.request.dtype
        chunks = [tuple(core.stop - core.start for core in row) for row in self.tiling.cores]
        blocks, stack = np.ndindex(*map(len, chunks)), partial(np.stack, dtype=dtype)
        layer: dict[Any, Any] = {
            (name, 0, *at): (stack, task.key) for at, task in zip(blocks, tasks, strict=True)
        }
        # A persisted input lives as long as its futures, which the tasks' own graphs only name.
        inputs = [array for array in self.request.arrays().values() if isinstance(array, da.Array)]
        graph = HighLevelGraph.from_collections(name, layer, tasks + inputs)
        return da.Array(graph, name, ((count,), *chunks), dtype)


class _Cache:
    """What is known of the tiles, by number. It reaches other processes empty."""

    def __init__(self, keep: bool) -> None:
        #: Whether there is room for the solved tiles. Their outcomes are always kept.
        self.keep = keep
        self.solved: dict[int, Solved] = {}
        self.outcomes: dict[int, Outcomes] = {}
        #: The tasks that a cluster holds, by its client's identifier too.
        self.persisted: dict[tuple[str, int], Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Cache, (self.keep,)

    def solve(self, number: int, request: Request) -> Solved:
        if number in self.solved:
            return self.solved[number]
        with one_blas_thread():
            solved = solve_tile(request, self.keep)
        for error in set(solved.outcomes.failures().values()):
            warn(f"part of the estimate is NaN: {error}", ConvergenceWarning)
        self.outcomes[number] = solved.outcomes
        return self.solved.setdefault(number, solved) if self.keep else solved


class _Opaque:
    """Keeps Dask from searching a value for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _filled(bare: _Opaque, arrays: dict[str, Array]) -> Request:
    return bare.value.with_arrays(arrays)


def _answer(solved: Solved, question: _Opaque) -> Any:
    function, *arguments = question.value
    with one_blas_thread():
        answer = function(solved, *arguments)
    solved.release()
    return answer


def _outcomes(solved: Solved, inside: Any) -> Outcomes:
    return solved.outcomes


def _store_tile(place: _Opaque, request: Request) -> dict[str, Any]:
    """Solve and write a tile, unless the store has it from just these data and settings."""
    store, cache, number, core, inside = place.value
    identity = tokenize(vars(replace(request, workers=None, memory=None)))
    if (account := store.finished(number, identity)) is None:
        solved = cache.solve(number, request)
        arrays = _answer(solved, _Opaque((layers, inside, store.names)))
        first = solved.first_records() if number == 0 else []
        found = _answer(solved, _Opaque((call, inside, "sources")))
        sources = [(structured_to_unstructured(t), frames) for t, frames in found if len(t)]
        account = {"outcomes": solved.outcomes.record(), "first": first, "sources": sources}
        store.write(number, identity, core, arrays, account)
    return account


def _compute(tasks: list[Any], request: Request) -> list[Any]:
    if dask.config.get("scheduler", None) == "dask.distributed":
        futures = default_client().compute(tasks)
        for future in counted(as_completed(futures), len(futures), request.progress):
            future.result()
        return [future.result() for future in futures]
    with TqdmCallback(desc="Solving", leave=False) if request.progress else nullcontext():
        return list(dask.compute(*tasks, num_workers=request.workers))
