"""Which frames of a batch are solved under the same parameters."""

from collections import defaultdict

import numpy as np

from .._typing import Array
from .frames import Frames
from .pooling import like_frames, pooled
from .strung import may_be_strung

MANY, SMALL = 64, 128**2  # frames, and samples in each, at which pooling is the default
FEWEST = 4  # frames worth a shared set-up


def groups(frames: Frames) -> list[tuple[Frames, Array]]:
    """Sets of frames by number, each under whatever parameters its frames share."""
    request, everything = frames.request, np.arange(frames.count)
    if own := {name: parts for name, parts in request.for_frames(...).items() if name != "psf"}:
        return _given_groups(frames, own)
    if request.pool:
        if frames.optics is None:
            raise ValueError("frames with a PSF each cannot pool their spectra; leave pool out")
        return [(_pooling(frames, everything, "pooled over the frames"), everything)]
    if is_crowd(frames) and (_unknown(frames) or may_be_strung(frames)):
        return [
            (_pooling(frames, like, "pooled over like frames"), like)
            for like in like_frames(frames)
        ]
    return [(frames, everything)]


def _given_groups(frames: Frames, own: dict[str, Array]) -> list[tuple[Frames, Array]]:
    """Frames that were given the very same law and prior go together, unless that has maps."""
    groups = defaultdict(list)
    for number, parts in enumerate(zip(*(parts.flat for parts in own.values()), strict=True)):
        groups[tuple(map(id, parts))].append(number)
    found = []
    for numbers in groups.values():
        group = frames.changed(**{name: parts.flat[numbers[0]] for name, parts in own.items()})
        has_maps = group.request.arrays().keys() != frames.request.arrays().keys()
        found.append((frames if has_maps else group, np.array(numbers)))
    return found


def is_crowd(frames: Frames) -> bool:
    shared = frames.optics is not None and frames.request.pool is not False
    return shared and frames.count >= MANY and frames.size <= SMALL


def _unknown(frames: Frames) -> bool:
    parts = frames.request.noise, frames.request.prior
    return any(part is None or part.unknown for part in parts)


def _pooling(frames: Frames, numbers: Array, how: str) -> Frames:
    if len(numbers) < (2 if frames.request.pool else FEWEST) or not _unknown(frames):
        return frames
    try:
        return frames.changed(**pooled(frames, numbers, frames.request.noise, how)[0])
    except ValueError:
        return frames  # each frame will say what is wrong with it
