"""Whether the residuals look like the noise."""

from typing import Any

import numpy as np

from .._typing import Array
from ..model.setting import Setting
from .posterior import Posterior


def assess_fit(posterior: Posterior, residuals: Array, setting: Setting) -> dict[str, Any]:
    """Statistics of the residuals, and `problems` that they point to."""
    model, device = posterior.model, posterior.grid.device
    measured = device.to_host(model.measured)
    residuals = np.where(measured, device.to_host(residuals), 0).astype(float)
    count = np.count_nonzero(measured)
    squares = residuals**2
    chi_square = float(squares.sum() / count)
    # Sparse counts and heavy tails make the mean of the squares itself uncertain.
    error = float(squares[measured].std() / count**0.5)
    fit: dict[str, Any] = {"chi_square": chi_square, "problems": []}
    if setting.trust is not None:
        fit["doubted"] = doubted = int(np.count_nonzero(measured & (setting.trust < 0.5)))
        fit["problems"].append(
            f"{doubted} samples could not be fitted, so the result is more cautious near them"
        )
    if (widening := setting.widening) > 1:
        fit["noise_widened"] = widening
        fit["problems"].append(
            f"the noise was taken as {widening:.3g} times what the data's fine detail shows, to "
            "cover what could not be fitted: the PSF is probably wrong"
        )
    # Where no counts are expected none scatter, so only additive noise can be judged too large.
    if not model.likelihood.positive and count > 100 and 1e-6 < chi_square < 0.25 - 3 * error:
        fit["problems"].append("the residuals are far smaller than the noise, which is overstated")
    if chi_square > 1.25 + 3 * min(error, chi_square / 6):
        fit["problems"].append(
            "the residuals are larger than the noise: the noise is understated, or the "
            "forward map (PSF, origin, background) or the bounds do not suit the data"
        )
    if model.lens is None:
        return fit

    signal, trust = model.signal(with_sources=True)
    seen, unit = trust > 0, posterior.grid.unit
    blurred = model.lens.operator.apply(posterior.x).reshape(signal.shape)
    if model.catalogue:
        blurred += model.catalogue.light.reshape(signal.shape)
    fit["flux"] = {
        name: float(values[seen].sum(dtype=float)) * unit / model.lens.density
        for name, values in (("data", signal), ("fitted", blurred))
    } | {"estimate": float(posterior.with_sources(posterior.in_frame(posterior.x)).sum())}
    products = sum(map(_neighbour_products, model.lens.split(residuals)))
    fit["neighbour_correlation"] = correlation = products / (squares.sum() or 1.0)
    if correlation > 0.1 + 4 / count**0.5 and chi_square > 1e-3 and not model.likelihood.law.colour:
        fit["problems"].append(
            "neighbouring residuals are correlated: the PSF may be too wide, or the noise was "
            "smoothed by resampling"
        )
    return fit


def _neighbour_products(grid: Array) -> float:
    """Their sum along the axis on which it is greatest."""
    lines = (np.moveaxis(grid, axis, 0) for axis in range(grid.ndim))
    return max(float(np.sum(line[1:] * line[:-1])) for line in lines)
