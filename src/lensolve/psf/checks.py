"""From the PSF as given to the kernel of a convolution, with a record of each change."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._arrays import as_real
from .._errors import DataError
from .._typing import Array, Shape
from ..operators.interpolation import Interpolation
from .centring import centred, centred_stack
from .core import centroid, find_companion, find_core, find_peak, profiles, unwrapping
from .fields import OnAxis, Varying, axis_kernels, knots
from .floor import remove_floor
from .resampling import Oversampled, binned, fine_centre, interpolated, shifted

_CHOICES = '"center", "peak", "centroid" or an index'
_CLEARLY_OFF = 1.5  # samples; the centre of an even axis and a peak's rounding explain less
_NEGLIGIBLE = 1e-9  # of the peak
_NEGLIGIBLE_SHIFT = 0.1  # samples


class Field(NamedTuple):
    """Centred kernels at the positions of an interpolation, and any PSFs that they were."""

    kernels: Array
    interpolation: Interpolation
    members: tuple[PreparedPsf, ...]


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
    #: The samples of the PSF as given to each of the data's, if they had to be summed.
    oversampling: tuple[float, ...] | None = None
    #: If it comes from the data: how, and with what parameters, fit for JSON.
    estimate: dict[str, Any] | None = None
    #: Centred changes of it whose outer products sum to its covariance; none if it is exact.
    errors: tuple[Array, ...] = ()
    #: If it was oversampled, its own samples and the place of its origin among them.
    fine: tuple[Array, Array] | None = None
    #: How it changes over the frame, if it does. All else is then of its mean.
    field: Field | None = None

    @classmethod
    def estimated(
        cls, psf: Array, errors: list[Array], how: dict[str, Any], start: PreparedPsf | None
    ) -> PreparedPsf:
        """From a centred estimate, and the PSF as given if that was refined."""
        centre, still = np.array(psf.shape) // 2, (0.0,) * psf.ndim
        start = start or cls(
            psf, (), psf.shape, 1.0, tuple(centre.tolist()), still, 0.0, 0.0, False, False, still
        )
        psf = psf * (abs(psf) > _NEGLIGIBLE * psf.max())
        kept = _lit(psf, centre)
        origin = tuple(int(i - part.start) for i, part in zip(centre, kept, strict=True))
        weights = psf[kept] / psf[kept].sum()
        return replace(start, weights=weights, origin=origin, estimate=how, errors=tuple(errors))

    @property
    def signed(self) -> bool:
        """Whether true negative lobes were kept, so that the blur can give negative means."""
        return bool(self.weights.min() < 0)

    def centred(self) -> Array:
        """The weights with their origin at ``size // 2``; in the given shape, if that suits."""
        return centred(self.weights, self.origin, None if self.oversampling else self.given_shape)

    @property
    def sharpest(self) -> Array:
        """The weights, or those of the place where it is narrowest."""
        if self.field is None:
            return self.weights
        return max(self.field.kernels, key=lambda kernel: np.sum(kernel**2))

    def moved(self, offset: Array) -> PreparedPsf:
        """For a frame whose indices are greater by `offset`."""
        if self.field is None:
            return self
        interpolation = self.field.interpolation.moved(1, offset)
        return replace(self, field=self.field._replace(interpolation=interpolation))

    def kernels_on(self, step: Shape, offset: Array) -> Array:
        """As `interpolated` gives them: the one, or that at each position of its `field`."""
        if self.field and self.field.members:
            return centred_stack([one.kernels_on(step, offset)[0] for one in self.field.members])
        if self.field:
            return centred_stack([interpolated(k, step, offset) for k in self.field.kernels])
        weights, place = self.fine or (self.weights, np.array(self.origin))
        kernel = interpolated(weights, step, offset, place, self.fine and self.oversampling)
        return kernel[None] / kernel.sum()

    def errors_on(self, step: Shape) -> list[Array]:
        """The `errors` on a grid with `step` samples to each of the data's."""
        still = np.zeros(len(step))
        return [interpolated(e, step, still, factor=(1,) * len(step)) for e in self.errors]

    def record(self) -> dict[str, Any]:
        found: dict[str, Any] = {"oversampling": self.oversampling, "estimate": self.estimate}
        found["known_at"] = self.field and len(self.field.kernels)
        return {name: value for name, value in found.items() if value} | {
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
    if isinstance(psf, Varying | OnAxis):
        return _with_field(psf, origin)
    factor = psf.factor if isinstance(psf, Oversampled) else None
    given = checked_psf(psf.values if factor else psf)
    height, shape = np.abs(given).max(), np.array(given.shape)
    roll = unwrapping(given)
    weights = np.roll(given / height, roll, range(given.ndim))

    lit = _lit(weights)
    weights[lit], pedestal, denoised = remove_floor(weights[lit], abs(given.sum() - 1) < 1e-5)
    if not weights.sum() > 1e-6 * np.abs(weights).sum():
        raise DataError(
            f"the PSF must have a positive sum, not {given.sum():g}; "
            "for other kernels, use Convolution with Problem"
        )
    name = origin if isinstance(origin, str) else None
    if denoised and weights.ndim > 1 and (origin is None or name in ("peak", "centroid")):
        _check_single(weights)

    core, spread = find_core(weights)
    peak, offset = find_peak(weights, core), (core - roll + 0.5) % shape - 0.5 - shape // 2
    if name == "center":
        weights, roll = np.roll(weights, -roll, range(given.ndim)), 0 * roll
    if origin is None or name == "center":
        place = fine_centre(weights) if factor else shape // 2
        away = np.minimum(np.abs(core - place), np.abs(peak - place))
        slack = _CLEARLY_OFF * np.maximum(factor or 1, 1)
        if origin is None and spread is not None and np.any(away > np.maximum(slack, spread / 2)):
            raise DataError(
                f"the PSF's core lies {_point(offset)} samples from its centre "
                f"{_point(shape // 2)}, which would shift the result. "
                f"Say which sample means no shift: origin may be {_CHOICES}"
            )
    elif name in ("peak", "centroid"):
        place = peak if name == "peak" else centroid(weights)
    else:
        place = (_index(origin, given.shape) + roll) % shape

    index, shift = np.clip(np.rint(place), 0, shape - 1).astype(int), np.zeros(given.ndim)
    given_origin = (index - roll) % shape + (place - index)
    fine = (weights, place) if factor else None
    if factor:
        weights, index = binned(weights, place, factor)
    elif np.any(np.abs(index - place) > _NEGLIGIBLE_SHIFT):
        shift = np.where(np.abs(index - place) > _NEGLIGIBLE_SHIFT, index - place, 0.0)
        weights, index = shifted(weights, shift), index + 1
    if not factor:
        given_origin = given_origin.round() - shift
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
        oversampling=factor,
        fine=fine,
    )


