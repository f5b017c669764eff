"""Astropy's `NDData` and its subclasses, such as `CCDData`, as arrays and a noise law."""

import sys
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._errors import DataError
from .._typing import Array
from ..noise import Gaussian
from .errors import DEVIATIONS, INVERSE_VARIANCES, POWERS, VARIANCES, deviations, is_root_of_counts

#: By `NDUncertainty.uncertainty_type`, which subclasses inherit.
_KINDS = {"std": DEVIATIONS, "var": VARIANCES, "ivar": INVERSE_VARIANCES}


class NDDataLike(Protocol):
    """`NDData` for a type checker, which need not have Astropy."""

    @property
    def data(self) -> Any: ...
    @property
    def mask(self) -> Any: ...
    @property
    def uncertainty(self) -> Any: ...


class Unpacked(NamedTuple):
    values: Array
    #: True at bad samples; or None.
    mask: Array
    noise: Any
    #: For the summary, if the uncertainty had a say in the noise: where that came from.
    origin: str | None = None


def unpack(data: Any, noise: Any) -> Unpacked:
    """The parts of an `NDData`, whose uncertainty counts only if `noise` is None.

    Data of any other type come back as they are.
    """
    if isinstance(data, list | tuple) and any(map(_is_nddata, data[:1])):
        raise TypeError(
            "a list of NDData would lose their masks and uncertainties; stack their arrays into "
            "one NDData, or solve each in turn"
        )
    if not _is_nddata(data):
        return Unpacked(data, None, noise)
    values, mask, uncertainty = data.data, data.mask, data.uncertainty
    if noise is not None or uncertainty is None or getattr(uncertainty, "array", ()) is None:
        return Unpacked(values, mask, noise)

    sigma, name = _deviations(data), f"the {type(data).__name__}'s {type(uncertainty).__name__}"
    if is_root_of_counts(sigma, values, mask):
        return Unpacked(values, mask, None, f"inferred, as {name} is only the root of counts")
    if (missing := np.isnan(sigma)).all():
        raise DataError(f"{name} is nowhere positive and finite; remove it, or pass noise=")
    if missing.any():
        mask = joined(mask, missing)
    return Unpacked(values, mask, Gaussian(sigma), f"from {name}")


def joined(first: Array, second: Array) -> Array:
    """The union of two masks, either of which may be None."""
    if first is None or second is None:
        return second if first is None else first
    return np.logical_or(first, second)


def _is_nddata(data: Any) -> bool:
    nddata = sys.modules.get("astropy.nddata")  # if it is not loaded, nothing is an NDData
    return nddata is not None and isinstance(data, nddata.NDData)


def _deviations(data: Any) -> Array:
    """In the data's unit. Astropy lets the uncertainty keep any other that converts to it."""
    uncertainty = data.uncertainty
    if (kind := _KINDS.get(uncertainty.uncertainty_type)) is None:
        raise TypeError(
            f"the data's uncertainty is of the kind {uncertainty.uncertainty_type!r}, which does "
            "not say what its numbers mean; make it a StdDevUncertainty, a VarianceUncertainty or "
            "an InverseVariance, or pass noise="
        )
    sigma = deviations(np.asarray(uncertainty.array, float), POWERS[kind])
    try:
        np.broadcast_to(sigma, data.data.shape)
    except ValueError:
        raise ValueError(
            f"the uncertainty has shape {sigma.shape}, but the data have {data.data.shape}"
        ) from None
    if uncertainty.unit is None or data.unit is None:
        return sigma
    return sigma * (uncertainty.unit ** POWERS[kind]).to(data.unit)
