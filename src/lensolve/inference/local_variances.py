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

K=dict(kap=.5,pool=.48,mul=1.4,rounds=3,xr=4,ex=3e-2,its=30,wide=2.3,last=1.,fl=1e-4,bs=.3,hi=1e6,pool0=.35,acc=1,tf=.6,w0=0,wb=0,lift=1,tilt=0,dm=1.2,l0=.6)
_FLUX_ERROR = 0.004
_FLUX_PASSES = 6


def infer_variances(model: Model, prior: Hierarchical, x: Array) -> tuple[Roughness, Array, int]:
    """The prior given its variances, the scene so far, and the iterations spent.

    A few rounds alternate between the scene and MacKay's update for each neighbourhood,

        v = (squared innovations + k * v0) / (share of them that the data determine + k),

    which is the mode of the local evidence under an inverse-gamma hyperprior. Its centre v0 is
    the same estimate over a wider neighbourhood. Nothing depends on distant parts of the scene.
    """
    state = _Alternation(model, prior, x)
    for _ in range(K["rounds"] + round(K["xr"] * state.pointlike)):
        state.update_scene(prior.with_scale(1.0))
        state.update_lift()
        state.update_variances()
    for _ in range(_FLUX_PASSES):
        if not state.lift_matters(prior.scale):
            break
        state.update_scene(prior)
        if state.update_lift() < _FLUX_ERROR:
            break
    K['info']=(state.resolved,state.pointlike,state.wide)
    return state.penalty(prior), state.x, state.iterations


class _Alternation:
    def __init__(self, model: Model, prior: Hierarchical, x: Array) -> None:
        self.model, self.plain, self.x, self.iterations = model, prior.with_scale(1.0), x, 0
        self.data = Information(model, x)
        stationary = Curvature(self.data, self.plain.penalty(model.grid))
        self.table, typical = stationary.local, self.data.typical_weight()

        power, precision = (symbol.spectrum(model.torus) for symbol in stationary.symbols)
        determined = typical * power / (typical * power + precision + 1e-30)
        total = float(determined.sum()) or 1.0
        #: The share of the unknowns that typical data determine, and order 0's part in that.
        self.resolved = max(total / determined.size, 1e-6)
        flat = (model.grid.unit / (prior.deviations or (inf,))[0]) ** 2
        self.pointlike = float((flat * determined / (precision + 1e-30)).sum()) / total
        #: The least ratio of the prior's weight to the data's.
        self.floor = K['fl'] * float(power.mean()) * total / (float((determined * precision).sum()) or inf)

        # Variances are pooled over about half of what the data resolve; those of points, less.
        resolution = min(self.resolved ** (-1 / x.ndim), max(x.shape) / 4)
        width = K["pool"] * resolution * (1 - self.pointlike) + K["pool0"] * self.pointlike
        self.pool = Pool(model.grid, width)
        #: The level of the pyramid whose splines are the wider neighbourhoods.
        self.wide = round(log2(K["wide"] * max(resolution, 3.0)))

        # To begin with, the bright parts are the rough ones.
        brightness = abs(x) + K["bs"] * typical**-0.5
        self.weight = model.pyramid.smooth(brightness, self.wide + K["w0"]) / brightness
        self.update_baseline()
        photon = model.likelihood.law.photon()
        self.photon = None if photon is None else float(np.mean(photon)) / model.likelihood.unit
        self.lift: Array = None
        self.lift_strength: Array = None

    def penalty(self, prior: Hierarchical) -> Roughness:
        weight = K["mul"] * self.weight + self.floor * self.data.symbol.weight
        return prior.penalty(self.model.grid, weight, self.baseline, self.lift)

    def update_scene(self, prior: Hierarchical) -> None:
        model = self.model
        stop = Stop(inf, K["ex"] * self.resolved * model.measured.size, K["its"])
        solution = descend(model, self.penalty(prior), self.x, stop, [self.data])
        self.x, self.iterations = solution.x, self.iterations + solution.iterations
        self.data = Information(model, self.x)

    def update_baseline(self) -> None:
        pyramid, level = self.model.pyramid, self.wide + K["wb"]
        means = pyramid.to_level(self.weight * self.x, level) / pyramid.to_level(self.weight, level)
        self.baseline = pyramid.from_level(means, level) if 0 else pyramid.smooth(self.weight*self.x,level)/pyramid.smooth(self.weight,level)

    def update_variances(self) -> None:
        self.update_baseline()
        weight, w = self.weight, self.data.symbol.weight
        energy = self.pool(self.plain.penalty(self.model.grid, weight, self.baseline).energy(self.x))
        determined = self.table.determined(w, weight)
        shares = self._down(determined)
        slight = 0.01 * shares.clip(0, self.resolved) + 1e-12
        change = (self._down(energy * weight) + slight) / (shares + slight)
        # Falls are hastened, as noise in the innovations holds them up.
        level = self._up(change * change.clip(0.05, 1) ** K["acc"] / self._down(weight))
        trust = K["kap"] * self._up(shares + K["tf"] * self.resolved)
        self.weight = ((determined + trust) / (energy + trust * level)).clip(1e-8, K["hi"])
        self._set_lift()

    def lift_matters(self, scale: float) -> bool:
        if self.lift is None:
            return False
        dot = self.model.grid.device.dot
        frame = self.model.frame
        added = float((self.lift * self.x)[frame].sum()) * self.photon
        return added > 4 * _FLUX_ERROR * float(abs(self.x[frame]).sum())

    def update_lift(self) -> float:
        if self.lift is None:
            return 0.0
        model = self.model
        missing = (model.likelihood.signal.reshape(self.data.mean.shape) - self.data.mean) * model.measured
        given = self._down(self.lift * self.x) * self.photon
        step = self._down(model.lens.spread(missing)) / (given + 1e-30)
        factor=(1 + K['dm']*step).clip(.3,3)
        self.lift_strength = (self.lift_strength * factor).clip(.05, 2)
        self.lift=self.lift*self._up(factor)
        if K.get('v'): print(float(missing.sum())/float(self.x[model.frame].sum()))
        return abs(float(missing.sum())) / (float(self.x[model.frame].sum()) or 1.0)

    def _set_lift(self) -> None:
        if self.photon is None or self.model.lens is None or not K['lift']:
            return
        w = self.data.symbol.weight
        if self.lift_strength is None:
            self.lift_strength = K['l0'] + 0 * self._down(w)
        self.lift = self.table.determined(w, K["mul"] * self.weight) * w * self.photon * self._up(self.lift_strength)

    def _down(self, values: Array) -> Array:
        return self.model.pyramid.to_level(values, self.wide)

    def _up(self, values: Array) -> Array:
        return self.model.pyramid.from_level(values, self.wide)
import numpy as np
