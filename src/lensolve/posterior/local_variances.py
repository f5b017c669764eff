"""The variance of each innovation of a `Hierarchical` prior, from its local evidence."""

from math import log2

from .._typing import Array
from ..model.neighbourhoods import Pool
from ..priors import Hierarchical
from ..priors.hierarchical import Baseline, Roughness
from ..solvers.stopping import Stop
from .flux import FLUX_ERROR, Lift
from .iterate import Iterate
from .resolution import crossover

# Chosen on the development half of the quality benchmark.
_ROUNDS, _ROUNDS_FOR_POINTS, _ROUNDS_ON_A_LINE = 3, 4, 4
_POOL, _POOL_FOR_POINTS = 0.48, 0.35  # deviations: in resolved lengths, and in samples
_WIDE = 2.3  # the spacing of the wider neighbourhoods, in resolved lengths
_PRUNING = 2.0  # by the last round, a lone point needs some three deviations to keep its variance
_TRUST = 0.5  # in the wider neighbourhood's estimate, relative to the nearer one's
_LEAN = 3.0  # determined unknowns that a yet wider neighbourhood's estimate counts for
_LEAST_GAIN = 0.15  # of a step in a round, for each determined unknown
_ITERATIONS = 12  # in a round, at most
_STIFFENING = 1.4  # the evidence counts noise that it has fitted as signal
_PSF_ERROR = 0.01  # relative; no detail is recovered that so small an error would fake
_FIRST_PASSES, _FLUX_PASSES = 6, 8
_FEWEST = 8  # unknowns that the data must determine, to say anything of their variances


def infer_variances(iterate: Iterate, prior: Hierarchical) -> Roughness:
    """The prior given its variances. The `iterate` moves toward its mode on the way.

    A few rounds alternate between the scene and MacKay's update for each neighbourhood,

        v = (squared innovations + k * v0) / (share of them that the data determine + k),

    which is the mode of the local evidence under an inverse-gamma hyperprior. Its centre v0 is
    the same estimate over a wider neighbourhood. Nothing depends on distant parts of the scene.
    """
    model, state = iterate.model, _Alternation(iterate, prior)
    found = state.crossover
    if model.lens and state.baseline is None and found.resolved * model.grid.size < _FEWEST:
        return prior.penalty(model.grid)
    gathering = round(_ROUNDS_FOR_POINTS * found.pointlike)
    rounds = gathering + _ROUNDS + _ROUNDS_ON_A_LINE * (iterate.x.ndim == 1)
    for done in range(1, rounds + 1):
        # Innovations mean little until the scene fits the data.
        for _ in range(_FIRST_PASSES):
            state.update_scene(state.plain)
            if done > 1 or iterate.data.excess_variance() < 2:
                break
        # Only true points are pruned, and gradually, as at first each is spread over many samples.
        state.update_variances(_PRUNING * found.pointlike**6 * done / rounds if done > 1 else 0.0)
        if done > gathering:
            state.update_lift()
    if state.lift.share(iterate.x) > 4 * FLUX_ERROR:
        state.keep_flux(prior)
    return state.penalty(prior)


