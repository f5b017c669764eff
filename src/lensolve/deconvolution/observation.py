"""One of several observations of a scene: as the user gives it, and placed on the scene's grid."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._boxes import box_between
from .._typing import Array, Shape
from ..noise import NoiseLaw
from ..operators.views import Lattice

if TYPE_CHECKING:
    from .request import Request


@dataclass(frozen=True, eq=False)
class Observation:
    """Data that see the same scene as others do. `deconvolve` takes a list of them.

    Parameters
    ----------
    data, psf, noise, mask, saturation
        As for `deconvolve`. The data may differ in shape from the others, but not in step.
    background, exposure
        Numbers or maps, as for `deconvolve`. None has one number estimated against the first
        observation, for which it means the default.
    shift
        Sample ``j`` looks at position ``j + shift`` of the first observation's grid: one number,
        or one for each blurred axis. None has it estimated.

    Examples
    --------
    >>> second = Observation(other, other_psf, shift=(0.5, 0), exposure=None)
    >>> result = deconvolve([Observation(image, psf), second], oversample=2)
    """

    data: Any
    psf: Any = None
    noise: NoiseLaw | None = None
    background: ArrayLike | None = 0.0
    exposure: ArrayLike | None = 1.0
    mask: ArrayLike | None = None
    saturation: ArrayLike | None = None
    shift: ArrayLike | None = 0.0


@dataclass(frozen=True, eq=False)
class Placed:
    """The `request` of one observation's frame, whose first sample begins at `corner`.

    That is in the scene's samples, of which the one with index i runs from i to i + 1, and `step`
    make up a datum.
    """

    request: Request
    corner: Array
    step: Shape
    #: Its number among those given, and the samples of that one which it holds.
    number: int
    window: tuple[slice, ...]

    @property
    def lattice(self) -> Lattice:
        corner = np.floor(self.corner + 0.5).astype(int)
        return Lattice(tuple(corner.tolist()), self.request.frame_shape, self.step)

    def within(self, box: tuple[slice, ...]) -> Placed | None:
        """The data whose cells lie in a box of the scene, on the grid of that box; if any do."""
        corner, shape, step = map(np.array, self.lattice)
        start, stop = np.transpose([(side.start, side.stop) for side in box])
        low, high = (
            (-((corner - start) // step)).clip(0),
            np.minimum((stop - corner) // step, shape),
        )
        if (high <= low).any():
            return None
        own, first = (
            box_between(low, high),
            [s.start for s in self.window],
        )
        request = self.request.cut(lambda array: array[own]).moved(-low)
        window = box_between((low + first), (high + first))
        return Placed(request, self.corner + low * step - start, self.step, self.number, window)

    def with_request(self, request: Request) -> Placed:
        return replace(self, request=request)
