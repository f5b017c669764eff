"""Solving a tile, and an array in memory tile by tile."""

from functools import partial
from threading import Lock
from typing import Any

import numpy as np

from ..deconvolution.frame import solve_frame
from ..deconvolution.request import Request
from .assembled import Assembled, Piece
from .batch import solve_batch
from .frames import Frames
from .ledger import Ledger
from .screening import readings_of
from .threads import each
from .tiling import Tile, Tiling


def solve_tile(request: Request) -> Any:
    """One tile of a frame, or one block of frames. A tile with no data at all is NaN."""
    if request.batch_axes or not readings_of(request)[1].any():
        return solve_batch(Frames(request))
    return solve_frame(request)


def solve_tiles(tiling: Tiling) -> Assembled:
    request, tiles, lock = tiling.request, tiling.tiles(), Lock()
    threads = tiling.threads if len(tiles) >= tiling.threads else 1
    workers = 1 if threads > 1 else request.workers
    result = Assembled(request, tuple(range(request.data.ndim)), threads)
    result.estimate, result.ledger = result.blank()[0], Ledger(request.batch_shape)
    result.pieces = [
        Piece(tile.core, partial(_solve, tile, workers), tile.inside, tile.cut) for tile in tiles
    ]

    def fill(tile: Tile) -> None:
        solved = _solve(tile, workers)
        result.estimate[tile.core] = solved.estimate[tile.inside]
        with lock:
            result.ledger.enter(tile.frames, Ledger.of(solved))

    each(fill, tiles, threads, request.progress)
    if np.isnan(result.estimate).all():
        raise ValueError(next(iter(result.errors.values())))
    return result


def _solve(tile: Tile, workers: int | None) -> Any:
    arrays = tile.tiling.request.arrays()
    return solve_tile(tile.request({k: tile.cut(v) for k, v in arrays.items()}, workers))
