"""One solve within a batch or a tiled array, and its place in the whole."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._errors import DataError
from .._typing import Array
from ..deconvolution.request import Request
from ..posterior.solved import FAILED, Outcomes, Solved


class Part:
    """Whole frames, with these flat `numbers`. Their arrays belong at `where` in the whole's."""

    #: The samples of its own arrays that go there.
    inside: Any = ...
    #: The solution, if there is room to `keep` it. If not, each use solves it again.
    kept: Solved | None = None

    def __init__(self, where: Any, numbers: Any, solve: Callable[[], Solved], keep: bool) -> None:
        self.where, self.numbers, self._solve, self.keep = where, numbers, solve, keep

    def solve(self) -> Solved:
        return self._solve()

    @property
    def frames(self) -> Any:
        """Its index in the batch."""
        return self.where

    def ask(self, question: Callable[..., Any], *arguments: Any) -> Any:
        """``question(solved, inside, *arguments)``."""
        solved = self.kept or self.solve()
        self.kept = solved if self.keep else None
        answer = question(solved, self.inside, *arguments)
        solved.release()
        return answer

    def window(self, array: Array, fill: int) -> Array:
        """The whole's `array` at the samples that it solves, and `fill` at any of its own."""
        return array[self.where]

    def locate(self, table: Array, frames: Array) -> tuple[Array, Array]:
        """The sources that it owns, with their positions and frames as the whole counts them."""
        return table, np.ravel(self.numbers)[frames]


class Failed(Solved):
    """A frame or a tile that could not be solved, which is NaN throughout."""

    def __init__(self, request: Request, error: DataError) -> None:
        self.shape, self.outcomes = request.frame_shape, Outcomes(code=FAILED, error=str(error))

    def layer(self, name: str) -> Array:
        return np.broadcast_to(np.nan, self.shape)

    def interval(self, level: float) -> tuple[Array, Array]:
        return self.layer("low"), self.layer("high")

    def sample(self, n: int, rng: Any) -> Array:
        return np.broadcast_to(np.nan, (n, *self.shape))

    def sum(self, weights: Array) -> tuple[float, float]:
        return np.nan, np.nan

    def sums(self, index: Array, count: int) -> tuple[Array, Array]:
        return np.full(count, np.nan), np.full(count, np.nan)

    def sources(self) -> list[tuple[Array, Array]]:
        return []

    def log_evidence(self) -> float:
        return 0.0

    def uncertainty(self) -> dict[str, Any]:
        return {}

    def record(self) -> dict[str, Any]:
        return {}
