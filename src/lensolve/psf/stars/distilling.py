"""From a field of stars or beads to their PSF."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..._boxes import box_between
from ..._errors import DataError
from ..._readings import PreparedData, prepare_data
from ..._typing import Array
from ..denoising import above_noise
from ..fields import varying
from ..floor import plane_drift, without_sky
from ..shapes import Size, checked_shape
from .ensemble import Ensemble
from .field import VaryingEnsemble
from .finding import band_pass, common_width, find_peaks

#: The reach of a stamp along each axis, in full widths. Out of focus, a bead's light spreads far.
_REACH = {1: [5], 2: [5, 5], 3: [6, 10, 10]}
_LEAST_REACH = 8
_MOST_STARS, _MOST_SAMPLES = 150, 2**22  # in all their stamps
_STARS_TO_A_TERM = 3
_CLEAR = 10.0  # a star's peak over the scatter round it
_COMPACT = 0.45  # the least share of a star's light that lies within a full width of it
_RINGING = 5.0  # the least peak of a PSF, over its deepest dip
_LARGEST_BEAD = 1.15  # over its image's full width; there its spectrum has a zero in the pass band

NO_SOURCE = (
    "no star or bead here is bright, single, unsaturated and clear of the edges; take a sparser or "
    "brighter field, or let deconvolve estimate a shape such as psf.moffat(None)"
)


@dataclass(frozen=True, eq=False)
class Distilled:
    #: It sums to one, and still has its noise.
    psf: Array
    #: The inverse variance of each sample.
    precision: Array
    #: The full width at half maximum, on each axis.
    width: Array
    #: How many stars went into it.
    count: int
    #: If it varies, PSFs like it and their positions.
    field: tuple[list[Array], Array] | None = None

    def cleaned(self, diameter: Array = 0.0) -> Array:
        """Without its noise, or the width that comes of beads of this `diameter`."""
        psf = self._without_bead(diameter) if np.any(diameter) else self.psf
        dips = psf[psf < 0]
        if dips.size:
            psf = above_noise(psf, float(np.sqrt(np.mean(dips**2)))).clip(0)
        return psf / psf.sum()

    def _without_bead(self, diameter: Array) -> Array:
        """Divided by a solid sphere's spectrum, which its projections share, where that is safe."""
        shape, spectrum = self.psf.shape, scipy.fft.rfftn(self.psf)
        waves = np.ix_(*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1]))
        squares = sum((f * d) ** 2 for f, d in zip(waves, diameter, strict=True))
        phase = np.pi * np.sqrt(squares).clip(1e-6)
        sphere = 3 * scipy.special.spherical_jn(1, phase) / phase
        power = scipy.ndimage.uniform_filter(abs(spectrum) ** 2, 5)
        signal = (1 - 1.5 * np.quantile(power, 0.25) / power).clip(0)
        inverse = sphere / (sphere**2 + 0.01 * (1 - sphere) ** 2)
        return scipy.fft.irfftn(spectrum * (1 + signal * (inverse - 1)), shape)


def from_sources(
    data: ArrayLike,
    diameter: float | Sequence[float] = 0,
    *,
    shape: Size = None,
    mask: ArrayLike | None = None,
    saturation: float | None = None,
    degree: int = 0,
) -> Any:
    """The PSF that the stars, beads or narrow lines in `data` share.

    Each is fitted between samples, on a background of its own and with its neighbours taken off.
    Blends, saturated ones, cosmic rays and objects of another size are left out.

    Parameters
    ----------
    data
        One frame, with one to three axes. A stack's background may drift from plane to plane.
    diameter
        That of the beads, in samples: one number, or one for each axis.
    shape
        Of the PSF, which is made odd. By default it reaches five full widths each way, and in a
        stack six along the axis and ten across it.
    mask, saturation
        As for `deconvolve`.
    degree
        That of the polynomials by which the PSF changes over the frame, up to 3. Each of their
        terms needs three sources.

    Returns
    -------
    The PSF, which sums to one and has its core centred on ``size // 2``; or, with a `degree`, a
    `varying` one.

    Raises
    ------
    DataError
        If no source is bright, single and unsaturated.
    """
    readings = prepare_data(data, mask, saturation)
    ndim, diameters = readings.values.ndim, np.asarray(diameter, float)
    if ndim > 3 or min(readings.values.shape) < 5:
        raise ValueError(
            f"from_sources takes one frame, with one to three axes of at least 5 samples, not "
            f"shape {readings.values.shape}; pass each channel in turn"
        )
    if diameters.shape not in ((), (ndim,)) or not np.all((diameters >= 0) & (diameters < np.inf)):
        raise ValueError(f"diameter must be zero or more, or one such per axis, not {diameter!r}")
    reach = None if shape is None else np.array(checked_shape(shape, np.ones(ndim), "shape")) // 2
    if degree not in range(4):
        raise ValueError(f"degree must be 0, 1, 2 or 3, not {degree!r}")
    if not (found := distil(readings, reach, degree=int(degree))):
        raise DataError(NO_SOURCE)
    check_beads(found, diameters)
    diameters = np.broadcast_to(diameters, ndim)
    if found.field is None:
        return found.cleaned(diameters)
    psfs, positions = found.field
    return varying([replace(found, psf=psf).cleaned(diameters) for psf in psfs], positions)


