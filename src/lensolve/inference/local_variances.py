"""The variance of each innovation of a `Hierarchical` prior, from its local evidence."""

from math import inf, log2

from .._typing import Array
from ..priors import Hierarchical
from ..priors.hierarchical import Roughness
from ..solvers.minimise import Stop
from .curvature import Curvature
from .mode import descend
from .model import Information, Model
from .pooling import Pool

K = dict(
    kap=0.5,
    pool=0.48,
    mul=1.4,
    rounds=3,
    xr=4,
    ex=3e-2,
    its=30,
    wide=2.3,
    last=1.0,
    fl=0.0,
    bs=0.3,
    hi=1e6,
    pool0=0,
)


def infer_variances(model: Model, prior: Hierarchical, x: Array) -> tuple[Roughness, Array, int]:
    """The prior given its variances, the scene so far, and the iterations spent.

    A few rounds alternate between the scene and MacKay's update for each neighbourhood,

        v = (squared innovations + k * v0) / (share of them that the data determine + k),

    which is the mode of the local evidence under an inverse-gamma hyperprior. Its centre v0 is
    the same estimate over a wider neighbourhood. Nothing depends on distant parts of the scene.
    """
    grid, pyramid, plain = model.grid, model.pyramid, prior.with_scale(1.0)
    known = [Information(model, x)]
    stationary = Curvature(known[0], plain.penalty(grid))
    table, typical = stationary.local, known[0].typical_weight()
    resolved, pointlike = _character(stationary, typical)
    del stationary

    # Variances are pooled over about half of what the data resolve; those of points, not at all.
    resolution = min(resolved ** (-1 / x.ndim), max(grid.shape) / 4)
    pool = Pool(grid, K["pool"] * resolution * (1 - pointlike) + K["pool0"] * pointlike)
    wide = round(log2(K["wide"] * max(resolution, 3.0)))

    brightness = abs(x) + K["bs"] * typical**-0.5
    weight = pyramid.smooth(brightness, wide) / brightness
    del brightness

    def baseline() -> Array:
        return (
            pyramid.smooth(weight * x, wide) / pyramid.smooth(weight, wide) if pointlike else None
        )

    stop = Stop(inf, K["ex"] * resolved * model.likelihood.valid.size, K["its"])
    centre, iterations = baseline(), 0
    for _ in range(K["rounds"] + round(K["xr"] * pointlike)):
        solution = descend(model, plain.penalty(grid, K["mul"] * weight, centre), x, stop, known)
        x, iterations = solution.x, iterations + solution.iterations
        known.append(Information(model, x))
        centre = baseline()
        energy = pool(plain.penalty(grid, weight, centre).energy(x))
        determined = table.determined(known[0].symbol.weight, weight)
        shares = pyramid.to_level(determined, wide)
        trust = K["kap"] * pyramid.from_level(shares + 0.01 * resolved, wide)
        level = (
            (pyramid.to_level(energy * weight, wide) + 0.01 * resolved)
            / (shares + 0.01 * resolved)
            / pyramid.to_level(weight, wide)
        )
        weight = (determined + trust) / (energy + trust * pyramid.from_level(level, wide))
        weight.clip(1e-8, K["hi"], out=weight)
        if K["fl"]:
            weight += K["fl"] * known[0].symbol.weight
    return prior.penalty(grid, K["mul"] * K["last"] * weight, centre), x, iterations


def _character(stationary: Curvature, weight: float) -> tuple[float, float]:
    """The share of the unknowns that typical data determine, and order 0's part in that share."""
    assert isinstance(stationary.prior, Roughness)
    data, prior = (symbol.spectrum(stationary.model.torus) for symbol in stationary.symbols)
    determined = weight * data / (weight * data + prior)
    pointlike = stationary.prior.precisions[0] * determined / (prior + 1e-30)
    return max(float(determined.mean()), 1e-6), float(pointlike.sum()) / (
        float(determined.sum()) or 1
    )
