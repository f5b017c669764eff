"""The variance of each innovation of a `Hierarchical` prior, from its local evidence."""

from functools import reduce
from math import log2

import numpy as np

from ..._typing import Array
from ...solvers.symbols import LocalSpectrum
from ..fitting import Scene
from ..neighbourhoods import Pool
from ..penalty import Grid
from .baseline import Baseline
from .crossover import counted, crossover
from .roughness import Roughness

#: The share of the flux that may stay missing.
FLUX_ERROR = 0.005
# Chosen on the development half of the quality benchmark.
_ROUNDS, _ROUNDS_FOR_POINTS, _ROUNDS_ON_A_LINE = 3, 4, 4
_POOL, _POOL_FOR_POINTS = 0.48, 0.35  # deviations: in resolved lengths, and in samples
_WIDE = 2.3  # the spacing of the wider neighbourhoods, in resolved lengths
_PRUNING = 2.0  # by the last round, a lone point needs some three deviations to keep its variance
_TRUST = 0.5  # in the wider neighbourhood's estimate, relative to the nearer one's
_LEAN = 3.0  # determined unknowns that a yet wider neighbourhood's estimate counts for
_LEAST_GAIN = 0.15  # of a step in a round, for each determined unknown
_FEATURELESS = 0.01  # the least share of the unknowns that counts as determined for that
_ITERATIONS = 12  # in a round, at most
_STIFFENING = 1.4  # the evidence counts noise that it has fitted as signal
_PSF_ERROR = 0.01  # relative; no detail is recovered that so small an error would fake
_WORST_PSF_ERROR = 0.15  # the same of an estimated PSF, at most; beyond it the error bars tell
_EXACT = 100.0  # on a line, that error is at most this times the noise over the highest reading
_MOST_DOUBT = 30.0
_SEAM, _SEAM_ROUGHNESS = 0.1, 0.01  # the most weight half way between opposite edges; its scale
_FIRST_PASSES, _FLUX_PASSES = 6, 8
_STIFF = 300  # determined unknowns, under which the flux takes more steps
_FEWEST = 8  # unknowns that the data must determine, to say anything of their variances


def infer_variances(scene: Scene, plain: Roughness, noise: float, scale: float) -> Roughness:
    """The prior given its variances. The `scene` moves toward its mode.

    `plain` is the prior with all variances 1, and `noise` the typical deviation of the noise. The
    result is for deviations that are `scale` times as large.

    A few rounds alternate between the scene and MacKay's update for each neighbourhood,

        v = (squared innovations + k * v0) / (share of them that the data determine + k),

    which is the mode of the local evidence under an inverse-gamma hyperprior. Its centre v0 is
    the same estimate over a wider neighbourhood. Nothing depends on distant parts of the scene.
    """
    state = _Alternation(scene, plain, noise)
    found = state.crossover
    if state.baseline is None and found.resolved * scene.x.size < _FEWEST:
        return state.penalty(scale, stationary=True)
    gathering = round(_ROUNDS_FOR_POINTS * found.pointlike)
    rounds = gathering + _ROUNDS + _ROUNDS_ON_A_LINE * (scene.x.ndim == 1)
    for done in range(1, rounds + 1):
        # Innovations mean little until the scene fits the data.
        for _ in range(_FIRST_PASSES):
            state.update_scene(least_share=_FEATURELESS)
            if done > 1 or scene.data.excess_variance() < 2:
                break
        # Only true points are pruned, and gradually, as at first each is spread over many samples.
        state.update_variances(_PRUNING * found.pointlike**6 * done / rounds if done > 1 else 0.0)
        if done > gathering:
            state.update_lift()
    if state.lift.share() > 4 * FLUX_ERROR:
        state.keep_flux(scale)
    return state.penalty(scale)