def check_beads(found: Distilled, diameter: Array) -> None:
    if np.any(diameter > _LARGEST_BEAD * found.width):
        raise DataError(
            f"beads of diameter {diameter.tolist()} samples hide the PSF, since their images are "
            f"only {found.width.round(1).tolist()} wide; check that it is in samples, for each "
            "axis, or use smaller beads"
        )


def distil(
    data: PreparedData,
    reach: Array = None,
    fewest: int = 1,
    least_share: float = 0.0,
    degree: int = 0,
) -> Distilled | None:
    """None unless the `fewest` stars agree, and have the `least_share` of the data's detail."""
    values = _levelled(data)
    if (width := common_width(values, data.measured)) is None:
        return None
    detail, noise = band_pass(values, width)
    wanted = np.maximum(np.rint(_REACH[values.ndim] * width), _LEAST_REACH).astype(int)
    wanted = np.maximum(wanted if reach is None else reach, 2)
    most = int(np.clip(_MOST_SAMPLES // np.prod(2 * wanted + 1), 8, _MOST_STARS))
    peaks = find_peaks(values, detail, noise, width, wanted, 4 * most)
    starlike = peaks.are_like(width) | ~data.measured[*peaks.places.T]
    if (
        starlike.sum() < fewest
        or _share(detail, noise, peaks.places[starlike], width) < least_share
    ):
        return None
    # Saturated stars are fitted too, for the sake of their neighbours, but fill no place.
    peaks = peaks.take(np.cumsum(data.measured[*peaks.places.T]) <= most)
    room = np.minimum(peaks.places, np.subtract(values.shape, 1) - peaks.places)[:8].max(axis=0)
    if np.any(room < np.maximum(width, 2)):
        return None
    parts = values, data, peaks, width, np.minimum(wanted, room) if reach is None else wanted
    stars = VaryingEnsemble(*parts, degree) if degree else Ensemble(*parts)
    stars.fit()
    stars.fill_bowl()
    clear = stars.fluxes * stars.table.max() > _CLEAR * stars.scatter
    agreeing = np.count_nonzero(clear & stars.used)
    if agreeing < fewest or (least_share and 2 * agreeing < np.count_nonzero(clear & stars.single)):
        return None
    psf, precision = stars.sampled()
    psf = without_sky(psf)
    if (
        not psf.sum() > psf.max() > max(-_RINGING * psf[stars.core].min(), 0)
    ):  # it rings if stars are a sample wide
        return None
    # Faint galaxies agree in their peaks too, but most of their light lies round those.
    if least_share and psf.ndim < 3 and psf[stars.core].sum() < _COMPACT * psf.sum():
        return None
    field = _field(stars, int(agreeing)) if isinstance(stars, VaryingEnsemble) else None
    return Distilled(
        psf / psf.sum(), precision * psf.sum() ** 2, width, int(stars.used.sum()), field
    )


def _field(stars: VaryingEnsemble, count: int) -> tuple[list[Array], Array]:
    if count < _STARS_TO_A_TERM * stars.terms:
        raise DataError(
            f"a PSF of this degree needs {_STARS_TO_A_TERM * stars.terms} bright, single sources, "
            f"and there are {count}; lower the degree"
        )
    return [psf / psf.sum() for psf in map(without_sky, stars.at_nodes())], stars.nodes


def _share(detail: Array, noise: Array, places: Array, width: Array) -> float:
    """Of the detail's energy above the noise, that which lies within a width of the places."""
    near = np.zeros(detail.shape, bool)
    for place in places:
        near[*box_between((place - width).astype(int).clip(0), (place + width + 2).astype(int))] = (
            True
        )
    energy = (detail**2 - 4 * noise**2).clip(0)
    return float(energy[near].sum() / (energy.sum() or 1))


def _levelled(data: PreparedData) -> Array:
    """In float32 and near one, with gaps filled from around, and no drift between planes."""
    values, valid = data.values, data.valid
    level = np.median(values[valid][:: (values.size >> 16) | 1])
    values = (values - level) * valid
    values = (values / (abs(values).max() or 1)).astype(np.float32)
    if not valid.all():
        around = scipy.ndimage.uniform_filter(np.float32(valid), 5).clip(1e-3)
        values = np.where(valid, values, scipy.ndimage.uniform_filter(values, 5) / around)
    if values.ndim == 3:
        planes = values.reshape(len(values), -1)
        levels = np.median(planes[:, :: (planes.shape[1] >> 15) | 1], axis=1)
        values -= plane_drift(
            levels, planes.mean(axis=1, dtype=float), int(planes.var(axis=1).argmax())
        )[:, None, None]
    return values
