"""Many short records solved as one long signal."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._typing import Array
from ..deconvolution.frame import solve_frame
from ..operators.convolution import OPEN_MARGIN
from ..priors import Hierarchical
from .frames import Frames
from .screening import screened


def may_be_strung(frames: Frames) -> bool:
    """Whether the frames are records, and nothing about their problem knows of their length."""
    request = frames.request
    free = request.bounds is None or not any(
        map(np.ndim, np.array(request.bounds, object, ndmin=1))
    )
    local = isinstance(request.prior, Hierarchical) and not np.ndim(request.prior.scale)
    law = request.noise
    independent = not isinstance(law, np.ndarray) and getattr(law, "covariance", None) is None
    return len(request.axes) == 1 and request.boundary == "open" and free and local and independent


def period(frames: Frames) -> int:
    assert frames.optics is not None
    return frames.size + frames.optics.blur.weights.size - 1 + 2 * OPEN_MARGIN


def solve_end_to_end(frames: Frames, numbers: Array) -> Any:
    """Records as one long signal, with a masked gap after each.

    Under the open boundary a record's own two ends face each other across just such a gap.
    """
    stack, gap = frames.stack(numbers), period(frames) - frames.size
    values, valid, _ = screened(stack)
    stack = replace(stack, data=values, mask=~np.broadcast_to(valid, values.shape))
    strung = stack.cut(
        lambda array: np.pad(array, ((0, 0), (0, gap)), "edge").ravel()[:-gap],
        axes=(0,), saturation=np.inf, rng=(frames.entropy, numbers[0]),
    )  # fmt: skip
    strung.mask[np.arange(strung.mask.size) % period(frames) >= frames.size] = True
    return solve_frame(strung)