class _Alternation:
    def __init__(self, iterate: Iterate, prior: Hierarchical) -> None:
        model, x = iterate.model, iterate.x
        self.iterate, self.model, self.plain = iterate, model, prior.with_scale(1.0)
        stationary = self.plain.penalty(model.grid)
        self.table = iterate.curvature(stationary).local
        assert prior.noise_level is not None
        noise = prior.noise_level / model.grid.unit
        self.crossover = found = crossover(self.iterate.data, stationary, noise**-2)

        length = min(found.resolved ** (-1 / x.ndim), max(x.shape) / 4)
        width = _POOL * length * (1 - found.pointlike) + _POOL_FOR_POINTS * found.pointlike
        self.pool = Pool(model.grid, width)
        #: The level of the pyramid whose splines are the wider neighbourhoods. On a line they
        #: must be longer, to hold as many unknowns.
        self.wide = round(log2(_WIDE * max(length, 3.0))) + 2 * (x.ndim == 1)
        self.lift = Lift(model, self.wide, found.resolved, noise)

        # To begin with, the bright parts are the rough ones, and the quiet parts the smooth.
        brightness = abs(x) + 0.3 * noise
        self.weight = model.pyramid.smooth(brightness, self.wide) / brightness
        self.seen: Array = 1.0
        #: Past the data's reach, the weight of the nearest data; elsewhere 0.
        self.beyond: Array = 0.0
        if model.lens:
            seen = model.lens.spread(model.measured.astype(x.dtype))
            self.seen = (20 * seen).clip(0, 1)
            pyramid = model.pyramid
            weights, shares = (
                pyramid.to_level(v, self.wide) for v in (self.iterate.data.symbol.weight, seen)
            )
            nearest = pyramid.fill(weights, shares, self.wide)
            self.beyond = (1 - seen).clip(0, 1) * pyramid.from_level(nearest, self.wide)
            self.weight *= pyramid.from_level((nearest * noise**2).clip(1, 1e6) ** 1.5, self.wide)
        self._update_baseline()

    def penalty(self, prior: Hierarchical) -> Roughness:
        weight = self.iterate.data.symbol.weight + self.beyond
        floor = _PSF_ERROR**2 * self.crossover.balance
        self.model.grid.device.axpby(_STIFFENING, self.weight, floor, weight)
        return prior.penalty(self.model.grid, weight, self.baseline, self.lift.values)

    def update_scene(self, prior: Hierarchical) -> float:
        """Returns the share of the flux that is missing."""
        model = self.model
        determined = self.crossover.resolved * model.measured.size
        stop = Stop(0, max_iterations=_ITERATIONS, least_gain=_LEAST_GAIN * determined)
        self.iterate.descend(self.penalty(prior), stop, brief=True)
        return self.lift.adjust(self.iterate.data, self.iterate.x)

    def keep_flux(self, prior: Hierarchical) -> None:
        """Adjust lift and baseline until the missing flux changes sign, and interpolate."""
        before: tuple[float, Array, Array] | None = None
        for _ in range(_FLUX_PASSES):
            self._update_baseline()
            lift, missing = self.lift.values, self.update_scene(prior)
            if abs(missing) < FLUX_ERROR:
                self.lift.values = lift
                return
            if before and before[0] * missing < 0:
                back = missing / (missing - before[0])
                self.lift.values = lift + back * (before[1] - lift)
                if self.baseline is not None:
                    self.baseline.values[...] += back * (before[2].values - self.baseline.values)
                return
            before = missing, lift, self.baseline

    def update_variances(self, pruning: float = 0.0) -> None:
        """`pruning` counts as determined but shows no innovation, which keeps noise from points."""
        self._update_baseline()
        pyramid, wide, resolved = self.model.pyramid, self.wide, self.crossover.resolved
        weight, w = self.weight, self.iterate.data.symbol.weight
        energy = self.plain.penalty(self.model.grid, weight, self.baseline).energy(self.iterate.x)
        energy *= self.seen  # past the data's reach, innovations say nothing of their variance
        energy = self.pool(energy)
        determined = self.table.determined(w, weight)
        shares = pyramid.to_level(determined, wide)
        change = self._ratio(pyramid.to_level(energy * weight, wide), shares, wide)
        change *= change.clip(0.05, 1)  # falls are hastened, as noise holds them up
        trust = pyramid.from_level(_TRUST * (shares + 0.6 * resolved), wide)
        energy += trust * pyramid.from_level(change / pyramid.to_level(weight, wide), wide)
        determined += trust + pruning
        determined /= energy
        self.weight = determined.clip(1e-8, 1e6, out=determined)

    def update_lift(self) -> None:
        if self.lift.photon:
            data = self.iterate.data
            determined = self.table.determined(data.symbol.weight, _STIFFENING * self.weight)
            self.lift.reshape(data, determined)

    def _ratio(self, squares: Array, shares: Array, level: int) -> Array:
        """``squares / shares``, leaning on coarser levels where few unknowns are determined."""
        pyramid = self.model.pyramid
        around: Array = 1.0
        if level < min(self.wide + 2, len(pyramid.shapes) - 1):
            wider = self._ratio(
                pyramid.coarsen(squares, level), pyramid.coarsen(shares, level), level + 1
            )
            around = pyramid.refine(wider, level)
        lean = _LEAN * shares.size / (2**shares.ndim * self.iterate.x.size)
        return (squares + lean * around) / (shares + lean)

    def _update_baseline(self) -> None:
        self.baseline: Baseline | None = None
        if self.plain.has_baseline:
            smooth = self.model.pyramid.smooth
            values = smooth(self.weight * self.iterate.x, self.wide) / smooth(
                self.weight, self.wide
            )
            self.baseline = Baseline(values, self.wide)
