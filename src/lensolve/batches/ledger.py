"""What became of each frame."""

from collections import Counter
from typing import Any

import numpy as np

from .._typing import Array, Shape
from ..deconvolution.request import Request, with_parameters

STATUSES = np.array(["converged", "not converged", "failed"])
FAILED = 2


class Ledger:
    """Arrays with an entry for each frame. A frame in tiles fares as the worst of them."""

    def __init__(self, shape: Shape) -> None:
        self.codes, self.iterations = np.zeros(shape, np.int8), np.zeros(shape, int)
        self.noise, self.prior, self.errors = (np.full(shape, None) for _ in range(3))

    @classmethod
    def of(cls, result: Any) -> "Ledger":
        if hasattr(result, "ledger"):
            return result.ledger
        ledger = cls(())
        ledger.codes[...], ledger.iterations[...] = not result.converged, result.iterations
        ledger.noise[...], ledger.prior[...] = result.noise, result.prior
        return ledger

    def enter(self, where: Any, other: "Ledger") -> None:
        self.codes[where] = np.maximum(self.codes[where], other.codes)
        self.iterations[where] = np.maximum(self.iterations[where], other.iterations)
        for name in ("noise", "prior", "errors"):
            if (values := getattr(other, name)[()]) is not None:
                getattr(self, name)[where] = values

    def fail(self, where: Any, error: Exception) -> None:
        self.codes[where], self.errors[where] = FAILED, str(error)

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


def common(parts: Array) -> Any:
    """The one law or prior that all frames have, or else the array of them."""
    distinct = _distinct(parts)
    return distinct[0] if len(distinct) == 1 else parts


def merged_laws(laws: Array, request: Request) -> Any:
    """One law whose parameters have a value for each frame, if the laws differ only in those."""
    first, *others = distinct = _distinct(laws) or [None]
    if not others or any(type(law) is not type(first) for law in others):
        return common(laws)
    if any(np.ndim(getattr(law, name)) for law in distinct for name in first.estimable):
        return laws
    parameters = {}
    for name in first.estimable:
        values = np.reshape([getattr(law or first, name) for law in laws.flat], laws.shape)
        if values.min() < values.max():
            parameters[name] = np.expand_dims(values, request.axes)
    return with_parameters(first, parameters)


def _distinct(parts: Array) -> list[Any]:
    return list({id(part): part for part in parts.flat if part is not None}.values())
