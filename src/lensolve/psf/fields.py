"""A PSF that changes over the frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from .._arrays import as_real
from .._typing import Array
from ..operators.interpolation import Interpolation
from .resampling import Oversampled, cumulative, oversampled
from .unknown import UnknownPsf

_TOLERANCE = 1e-3  # the share of a kernel's light that interpolation along an axis may misplace
_MOST_TAPS = 2e8  # in the kernels of all the samples of an uneven axis


@dataclass(frozen=True, eq=False)
class Varying:
    """What `varying` returns."""

    psfs: tuple[Any, ...]
    interpolation: Interpolation

    @property
    def positions(self) -> Array:
        return self.interpolation.positions.copy()


@dataclass(frozen=True, eq=False)
class OnAxis:
    """What `on_axis` returns. `places` are those of the data, in the response's samples."""

    response: Varying
    places: Array


def varying(psfs: Sequence[ArrayLike | Oversampled] | ArrayLike, positions: ArrayLike) -> Varying:
    """A PSF that changes over the frame, for `deconvolve`.

    Between the `positions` it is interpolated linearly, and beyond them it stays the same.

    Parameters
    ----------
    psfs
        Arrays, or `oversampled` of them, which may differ in shape. Each is checked and scaled to
        sum to one, as a single PSF is.
    positions
        Where each holds, as ``(n, d)`` indices of the data. They may form a grid, with one
        coordinate on any axis along which nothing changes, or be scattered.

    Examples
    --------
    >>> psf = varying([gaussian(sigma) for sigma in (2, 2.5, 3)], [(0, 0), (0, 128), (0, 256)])
    """
    given: list[Any] = list(psfs)  # type: ignore[arg-type]
    if not given or any(p is None or isinstance(p, UnknownPsf | Varying | OnAxis) for p in given):
        raise ValueError("psfs must hold one or more arrays; to fit them, use from_sources")
    members = tuple(p if isinstance(p, Oversampled) else as_real(p, "a PSF").copy() for p in given)
    ndims = {(p.values if isinstance(p, Oversampled) else p).ndim for p in members}
    if len(ndims) > 1:
        raise ValueError("the PSFs must all have the same number of axes")
    return Varying(members, Interpolation(positions, len(members), ndims.pop()))


def on_axis(response: ArrayLike | Varying, step: float, axis: ArrayLike) -> OnAxis:
    """A response on an uneven axis, for `deconvolve`.

    The data and the estimate are both intensities at the points of that axis.

    Parameters
    ----------
    response, step
        The response at even steps in the direction of the axis, and that step in its units.
        `origin` counts the response's own samples. It may be `varying`, between the data's indices.
    axis
        The coordinate of each sample of the data, rising or falling throughout.

    Examples
    --------
    >>> energies = numpy.geomspace(1, 10, 500)
    >>> psf = on_axis(gaussian(4, ndim=1), 0.01, energies)
    """
    places = np.array(as_real(axis, "axis"), float)
    gaps = np.diff(places) if places.ndim == 1 else np.zeros(0)
    if not gaps.size or not np.isfinite(gaps).all() or not (gaps.min() > 0 or gaps.max() < 0):
        raise ValueError("axis must be a line of finite coordinates that only rise or only fall")
    field = (
        response
        if isinstance(response, Varying)
        else varying([response], np.zeros((1, np.ndim(response))))
    )
    if len(field.interpolation.nodes) != 1 or not 0 < abs(step) < np.inf:
        raise ValueError("the response needs one axis, and a step that is finite and not zero")
    widths = abs(gaps / step)
    psfs = tuple(oversampled(one, np.median(widths)) for one in field.psfs)
    return OnAxis(replace(field, psfs=psfs), np.append(0, widths.cumsum()))


def merged(parts: Sequence[OnAxis], positions: ArrayLike) -> OnAxis:
    """One that varies, from responses at one step that hold at these indices of one axis."""
    if not all(np.allclose(one.places, parts[0].places, rtol=1e-3) for one in parts):
        raise ValueError("on an uneven axis, the responses must all have the same step")
    return OnAxis(varying([one.response.psfs[0] for one in parts], positions), parts[0].places)


def axis_kernels(response: Array, origin: float, places: Array) -> Array:
    """A centred kernel for the sample at each of the `places`, which count the `response`'s own.

    A datum is the mean over the smaller of its two steps, and the scene is summed by trapezoids.
    """
    size, gaps = len(places), np.diff(places)
    extent = max(origin, len(response) - 1 - origin) + 0.5
    ends = places.searchsorted([places - extent, places + extent]) - np.arange(size)
    reach = min(max(int(abs(ends).max()), int(np.ceil(extent / min(gaps[0], gaps[-1])))) + 1, size)
    if size * (2 * reach + 1) > _MOST_TAPS:
        raise ValueError(
            f"the response spans {2 * reach + 1} of the axis's {size} samples, which is past the "
            f"limit of {_MOST_TAPS:.0e} in all; crop it, or bin the data where they are finest"
        )
    gaps = np.pad(gaps, reach + 1, "edge")  # the axis goes on past its ends at the last step
    line, widths = gaps[:-1].cumsum(), np.minimum(gaps[:-1], gaps[1:])
    near, widths = (sliding_window_view(values, 2 * reach + 1) for values in (line, widths))
    middles, totals = origin + near - near[:, reach, None], cumulative(response, 0)
    kernels = (totals(middles + widths / 2) - totals(middles - widths / 2)) / widths
    kernels = (
        kernels.clip(None if response.min() < 0 else 0) * np.gradient(line)[reach:-reach, None]
    )
    # So that a flat scene gives flat data, however coarse the steps.
    rows = np.arange(size + 2 * reach)[:, None] + np.arange(2 * reach + 1)
    sums = np.bincount(rows.ravel(), np.pad(kernels, ((reach, reach), (0, 0)), "edge").ravel())
    sums = np.pad(sums[2 * reach : -2 * reach], reach, "edge")
    return kernels / sliding_window_view(np.where(sums > 0, sums, 1), 2 * reach + 1)


def knots(kernels: Array, tolerance: float = _TOLERANCE) -> list[int]:
    """Rows between which straight lines give all the others, found by halving."""
    found, spans = {0, len(kernels) - 1}, [(0, len(kernels) - 1)]
    while spans:
        first, last = spans.pop()
        between = np.linspace(kernels[first], kernels[last], last - first + 1)
        if abs(between - kernels[first : last + 1]).sum(axis=1).max() > tolerance:
            found.add(middle := (first + last) // 2)
            spans += [(first, middle), (middle, last)]
    return sorted(found)
