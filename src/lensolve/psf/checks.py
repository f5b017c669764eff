"""From the PSF as given to the kernel of a convolution, with a record of each change."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from .._arrays import as_real
from .._errors import DataError
from .._typing import Array, Shape
from .core import centroid, find_core, find_peak, profiles, unwrapping
from .floor import remove_floor

_CHOICES = '"center", "peak", "centroid" or an index'
_CLEARLY_OFF = 1.5  # samples; the centre of an even axis and a peak's rounding explain less
_NEGLIGIBLE_SHIFT = 0.1  # samples


@dataclass(frozen=True, eq=False)
class PreparedPsf:
    """`weights` that sum to one, in which the sample at `origin` means no shift."""

    weights: Array
    origin: Shape
    #: The shape and the sum of the PSF as given.
    given_shape: Shape
    total: float
    #: Where the origin and the core lie in the PSF as given; the core relative to its centre.
    given_origin: tuple[float, ...]
    core_offset: tuple[float, ...]
    #: The level taken off each sample, in the given PSF's units.
    pedestal: float
    #: The sum of the negative samples as given, relative to the sum of the positive ones.
    negative_share: float
    #: Whether the faint outskirts were smoothed or zeroed as noise.
    denoised: bool
    #: Whether the PSF wrapped round its edges, as for an FFT, and was put together.
    unwrapped: bool
    #: The fraction of a sample by which it was resampled to put its centroid on `origin`.
    shift: tuple[float, ...]

    @property
    def signed(self) -> bool:
        """Whether true negative lobes were kept, so that the blur can give negative means."""
        return bool(self.weights.min() < 0)

    def record(self) -> dict[str, Any]:
        return {
            "shape": list(self.given_shape),
            "trimmed_shape": list(self.weights.shape),
            "sum": self.total,
            "origin": list(self.given_origin),
            "core_offset": list(self.core_offset),
            "pedestal": self.pedestal,
            "negative_share": self.negative_share,
            "negative_lobes_kept": self.signed,
            "denoised": self.denoised,
            "unwrapped": self.unwrapped,
            "shift": list(self.shift),
        }


def prepare_psf(psf: Any, origin: Any = None) -> PreparedPsf:
    """Check a PSF, take off its floor, place its origin, trim it and scale it to sum to one.

    With no `origin` the centre is used, unless a single core clearly sits elsewhere.
    """
    given = checked_psf(psf)
    height = np.abs(given).max()
    shape, centre = np.array(given.shape), np.array(given.shape) // 2
    roll = unwrapping(given)
    weights = np.roll(given / height, roll, range(given.ndim))

    lit = _lit(weights)
    cleaned, pedestal = remove_floor(weights[lit])
    denoised = not np.array_equal(cleaned, weights[lit] - pedestal)
    weights[lit] = cleaned
    if not weights.sum() > 1e-6 * np.abs(weights).sum():
        raise DataError(
            f"the PSF must have a positive sum, not {given.sum():g}; "
            "for other kernels, use Convolution with Problem"
        )

    core, spread = find_core(weights)
    peak = find_peak(weights, core)
    offset = (core - roll + 0.5) % shape - 0.5 - centre
    away = np.minimum(np.abs(core - centre), np.abs(peak - centre))
    if origin is None and (
        roll.any() or (spread is not None and np.any(away > np.maximum(_CLEARLY_OFF, spread / 2)))
    ):
        raise DataError(
            f"the PSF's core lies {_point(offset)} samples from its centre {_point(centre)}"
            f"{', wrapped round a corner' if roll.any() else ''}, which would shift the result. "
            f"Say which sample means no shift: origin may be {_CHOICES}"
        )
    if origin is None or (isinstance(origin, str) and origin == "center"):
        weights, roll, place = np.roll(weights, -roll, range(given.ndim)), 0 * roll, centre
    elif isinstance(origin, str) and origin in ("peak", "centroid"):
        place = peak if origin == "peak" else centroid(weights)
    else:
        place = (_index(origin, given.shape) + roll) % shape

    index = np.clip(np.rint(place), 0, shape - 1).astype(int)
    shift = np.where(np.abs(index - place) > _NEGLIGIBLE_SHIFT, index - place, 0.0)
    given_origin = (index - roll) % shape - shift
    if shift.any():
        weights, index = _shifted(weights, shift), index + 1
    kept = _lit(weights, index)
    return PreparedPsf(
        weights=weights[kept] / weights[kept].sum(),
        origin=tuple(int(i - part.start) for i, part in zip(index, kept, strict=True)),
        given_shape=given.shape,
        total=float(given.sum()),
        given_origin=tuple(given_origin.tolist()),
        core_offset=tuple(offset.round(2).tolist()),
        pedestal=float(pedestal * height),
        negative_share=float(abs(given[given < 0].sum()) / given[given > 0].sum()),
        denoised=denoised,
        unwrapped=bool(roll.any()),
        shift=tuple(shift.tolist()),
    )


def checked_psf(psf: Any) -> Array:
    psf = np.ma.filled(as_real(psf, "the PSF").astype(np.float64), np.nan)
    if not np.isfinite(psf).all():
        raise DataError(
            f"the PSF has {np.sum(~np.isfinite(psf))} NaN, infinite or masked samples; "
            "fill them in, with zero if they lie outside the response"
        )
    if not psf.max() > 0:
        raise DataError("the PSF is all zero or negative; it needs a positive sum")
    return psf


def _lit(psf: Array, index: Array | None = None) -> tuple[slice, ...]:
    """The smallest box that holds every sample but zeros, and `index`."""
    lit = psf != 0
    if index is not None:
        lit[tuple(index)] = True
    return tuple(slice(*(np.flatnonzero(line)[[0, -1]] + [0, 1])) for line in profiles(lit))


def _shifted(psf: Array, shift: Array) -> Array:
    """The PSF padded by one sample, and moved by a cubic spline, which keeps its width."""
    psf = np.pad(psf, 1)
    reach, goal = scipy.ndimage.maximum_filter(psf != 0, 3), centroid(psf) + shift
    asked = shift.copy()
    for _ in range(3):  # dropping the spline's ringing moves the centroid a little
        moved = scipy.ndimage.shift(psf, asked, mode="grid-constant") * reach
        if psf.min() >= 0:
            moved[moved < 1e-12 * moved.max()] = 0
        asked += (goal - centroid(moved)) * (shift != 0)
    return moved


def _index(origin: Any, shape: Shape) -> Array:
    index = np.asarray(origin)
    if index.dtype.kind not in "iu" or index.shape not in ((), (len(shape),)):
        raise ValueError(f"origin may be {_CHOICES} of {len(shape)} whole numbers, not {origin!r}")
    if np.any((index < 0) | (index >= shape)):
        raise ValueError(f"origin {origin!r} lies outside the PSF, whose shape is {shape}")
    return np.broadcast_to(index, len(shape)).astype(int)


def _point(values: Array) -> str:
    return f"({', '.join(f'{value + 0.0:g}' for value in values.round(1))})"
