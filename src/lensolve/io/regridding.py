"""The grid of a result, and the shift between the grids of two files."""

from dataclasses import replace
from math import prod

import numpy as np

from .._typing import Array, Shape
from .dataset import Axis, Dataset, Restoration, blurred_axes, with_labels
from .units import in_base_unit
lazy from .fits import grids  # Astropy is an extra

#: Samples by which the shift between two grids may change over the frame.
_STRAY = 0.1


def layout_of(result: Restoration, source: Dataset | None) -> Dataset:
    """The result's estimate on the axes of `source`, made finer if its own are."""
    estimate = np.asarray(result.estimate)
    labels = getattr(result, "labels", None)
    source = source or (labels[0].layout() if labels else Dataset.plain(estimate))
    if source.values.shape != estimate.shape and (step := result.record().get("oversample")):
        source = finer(source, blurred_axes(result), step)
    if source.values.shape != estimate.shape:
        raise ValueError(
            f"the source has shape {source.values.shape}, but the estimate {estimate.shape}"
        )
    return with_labels(replace(source, values=estimate), blurred_axes(result))


def finer(data: Dataset, axes: tuple[int, ...], step: Shape) -> Dataset:
    """The layout with `step` samples to each of the data's along these `axes`, and no values."""
    factors = np.ones(data.values.ndim, int)
    factors[list(axes)] = step
    if prod(step) == 1:
        return data
    return replace(
        data,
        values=np.broadcast_to(np.zeros((), data.values.dtype), factors * data.values.shape),
        axes=tuple(map(Axis.finer, data.axes, factors.tolist(), strict=True)),
        header=data.header and grids.finer_header(data.header, factors[::-1].tolist()),
        sigma=None, mask=None, weights=None,
    )  # fmt: skip


def shift_between(first: Dataset, other: Dataset, axes: tuple[int, ...]) -> Array:
    """Where the `other`'s first sample lies on the `first`'s grid; None if the files do not say.

    Raises ValueError if the grids differ by more than a shift.
    """
    sizes = [other.values.shape[axis] for axis in axes]
    probes = np.indices([3] * len(axes)).reshape(len(axes), -1).T * (np.array(sizes) - 1) / 2
    pairs = [(first.axes[axis], other.axes[axis]) for axis in axes]
    is_placed = all(a.positions is not None and b.positions is not None for a, b in pairs)
    if not is_placed and first.header and other.header and all(a.step and b.step for a, b in pairs):
        places, is_placed = grids.carried(other, first, axes, probes), True
    else:
        places = np.column_stack(
            [_carried(*pair, line) for pair, line in zip(pairs, probes.T, strict=True)]
        )
    shifts = places - probes
    if not (stray := float(abs(shifts - shifts[len(shifts) // 2]).max())) <= _STRAY:
        raise ValueError(
            f"{other.path} differs from {first.path} by a reversal, a rotation, a scale or a "
            f"distortion, which moves its corners by {stray:.3g} samples, and a joint fit models "
            "only a shift; put it on that grid, or pass --ignore-steps if the coordinates are wrong"
        )
    return shifts[len(shifts) // 2] if is_placed else None


def _carried(first: Axis, other: Axis, index: Array) -> Array:
    """Indices of the `other` axis as those of the `first`, up to a shift if it has no positions."""
    if first.is_uneven or other.is_uneven:
        is_same = np.array_equal(first.positions, other.positions)  # type: ignore[arg-type]
        return index if is_same else 2 * index
    (size, unit), (own, own_unit) = (in_base_unit(1, axis.unit) for axis in (first, other))
    if not (first.step and other.step and unit == own_unit):
        return index
    return (own * other.at(index) - size * first.at(np.zeros(1))) / (size * first.step)
