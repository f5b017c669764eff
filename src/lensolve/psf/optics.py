"""The PSFs of fluorescence microscopes, from their optics."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse

from .._typing import Array
from .diffraction import Objective, gauss_rule, through_pinhole
from .fields import knots, varying
from .shapes import Size, checked_shape, offsets

_RADIAL_STEPS = 24  # of the table, in the radius of the Airy disk
_STEEPEST = 1.5  # the slope of the cone that the default shape holds; steeper rays are faint
_WAVELENGTHS = 0.1, 20.0
_MOST_RADII = 20_000
#: The most depths at which a PSF is tabulated, and the light that may be misplaced between them.
_DEPTHS, _MISPLACED = 9, 0.05


def widefield(
    na: float,
    wavelength: float,
    immersion: float,
    voxel: Sequence[float],
    shape: Size = None,
    *,
    sample_index: float | None = None,
    depth: float = 0.0,
    planes: int | None = None,
) -> Any:
    """The PSF of a widefield microscope, by vectorial diffraction, summed over each voxel.

    Parameters
    ----------
    na, wavelength, immersion
        The numerical aperture, the emission's wavelength in micrometres, and the refractive index
        of the immersion medium.
    voxel
        Its sides in micrometres: (z, y, x), or (y, x) for the focal plane alone. The focus moves
        deeper into the sample as z rises.
    shape
        By default, eight focal depths each way, and the cone of light that far. For a thick
        specimen, take twice the planes of the stack.
    sample_index, depth
        The sample's refractive index, by default the immersion's, and the distance in micrometres
        from the coverslip to the point. Together they cause spherical aberration.
    planes
        Those of the stack, for a PSF that changes through it. `depth` is then that of the first.

    Returns
    -------
    The PSF, which sums to one and has its brightest plane at ``size // 2``; or, with `planes`,
    a `varying` one.

    Examples
    --------
    >>> widefield(1.4, 0.52, 1.515, (0.2, 0.065, 0.065), sample_index=1.38, depth=5)
    >>> widefield(1.4, 0.52, 1.515, (0.2, 0.065, 0.065), sample_index=1.38, planes=60)
    """
    lens = _checked_objective(na, wavelength, immersion, sample_index, depth)
    if planes is None:
        return _rendered(lens.intensity, lens, voxel, shape, _cone(lens, 8 * lens.focal_depth))
    if np.shape(voxel) != (3,) or not (isinstance(planes, Integral) and planes > 0):
        raise ValueError("planes must be a positive whole number, and needs a voxel of three sides")
    places = np.linspace(0, planes - 1, min(planes, _DEPTHS))
    # Paraxially, the focus moves by the ratio of the indices times as far as the stage does.
    depths = depth + places * voxel[0] * lens.sample_index / immersion
    optics = na, wavelength, immersion, voxel, shape
    psfs = np.array([widefield(*optics, sample_index=sample_index, depth=d) for d in depths])
    kept = knots(psfs.reshape(len(psfs), -1), _MISPLACED)
    return varying(psfs[kept], [(plane, 0, 0) for plane in places[kept]])


def confocal(
    na: float,
    wavelength: float,
    immersion: float,
    voxel: Sequence[float],
    shape: Size = None,
    *,
    excitation: float | None = None,
    pinhole: float = 1.0,
    sample_index: float | None = None,
    depth: float = 0.0,
) -> Array:
    """The PSF of a point-scanning confocal microscope: excitation times what the pinhole passes.

    Parameters
    ----------
    na, wavelength, immersion, voxel, shape, sample_index, depth
        As for `widefield`. The default shape holds five focal depths each way.
    excitation
        The laser's wavelength in micrometres; by default the emission's.
    pinhole
        Its diameter in Airy units, which are 1.22 `wavelength` / `na` in the sample.

    Returns
    -------
    The PSF, which sums to one.
    """
    lens = _checked_objective(na, wavelength, immersion, sample_index, depth)
    laser = replace(lens, wavelength=_checked_wavelength("excitation", excitation or wavelength))
    if not 0 <= pinhole <= 100:
        raise ValueError(f"pinhole is a diameter of 0 to 100 Airy units, not {pinhole!r}")
    radius = pinhole * lens.airy_radius

    def intensity(defocus: Array, radii: Array) -> Array:
        wider = np.arange(len(radii) + int(radius / radii[1]) + 2) * radii[1]
        detected = through_pinhole(lens.intensity(defocus, wider), wider, radius)
        return laser.intensity(defocus, radii) * detected[:, : len(radii)]

    reach = 5 * lens.focal_depth, (7 + pinhole) * lens.airy_radius
    finest = min(lens, laser, key=lambda one: one.wavelength)
    return _rendered(
        intensity, replace(lens, wavelength=finest.wavelength / 2), voxel, shape, reach
    )


def light_sheet(
    na: float,
    wavelength: float,
    immersion: float,
    voxel: Sequence[float],
    shape: Size = None,
    *,
    sheet: float | None = None,
    sheet_na: float | None = None,
    excitation: float | None = None,
    sample_index: float | None = None,
    depth: float = 0.0,
) -> Array:
    """The PSF of a light-sheet microscope, at the waist of a Gaussian sheet in the focal plane.

    Parameters
    ----------
    na, wavelength, immersion, voxel, shape, sample_index, depth
        Of the detection, as for `widefield`. The default shape holds the sheet.
    sheet
        The full thickness of the sheet at half its intensity, in micrometres.
    sheet_na, excitation
        In place of `sheet`: the aperture of the illumination, and its wavelength in micrometres,
        by default the emission's.

    Returns
    -------
    The PSF, which sums to one.
    """
    lens = _checked_objective(na, wavelength, immersion, sample_index, depth)
    given = [value for value in (sheet, sheet_na) if value is not None]
    if len(given) != 1 or not 0 < given[0] < np.inf:
        raise ValueError("a light sheet needs one positive number: its thickness, or sheet_na")
    laser = _checked_wavelength("excitation", excitation or wavelength)
    deviation = sheet / (8 * np.log(2)) ** 0.5 if sheet else laser / (2 * np.pi * given[0])

    def intensity(defocus: Array, radii: Array) -> Array:
        return lens.intensity(defocus, radii) * np.exp(-((defocus / deviation) ** 2) / 2)[:, None]

    return _rendered(intensity, lens, voxel, shape, _cone(lens, 3.5 * deviation), deviation)


def _cone(lens: Objective, defocus: float) -> tuple[float, float]:
    """How far along and across the axis the light reaches, within this defocus."""
    slope = min(np.tan(np.arcsin(lens.na / lens.immersion)), _STEEPEST)
    return defocus, max(slope * defocus + 3 * lens.airy_radius, 12 * lens.airy_radius)


def _rendered(
    intensity: Callable[[Array, Array], Array], lens: Objective, voxel: Sequence[float],
    shape: Size, reach: tuple[float, float], thinnest: float = np.inf,
) -> Array:  # fmt: skip
    """Sum an intensity, as fine as that of `lens` or `thinnest` along z, over each voxel."""
    sides = np.asarray(voxel, float)
    if sides.shape not in ((2,), (3,)) or not np.all((sides > 0) & (sides < 200 * lens.wavelength)):
        raise ValueError(f"voxel must be two or three positive sides in micrometres, not {voxel!r}")
    reaches = np.array([*reach, reach[1]] if len(sides) == 3 else [12 * lens.airy_radius] * 2)
    shape = checked_shape(shape, 2 * np.ceil(reaches / sides) + 1, "voxel in micrometres")
    step = lens.airy_radius / _RADIAL_STEPS
    count = int(np.hypot(*(np.array(shape[-2:]) // 2 + 1) * sides[-2:]) / step) + 2
    if count > _MOST_RADII:
        raise ValueError(
            f"this PSF would reach {count // _RADIAL_STEPS} Airy radii from its centre, and the "
            f"most is {_MOST_RADII // _RADIAL_STEPS}; give a smaller shape"
        )
    defocus, shares = np.zeros((1, 1)), np.ones(1)
    if len(sides) == 3:
        nodes, shares = _nodes(sides[0] / min(lens.focal_depth, 2 * thinnest))
        defocus = (offsets(shape[0])[:, None] + nodes) * sides[0]
    table = intensity(defocus.ravel(), np.arange(count) * step).reshape(*defocus.shape, count)
    profiles = shares @ table
    # Straight lines between the entries would smooth it by a twelfth of its second difference.
    profiles[:, :-1] -= np.diff(profiles, 2, prepend=profiles[:, 1:2]) / 12
    quadrant = _pixel_sums(profiles.clip(0), sides[-2:] / step, shape[-2:])
    rows, columns = (abs(offsets(size)) for size in shape[-2:])
    quadrant /= np.bincount(rows) @ quadrant.sum(axis=0) @ np.bincount(columns)
    return quadrant.take(columns, 2).take(rows, 1).reshape(shape)


def _pixel_sums(profiles: Array, sides: Array, shape: Sequence[int]) -> Array:
    """Each radial profile summed over the pixels of one quadrant, whose `sides` are in steps."""
    (down, row_shares), (across, column_shares) = map(_nodes, sides * 1.22 / _RADIAL_STEPS)
    rows, columns = (np.arange(size // 2 + 1)[:, None] for size in shape)
    squares = ((rows + down) * sides[0]) ** 2, ((columns + across) * sides[1]) ** 2
    radii = np.sqrt(squares[0][:, None, :, None] + squares[1][:, None]).ravel()
    below, pixels = radii.astype(np.int32), len(rows) * len(columns)
    shares = np.tile(np.outer(row_shares, column_shares).ravel(), pixels)
    starts, size = np.arange(pixels + 1) * (len(down) * len(across)), (pixels, profiles.shape[1])
    upper = shares * (radii - below)
    sums = scipy.sparse.csr_array((shares - upper, below, starts), size) @ profiles.T
    sums += scipy.sparse.csr_array((upper, below + 1, starts), size) @ profiles.T
    return np.ascontiguousarray(sums.T).reshape(-1, len(rows), len(columns))


def _nodes(cycles: float) -> tuple[Array, Array]:
    """Gauss's rule on a sample that is centred on zero, and holds so many of the finest waves."""
    nodes, shares = gauss_rule(2 + int(2.5 * cycles + 0.5))
    return nodes / 2, shares / 2


def _checked_objective(
    na: float, wavelength: float, immersion: float, sample_index: float | None, depth: float
) -> Objective:
    sample_index = immersion if sample_index is None else sample_index
    for name, index in ("immersion", immersion), ("sample_index", sample_index):
        if isinstance(index, str) or not 1 <= index <= 4:
            raise ValueError(
                f"{name} is a refractive index, such as 1.0 for air, 1.333 for water or 1.515 for "
                f"oil, not {index!r}"
            )
    if not 0 < na < immersion:
        raise ValueError(f"na must be positive and below the immersion's {immersion}, not {na!r}")
    if not 0 <= depth <= 1000:
        raise ValueError(f"depth must be 0 to 1000 micrometres from the coverslip, not {depth!r}")
    wavelength = _checked_wavelength("wavelength", wavelength)
    # Under a matched sample, the depth changes nothing.
    return Objective(na, wavelength, immersion, sample_index, depth * (sample_index != immersion))


def _checked_wavelength(name: str, wavelength: float) -> float:
    if not _WAVELENGTHS[0] <= wavelength <= _WAVELENGTHS[1]:
        raise ValueError(f"{name} is in micrometres, such as 0.52 for green, not {wavelength!r}")
    return wavelength