def _seam(grid: Grid) -> Array:
    """1 where an open grid's opposite edges meet round its torus, falling to 0 at the frame."""
    lines = []
    for size, side in zip(grid.shape, grid.frame, strict=True):
        distance = np.minimum(np.arange(size), np.arange(size)[::-1])
        margin = min(side.start, size - side.stop)
        line = np.exp(-((distance / (0.6 * margin)) ** 2)) if margin else np.zeros(size)
        lines.append(grid.array(line * (line > 1e-6)))  # subnormal numbers are slow
    return reduce(np.maximum.outer, lines)


class _Alternation:
    def __init__(self, scene: Scene, plain: Roughness, noise: float) -> None:
        self.scene, self.plain, self.pyramid = scene, plain, scene.data.pyramid
        x, data, pyramid = scene.x, scene.data, self.pyramid
        self.table = LocalSpectrum(
            data.symbol, plain.symbol(pyramid), data.torus, plain.grid.device
        )
        self.crossover = found = crossover(data, plain, plain.precisions[0], noise**-2)

        least_error = min(_PSF_ERROR, _EXACT * noise) if x.ndim == 1 else _PSF_ERROR
        self.psf_error = max(least_error, min(data.psf_error, _WORST_PSF_ERROR))
        #: How far the local spectrum overstates what the data determine.
        self.overstated = 1.0
        if data.coverage() is None:
            self.crossover = counted(found, plain, scene.determined(plain))
            self.overstated, found = found.resolved / self.crossover.resolved, self.crossover
        length = min(found.resolved ** (-1 / x.ndim), max(x.shape) / 4)
        width = _POOL * length * (1 - found.pointlike) + _POOL_FOR_POINTS * found.pointlike
        self.pool = Pool(plain.grid, width)
        #: The level of the pyramid whose splines are the wider neighbourhoods. On a line they
        #: must be longer, to hold as many unknowns.
        self.wide = round(log2(_WIDE * max(length, 3.0))) + 2 * (x.ndim == 1)
        self.lift = scene.flux_term(self.wide, found.resolved, noise)

        # To begin with, the bright parts are the rough ones, and the quiet parts the smooth.
        brightness = abs(x) + 0.3 * noise
        self.weight = pyramid.smooth(brightness, self.wide) / brightness
        self.seen: Array = 1.0
        #: Past the data's reach, the weight of the nearest data; elsewhere 0.
        self.beyond: Array = 0.0
        self.covered = (seen := data.coverage()) is not None
        if self.covered:
            self.seen = (20 * seen).clip(0, 1)
            weights, shares = (pyramid.to_level(v, self.wide) for v in (data.symbol.weight, seen))
            nearest = pyramid.fill(weights, shares, self.wide)
            self.beyond = (1 - seen).clip(0, 1) * pyramid.from_level(nearest, self.wide)
            self.weight *= pyramid.from_level((nearest * noise**2).clip(1, 1e6) ** 1.5, self.wide)
        self.seam = (
            _seam(plain.grid) if plain.grid.boundary == "open" and plain.grid.frame else None
        )
        if self.seam is not None:
            power = data.symbol.spectrum(data.torus)
            if power.max() > 1.01 * power.flat[0]:  # negative lobes would see what the seam lets in
                self.seam *= 1 - self.seen
            # Loose enough to span the step between opposite edges, as far as that is not noise.
            level = pyramid.smooth(x, 4)
            step = max(
                float(abs(level.take(0, a) - level.take(-1, a)).mean()) for a in range(x.ndim)
            )
            bend = sum(c * _SEAM_ROUGHNESS**k for k, c in enumerate(plain.precisions) if k)
            self.seam_weight = _SEAM / max(max(step - noise / 2, 0) ** 2 * bend, 1)
        self._update_baseline()

    def penalty(self, scale: float, stationary: bool = False) -> Roughness:
        precisions = tuple(c / scale**2 for c in self.plain.precisions)
        weight = self.plain.weight if stationary else self.weights()
        # The seam keeps either edge from being felt at the other. A level scene needs none.
        if self.seam is not None and not (stationary and self.seam_weight == _SEAM):
            weight = weight * (self.seam_weight / weight) ** self.seam
        edge = None if self.covered else self.crossover.roughness
        penalty = Roughness(
            self.plain.grid, precisions, weight, self.baseline, self.lift.values, edge
        )
        if self.scene.data.is_noiseless:
            penalty.understated = (self.weights() / (_STIFFENING * self.weight)).clip(
                1, _MOST_DOUBT
            )
        return penalty

    def weights(self) -> Array:
        weight = self.scene.data.symbol.weight + self.beyond
        floor = self.covered * self.psf_error**2 * self.crossover.balance
        return self.plain.grid.device.axpby(_STIFFENING, self.weight, floor, weight)

    def update_scene(self, scale: float = 1.0, effort: int = 1, least_share: float = 0.0) -> float:
        """Returns the share of the flux that is missing."""
        least_gain = _LEAST_GAIN * max(self.crossover.resolved, least_share) / effort**2
        self.scene.improve(self.penalty(scale), least_gain, _ITERATIONS * effort)
        return self.lift.adjust()

    def keep_flux(self, scale: float) -> None:
        """Adjust lift and baseline until the missing flux changes sign, and interpolate."""
        before: tuple[float, Array, Array] | None = None
        # With few unknowns determined the scene is stiff, and its level is the last to settle.
        effort = 1 + int(_STIFF / (self.crossover.resolved * self.scene.x.size + _FEWEST))
        for _ in range(_FLUX_PASSES):
            self._update_baseline()
            lift, missing = self.lift.values, self.update_scene(scale, effort)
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
        pyramid, wide, resolved = self.pyramid, self.wide, self.crossover.resolved
        weight, w = self.weight, self.scene.data.symbol.weight
        energy = Roughness(self.plain.grid, self.plain.precisions, weight, self.baseline).energy(
            self.scene.x
        )
        energy *= self.seen  # past the data's reach, innovations say nothing of their variance
        energy = self.pool(energy)
        determined = self.table.determined(w, weight) / self.overstated
        shares = pyramid.to_level(determined, wide)
        change = self._ratio(pyramid.to_level(energy * weight, wide), shares, wide)
        change *= change.clip(0.05, 1)  # noise biases a variance upward, so falls are squared
        trust = pyramid.from_level(_TRUST * (shares + 0.6 * resolved), wide)
        energy += trust * pyramid.from_level(change / pyramid.to_level(weight, wide), wide)
        determined += trust + pruning
        determined /= energy
        self.weight = determined.clip(1e-8, 1e6, out=determined)

    def update_lift(self) -> None:
        if self.lift.photon:
            data = self.scene.data
            determined = self.table.determined(data.symbol.weight, _STIFFENING * self.weight)
            self.lift.reshape(determined)

    def _ratio(self, squares: Array, shares: Array, level: int) -> Array:
        """``squares / shares``, leaning on coarser levels where few unknowns are determined."""
        pyramid = self.pyramid
        around: Array = 1.0
        if level < min(self.wide + 2, len(pyramid.shapes) - 1):
            wider = self._ratio(
                pyramid.coarsen(squares, level), pyramid.coarsen(shares, level), level + 1
            )
            around = pyramid.refine(wider, level)
        lean = _LEAN * shares.size / (2**shares.ndim * self.scene.x.size)
        return (squares + lean * around) / (shares + lean)

    def _update_baseline(self) -> None:
        self.baseline: Baseline | None = None
        if self.plain.precisions[0]:
            # Where the two are pinned to each other, steps hardly move them.
            pinned = self.plain.precisions[0] * self.weight > 0.1 * self.scene.data.symbol.weight
            if pinned[self.plain.grid.frame or ...].mean() > 0.1:
                self.scene.relevel(self.wide)
            smooth = self.pyramid.smooth
            values = smooth(self.weight * self.scene.x, self.wide) / smooth(self.weight, self.wide)
            self.baseline = Baseline(values, self.wide)
