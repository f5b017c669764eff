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
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from .._typing import Array
from .._warnings import warn
from ..io.dataset import Dataset, with_labels
from ..io.zarr.tiles import TileStore
from ..operators.boundaries import along
from ..solvers import ConvergenceWarning
from .assembled import Assembled, Piece, frame_records, layers
from .ledger import Ledger
from .memory import fits_whole
from .request import Request
from .threads import counted, one_blas_thread
from .tiled import solve_tile
from .tiling import Tile, Tiling


class LazyResult(Assembled):
    """Its arrays are Dask arrays. Those computed in one `dask.compute` share their solves.

    Anything else, such as `status` or `sum`, runs the tiles that it needs when it is asked for.
    """

    def __init__(self, tiling: Tiling, solve_in_memory: Callable[[Request], Any]) -> None:
        self._solve_in_memory = solve_in_memory
        request = tiling.request
        super().__init__(request, tuple(range(request.data.ndim)))
        self.tiling, self._tiles = tiling, tiling.tiles()
        self._windows = {name: _windows(tiling, array) for name, array in request.arrays().items()}
        self.pieces = [
            Piece(tile.core, self._solve(tile), tile.inside, tile.cut if tiling.overlaps else None)
            for tile in self._tiles
        ]
        self.estimate = self._gather(partial(layers, ("estimate",)), 1)[0]

    @cached_property
    def ledger(self) -> Ledger:  # type: ignore[override]
        ledger = Ledger(self.request.batch_shape)
        for tile, part in zip(self._tiles, self._ask(self.pieces, _ledger), strict=True):
            ledger.enter(tile.frames, part)
        return ledger

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> list[Any]:
        """To a .zarr store, it goes tile by tile, and takes up a save that was cut short."""
        if Path(path).suffix.lower() == ".zarr":
            return self.store(Path(path), overwrite)[0]
        return self.computed().save(path, overwrite)

    def computed(self) -> Any:
        """The result of the same data in memory, for what needs all of its arrays at once."""
        fits_whole(self.request)  # refuses what could not be held
        arrays = self.request.arrays()
        return self._solve_in_memory(self.request.with_arrays(*dask.compute(arrays)))

    def plot(self) -> Any:
        """Of the first tile or block of frames."""
        return self.pieces[0].solve.compute().plot()  # type: ignore[attr-defined]

    def store(
        self,
        path: Path,
        overwrite: bool,
        source: Any = None,
        with_std: bool = True,
        notes: Any = None,
    ) -> tuple[list[Path], dict[str, Any]]:
        """Save to Zarr, and return the files with the record, which costs no further solve."""
        names = ("estimate", "std")[: 1 + with_std]
        layout = replace(source or Dataset.plain(self.estimate), values=self.estimate)
        layout = with_labels(layout, self.axes)
        store = TileStore(path, names, layout, tuple(self.tiling.core), overwrite)
        tasks = [
            dask.delayed(_store_tile)(
                _Opaque((store, tile.number, tile.core, tile.inside)), self._request(tile)
            )
            for tile in self._tiles
        ]
        accounts = _compute(tasks, self.request)
        details = [record for account in accounts for record in account["first"]]
        record = self.combined([account["ledger"] for account in accounts], details)
        return store.publish(layout, self.axes, record | (notes or {})), record

    def _request(self, tile: Tile) -> Any:
        arrays = {name: windows[tile.number] for name, windows in self._windows.items()}
        bare = tile.request(
            dict.fromkeys(arrays), 1 if len(self._tiles) > 1 else self.request.workers
        )
        return dask.delayed(_filled)(_Opaque(bare), arrays)

    def _solve(self, tile: Tile) -> Any:
        return dask.delayed(_solve_tile)(self._request(tile))

    def _weighs_failure(self, weights: Array) -> bool:
        return False  # the tiles' own sums are NaN already

    def _tasks(self, pieces: Sequence[Piece], question: Any, *columns: Any) -> list[Any]:
        return [
            dask.delayed(_answer)(piece.solve, _Opaque((question, piece.inside, *arguments)))
            for piece, *arguments in zip(pieces, *columns, strict=True)
        ]

    def _ask(self, pieces: Sequence[Piece], question: Any, *columns: Any) -> list[Any]:
        return _compute(self._tasks(pieces, question, *columns), self.request)

    def _gather(self, question: Any, count: int, *columns: Any) -> Array:
        tasks = self._tasks(self.pieces, question, *columns)
        name, dtype = f"deconvolve-{tokenize([task.key for task in tasks])}", self.request.dtype
        chunks = [tuple(core.stop - core.start for core in row) for row in self.tiling.cores]
        blocks = np.ndindex(*map(len, chunks))
        layer: dict[Any, Any] = {
            (name, 0, *at): (np.stack, task.key) for at, task in zip(blocks, tasks, strict=True)
        }
        # A persisted input lives as long as its futures, which the tasks' own graphs only name.
        inputs = [array for array in self.request.arrays().values() if isinstance(array, da.Array)]
        graph = HighLevelGraph.from_collections(name, layer, tasks + inputs)
        return da.Array(graph, name, ((count,), *chunks), dtype)


class _Opaque:
    """Keeps Dask from searching a value for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _windows(tiling: Tiling, array: Array) -> list[Any]:
    """Each tile's window on an array, as a task if the array is lazy."""
    if not isinstance(array, da.Array):
        return [tile.cut(array) for tile in tiling.tiles()]
    if any(tiling.padding):
        array = da.pad(array, [(pad, pad) for pad in tiling.padding], "wrap")
    for axis, row in enumerate(tiling.windows):
        strips = [array[along(axis, window)].rechunk({axis: -1}) for window in row]
        array = da.concatenate(strips, axis)
    return list(array.to_delayed().flat)


def _filled(bare: _Opaque, arrays: dict[str, Array]) -> Request:
    return bare.value.with_arrays(arrays)


def _solve_tile(request: Request) -> Any:
    with one_blas_thread():
        result = solve_tile(request)
    for error in set(getattr(result, "errors", {}).values()):
        warn(f"part of the estimate is NaN: {error}", ConvergenceWarning)
    return result


def _answer(result: Any, question: _Opaque) -> Any:
    function, *arguments = question.value
    with one_blas_thread():
        return function(result, *arguments)


def _ledger(result: Any, inside: Any) -> Ledger:
    return Ledger.of(result)


def _store_tile(place: _Opaque, request: Request) -> dict[str, Any]:
    """Solve and write a tile, unless the store has it from just these data and settings."""
    store, number, core, inside = place.value
    identity = tokenize(vars(replace(request, workers=None, memory=None)))
    if (account := store.finished(number, identity)) is None:
        result = _solve_tile(request)
        arrays = _answer(result, _Opaque((partial(layers, store.names), inside)))
        first = frame_records(result, inside) if number == 0 else []
        account = {"ledger": Ledger.of(result).record(), "first": first}
        store.write(number, identity, core, arrays, account)
    return account


def _compute(tasks: list[Any], request: Request) -> list[Any]:
    if dask.config.get("scheduler", None) == "dask.distributed":
        from distributed import as_completed, default_client

        futures = default_client().compute(tasks)
        for future in counted(as_completed(futures), len(futures), request.progress):
            future.result()
        return [future.result() for future in futures]
    from tqdm.dask import TqdmCallback

    with TqdmCallback(desc="Solving", leave=False) if request.progress else nullcontext():
        return list(dask.compute(*tasks, num_workers=request.workers))
