"""Several blurred views of one scene, each read on a lattice of the scene's samples."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

import numpy as np
import scipy.sparse

from .._typing import Array, Shape
from .base import Operator
from .convolution import Convolution
from .varying import VaryingConvolution

Blur = Convolution | VaryingConvolution


class Lattice(NamedTuple):
    """Data of a `shape`, each of which covers a cell of `step` samples of the scene's frame."""

    #: The first sample of the first cell.
    corner: Shape
    shape: Shape
    step: Shape

    @property
    def anchors(self) -> tuple[slice, ...]:
        """The first sample of every cell."""
        return tuple(slice(c, c + n * k, k) for c, n, k in zip(*self, strict=True))

    def cells(self, frame: Array) -> list[Array]:
        """Views of a `frame` in the data's shape, one for each place within a cell."""
        return [
            frame[
                tuple(slice(c + i, c + n * k, k) for i, c, n, k in zip(place, *self, strict=True))
            ]
            for place in np.ndindex(self.step)
        ]


class Overlay(NamedTuple):
    """Views laid over each other on the data's own step, each in one of the `boxes`."""

    #: That of their mean, in which they have the parts `blend`.
    blur: Blur
    boxes: list[tuple[slice, ...]]
    blend: Array
    #: The position of its first sample on the scene's frame.
    corner: Array


class Views(Operator):
    """``[S1 A1; S2 A2; ...]``, where each A blurs onto the scene's frame and S reads its anchors.

    A kernel includes the sum over a cell. The range is flat, with the views one after another.
    `shares` are their parts in what the data say of the scene's level, and `typical` has the
    mean of their kernels, centred on a cell.
    """

    def __init__(
        self, blurs: Sequence[Blur], lattices: Sequence[Lattice], shares: Array,
        typical: Convolution, overlay: Overlay,
    ) -> None:  # fmt: skip
        self.blurs, self.lattices, self.shares, self.step = (
            blurs,
            lattices,
            shares,
            lattices[0].step,
        )
        self._typical, self.overlay = typical, overlay
        ends = list(accumulate((prod(lattice.shape) for lattice in lattices), initial=0))
        self._parts = [slice(*pair) for pair in pairwise(ends)]
        super().__init__(typical.domain_shape, (ends[-1],), typical.dtype, typical.device)
        self.span = max(blur.span for blur in blurs)

    @property
    def typical(self) -> Convolution:
        return self._typical

    @property
    def members(self) -> list[tuple[float, Convolution]]:
        pairs = zip(self.shares.tolist(), self.blurs, strict=True)
        return [(share * part, member) for share, blur in pairs for part, member in blur.members]

    def each(self, values: Array) -> Array:
        """One value for each view, as one for each datum."""
        return np.repeat(np.asarray(values, self.dtype), [p.stop - p.start for p in self._parts])

    def split(self, y: Array) -> list[Array]:
        """Views of each one's part of `y`, in its own shape."""
        parts = zip(self._parts, self.lattices, strict=True)
        return [y[part].reshape(lattice.shape) for part, lattice in parts]

    def on_anchors(self, y: Array) -> Iterator[Array]:
        """For each view, a frame that holds its data at their anchors."""
        for lattice, values in zip(self.lattices, self.split(y), strict=True):
            frame = self.device.xp.zeros(self.typical.range_shape, self.dtype)
            frame[lattice.anchors] = values
            yield frame

    def covered(self, y: Array) -> Array:
        """On the frame, the sum of the data whose cells hold each sample."""
        frame = self.device.xp.zeros(self.typical.range_shape, y.dtype)
        for lattice, values in zip(self.lattices, self.split(y), strict=True):
            for samples in lattice.cells(frame):
                samples += values
        return frame

    def averaged(self, frame: Array) -> Array:
        """The mean of a `frame` over each datum's cell."""
        means = (sum(cells := one.cells(frame)) / len(cells) for one in self.lattices)
        return self.device.xp.concatenate([np.ravel(mean) for mean in means])

    def tosparse(self) -> scipy.sparse.csr_array:
        rows = np.arange(self.typical.shape[0]).reshape(self.typical.range_shape)
        pairs = zip(self.blurs, self.lattices, strict=True)
        return scipy.sparse.vstack([A.tosparse()[rows[S.anchors].ravel()] for A, S in pairs], "csr")

    def _forward(self, x: Array, out: Array) -> None:
        frame = self.device.xp.empty(self.typical.range_shape, self.dtype)
        for blur, lattice, part in zip(self.blurs, self.lattices, self.split(out), strict=True):
            part[...] = blur.apply(x, frame)[lattice.anchors]

    def _backward(self, y: Array, out: Array) -> None:
        frames = self.on_anchors(y)
        self.blurs[0].apply_adjoint(next(frames), out)
        for blur, frame in zip(self.blurs[1:], frames, strict=True):
            out += blur.apply_adjoint(frame)

    def _cast(self, dtype: np.dtype) -> Operator:
        blurs = [blur.astype(dtype) for blur in self.blurs]
        overlay = self.overlay._replace(blur=self.overlay.blur.astype(dtype))
        return Views(blurs, self.lattices, self.shares, self.typical.astype(dtype), overlay)
