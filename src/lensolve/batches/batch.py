"""Independent frames: which solver takes each, and the result that they fill."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._kernels import Cpu
from .._typing import Array
from ..posterior.solving import check_options
from .assembled import Assembled, Piece
from .frames import Frames
from .grouping import FEWEST, MANY, groups, is_crowd
from .ledger import Ledger
from .memory import budget, workspace
from .screening import chunks, screened
from .smooth import SmoothSolver
from .stacks import stack_result
from .strung import may_be_strung, period, solve_end_to_end
from .threads import each

_THREADED = 2**15  # samples in a frame, below which its solve is mostly in the interpreter
_STRUNG = 2**15  # samples of records that are laid end to end


def solve_batch(frames: Frames) -> Assembled:
    check_options(frames.request.sharpness, frames.request.rtol)
    batch = _Batch(frames)
    left = [job for group in groups(batch.frames) for job in batch.solve_together(*group)]
    threads = batch.threads if frames.size >= _THREADED else 1
    each(batch.solve_alone, left, threads, frames.request.progress)
    return batch.finished(threads if left else batch.threads)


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
        if len(numbers) >= FEWEST and SmoothSolver.suits(group):
            solver = SmoothSolver(group, len(numbers))
            compiled = solver.narrow or solver.direct or group.size >= _THREADED
            solve, parts = partial(self._solve_smooth, solver), solver.prepare(numbers)
            left = each(solve, parts, self.threads if compiled else 1, progress) or [numbers]
            solver.release()
        elif len(numbers) >= FEWEST and is_crowd(group) and may_be_strung(group):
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
            self.pieces[numbers[0]] = Piece(where, partial(stack_result, solver, numbers))
            self.view[where], self.ledger.iterations[where] = x[:, *solver.blur.frame], steps
            self.ledger.noise[where] = solver.request.noise
            self.ledger.prior[where] = (
                prior.with_scale(solver.scale) if solver.request.sharpness else prior
            )
        return left

    def _solve_strung(self, group: Frames, numbers: Array) -> Array:
        plain = screened(group.stack(numbers))[2]
        if plain.sum() < FEWEST:
            return numbers
        chosen, where = numbers[plain], group.where(numbers[plain])
        inside = np.arange(len(chosen))[:, None] * period(group) + np.arange(group.size)
        try:
            result = solve_end_to_end(group, chosen)
        except ValueError:
            return numbers
        if not result.converged:
            return numbers
        self.pieces[chosen[0]] = Piece(where, partial(solve_end_to_end, group, chosen), inside)
        self.view[where] = result.estimate[inside]
        self.ledger.enter(where, Ledger.of(result))
        return numbers[~plain]
