"""The result of a batch or of tiles, put together from those of its parts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from threading import Lock
from typing import Any

import numpy as np

from .._typing import Array
from ..deconvolution.request import Request, with_parameters
from ..posterior.solved import STATUSES, Outcomes, Solved, renumbered
from ..posterior.summary import DETAILED
from .parts import Part
from .psfs import used_psf
from .sums import region_shares, weighted_share
from .threads import each

_MERGING = Lock()


class Assembled(Solved):
    parts: Sequence[Part]
    #: These cost little beside a solve, so they are gathered in one pass over the parts.
    together: tuple[str, ...] = ("data", "fitted", "residuals", "extended", "rejected")

    def __init__(self, request: Request, order: Any = None, threads: int = 1) -> None:
        """The parts index arrays whose axes are in this `order`, by default the data's."""
        self.request, self.shape, self.axes = request, request.data.shape, request.axes
        self.order, self.threads = order or tuple(range(len(self.shape))), threads
        self._rng = np.random.default_rng(request.generator().integers(2**62, size=2))
        self._layers: dict[str, Array] = {}

    def allocate(self) -> None:
        """Make room for `insert`."""
        self._layers["estimate"] = np.empty(self.shape, self.request.dtype)
        self.outcomes = Outcomes(self.request.batch_shape)

    def insert(self, part: Part, solved: Solved) -> None:
        """Take a part's estimate and outcomes. Threads may do so at once."""
        estimate = self._layers["estimate"].transpose(self.order)
        estimate[part.where] = solved.layer("estimate")[part.inside]
        part.kept = solved if part.keep else None
        with _MERGING:
            self.outcomes.merge(part.frames, solved.outcomes)

    @cached_property
    def noise(self) -> Any:
        if not getattr(given := self.request.noise, "unknown", True):
            return given
        return _merged_laws(self.outcomes.noise, self.request)

    @cached_property
    def prior(self) -> Any:
        if not getattr(given := self.request.prior, "unknown", True):
            return given.with_scale(given.scale * 2.0**self.request.sharpness)
        distinct = _distinct(self.outcomes.prior)
        return distinct[0] if len(distinct) == 1 else self.outcomes.prior

    @cached_property
    def psf(self) -> Array:
        return used_psf(self.request)

    def layer(self, name: str) -> Array:
        if name not in (found := self._layers):
            names = self.together if name in self.together else (name,)
            arrays = self._gather(partial(layers, names=names), len(names))
            found.update(zip(names, arrays, strict=True))
        return found[name]

    def release(self) -> None:
        self._layers = {k: v for k, v in self._layers.items() if k == "estimate"}

    def interval(self, level: float) -> tuple[Array, Array]:
        low, high = self._gather(partial(_interval, level=level), 2)
        return low, high

    def sample(self, n: int, rng: Any) -> Array:
        rng = self._rng if rng is None else np.random.default_rng(rng)
        seeds = rng.integers(2**62, size=len(self.parts)).tolist()
        return self._gather(partial(_draws, n=n), n, seeds)

    def sum(self, weights: Array) -> tuple[float, float]:
        weights = weights.transpose(self.order)
        parts = [part for part in self.parts if weights[part.where].any()]
        shares = self._ask(parts, weighted_share, [part.window(weights, 0) for part in parts])
        return tuple(np.sum([(0, 0), *shares], axis=0))

    def sums(self, index: Array, count: int) -> tuple[Array, Array]:
        index, found = index.transpose(self.order), np.zeros((2, count))
        parts = [part for part in self.parts if index[part.where].max() >= 0]
        regions, windows = zip(*(renumbered(part.window(index, -1)) for part in parts), strict=True)
        homes = self._homes(parts, index, count)
        whole = [homes[own] == number for number, own in enumerate(regions)]
        shares = self._ask(parts, region_shares, windows, whole, [homes[r] < 0 for r in regions])
        for own, share in zip(regions, shares, strict=True):
            found[:, own] += share
        return found[0], found[1]

    def sources(self) -> list[tuple[Array, Array]]:
        found = zip(self.parts, self._ask(self.parts, partial(call, name="sources")), strict=True)
        return [part.locate(*table) for part, tables in found for table in tables]

    def log_evidence(self) -> float:
        return float(np.sum(self._ask(self.parts, partial(call, name="log_evidence"))))

    def uncertainty(self) -> dict[str, Any]:
        return next(self._in_turn("uncertainty"), {})

    def record(self) -> dict[str, Any]:
        first = self._first_records
        return self._combined([self.outcomes.record()], first)

    def first_records(self) -> list[dict[str, Any]]:
        records: list[dict[str, Any]] = []
        for more in self._in_turn("first_records"):
            if len(records := records + more) >= DETAILED:
                break
        return records[:DETAILED]

    def __str__(self) -> str:
        return f"in {len(self.parts)} parts"

    @cached_property
    def _first_records(self) -> list[dict[str, Any]]:
        return self.first_records()

    def _combined(self, outcomes: list[dict[str, Any]], first: list[Any]) -> dict[str, Any]:
        """A record of the whole, from those of its parts' outcomes and of its first frames."""
        statuses, errors = (
            dict(sum((Counter(one[key]) for one in outcomes), Counter()))
            for key in ("statuses", "errors")
        )
        own = "data", "fit", "sources"
        shared = {k: v for one in first[:1] for k, v in one.items() if k not in own}
        return shared | {
            "batch": self.request.layout()
            | {"tiles": 0, "statuses": statuses, "errors": errors, "first": first},
            "solve": {
                "converged": set(statuses) == {STATUSES[0]},
                "iterations": max(one["iterations"] for one in outcomes),
            },
        }

    def _homes(self, parts: Sequence[Any], index: Array, count: int) -> Array:
        """For each region, the part that gives all its variance, or -1 if each gives a share."""
        return np.full(count, -1)

    def _in_turn(self, name: str) -> Iterator[Any]:
        """What this method gives for each part that was solved, computed only when needed."""
        return filter(None, (self._ask([p], partial(call, name=name))[0] for p in self.parts))

    def _ask(self, parts: Sequence[Part], question: Any, *columns: Any) -> list[Any]:
        """Each part's answer to ``question(solved, inside, *its entry in each column)``."""
        rows = list(zip(parts, *columns, strict=True))
        return each(lambda row: row[0].ask(question, *row[1:]), rows, self.threads)

    def _gather(self, question: Any, count: int, *columns: Any) -> Array:
        """The same, for answers that are lists of `count` arrays, which are put in their places."""
        whole = np.empty((count, *self.shape), self.request.dtype)

        def place(row: tuple[Any, ...]) -> None:
            for target, array in zip(whole, row[0].ask(question, *row[1:]), strict=True):
                target.transpose(self.order)[row[0].where] = array

        each(
            place, list(zip(self.parts, *columns, strict=True)), self.threads, self.request.progress
        )
        return whole