def _with_field(psf: Varying | OnAxis, origin: Any) -> PreparedPsf:
    given = psf.response if isinstance(psf, OnAxis) else psf
    members = tuple(prepare_psf(one, origin) for one in given.psfs)
    if isinstance(psf, OnAxis):
        shares = given.interpolation.at(np.arange(len(psf.places))[:, None]).toarray()
        fine = (one.fine for one in members if one.fine)
        each = centred_stack(
            [axis_kernels(weights, place[0], psf.places) for weights, place in fine]
        )
        kernels = np.einsum("ik,kit->it", shares, each)
        kept = knots(kernels)
        field = Field(kernels[kept], Interpolation(kept, len(kept), 1), ())
    else:
        kernels = centred_stack([centred(one.weights, one.origin) for one in members])
        field = Field(kernels, given.interpolation, members)
    mean = field.kernels.mean(axis=0)
    centre = tuple(n // 2 for n in mean.shape)
    return replace(members[0], weights=mean / mean.sum(), origin=centre, fine=None, field=field)


def _check_single(psf: Array) -> None:
    if (offset := find_companion(psf)) is not None:
        raise DataError(
            f"the PSF shows a second bead or star, {_point(offset)} samples from the first. Make "
            'one with lensolve.psf.from_sources, or pass origin="center" or an index if the '
            "double image is real"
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


def _index(origin: Any, shape: Shape) -> Array:
    index = np.asarray(origin)
    if index.dtype.kind not in "iu" or index.shape not in ((), (len(shape),)):
        raise ValueError(f"origin may be {_CHOICES} of {len(shape)} whole numbers, not {origin!r}")
    if np.any((index < 0) | (index >= shape)):
        raise ValueError(f"origin {origin!r} lies outside the PSF, whose shape is {shape}")
    return np.broadcast_to(index, len(shape)).astype(int)


def _point(values: Array) -> str:
    return f"({', '.join(f'{value + 0.0:g}' for value in values.round(1))})"
