"""Independent observations, each under a law of its own, with their readings end to end."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from .._typing import Array, Shape
from .law import NoiseLaw
from .likelihood import Likelihood
from .poisson_gaussian import QuasiPoisson


@dataclass(frozen=True, eq=False)
class JointLaw(NoiseLaw):
    """`laws` with nothing unknown, for data of these `shapes`. Some may have been `inferred`."""

    laws: tuple[NoiseLaw, ...]
    shapes: tuple[Shape, ...]
    inferred: tuple[bool, ...]

    def __post_init__(self) -> None:
        laws = self.laws
        vars(self).update(
            quadratic=all(law.quadratic for law in laws),
            log_concave=all(law.log_concave for law in laws),
            colour=next((law.colour for law in laws if law.colour), None),
            offset=self.joined([law.offset for law in laws]),
            growth=self.joined([law.growth for law in laws]),
        )

    @property
    def members(self) -> tuple[NoiseLaw, ...]:
        return self.laws

    def split(self, values: Array) -> list[Array]:
        """Views of each observation's part. A number stands for all of its samples."""
        if not np.ndim(values):
            return [values] * len(self.laws)
        return [values[a:b].reshape(s) for (a, b), s in zip(self._ends, self.shapes, strict=True)]

    def joined(self, parts: list[Array]) -> Array:
        return joined(parts, self.shapes)

    def lowered(self) -> tuple[JointLaw, Array]:
        """As `QuasiPoisson.lowered`, for the laws of that kind."""
        pairs = [
            law.lowered() if isinstance(law, QuasiPoisson) else (law, 0.0) for law in self.laws
        ]
        return replace(self, laws=tuple(law for law, _ in pairs)), self.joined(
            [p for _, p in pairs]
        )

    def observe(
        self, data: Array, valid: Array = None, saturation: Array = None, unit: float = 1.0,
        dtype: Any = np.float64, workers: int | None = None,
    ) -> Likelihood:  # fmt: skip
        parts = zip(self.laws, *map(self.split, (data, valid, saturation)), strict=True)
        return JointLikelihood(
            self, [law.observe(*own, unit, dtype, workers) for law, *own in parts]
        )

    def log_density(self, data: Array, mean: Array) -> Array:
        parts = zip(self.laws, self.split(data), self.split(mean), strict=True)
        return self.joined([law.log_density(*own) for law, *own in parts])

    def simulate(self, mean: Array, rng: Any = None) -> Array:
        rng, parts = np.random.default_rng(rng), zip(self.laws, self.split(mean), strict=True)
        return self.joined([law.simulate(own, rng) for law, own in parts])

    def despiked(self, signal: Array, unit: float) -> Array:
        parts = zip(self.laws, self.split(signal), strict=True)
        return self.joined([law.despiked(own, unit) for law, own in parts])

    def photon(self) -> Array:
        photons = [law.photon() for law in self.laws]
        return None if any(p is None for p in photons) else np.mean([np.mean(p) for p in photons])

    def maps(self) -> dict[str, Array]:
        return {}

    def describe(self) -> dict[str, Any]:
        return {"laws": [law.describe() for law in self.laws]}

    @cached_property
    def _ends(self) -> list[tuple[int, int]]:
        return list(pairwise(accumulate(map(prod, self.shapes), initial=0)))


def joined(parts: list[Array], shapes: tuple[Shape, ...]) -> Array:
    """Values for data of these `shapes`, end to end. If they are all one number, that number."""
    if not any(map(np.ndim, parts)) and len(set(map(float, parts))) == 1:
        return float(parts[0])
    return np.concatenate(
        [np.broadcast_to(*pair).ravel() for pair in zip(parts, shapes, strict=True)]
    )


class JointLikelihood(Likelihood):
    """The product of some `parts`."""

    law: JointLaw

    def __init__(self, law: JointLaw, parts: list[Likelihood]) -> None:
        self.law, self.parts, self._tempering = law, parts, None
        self.device, self.unit, self.dtype = parts[0].device, parts[0].unit, parts[0].dtype
        self.valid = law.joined([part.valid for part in parts])
        self.quadratic = all(part.quadratic for part in parts)
        self.positive = any(part.positive for part in parts)

    @property
    def tempering(self) -> Array:
        return self._tempering

    @tempering.setter
    def tempering(self, values: Array) -> None:
        self._tempering = values
        for part, own in self._with(values):
            part.tempering = own

    def signal(self) -> Array:
        return self.law.joined([part.signal() for part in self.parts])

    def trust(self, signal: Array) -> Array:
        """In one unit, so that a noisy observation has less than a clean one."""
        trusts = [part.trust(own) for part, own in self._with(signal)]
        for trust, (part, own) in zip(trusts, self._with(signal), strict=True):
            if not part.law.quadratic:
                weights = part.weights(np.full_like(own, own.mean(where=part.valid)))
                trust *= float(weights.mean(where=part.valid)) ** 0.5
        return self.law.joined(trusts)

    def misfit(self, mean: Array, gradient: Array) -> float:
        return sum(part.misfit(*own) for part, *own in self._with(mean, gradient))

    def exact_misfit(self, mean: Array) -> float:
        return sum(part.exact_misfit(own) for part, own in self._with(mean))

    def log_likelihood(self, mean: Array) -> float:
        return sum(part.log_likelihood(own) for part, own in self._with(mean))

    def weights(self, mean: Array) -> Array:
        return self.law.joined([part.weights(own) for part, own in self._with(mean)])

    def expected(self, mean: Array) -> Array:
        return self.law.joined([part.expected(own) for part, own in self._with(mean)])

    def residuals(self, mean: Array) -> Array:
        return self.law.joined([part.residuals(own) for part, own in self._with(mean)])

    def _with(self, *arrays: Array) -> Any:
        return zip(self.parts, *map(self.law.split, arrays), strict=True)
