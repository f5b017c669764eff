"""One tile, and the result that tiles make up."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from ..._errors import DataError
from ..._typing import Array
from ...deconvolution.defaults import solve_frame
from ...deconvolution.request import Request
from ...posterior.solved import Solved, totals
from ..assembled import Assembled
from ..batch import Batch
from ..parts import Failed, Part
from ..screening import readings_of
from ..threads import each
from .parameters import within
from .tiling import Tiling


class Tile(Part):
    """A window of one frame, or a block of whole frames. `where` is its core."""

    def __init__(self, tiling: Tiling, number: int, core: Any, bounds: Any, keep: bool) -> None:
        """`bounds` are the window's slices on the padded array."""
        self.where, self.keep = core, keep
        self.tiling, self.number, self.bounds = tiling, number, bounds
        #: The whole's index of the window's first sample.
        self.corner = np.subtract([side.start for side in bounds], tiling.padding)
        starts = self.corner.tolist()
        self.inside = tuple(
            slice(c.start - s, c.stop - s) for c, s in zip(core, starts, strict=True)
        )

    @property
    def frames(self) -> Any:
        return tuple(self.where[axis] for axis in self.tiling.request.batch_axes)

    def solve(self) -> Solved:
        arrays = {name: self.window(array) for name, array in self.tiling.request.arrays().items()}
        return solve_tile(self.request(arrays), self.keep)

    def request(self, arrays: dict[str, Array]) -> Request:
        """Its own request, given its windows on the whole's arrays."""
        tiling, whole = self.tiling, self.tiling.request
        own = whole.for_frames(self.frames)
        if tiling.unbounded[self.frames].any():
            own["bounds"] = None
        if whole.has_positions:
            axes = list(whole.axes)
            size, pad = np.take(tiling.shape, axes), np.take(tiling.padding, axes)
            local = whole.sources - self.corner[axes]
            local = np.where(pad, (local + 0.5) % size - 0.5, local)
            box = [self.bounds[axis] for axis in axes]
            held = within(local + self.corner[axes] + pad, box, np.where(pad, np.inf, size))
            own["sources"] = local[held]
        return whole.with_arrays(
            arrays, rng=(tiling.entropy, self.number), workers=tiling.workers, progress=False,
            memory=tiling.room, **own,
        ).moved(-self.corner[list(whole.axes)])  # fmt: skip

    def window(self, array: Array, fill: int = 0) -> Array:
        if not any(self.tiling.padding):
            return array[self.bounds]
        sides = zip(self.corner, self.bounds, array.shape, strict=True)
        return array[np.ix_(*((c + np.arange(w.stop - w.start)) % n for c, w, n in sides))]

    def locate(self, table: Array, frames: Array) -> tuple[Array, Array]:
        """A source belongs to the tile whose core holds it."""
        whole = self.tiling.request
        shape = tuple(self.bounds[axis].stop - self.bounds[axis].start for axis in whole.axes)
        own = within(table["position"], [self.inside[axis] for axis in whole.axes], shape)
        table = table[own]
        table["position"] += self.corner[list(whole.axes)]
        ranges = (range(side.start, side.stop) for side in self.frames)
        numbers = np.ravel_multi_index(np.ix_(*ranges), whole.batch_shape)
        return table, np.ravel(numbers)[frames[own]]


class Tiled(Assembled):
    parts: list[Tile]
    tile: type[Tile] = Tile

    def __init__(self, tiling: Tiling, keep: bool) -> None:
        super().__init__(tiling.request, threads=tiling.threads)
        places = enumerate(zip(product(*tiling.cores), product(*tiling.windows), strict=True))
        self.tiling, self.parts = (
            tiling,
            [self.tile(tiling, n, *place, keep) for n, place in places],
        )

    def log_evidence(self) -> float:
        if self.tiling.overlaps:
            raise ValueError("tiles overlap, so their evidences do not add; compare on a crop")
        return super().log_evidence()

    def first_records(self) -> list[dict[str, Any]]:
        if self.tiling.overlaps:
            return next(self._in_turn("first_records"), [])
        return super().first_records()

    def _combined(self, outcomes: list[dict[str, Any]], first: list[Any]) -> dict[str, Any]:
        record = super()._combined(outcomes, first)
        record["batch"]["tiles"] = len(self.parts) if self.tiling.overlaps else 0
        return record

    def _homes(self, parts: Sequence[Tile], index: Array, count: int) -> Array:
        """A tile gives the whole variance of a region that lies within half its overlap.

        Further out the window's edge, beyond which it has no data, would widen the error.
        """
        homes, sizes = np.full(count, -1), totals(index, count)
        for reach, (number, tile) in product((0.5, 0), enumerate(parts)):  # a core takes precedence
            sides = zip(tile.inside, (int(reach * n) for n in self.tiling.overlap), strict=True)
            near = tuple(slice(max(core.start - n, 0), core.stop + n) for core, n in sides)
            held = tile.window(index)[near]
            regions, counts = np.unique(held[held >= 0], return_counts=True)
            homes[regions[counts == sizes[regions]]] = number
        return homes


def solve_in_tiles(tiling: Tiling, kind: type[Tiled] = Tiled) -> Any:
    """Solve an array in memory. The tiles are kept if they fit in what their solves leave."""
    tiled = kind(tiling, tiling.retained() + tiling.threads * tiling.needed() < tiling.room)
    tiled.allocate()
    progress = tiling.request.progress
    each(lambda tile: tiled.insert(tile, tile.solve()), tiled.parts, tiling.threads, progress)
    return tiled


def solve_tile(request: Request, keep: bool) -> Solved:
    """A tile with no data at all is NaN. Any other fault in it is one of its whole frame."""
    if request.batch_axes:
        return Batch(request, keep)
    try:
        return solve_frame(request)
    except DataError as error:
        if readings_of(request)[1].any():
            raise
        return Failed(request, error)
