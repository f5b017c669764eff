"""What `deconvolve` would assume, without the solve."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._errors import DataError
from ..deconvolution.defaults import describe_frame
from ..deconvolution.joint import JointPlan
from ..deconvolution.request import Request
from ..posterior.summary import DETAILED, summarise
from .frames import Frames
from .joint.survey import Survey
from .joint.tiles import sample_scenes
from .memory import fits_whole
from .pooling import groups
from .tiles.parameters import sample_patches


class Inspection:
    def __init__(self, request: Request | Survey) -> None:
        if isinstance(request, Survey):
            request = request.frame(0)
            scene = request.scene()[0]
            scene = scene if fits_whole(scene) else sample_scenes(scene)[0]
            self._record = request.annotated(JointPlan(scene).describe())
            return
        frames, refusals = Frames(request), Counter[str]()
        found: list[dict[str, Any]] = []
        for number, frame in enumerate(_as_solved(frames)):
            try:
                index = list(map(int, frames.where(number)))
                found.append(describe_frame(frame) | {"frame": index})
            except DataError as refusal:
                refusals[str(refusal)] += 1
            if len(found) == DETAILED:
                break
        if not found:
            raise DataError(next(iter(refusals)))
        self._record = {key: value for key, value in found[0].items() if key != "frame"}
        if request.batch_axes:
            self._record["batch"] = request.layout() | {"errors": dict(refusals), "first": found}

    def record(self) -> dict[str, Any]:
        """That of the first frame. For a batch, "batch" holds those of the first few."""
        return dict(self._record)

    def summary(self) -> str:
        return summarise(self._record)


def _as_solved(frames: Frames) -> Iterator[Request]:
    """Each frame under any parameters that it shares with others; if it is huge, a patch of it."""
    if frames.request.lazy or not fits_whole(frames.request):
        for number in range(frames.count):
            patches = sample_patches(frames.frame(number))
            yield patches.frame(patches.count // 2)
        return
    group_of = np.full(frames.count, None)
    for group, numbers in groups(frames) if frames.shape else [(frames, 0)]:
        group_of[numbers] = group
    yield from (group.frame(number) for number, group in enumerate(group_of))
