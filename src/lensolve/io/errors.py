"""Standard deviations, from any of the forms in which errors are given."""

import numpy as np

from .._typing import Array

DEVIATIONS, VARIANCES, INVERSE_VARIANCES = "standard deviations", "variances", "inverse variances"
#: The power that turns each kind into a standard deviation.
POWERS = {DEVIATIONS: 1, VARIANCES: 0.5, INVERSE_VARIANCES: -0.5}
_FEW = 10  # counts, above which a reading of zero is no chance event


def deviations(errors: Array, power: float) -> Array:
    """``errors ** power``, with NaN wherever that is not positive and finite."""
    errors = np.asarray(errors)
    with np.errstate(all="ignore"):
        sigma = errors.astype(np.promote_types(errors.dtype, np.float32)) ** power
    return np.where(np.isfinite(sigma) & (sigma > 0), sigma, np.nan)


def is_root_of_counts(sigma: Array, values: Array, mask: Array | None) -> bool:
    """Whether the `deviations` go as the root of the values, and so are missing at every zero.

    No photon came there, which does not make those samples bad: leaving them out would add light.
    """
    if not isinstance(values, np.ndarray):  # a store is not read for this
        return False
    used = np.isfinite(values) & (True if mask is None else np.logical_not(mask))
    sigma, empty = np.broadcast_to(sigma, values.shape), used & (values == 0)
    known = used & ~np.isnan(sigma)
    if not empty.any() or known[empty].any():
        return False
    with np.errstate(all="ignore"):
        counts = values[known].astype(float)
        gains = counts / sigma[known] ** 2
        # Among many counts, zeros are a blank border instead.
        faint = gains.size and 0 < (gains * counts).min() < _FEW
        return bool(faint and np.allclose(gains, gains[0], 1e-3, 0))
