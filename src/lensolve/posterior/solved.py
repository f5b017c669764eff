"""What lies behind a `Result`: the interface that a frame, a batch and tiles all implement."""

from abc import ABC, abstractmethod
from collections import Counter
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from .._typing import Array, Shape
from ..io import Restoration, save_result

STATUSES = np.array(["converged", "not converged", "failed"])
FAILED = 2


class Outcomes:
    """How the solve of each frame ended, as arrays in the shape of the batch."""

    def __init__(self, shape: Shape = (), **values: Any) -> None:
        #: Indices into `STATUSES`.
        self.codes = np.full(shape, values.get("code", 0), np.int8)
        self.iterations = np.full(shape, values.get("iterations", 0))
        self.noise, self.prior, self.errors = (
            np.full(shape, values.get(name), object) for name in ("noise", "prior", "error")
        )

    def merge(self, where: Any, other: Outcomes) -> None:
        """Add those of a part. A frame in tiles gets the worst status among them."""
        self.codes[where] = np.maximum(self.codes[where], other.codes)
        self.iterations[where] = np.maximum(self.iterations[where], other.iterations)
        for name in ("noise", "prior", "errors"):
            own, new = getattr(self, name), getattr(other, name)
            own[where] = np.where(new.astype(bool), new, own[where])[()]

    def failures(self) -> dict[tuple[int, ...], str]:
        indices = map(tuple, np.argwhere(self.codes == FAILED).tolist())
        return {index: self.errors[index] for index in indices}

    def record(self) -> dict[str, Any]:
        counts = np.bincount(self.codes.ravel(), minlength=len(STATUSES))
        return {
            "statuses": dict(zip(STATUSES.tolist(), counts.tolist(), strict=True)),
            "errors": dict(Counter(self.failures().values())),
            "iterations": int(self.iterations.max()),
        }


class Solved(ABC):
    """Its members mean what those of `Result` do, and take arguments that `Result` has checked."""

    shape: Shape
    axes: tuple[int, ...] | None = None
    outcomes: Outcomes
    noise: Any = None
    prior: Any = None
    psf: Array = None

    @abstractmethod
    def layer(self, name: str) -> Array:
        """The array that `Result` has under this name, such as "std"."""

    @abstractmethod
    def interval(self, level: float) -> tuple[Array, Array]: ...

    @abstractmethod
    def sample(self, n: int, rng: Any) -> Array: ...

    @abstractmethod
    def sum(self, weights: Array) -> tuple[float, float]:
        """The value and the variance of ``sum(weights * scene)``."""

    @abstractmethod
    def sums(self, index: Array, count: int) -> tuple[Array, Array]:
        """The same for regions 0 to ``count - 1``, none empty. `index` is -1 outside them."""

    @abstractmethod
    def sources(self) -> list[tuple[Array, Array]]:
        """Tables of sources, each with the flat index of the frame of every row."""

    @abstractmethod
    def log_evidence(self) -> float: ...

    @abstractmethod
    def uncertainty(self) -> dict[str, Any]: ...

    @abstractmethod
    def record(self) -> dict[str, Any]: ...

    def mcmc(self, *arguments: Any, **keywords: Any) -> Any:
        raise ValueError("mcmc needs one frame, solved whole; deconvolve a frame or a crop")

    def first_records(self) -> list[dict[str, Any]]:
        """The records of the first few frames that were solved."""
        return [record] if (record := self.record()) else []

    def release(self) -> None:  # noqa: B027
        """Free the workspace and the cached arrays, which can be rebuilt without a solve."""

    def preview(self) -> Solved:
        """What a plot shows."""
        return self

    def save(
        self, result: Restoration, path: str | PathLike[str], overwrite: bool, uint16: bool
    ) -> list[Path]:
        return save_result(result, path, overwrite=overwrite, uint16=uint16)


def renumbered(index: Array, outside: int = -1) -> tuple[Array, Array]:
    """The regions that occur in `index`, and `index` with them numbered from 0, and -1 outside."""
    inside, numbers = index != outside, np.full(index.shape, -1)
    regions, numbers[inside] = np.unique(index[inside], return_inverse=True)
    return regions, numbers


def totals(index: Array, count: int, values: Array = None) -> Array:
    """The sum of `values` over each region, or else its number of samples."""
    weights = None if values is None else values.ravel()
    return np.bincount(index.ravel() + 1, weights, count + 1)[1:]
