"""PSFs that have a formula."""

import copy
from collections.abc import Callable, Sequence, Sized
from typing import Any

import numpy as np
from scipy.special import j1

from .._typing import Array, Shape
from .unknown import Family

type Width = float | Sequence[float | None] | None
#: An array, or a `Family` if a parameter is None.
type Psf = Any
type Size = int | Sequence[int] | None

_FIRST_DARK_RING = 3.8317059702075125  # the first zero of J1
_MOST_SAMPLES = 2**28


def gaussian(sigma: Width, shape: Size = None, *, ndim: int = 2) -> Psf:
    """``exp(-r² / (2 sigma²))`` at the pixel centres, out to four deviations."""
    if family := _family(gaussian, shape, sigma=sigma):
        return family
    widths, shape = _layout("sigma", sigma, shape, ndim, reach=4)
    return _radial(lambda r: np.exp(-(r**2) / 2), widths, shape)


def moffat(fwhm: Width, beta: float | None = 2.5, shape: Size = None, *, ndim: int = 2) -> Psf:
    """``(1 + r² / alpha²)^-beta``, the profile of seeing, by its full width at half maximum."""
    if beta is not None and not 0 < beta < np.inf:
        raise ValueError(f"beta must be positive and finite, not {beta!r}")
    if (family := _family(moffat, shape, fwhm=fwhm, beta=beta)) or beta is None:
        return family
    widths, shape = _layout("fwhm", fwhm, shape, ndim, reach=4)
    steepness = 4 * (2 ** (1 / beta) - 1)
    return _radial(lambda r: (1 + steepness * r**2) ** -beta, widths, shape)


def airy(radius: Width, shape: Size = None, *, ndim: int = 2) -> Psf:
    """``(2 J1(v) / v)²``, a circular aperture's pattern, whose first dark ring has `radius`.

    On one axis it is the pattern of a slit, ``sinc²``.
    """
    if family := _family(airy, shape, radius=radius):
        return family
    widths, shape = _layout("radius", radius, shape, ndim, reach=6)
    if len(shape) > 2:
        raise ValueError("an Airy pattern has one or two axes; for a volume, use gaussian")

    def aperture(r: Array) -> Array:
        v = np.maximum(_FIRST_DARK_RING * r, 1e-10)
        return (2 * j1(v) / v) ** 2

    return _radial(aperture if len(shape) == 2 else lambda r: np.sinc(r) ** 2, widths, shape)


def disk(radius: Width, shape: Size = None, *, ndim: int = 2) -> Psf:
    """Defocus: each pixel weighs the share of it that lies within `radius` of the centre."""
    if family := _family(disk, shape, radius=radius):
        return family
    widths, shape = _layout("radius", radius, shape, ndim, reach=1, slack=0.5)
    fine = 32 if len(shape) < 3 else 8
    # Exact along the last axis, and sampled finely along the others.
    steps = (np.arange(fine) + 0.5) / fine - 0.5
    squares = np.zeros(())
    for size, width in zip(shape[:-1], widths, strict=False):
        places = offsets(size)[:, None] + steps * min(2 * width, 1)
        squares = np.add.outer(squares, (places / width) ** 2)
    chord, along = widths[-1] * np.sqrt(np.maximum(1 - squares[..., None], 0)), offsets(shape[-1])
    inside = (np.minimum(along + 0.5, chord) - np.maximum(along - 0.5, -chord)).clip(0)
    total = inside.sum(axis=tuple(range(1, squares.ndim, 2)))
    return total / total.sum()


def motion(length: float | None, angle: float | None = 0.0, shape: Size = None) -> Psf:
    """A straight, even streak of `length` pixels on two axes.

    `angle` is in degrees, from the direction of rising column towards that of rising row.
    """
    if np.ndim(np.array(length)) or not np.isfinite(angle or 0):
        raise ValueError("motion takes one length and one finite angle")
    if length is None or angle is None:
        return _family(motion, shape, length=length, angle=angle)
    _layout("length", length, shape, 2, reach=0.5)
    direction = np.array([np.sin(np.radians(angle)), np.cos(np.radians(angle))])
    extents = (np.abs(direction) * length + 1e-9).tolist()
    _, shape = _layout("length", extents, shape, 2, 0.5, slack=0.501)
    count = 64 * int(np.ceil(length))
    path = np.outer(((np.arange(count) + 0.5) / count - 0.5) * length, direction)
    edges = [np.arange(size + 1) - size // 2 - 0.5 for size in shape]
    dwell, _ = np.histogramdd(path, edges)
    return dwell / dwell.sum()


def _family(make: Callable[..., Psf], shape: Size, **arguments: Any) -> Family | None:
    """The shape as one to estimate, if any of its `arguments` is None."""
    values = {name: np.array(value, object) for name, value in arguments.items()}
    if all(one is not None for value in values.values() for one in value.flat):
        return None
    with_ones = np.vectorize(lambda one: 1.0 if one is None else one, otypes=[object])
    trial = {name: with_ones(value).tolist() for name, value in values.items()}
    make(**trial, shape=shape)  # to check the rest
    return Family(make, make.__name__, copy.deepcopy(arguments), shape)


def _layout(
    name: str, width: Width, shape: Size, ndim: int, reach: float, slack: float = 0.0
) -> tuple[Array, Shape]:
    """A width for each axis, and the shape: as given, or `reach` widths each way."""
    widths = np.asarray(width, dtype=float)
    if widths.ndim > 1 or not widths.size or not np.all(np.isfinite(widths) & (widths > 0)):
        raise ValueError(f"{name} must be positive and finite, or one such per axis, not {width!r}")
    if not widths.ndim:
        widths = np.full(len(shape) if isinstance(shape, Sized) else ndim, widths)
    return widths, checked_shape(
        shape, 2 * np.ceil(reach * widths - slack) + 1, f"{name} in pixels"
    )


def checked_shape(shape: Size, default: Array, units: str) -> Shape:
    """As given, or else the `default`. One that is too large suggests the wrong `units`."""
    sizes = np.asarray(default if shape is None else shape, float)
    if sizes.shape not in ((), default.shape) or not np.all((sizes >= 1) & (sizes % 1 == 0)):
        raise ValueError(f"shape must be {default.size} positive whole numbers, not {shape!r}")
    sizes = np.broadcast_to(sizes, default.shape)
    if sizes.prod() > _MOST_SAMPLES:
        raise ValueError(f"this PSF would have {sizes.prod():.2g} samples; is {units}?")
    return tuple(int(size) for size in sizes)


def offsets(size: int) -> Array:
    """Of each sample from the centre."""
    return np.arange(size) - size // 2


def _radial(profile: Callable[[Array], Array], widths: Array, shape: Shape) -> Array:
    grids = np.meshgrid(*map(offsets, shape), indexing="ij", sparse=True)
    values = profile(np.sqrt(sum((x / w) ** 2 for x, w in zip(grids, widths, strict=True))))
    return values / values.sum()
