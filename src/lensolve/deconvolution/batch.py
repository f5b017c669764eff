"""Independent frames: how they are grouped, and which solver takes each."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._kernels import Cpu
from .._typing import Array
from ..inference.solving import check_options
from ..operators.convolution import OPEN_MARGIN
from ..priors import Hierarchical
from .assembled import Assembled, Piece
from .frame import solve_frame
from .frames import Frames
from .ledger import Ledger
from .memory import budget, workspace
from .pooling import like_frames, pooled
from .screening import chunks, screened
from .smooth import SmoothSolver
from .threads import each

MANY, SMALL = 64, 128**2  # frames, and samples in each, at which pooling is the default
_FEWEST = 4  # frames worth a shared set-up
_THREADED = 2**15  # samples in a frame, below which its solve is mostly in the interpreter
_STRUNG = 2**15  # samples of records that are laid end to end


def solve_batch(frames: Frames) -> Assembled:
    check_options(frames.request.sharpness, frames.request.rtol)
    batch = _Batch(frames)
    left = [job for group in _groups(batch.frames) for job in batch.solve_together(*group)]
    threads = batch.threads if frames.size >= _THREADED else 1
    each(batch.solve_alone, left, threads, frames.request.progress)
    return batch.finished(threads if left else batch.threads)


def _groups(frames: Frames) -> list[tuple[Frames, Array]]:
    """Sets of frames by number, each under whatever parameters its frames share."""
    request, everything = frames.request, np.arange(frames.count)
    if own := {name: parts for name, parts in request.for_frames(...).items() if name != "psf"}:
        return _given_groups(frames, own)
    if request.pool:
        if frames.optics is None:
            raise ValueError("frames with a PSF each cannot pool their spectra; leave pool out")
        return [(_pooling(frames, everything, "pooled over the frames"), everything)]
    if _is_crowd(frames) and (_unknown(frames) or _may_be_strung(frames)):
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


def _is_crowd(frames: Frames) -> bool:
    shared = frames.optics is not None and frames.request.pool is not False
    return shared and frames.count >= MANY and frames.size <= SMALL


def _unknown(frames: Frames) -> bool:
    parts = frames.request.noise, frames.request.prior
    return any(part is None or part.unknown for part in parts)


def _may_be_strung(frames: Frames) -> bool:
    """Whether the frames are records, and nothing about their problem knows of their length."""
    request = frames.request
    free = request.bounds is None or not any(
        map(np.ndim, np.array(request.bounds, object, ndmin=1))
    )
    local = isinstance(request.prior, Hierarchical) and not np.ndim(request.prior.scale)
    law = request.noise
    independent = not isinstance(law, np.ndarray) and getattr(law, "covariance", None) is None
    return len(request.axes) == 1 and request.boundary == "open" and free and local and independent


def _pooling(frames: Frames, numbers: Array, how: str) -> Frames:
    if len(numbers) < (2 if frames.request.pool else _FEWEST) or not _unknown(frames):
        return frames
    try:
        return frames.changed(**pooled(frames, numbers, frames.request.noise, how)[0])
    except ValueError:
        return frames  # each frame will say what is wrong with it


class _Batch:
    """A result while it is being filled."""

    def __init__(self, frames: Frames) -> None:
        request = frames.request
        room = budget(request) // workspace(request, request.frame_shape)
        self.threads = int(max(min(Cpu(request.workers).workers, room), 1))
        if frames.count >= self.threads > 1:
            frames = Frames(replace(request, workers=1))
        else:
            self.threads = 1
        self.frames, self.ledger = frames, Ledger(frames.shape)
        self.result = Assembled(request, frames.order)
        self.estimate, self.view = self.result.blank()
        self.pieces: dict[int, Piece] = {}
        # A result without its workspace takes about a quarter as much as with it.
        held = frames.count * (workspace(request, request.frame_shape) / 4 + 30_000)
        self.keeps = held < budget(request) / 4 and (frames.count < MANY or held < 2**27)

    def solve_together(self, group: Frames, numbers: Array) -> list[tuple[Frames, int]]:
        """Solve what a shared solver can, and return the frames that are left."""
        progress = group.request.progress
        if len(numbers) >= _FEWEST and SmoothSolver.suits(group):
            solver = SmoothSolver(group, len(numbers))
            compiled = solver.narrow or solver.direct or group.size >= _THREADED
            solve, parts = partial(self._solve_smooth, solver), solver.prepare(numbers)
            left = each(solve, parts, self.threads if compiled else 1, progress) or [numbers]
            solver.release()
        elif len(numbers) >= _FEWEST and _is_crowd(group) and _may_be_strung(group):
            parts = chunks(numbers, group.size, _STRUNG)
            left = each(partial(self._solve_strung, group), parts, self.threads, progress)
        else:
            left = [numbers]
        return [(group, number) for number in np.concatenate(left).tolist()]

    def solve_alone(self, job: tuple[Frames, int]) -> None:
        (group, number), where = job, self.frames.where(job[1])
        try:
            result = group.solve(number)
        except ValueError as error:
            if group.request.chosen != self.frames.request.chosen:  # the pooled law may not suit it
                return self.solve_alone((self.frames, number))
            self.view[where] = np.nan
            return self.ledger.fail(where, error)
        kept = result if self.keeps else None
        self.pieces[number] = Piece(where, partial(group.solve, number), kept=kept)
        self.view[where] = result.estimate
        return self.ledger.enter(where, Ledger.of(result))

    def finished(self, threads: int) -> Assembled:
        result = Assembled(self.result.request, self.frames.order, threads)
        result.estimate, result.ledger = self.estimate, self.ledger
        result.pieces = [self.pieces[number] for number in sorted(self.pieces)]
        return result

    def _solve_smooth(self, solver: SmoothSolver, numbers: Array) -> Array:
        x, steps = solver.solve(numbers)
        left = numbers[steps == 0]
        if len(left):
            x, numbers, steps = (array[steps > 0] for array in (x, numbers, steps))
        if len(numbers):
            where, prior = self.frames.where(numbers), solver.request.prior
            self.pieces[numbers[0]] = Piece(where, partial(solver.result, numbers))
            self.view[where], self.ledger.iterations[where] = x[:, *solver.blur.frame], steps
            self.ledger.noise[where] = solver.request.noise
            self.ledger.prior[where] = (
                prior.with_scale(solver.scale) if solver.request.sharpness else prior
            )
        return left

    def _solve_strung(self, group: Frames, numbers: Array) -> Array:
        plain = screened(group.stack(numbers))[2]
        if plain.sum() < _FEWEST:
            return numbers
        chosen, where = numbers[plain], group.where(numbers[plain])
        inside = np.arange(len(chosen))[:, None] * _period(group) + np.arange(group.size)
        try:
            result = _solve_end_to_end(group, chosen)
        except ValueError:
            return numbers
        if not result.converged:
            return numbers
        self.pieces[chosen[0]] = Piece(where, partial(_solve_end_to_end, group, chosen), inside)
        self.view[where] = result.estimate[inside]
        self.ledger.enter(where, Ledger.of(result))
        return numbers[~plain]


def _period(frames: Frames) -> int:
    assert frames.optics is not None
    return frames.size + frames.optics.blur.weights.size - 1 + 2 * OPEN_MARGIN


def _solve_end_to_end(frames: Frames, numbers: Array) -> Any:
    """Records as one long signal, with a masked gap after each.

    Under the open boundary a record's own two ends face each other across just such a gap.
    """
    stack, gap = frames.stack(numbers), _period(frames) - frames.size
    values, valid, _ = screened(stack)
    stack = replace(stack, data=values, mask=~np.broadcast_to(valid, values.shape))
    strung = stack.cut(
        lambda array: np.pad(array, ((0, 0), (0, gap)), "edge").ravel()[:-gap],
        axes=(0,), saturation=np.inf, rng=(frames.entropy, numbers[0]),
    )  # fmt: skip
    strung.mask[np.arange(strung.mask.size) % _period(frames) >= frames.size] = True
    return solve_frame(strung)
