"""Independent frames, and which solver takes each.

Frames under one given `Smoothness` share a solver, and pooled records under the default prior are
laid end to end. All others, and any that those two skip, are solved one at a time.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from .._errors import DataError
from .._kernels import Cpu
from .._typing import Array
from ..deconvolution.request import Request
from ..posterior.solved import Outcomes, Solved
from .assembled import Assembled
from .end_to_end import EndToEnd
from .frames import Frames
from .memory import budget, retained, workspace
from .parts import Failed, Part
from .pooling import groups
from .screening import chunks, screened
from .smoothness import SmoothnessSolver
from .smoothness_stack import SmoothnessStack
from .threads import each

_THREADED = 2**15  # samples in a frame, below which its solve is mostly in the interpreter
_JOINED = 2**15  # samples of records that are laid end to end
_FEWEST = 4  # frames that repay a shared set-up


class Batch(Assembled):
    def __init__(self, request: Request, keep: bool = False) -> None:
        """Solve the frames. They are kept if `keep`, or if a quarter of the budget holds them."""
        frames, room = Frames(request), budget(request)
        threads = min(Cpu(request.workers).workers, room // workspace(request, request.frame_shape))
        super().__init__(request, frames.order, int(threads) if frames.count >= threads > 1 else 1)
        self.frames = Frames(replace(request, workers=1)) if self.threads > 1 else frames
        self.keep = keep or frames.count * retained(request, request.frame_shape) < room / 4
        self.parts: list[Part] = []
        self.allocate()
        left = [
            (group, number)
            for group, numbers in groups(self.frames)
            for number in self._solve_together(group, numbers).tolist()
        ]
        if left and frames.size < _THREADED:
            self.threads = 1
        each(self._solve_alone, left, self.threads, request.progress)
        self.parts.sort(key=lambda part: np.min(part.numbers))

    def insert(self, part: Part, solved: Solved) -> None:
        super().insert(part, solved)
        self.parts.append(part)

    def _solve_together(self, group: Frames, numbers: Array) -> Array:
        """Solve what a shared solver can, and return the frames that it skips."""
        progress, left = group.request.progress, [numbers]
        if len(numbers) >= _FEWEST and SmoothnessSolver.suits(group):
            solver = SmoothnessSolver(group, len(numbers))
            compiled = solver.narrow or solver.direct or group.size >= _THREADED
            solve, blocks = partial(self._solve_smoothness, solver), solver.prepare(numbers)
            left = each(solve, blocks, self.threads if compiled else 1, progress) or left
            solver.release()
        elif len(numbers) >= _FEWEST and EndToEnd.suits(group):
            blocks = chunks(numbers, group.size, _JOINED)
            left = each(partial(self._solve_end_to_end, group), blocks, self.threads, progress)
        return np.concatenate(left)

    def _solve_alone(self, job: tuple[Frames, int]) -> None:
        group, number = job
        part = Part(group.where(number), number, partial(group.solve, number), self.keep)
        try:
            solved = part.solve()
        except DataError as error:
            if group.request.chosen != self.request.chosen:  # the pooled law may not suit it
                return self._solve_alone((self.frames, number))
            solved, part.keep = Failed(self.request, error), True
        return self.insert(part, solved)

    def _solve_smoothness(self, solver: SmoothnessSolver, numbers: Array) -> Array:
        x, steps = solver.solve(numbers)
        left = numbers[steps == 0]
        if len(left):
            x, numbers, steps = (array[steps > 0] for array in (x, numbers, steps))
        if len(numbers):
            solve = partial(SmoothnessStack, solver, numbers, self.keep)
            part, solved = Part(self.frames.where(numbers), numbers, solve, self.keep), solve(x)
            noise, prior = solver.request.noise, solver.request.prior
            prior = prior.with_scale(solver.scale) if self.request.sharpness else prior
            solved.outcomes = Outcomes(noise=noise, prior=prior)
            solved.outcomes.iterations = steps
            self.insert(part, solved)
            if solver.narrow:  # a record is solved in microseconds, so hold only the estimate
                part.kept = None
        return left

    def _solve_end_to_end(self, group: Frames, numbers: Array) -> Array:
        plain = screened(group.stack(numbers), group.psf)[2]
        if plain.sum() < _FEWEST:
            return numbers
        part = EndToEnd(group, numbers[plain], self.keep)
        try:
            solved = part.solve()
        except DataError:
            return numbers
        if solved.outcomes.codes.any():
            return numbers
        self.insert(part, solved)
        return numbers[~plain]
