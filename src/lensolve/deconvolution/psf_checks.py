"""From the PSF as given to the kernel of a convolution, with a record of each change."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from .._typing import Array, Shape
from ..inference.readings import as_real
from .psf_floor import remove_floor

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
    given = _checked(psf)
    height = np.abs(given).max()
    shape, centre = np.array(given.shape), np.array(given.shape) // 2
    roll = _unwrapping(given)
    weights = np.roll(given / height, roll, range(given.ndim))

    lit = _lit(weights)
    cleaned, pedestal = remove_floor(weights[lit])
    denoised = not np.array_equal(cleaned, weights[lit] - pedestal)
    weights[lit] = cleaned
    if not weights.sum() > 1e-6 * np.abs(weights).sum():
        raise ValueError(
            f"the PSF must have a positive sum, not {given.sum():g}; "
            "for other kernels, use Convolution with Problem"
        )

    core, spread = _core(weights)
    peak = _peak(weights, core)
    offset = (core - roll + 0.5) % shape - 0.5 - centre
    away = np.minimum(np.abs(core - centre), np.abs(peak - centre))
    if origin is None and (
        roll.any() or (spread is not None and np.any(away > np.maximum(_CLEARLY_OFF, spread / 2)))
    ):
        raise ValueError(
            f"the PSF's core lies {_point(offset)} samples from its centre {_point(centre)}"
            f"{', wrapped round a corner' if roll.any() else ''}, which would shift the result. "
            f"Say which sample means no shift: origin may be {_CHOICES}"
        )
    if origin is None or (isinstance(origin, str) and origin == "center"):
        weights, roll, place = np.roll(weights, -roll, range(given.ndim)), 0 * roll, centre
    elif isinstance(origin, str) and origin in ("peak", "centroid"):
        place = peak if origin == "peak" else _centroid(weights)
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


def check_all_axes_blurred(psf: Any, data_shape: Shape) -> None:
    """Refuse a PSF that cannot, or seems not meant to, blur every axis of the data."""
    psf, ndim = _checked(psf), len(data_shape)
    shapes = f"the data have shape {data_shape} and the PSF {psf.shape}"
    if psf.ndim > ndim:
        raise ValueError(f"{shapes}, which has more axes; give the PSF of one frame or plane")
    if psf.ndim < ndim:
        first = 0 if data_shape[-1] <= 4 < data_shape[0] else ndim - psf.ndim
        raise ValueError(
            f"{shapes}. Name the blurred axes, and the others will index independent frames: "
            f"probably axes={tuple(range(first, first + psf.ndim))}"
        )
    for axis, size in enumerate(data_shape):
        if ndim > 1 and psf.shape[axis] == size > 1 and _one_per_frame(np.moveaxis(psf, axis, 0)):
            raise ValueError(
                f"{shapes}, which looks like one PSF for each frame along axis {axis}. "
                f"If so, pass axes={tuple(a for a in range(ndim) if a != axis)}; "
                f"to blur along that axis too, axes={tuple(range(ndim))}"
            )
    if ndim > 3:
        raise ValueError(f"{shapes}, but at most three axes can be blurred; name them in axes")


def _one_per_frame(slices: Array) -> bool:
    slices = slices.reshape(len(slices), -1)
    sums, peaks = slices.sum(axis=1), slices.max(axis=1)
    if np.ptp(sums) > 0.2 * sums.mean() or not np.ptp(slices, axis=1).all():
        return False
    # Through a common focus the peaks rise and fall again, steadily or by far.
    steady = np.abs(np.diff(peaks)).sum() < 1.2 * (2 * peaks.max() - peaks[0] - peaks[-1])
    focus = len(peaks) >= 5 and steady and max(peaks[0], peaks[-1]) < 0.6 * peaks.max()
    return not focus and peaks.max() < 10 * peaks.min()


def _checked(psf: Any) -> Array:
    psf = np.ma.filled(as_real(psf, "the PSF").astype(np.float64), np.nan)
    if not np.isfinite(psf).all():
        raise ValueError(
            f"the PSF has {np.sum(~np.isfinite(psf))} NaN, infinite or masked samples; "
            "fill them in, with zero if they lie outside the response"
        )
    if not psf.max() > 0:
        raise ValueError("the PSF is all zero or negative; it needs a positive sum")
    return psf


def _profiles(psf: Array) -> list[Array]:
    """The maximum over the other axes, along each."""
    return [np.moveaxis(psf, axis, 0).reshape(n, -1).max(1) for axis, n in enumerate(psf.shape)]


def _lit(psf: Array, index: Array | None = None) -> tuple[slice, ...]:
    """The smallest box that holds every sample but zeros, and `index`."""
    lit = psf != 0
    if index is not None:
        lit[tuple(index)] = True
    return tuple(slice(*(np.flatnonzero(line)[[0, -1]] + [0, 1])) for line in _profiles(lit))


def _unwrapping(psf: Array) -> Array:
    """The roll that centres a core which falls away evenly on both sides of an array's end."""
    roll = np.zeros(psf.ndim, int)
    for axis, profile in enumerate(_profiles(psf)):
        size, peak = profile.size, profile.argmax()
        if size >= 5 and peak in (0, size - 1) and profile.min() < profile.max() / 4:
            around = np.roll(profile - profile.min(), -peak)
            low, high = np.sort(around[[1, -1]])
            falling = all(
                np.diff(side[: size // 2]).max(initial=0) < around[0] / 10
                for side in (around, around[::-1])
            )
            if falling and 0 < high < 5 * low and 10 * around[size // 2] < low:
                roll[axis] = size // 2 - peak
    return roll


def _core(psf: Array) -> tuple[Array, Array | None]:
    """The centre of the bright body round the peak, and its deviations if it is a single core.

    A trail of camera shake is none: it is in pieces, a streak, or fills little of its ellipse.
    """
    body, share = _body(psf, 0.05)
    points, mass = np.argwhere(body), psf[body]
    centre = np.average(points, axis=0, weights=mass)
    covariance = (points - centre).T * mass @ (points - centre) / mass.sum() + np.eye(psf.ndim) / 12
    widths = np.sqrt(np.linalg.eigvalsh(covariance))
    # 1 for a Gaussian or a disk.
    filling = mass.sum() ** 2 / (mass @ mass) / np.prod(np.sqrt(4 * np.pi) * widths)
    plane = np.sum(np.array(psf.shape) > 1) == 2
    streak = plane and widths[-1] > 1.2 and (widths[-1] > 2.2 * widths[-2] or filling < 0.7)
    single = min(share, _body(psf, 0.4)[1]) > 0.8 and filling > 0.4 and not streak
    return centre, np.sqrt(covariance.diagonal()) if single else None


def _body(psf: Array, level: float) -> tuple[Array, float]:
    """The samples above `level` times the peak that join it, and their share of all above it."""
    bright = psf > level * psf.max()
    labels, _ = ndimage.label(bright, np.ones((3,) * psf.ndim))
    body = labels == labels.flat[psf.argmax()]
    return body, psf[body].sum() / psf[bright].sum()


def _peak(psf: Array, core: Array) -> Array:
    """The highest sample; of several, the one nearest the core, and then the last."""
    highest = np.argwhere(psf >= psf.max() * (1 - 1e-9))[::-1]
    return highest[np.argmin(np.round(np.sum((highest - core) ** 2, axis=1), 6))]


def _centroid(psf: Array) -> Array:
    return np.array(ndimage.center_of_mass(psf))


def _shifted(psf: Array, shift: Array) -> Array:
    """The PSF padded by one sample, and moved by a cubic spline, which keeps its width."""
    psf = np.pad(psf, 1)
    reach, goal = ndimage.maximum_filter(psf != 0, 3), _centroid(psf) + shift
    asked = shift.copy()
    for _ in range(3):  # dropping the spline's ringing moves the centroid a little
        moved = ndimage.shift(psf, asked, mode="grid-constant") * reach
        if psf.min() >= 0:
            moved[moved < 1e-12 * moved.max()] = 0
        asked += (goal - _centroid(moved)) * (shift != 0)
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
