"""PSFs that are left for `deconvolve` to estimate."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import as_real
from .._typing import Array
from .resampling import Oversampled


class UnknownPsf:
    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError(
            "this PSF has yet to be estimated, which only deconvolve can do; take the array from "
            "its result's psf"
        )


@dataclass(frozen=True, eq=False)
class Family(UnknownPsf):
    """A shape of which some `arguments` are None, or have None for an axis."""

    make: Callable[..., Any] = field(repr=False)
    name: str
    arguments: dict[str, Any]
    shape: Any


@dataclass(frozen=True, eq=False)
class Near(UnknownPsf):
    """What `near` returns."""

    start: Array | Oversampled


class Blind(UnknownPsf):
    """One of any shape."""


@dataclass(frozen=True)
class Stars(UnknownPsf):
    """That which `from_sources` finds in each frame."""

    diameter: float | tuple[float, ...] = 0.0


def near(array: ArrayLike | Oversampled) -> Near:
    """A PSF that is close to this one, for `deconvolve` to refine from the data.

    Stars, beads or lines in the data correct all of its shape. Without them, edges and the zeros
    of the spectrum correct its width, or the course of camera shake; and the rise of a decay
    corrects its width and its shift.

    Parameters
    ----------
    array
        The PSF as `deconvolve` would take it, for one frame. Its width may be some 20% off.

    Returns
    -------
    An object for `deconvolve`, whose result has the refined PSF in `psf`.
    """
    if isinstance(array, Oversampled):
        return Near(array)
    return Near(np.ma.filled(as_real(array, "the PSF").astype(float), np.nan))
