"""The probability of the data under a model, with the scene integrated out."""

from math import log, log1p, pi

from .._typing import Array
from ..model.hessian import AFFORDABLE, Hessian
from ..priors import Penalty
from ..solvers.lanczos import log_determinant
from ..solvers.symbols import LocalSpectrum

_PROBES = 4


def log_evidence(curvature: Hessian, penalty: Penalty, x: Array) -> float:
    """Laplace's formula at the mode `x`, which is exact for a Gaussian problem.

    Bounds are ignored, and a mode that the prior leaves free has density 1 in the units of x.
    """
    (prior_determinant, free), lens = curvature.prior.log_determinant(), curvature.model.lens
    if curvature.factor_cost <= AFFORDABLE:
        gain = curvature.factor.log_determinant - prior_determinant
    elif lens and lens.is_convolution and curvature.prior.weight is not None and free <= 1:
        gain = _spectral_gain(curvature, free)
    else:
        diagonal = curvature.diagonal()
        gain = log_determinant(curvature.apply, diagonal, curvature.grid.device) - prior_determinant
    fit = curvature.model.likelihood.log_likelihood(curvature.data.mean) + penalty.log_ratio(x)
    return float(fit - gain / 2 + free * log(2 * pi * curvature.grid.unit**2) / 2)


def determined_count(curvature: Hessian) -> float:
    """``trace(inv(H) J'WJ)``: how many combinations of unknowns the data determine."""
    if curvature.factor_cost <= AFFORDABLE:
        step = 1e-4
        raised = curvature.factorise(emphasis=1 + step).log_determinant
        return (raised - curvature.factor.log_determinant) / log1p(step)
    device, rng = curvature.grid.device, curvature.grid.device.generator(0)
    probes = (curvature.data.perturbation(rng) for _ in range(_PROBES))
    # The product settles long before the solution does.
    return (
        sum(device.dot(b, curvature.solve(b, 0.1, max_iterations=60).x) for b in probes) / _PROBES
    )


def _spectral_gain(curvature: Hessian, free: int) -> float:
    """``log det H - log det P`` of a convolution, from the local spectrum at each datum."""
    (data, prior), grid, model = curvature.symbols, curvature.grid, curvature.model
    assert model.lens is not None
    xp = grid.device.xp
    seen = model.lens.spread(xp.ones_like(curvature.data.weights))[model.frame].clip(1e-3, None)
    weight = xp.broadcast_to(prior.weight, grid.shape)[model.frame]
    table = LocalSpectrum(data, prior, grid.shape, grid.device)
    gain = float(table.log_gain(data.weight[model.frame] / seen, weight).sum(dtype=float))
    flat = float(data.weight.mean(dtype=float)) * float(model.lens.blur.weights.sum()) ** 2
    return gain + (log(flat) if free else 0.0)
