"""Error bars along a line, from a banded factor in which the blur's faint tails are left out.

The factor costs the square of the blur's length, yet a variance comes mostly from fine detail,
of which a long smooth tail passes next to none.
"""

import numpy as np

from ..._typing import Array
from ...model.hessian import Hessian
from ...operators import Convolution
from ...solvers import BandedCholesky
from .diagonal import Variances

#: The relative change in a deviation that a cut may make: to a short blur, and to a long one.
_TOLERANCES = 1e-4, 0.02
_SHORT, _LONG = 16, 64  # taps
_MOST_WORK = 6e8  # unknowns times taps squared, beyond which draws are faster


def short_blur_variances(curvature: Hessian) -> Variances | None:
    """None unless this is an open 1-D blur under a stationary prior, and can be cut short."""
    lens, prior, grid = curvature.model.lens, curvature.prior, curvature.grid
    if (
        lens is None
        or not lens.is_convolution
        or len(grid.shape) > 1
        or lens.blur.boundary != "open"
    ):
        return None
    if prior.weight is None or prior.span == np.inf or curvature.model.likelihood.correlated:
        return None
    kernel = grid.device.to_host(lens.blur.weights).astype(float)
    weights = grid.device.to_host(curvature.data.weights).ravel()
    if kernel.size <= _SHORT or not weights.any():
        return None
    core, error = _core(curvature, kernel, weights)
    if grid.size * (core.stop - core.start) ** 2 > _MOST_WORK:
        return None
    # Each datum takes the row of the unknown that the core's first tap sees.
    first = lens.blur.frame[0].start + lens.blur.origin[0] - core.start
    placed = np.pad(weights, (first, grid.size - first - weights.size))
    blur = Convolution(kernel[core], grid.shape, "zero", origin=0)
    try:
        factor = BandedCholesky([(blur, placed), *curvature.other_terms()])
    except np.linalg.LinAlgError:
        return None
    method = "factorisation, without the blur's faint tails" if error else "factorisation"
    return Variances(grid.device.xp.asarray(factor.inverse_diagonal()), method, error)


def _core(curvature: Hessian, kernel: Array, weights: Array) -> tuple[slice, float]:
    """The fewest taps that keep the spectral formula's deviations, and how much those change.

    The formula is tried over the range of the ratio of the prior's weight to the data's.
    """
    model, prior, to_host = curvature.model, curvature.prior, curvature.grid.device.to_host
    stiffness = np.broadcast_to(to_host(prior.weight), model.grid.shape)[model.frame]
    ratios = np.quantile(stiffness[weights > 0] / weights[weights > 0], [0.002, 0.02, 0.2, 0.8])
    precisions = ratios[:, None] * to_host(prior.spectrum(model.torus)).astype(float) + 1e-30

    def deviations(taps: Array) -> Array:
        power = np.abs(np.fft.rfft(taps, model.torus[0])) ** 2
        return np.sqrt((1 / (power + precisions)).sum(axis=1))

    whole, energy = deviations(kernel), np.append(0, np.cumsum(kernel**2))
    core, error, length = slice(0, kernel.size), 0.0, kernel.size
    while (length := int(0.85 * length)) >= _SHORT:
        start = int(np.argmax(energy[length:] - energy[:-length]))
        change = float(np.abs(deviations(kernel[start : start + length]) / whole - 1).max())
        if change > _TOLERANCES[length >= _LONG]:
            break
        core, error = slice(start, start + length), change
    return core, error
