"""Reading a finely tabulated PSF at each star's offset, and the adjoint of that."""

from typing import Any

import numpy as np

from ..._typing import Array

_LOBES = 4  # of Lanczos's window
_NUDGE = 0.05  # samples, for derivatives


def table_shape(reach: Array, fineness: Array) -> tuple[int, ...]:
    """That of a table with `fineness` entries to a sample, for stamps of this `reach`."""
    return tuple((2 * reach * fineness + 1).tolist())


class Sampling:
    """The stamps of points that lie these `offsets` from their stamps' centres.

    Each may be wider along each axis by its `scales`, and may have a table of its own.
    """

    def __init__(self, offsets: Array, reach: Array, fineness: Array, scales: Array = None) -> None:
        widths = [None] * len(reach) if scales is None else scales.T
        self._axes: list[Any] = list(
            zip(offsets.T, reach.tolist(), fineness.tolist(), widths, strict=True)
        )
        self._matrices = [_matrix(*axis) for axis in self._axes]

    def apply(self, table: Array) -> Array:
        return _along_each_axis(self._matrices, table)

    def adjoint(self, stamps: Array) -> Array:
        return _along_each_axis([matrix.mT for matrix in self._matrices], stamps).sum(axis=0)

    def coverage(self, weights: Array) -> Array:
        """The diagonal of ``adjoint(weights * apply(table))``."""
        return _along_each_axis([matrix.mT**2 for matrix in self._matrices], weights).sum(axis=0)

    def slopes(self, table: Array) -> list[Array]:
        """The stamps' derivatives by the offset on each axis."""
        found = []
        for axis, (offsets, *grid) in enumerate(self._axes):
            matrices = list(self._matrices)
            matrices[axis] = (_matrix(offsets + _NUDGE, *grid) - matrices[axis]) / _NUDGE
            found.append(_along_each_axis(matrices, table))
        return found


def _matrix(offsets: Array, reach: int, fineness: int, scales: Array) -> Array:
    """For each offset, the weight of every entry of the table in every sample."""
    size, samples = 2 * reach * fineness + 1, np.arange(2 * reach + 1)
    steps: Array
    if scales is None:  # then all of a stamp's samples have the same weights
        places, steps = (reach - offsets[:, None]) * fineness, (samples[:, None] - reach) * fineness
    else:
        places, steps = (
            (reach + (samples - reach - offsets[:, None]) / scales[:, None]) * fineness,
            0,
        )
    nearest = np.floor(places).astype(int)[..., None] + np.arange(1 - _LOBES, 1 + _LOBES)
    taps = np.sinc(gaps := nearest - places[..., None]) * np.sinc(gaps / _LOBES)
    taps /= taps.sum(axis=-1, keepdims=True) * (1 if scales is None else scales[:, None, None])
    columns = nearest + steps
    pad = max(-int(columns.min()), int(columns.max()) + 1 - size, 1)
    matrix = np.zeros((len(offsets), len(samples), size + 2 * pad), np.float32)
    matrix[np.arange(len(offsets))[:, None, None], samples[:, None], columns + pad] = taps
    # The table goes on past its ends at the level that it has there.
    matrix[..., pad] += matrix[..., :pad].sum(axis=-1)
    matrix[..., -pad - 1] += matrix[..., -pad:].sum(axis=-1)
    return np.ascontiguousarray(matrix[..., pad:-pad])


def _along_each_axis(matrices: list[Array], arrays: Array) -> Array:
    """Each matrix times its axis. Every product also turns that axis to the back."""
    arrays = arrays if arrays.ndim > len(matrices) else arrays[None]
    for matrix in matrices:
        rest = arrays.shape[2:]
        arrays = arrays.reshape(*arrays.shape[:2], -1).mT @ matrix.mT
        arrays = arrays.reshape(len(matrix), *rest, -1)
    return arrays