def layers(solved: Solved, inside: Any, names: tuple[str, ...]) -> list[Array]:
    return [solved.layer(name)[inside] for name in names]


def call(solved: Solved, inside: Any, name: str) -> Any:
    return getattr(solved, name)()


def _interval(solved: Solved, inside: Any, level: float) -> list[Array]:
    return [end[inside] for end in solved.interval(level)]


def _draws(solved: Solved, inside: Any, seed: int, n: int) -> list[Array]:
    return [draw[inside] for draw in solved.sample(n, seed)]


def _merged_laws(laws: Array, request: Request) -> Any:
    """One law whose parameters have a value for each frame, if the laws differ only in those."""
    first, *others = distinct = _distinct(laws) or [None]
    if not others:
        return first
    if any(type(law) is not type(first) for law in others):
        return laws
    if any(np.ndim(getattr(law, name)) for law in distinct for name in first.estimable):
        return laws
    parameters = {}
    for name in first.estimable:
        values = np.reshape([getattr(law or first, name) for law in laws.flat], laws.shape)
        if values.min() < values.max():
            parameters[name] = np.expand_dims(values, request.axes)
    return with_parameters(first, parameters)


def _distinct(objects: Array) -> list[Any]:
    return list({id(one): one for one in objects.flat if one is not None}.values())
