"""A result that is put together from those of frames or tiles."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._typing import Array
from .._warnings import warn
from ..deconvolution.request import Request
from ..posterior import Result
from ..posterior.reporting import Reportable, Sum, check_draws, check_level, region_weights
from ..solvers import ConvergenceWarning
from .ledger import FAILED, STATUSES, Ledger, common, merged_laws
from .summary import DETAILED, summarise_parts
from .threads import each


@dataclass(eq=False, slots=True)
class Piece:
    """One solve. The part `inside` of its arrays belongs at `where` in the whole."""

    where: Any
    solve: Callable[[], Any]
    inside: Any = ...
    #: For a tile, takes its samples, overlap included, from an array of the whole's shape.
    window: Callable[[Array], Array] | None = None
    #: The result, if there is room for it. Otherwise it is solved again whenever it is needed.
    kept: Any = None

    def ask(self, question: Callable[..., Any], *arguments: Any) -> Any:
        result = self.kept or self.solve()
        answer = question(result, self.inside, *arguments)
        if isinstance(result, Result):
            result.posterior = copy.copy(result.posterior)  # which leaves its workspace behind
        return answer


class Assembled(Reportable):
    """The posterior of a batch, or of an array in tiles, with the interface of `Result`.

    A frame that could not be solved is NaN in every array; see `status` and `errors`.
    """

    estimate: Array
    ledger: Ledger
    pieces: Sequence[Piece]

    def __init__(self, request: Request, order: tuple[int, ...], threads: int = 1) -> None:
        """The pieces index arrays whose axes are in this `order`."""
        self.request, self.axes = request, request.axes
        self._order, self._threads = order, threads
        self._rng = np.random.default_rng(request.rng or 0)

    @property
    def status(self) -> Array:
        """For each frame: "converged", "not converged" or "failed"."""
        return STATUSES[self.ledger.codes]

    @property
    def errors(self) -> dict[tuple[int, ...], str]:
        """Why each frame that failed did so, by its index in `status`."""
        return self.ledger.failures()

    @property
    def converged(self) -> bool:
        """Whether every frame did."""
        return not self.ledger.codes.any()

    @property
    def iterations(self) -> int:
        """The most that any frame or tile took."""
        return int(self.ledger.iterations.max())

    @cached_property
    def noise(self) -> Any:
        """As used. Where frames differ: one law with a value for each, or an array of laws."""
        given = self.request.noise
        if not getattr(given, "unknown", True):
            return given
        return merged_laws(self.ledger.noise, self.request)

    @cached_property
    def prior(self) -> Any:
        """As used. Where frames differ, an array of priors, which `deconvolve` also takes."""
        given, sharpness = self.request.prior, self.request.sharpness
        if not getattr(given, "unknown", True):
            return given.with_scale(given.scale * 2.0**sharpness)
        return common(self.ledger.prior)

    @cached_property
    def std(self) -> Array:
        return self._gather(partial(layers, ("std",)), 1)[0]

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        check_level(level)
        low, high = self._gather(partial(_interval, level), 2)
        return low, high

    def sample(self, n: int = 1, rng: Any = None) -> Array:
        """Each frame and each tile draws from a stream of its own."""
        check_draws(n)
        rng = self._rng if rng is None else np.random.default_rng(rng)
        seeds = rng.integers(2**62, size=len(self.pieces)).tolist()
        return self._gather(partial(_draws, n), n, seeds)

    def sum(self, region: Any = None) -> Sum:
        """Correlations are counted across the edges of tiles too."""
        weights = region_weights(region, self.request.data.shape)
        ordered = weights.transpose(self._order)
        pieces = [piece for piece in self.pieces if ordered[piece.where].any()]
        own = [ordered[piece.where] for piece in pieces]
        around = [piece.window and piece.window(weights) for piece in pieces]
        value, variance = np.sum([(0, 0), *self._ask(pieces, _share, own, around)], axis=0)
        if self._weighs_failure(weights):
            return Sum(np.nan, np.nan)
        return Sum(float(value), float(np.maximum(variance, 0)) ** 0.5)

    @property
    def data(self) -> Array:
        return self._fit[0]

    @property
    def fitted(self) -> Array:
        return self._fit[1]

    @property
    def residuals(self) -> Array:
        return self._fit[2]

    @cached_property
    def log_evidence(self) -> float:
        """The sum over the frames that were solved."""
        if any(piece.window for piece in self.pieces):
            raise ValueError("tiles overlap, so their evidences do not add; compare on a crop")
        return float(np.sum(self._ask(self.pieces, partial(_attribute, "log_evidence"))))

    @property
    def uncertainty(self) -> dict[str, Any]:
        """How `std` is computed, for the first frame or tile."""
        return self._ask(self.pieces[:1], partial(_attribute, "uncertainty"))[0]

    def record(self) -> dict[str, Any]:
        """The settings of the first frame, the count of each status, and some frames' records."""
        return self.combined([self.ledger.record()], self._details)

    def summary(self) -> str:
        return summarise_parts(self.record())

    def __repr__(self) -> str:
        return f"<Result of shape {self.request.data.shape} in {len(self.pieces)} pieces>"

    def blank(self, *leading: int) -> tuple[Array, Array]:
        """A new array of the result's shape, and the view of it that pieces index."""
        array = np.empty((*leading, *self.request.data.shape), self.request.dtype)
        return array, np.moveaxis(array, np.add(self._order, len(leading)), range(len(self._order)))

    def vetted(self) -> "Assembled":
        """Itself, after warning of frames that failed. If they all did, that is an error."""
        if errors := self.errors:
            index, error = next(iter(errors.items()))
            if len(errors) == self.ledger.codes.size and not self.pieces:
                raise ValueError(error)
            warn(
                f"{len(errors)} of {self.ledger.codes.size} frames could not be solved and are "
                f"NaN; at {', '.join(map(str, index)) or 'a tile'}: {error}",
                ConvergenceWarning,
            )
        return self

    def combined(self, ledgers: list[dict[str, Any]], details: list[Any]) -> dict[str, Any]:
        """A record of the whole, from those of its ledgers and of its first frames or tiles."""
        statuses, errors = (
            dict(sum((Counter(one[key]) for one in ledgers), Counter()))
            for key in ("statuses", "errors")
        )
        tiles = len(self.pieces) if any(piece.window for piece in self.pieces) else 0
        shared = {k: v for one in details[:1] for k, v in one.items() if k not in ("data", "fit")}
        return shared | {
            "batch": self.request.layout()
            | {"tiles": tiles, "statuses": statuses, "errors": errors, "first": details},
            "solve": {
                "converged": set(statuses) == {STATUSES[0]},
                "iterations": max(one["iterations"] for one in ledgers),
            },
        }

    @cached_property
    def _details(self) -> list[dict[str, Any]]:
        records: list[dict[str, Any]] = []
        for piece in self.pieces:
            records += self._ask([piece], frame_records)[0]
            if len(records) >= DETAILED or (records and piece.window):
                break
        return records[:DETAILED]

    @cached_property
    def _fit(self) -> Array:
        return self._gather(partial(layers, ("data", "fitted", "residuals")), 3)

    def _weighs_failure(self, weights: Array) -> bool:
        failed = self.ledger.codes == FAILED
        return bool(failed.any() and np.isnan(self.estimate[weights != 0]).any())

    def _ask(self, pieces: Sequence[Piece], question: Any, *columns: Any) -> list[Any]:
        """Each piece's answer to ``question(result, inside, *its entry in each column)``."""
        rows = list(zip(pieces, *columns, strict=True))
        return each(lambda row: row[0].ask(question, *row[1:]), rows, self._threads)

    def _gather(self, question: Any, count: int, *columns: Any) -> Array:
        """The same, for answers that are lists of `count` arrays, which are put in their places."""
        whole, view = self.blank(count)
        whole[...] = np.nan

        def place(row: tuple[Any, ...]) -> None:
            for index, array in enumerate(row[0].ask(question, *row[1:])):
                view[..., index][row[0].where] = array

        rows = list(zip(self.pieces, *columns, strict=True))
        each(place, rows, self._threads, self.request.progress)
        return whole


def layers(names: tuple[str, ...], result: Any, inside: Any) -> list[Array]:
    return [getattr(result, name)[inside] for name in names]


def frame_records(result: Any, inside: Any) -> list[dict[str, Any]]:
    record = result.record()
    return record["batch"]["first"] if "batch" in record else [record]


def _attribute(name: str, result: Any, inside: Any) -> Any:
    return getattr(result, name)


def _interval(level: float, result: Any, inside: Any) -> list[Array]:
    return [end[inside] for end in result.interval(level)]


def _draws(n: int, result: Any, inside: Any, seed: int) -> list[Array]:
    return [draw[inside] for draw in result.sample(n, seed)]


def _share(result: Any, inside: Any, own: Array, around: Array) -> tuple[float, float]:
    """A piece's part of a weighted sum, and the covariance of that part with the whole."""
    weights = np.zeros(result.estimate.shape)
    weights[inside] = own
    if around is None:
        value, deviation = result.sum(weights)
        return value, deviation**2
    plus, minus = result.sum(around + weights), result.sum(around - weights)
    return (plus.value - minus.value) / 2, (plus.std**2 - minus.std**2) / 4
