"""A joint fit in tiles of the scene."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._boxes import box_between
from ..._errors import DataError
from ..._typing import Array
from ...deconvolution.joint import JointPlan, SolvedViews
from ...deconvolution.observation import Placed
from ...deconvolution.request import Request, used_samples
from ...posterior.periodogram import patch_windows
from ...posterior.solved import Solved
from ...posterior.solving import calibrate, with_sources
from ..parts import Failed
from ..tiles.parameters import overlap_for, shared_law, within
from ..tiles.tiled import Tile, Tiled
from ..tiles.tiling import Tiling


class JointTile(Tile):
    def solve(self) -> Solved:
        request = cut_scene(
            self.request({"data": self.window(self.tiling.request.data)}), self.bounds
        )
        if any(
            used_samples(one.request.data, one.request.mask).any() for one in request.observations
        ):
            return JointPlan(request).solve()
        return Failed(request, DataError("every sample is masked or NaN"))


class JointTiles(Tiled):
    tile, together = JointTile, ()

    def pieces(self, names: tuple[str, ...]) -> list[tuple[Placed, list[Array]]]:
        """Parts of these layers of the data. A datum goes with the core that it begins in."""
        return [
            piece for some in self._ask(self.parts, partial(pieces, names=names)) for piece in some
        ]


def pieces(solved: Solved, inside: Any, names: tuple[str, ...]) -> list[tuple[Placed, list[Array]]]:
    """Each observation's part of these layers that begins `inside` the scene, or else all."""
    if not isinstance(solved, SolvedViews):
        return []
    found = []
    for parts in zip(*map(solved.pieces, names), strict=True):
        whole = parts[0][0]
        if inside is None:
            found.append((whole, [values for _, values in parts]))
            continue
        box = tuple(slice(s.start, s.stop + k - 1) for s, k in zip(inside, whole.step, strict=True))
        if own := whole.within(box):
            local = [
                slice(a.start - b.start, a.stop - b.start)
                for a, b in zip(own.window, whole.window, strict=True)
            ]
            found.append((own, [values[*local] for _, values in parts]))
    return found


def cut_scene(request: Request, box: tuple[slice, ...]) -> Request:
    """With the observations cut to a box of the scene."""
    parts = (one.within(box) for one in request.observations)
    return replace(request, observations=tuple(filter(None, parts)))


def joint_tiling(request: Request) -> Tiling:
    if request.boundary != "open":
        raise MemoryError(
            'a joint fit this large needs tiles, and so boundary="open"; or allow more memory'
        )
    return Tiling(request, _shared_parameters)


def sample_scenes(request: Request) -> list[Request]:
    """Patches of one size, spread over the scene, with the busiest of the first observation."""
    first = request.observations[0]
    corner, _, step = map(np.array, first.lattice)
    scenes = []
    for window in patch_windows(first.request.data, first.request.psf_shape):
        low, high = corner + step * np.transpose([(side.start, side.stop) for side in window])
        box, sources = box_between(low, high), request.sources
        if request.has_positions:
            sources = sources[within(sources, box, request.frame_shape)] - low
        scenes.append(cut_scene(replace(request, data=request.data[box], sources=sources), box))
    return scenes


def _shared_parameters(request: Request) -> tuple[Request, list[int], Array]:
    """As `tiles.parameters.shared_parameters` gives them."""
    placed = tuple(one.with_request(shared_law(one.request)) for one in request.observations)
    request, wanted, plans = replace(request, observations=placed), request.wanted_prior, []
    for scene in sample_scenes(request):
        try:
            plan = JointPlan(scene)
        except DataError as error:
            refusal = error
            continue
        plan.setting = with_sources(plan.setting, plan.law, wanted)
        plans.append(plan)
    if not plans:
        raise refusal
    most = max(len(plan.members) for plan in plans)
    models = {
        plan: plan.setting.model(plan.law, np.float64)
        for plan in plans
        if len(plan.members) == most
    }
    first = max(models, key=lambda plan: models[plan].grid.unit)
    others = [model for plan, model in models.items() if plan is not first]
    model, _, prior, _ = calibrate(first.setting, first.law, wanted, first.law, others)
    prior, reach = overlap_for(request, model, prior)
    is_free = isinstance(request.bounds, str) and any(
        np.max(p.setting.bounds[0]) < 0 for p in plans
    )
    chosen = {"prior": "estimated on sample patches"} if wanted.unknown else {}
    reach = np.add(reach, placed[0].step).tolist()
    return replace(request, prior=prior, chosen=chosen), reach, np.array(is_free)
