"""The result of a joint fit: the scene on the first observation's frame, and each one's fit."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..._errors import DataError
from ..._typing import Array
from ...deconvolution.joint import JointPlan, SolvedViews
from ...posterior.mcmc.chains import Chains
from ...posterior.solved import Solved
from ..assembled import Assembled
from ..frames import Frames
from ..memory import fits_whole
from ..parts import Failed, Part
from ..psfs import used_psf
from ..threads import each
from ..tiles.tiled import solve_in_tiles
from .survey import Survey
from .tiles import JointTiles, joint_tiling, pieces

#: The layers that have a value for each datum.
_OBSERVED = "data", "fitted", "residuals", "rejected"


def solve_survey(survey: Survey) -> Solved:
    return JointBatch(survey) if survey.requests[0].batch_axes else JointFrame(survey.frame(0))


class JointFrame(Solved):
    """One frame. The scene that was solved runs on past it, to hold the other observations."""

    def __init__(self, survey: Survey) -> None:
        self.survey, (request, self._box) = survey, survey.scene()
        self.scene: SolvedViews | JointTiles = (
            JointPlan(request).solve()
            if fits_whole(request)
            else solve_in_tiles(joint_tiling(request), JointTiles)
        )
        self.shape, self.dtype, self.prior = survey.shape, request.dtype, self.scene.prior
        laws = self.scene.laws if isinstance(self.scene, SolvedViews) else {
            one.number: one.request.noise for one in self.scene.request.observations
        }  # fmt: skip
        self.laws = [laws.get(number) for number in range(len(survey.requests))]
        self.noise, self.outcomes = _as_given(survey, self.laws), self.scene.outcomes

    @cached_property
    def psf(self) -> Any:
        return _as_given(self.survey, [used_psf(one) for one in self.survey.requests])

    def layer(self, name: str) -> Any:
        if name in _OBSERVED:
            return _as_given(self.survey, self.observed[name])
        return self._cropped(self.scene.layer(name))

    @cached_property
    def observed(self) -> dict[str, list[Array]]:
        """NaN where an observation lies too far past the frame to be used."""
        found = _empty_layers(self.survey, self.dtype)
        if isinstance(self.scene, JointTiles):
            parts = self.scene.pieces(_OBSERVED)
        else:
            parts = pieces(self.scene, None, _OBSERVED)
        for placed, arrays in parts:
            for name, values in zip(_OBSERVED, arrays, strict=True):
                found[name][placed.number][placed.window] = values
        return found

    def interval(self, level: float) -> tuple[Array, Array]:
        low, high = map(self._cropped, self.scene.interval(level))
        return low, high

    def sample(self, n: int, rng: Any) -> Array:
        return self._cropped(self.scene.sample(n, rng))

    def mcmc(self, *arguments: Any) -> Chains:
        found, crop = self.scene.mcmc(*arguments), self._cropped
        return replace(
            found, mean=crop(found.mean), std=crop(found.std), draws=crop(found.draws),
            ess=found.ess | {"scene": crop(found.ess["scene"])},
            rhat=found.rhat | {"scene": crop(found.rhat["scene"])},
        )  # fmt: skip

    def sum(self, weights: Array) -> tuple[float, float]:
        return self.scene.sum(self._padded(weights, 0))

    def sums(self, index: Array, count: int) -> tuple[Array, Array]:
        return self.scene.sums(self._padded(index, -1), count)

    def sources(self) -> list[tuple[Array, Array]]:
        found = []
        for table, frames in self.scene.sources():
            table["position"] -= [side.start for side in self._box]
            held = ((table["position"] >= -0.5) & (table["position"] + 0.5 < self.shape)).all(
                axis=1
            )
            found.append((table[held], frames[held]))
        return found

    def log_evidence(self) -> float:
        return self.scene.log_evidence()

    def uncertainty(self) -> dict[str, Any]:
        return self.scene.uncertainty()

    def record(self) -> dict[str, Any]:
        record = self.survey.annotated(self.scene.record())
        if "batch" in record:
            first = list(map(self.survey.annotated, record["batch"]["first"]))
            record["batch"] |= {"first": first, "shape": list(self.shape)}
        if "fit" in record:
            record["fit"] = record["fit"] | {"flux": self._flux()}
        return record

    def release(self) -> None:
        self.scene.release()
        vars(self).pop("observed", None)

    def __str__(self) -> str:
        return str(self.scene)

    def _flux(self) -> dict[str, float]:
        """As the first observation has it."""
        first, law = self.survey.requests[0], self.laws[0]
        data, fitted = (self.observed[name][0] for name in ("data", "fitted"))
        used = np.isfinite(data) & (np.asarray(first.exposure) > 0)
        with np.errstate(all="ignore"):
            flux = {
                name: float(
                    np.sum(
                        (values - first.background - getattr(law, "offset", 0)) / first.exposure,
                        where=used,
                        dtype=float,
                    )
                )
                for name, values in (("data", data), ("fitted", fitted))
            }
        return flux | {"estimate": float(self.layer("estimate").sum(dtype=float))}

    def _cropped(self, values: Array) -> Array:
        return np.ascontiguousarray(values[..., *self._box])

    def _padded(self, values: Array, fill: int) -> Array:
        whole = np.full(self.scene.shape, fill, values.dtype)
        whole[self._box] = values
        return whole


class JointBatch(Assembled):
    """Independent frames, such as colours, of which every observation has one each."""

    together = ()

    def __init__(self, survey: Survey) -> None:
        first, self.survey = survey.requests[0], survey
        self._frames = frames = Frames(first)
        dtype = np.result_type(*(one.dtype for one in survey.requests))
        data = np.broadcast_to(dtype.type(0), survey.shape)
        super().__init__(replace(first, data=data), frames.order)
        self.parts = [
            Part(frames.where(number), number, partial(self._solve, number), keep=True)
            for number in range(frames.count)
        ]
        self.allocate()
        each(lambda part: self.insert(part, part.solve()), self.parts, 1, first.progress)

    @cached_property
    def noise(self) -> Any:
        """For each observation, an array of laws."""
        laws = np.full((len(self.survey.requests), *self._frames.shape), None)
        for part in self.parts:
            laws[:, *part.where] = getattr(part.kept, "laws", None)
        return _as_given(self.survey, list(laws))

    @cached_property
    def psf(self) -> Any:
        return _as_given(self.survey, [used_psf(one) for one in self.survey.requests])

    def layer(self, name: str) -> Any:
        if name in _OBSERVED:
            return _as_given(self.survey, self._observed[name])
        return super().layer(name)

    @cached_property
    def _observed(self) -> dict[str, list[Array]]:
        found = _empty_layers(self.survey, self.request.dtype)
        for part in self.parts:
            for name, arrays in getattr(part.kept, "observed", {}).items():
                for whole, values in zip(found[name], arrays, strict=True):
                    whole.transpose(self.order)[part.where] = values
        return found

    def _solve(self, number: int) -> Solved:
        try:
            solved = JointFrame(self.survey.frame(number))
        except DataError as error:
            return Failed(self.request, error)
        solved.release()
        return solved


def _empty_layers(survey: Survey, dtype: Any) -> dict[str, list[Array]]:
    shapes = [one.data.shape for one in survey.requests]
    return {name: [np.full(shape, np.nan, dtype) for shape in shapes] for name in _OBSERVED}


def _as_given(survey: Survey, values: list[Any]) -> Any:
    return values if survey.is_list else values[0]
