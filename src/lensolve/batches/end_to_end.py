"""Short records under pooled parameters, solved as one long signal."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._typing import Array
from ..deconvolution.defaults import solve_frame
from ..operators.convolution import OPEN_MARGIN
from ..posterior.solved import Solved
from .frames import Frames
from .parts import Part
from .screening import readings_of, screened


class EndToEnd(Part):
    """Records with a masked gap between each and the next.

    Under the open boundary a record's own two ends face each other across just such a gap.
    """

    def __init__(self, frames: Frames, numbers: Array, keep: bool) -> None:
        assert frames.optics is not None
        self.gap = frames.optics.blur.weights.size - 1 + 2 * OPEN_MARGIN
        self.period = frames.size + self.gap
        self.inside = np.arange(len(numbers))[:, None] * self.period + np.arange(frames.size)
        solve = partial(_solve, frames, numbers, self.gap)
        super().__init__(frames.where(numbers), numbers, solve, keep)

    @staticmethod
    def suits(frames: Frames) -> bool:
        """Whether they are pooled records, and nothing in their model depends on their length."""
        request, law = frames.request, frames.request.noise
        records = bool(request.pool) and len(request.axes) == 1 and request.boundary == "open"
        uniform = not any(map(np.ndim, np.array(request.bounds, object, ndmin=1)))
        local = getattr(request.prior, "adaptive", False) and not np.ndim(request.prior.scale)
        independent = not isinstance(law, np.ndarray) and getattr(law, "covariance", None) is None
        return records and uniform and local and independent and frames.share_a_convolution

    def window(self, array: Array, fill: int) -> Array:
        records = np.pad(array[self.where], ((0, 0), (0, self.gap)), constant_values=fill)
        return records.ravel()[: -self.gap]

    def locate(self, table: Array, frames: Array) -> tuple[Array, Array]:
        """A source in a gap belongs to the nearer record."""
        nearest = (table["position"][:, 0] + (self.gap + 1) / 2) // self.period
        records, table = nearest.astype(int).clip(0, len(self.numbers) - 1), table.copy()
        table["position"][:, 0] -= records * self.period
        return table, self.numbers[records]


def _solve(frames: Frames, numbers: Array, gap: int) -> Solved:
    stack, period = frames.stack(numbers), frames.size + gap
    values, valid = readings_of(stack)
    _, sound, _ = screened(stack, frames.psf)
    stack = replace(stack, data=values, mask=~np.broadcast_to(sound, values.shape))
    if stack.has_positions:
        starts = period * np.arange(len(numbers))[:, None, None]
        stack = replace(stack, sources=(starts + stack.sources).reshape(-1, 1))
    signal = stack.cut(
        lambda array: np.pad(array, ((0, 0), (0, gap)), "edge").ravel()[:-gap],
        axes=(0,), saturation=np.inf, rng=(frames.entropy, numbers[0]),
    )  # fmt: skip
    signal.mask[np.arange(signal.mask.size) % period >= frames.size] = True
    solved = solve_frame(signal)
    filled = np.pad(np.broadcast_to(valid & ~sound, values.shape), ((0, 0), (0, gap)))
    solved.setting = replace(
        solved.setting, data=solved.setting.data.rejecting(filled.ravel()[:-gap])
    )
    return solved
