"""Rounds of detection, fitting and pruning, until the list of sources stands."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from .._typing import Array
from .calibration import Calibration
from .catalogue import Catalogue
from .detection import Detector, saturated_cores
from .finishing import Sky, finished
from .level import LocalMean, spacing
from .light import FLUX, LARGEST_SIZE, POSITION, SIZE
from .photometry import close_pairs, measure, new_sources
from .population import UNRESOLVED, judge_sizes
from .response import PointResponse

# The tuned numbers of the search, chosen on the development half of the quality benchmark.
#: Deviations that a flux needs: while more sources are being found, and to stay at the end.
_PROVISIONAL, _SIGNIFICANT = 3.5, 5.0
#: At the end, the factor on the variance from extended light, whose tails are heavy. It grows to
#: three times this for a resolved source deep in texture, which the extended light can stand for.
_CLUTTER = 3.0
_FEW = 4  # clear points, which say nothing yet of the rest of the scene
_HOPELESS = 2.0  # deviations by that stricter measure, under which no source is kept at all
#: The probability of being resolved that a point may have: in texture, and on a plain sky.
_LEAST_DOUBT, _MOST_DOUBT = 0.1, 0.25
_SEARCHES, _STRICT, _SETTLING = 16, 2, 3  # rounds: of detection, then of those that follow
#: Detection goes on while the list grows by this factor, or by a source of so many deviations.
#: Peaks are mere texture if none is such a point, and no more than this share of them are clear.
_GROWTH, _HIDING, _YIELD = 1.05, 8.0, 0.4
_OUTSHINING = 2.0  # the peak of a source's light over the range of the data
_SETTLED = 0.5  # deviations
_FREE, _HELD = 4.0, 1e9  # the precision of the size of a new source, and of a point


@dataclass(frozen=True)
class Readings:
    """All that the search knows of the data."""

    #: Unbiased readings of the blurred scene, and roughly how far each can be trusted.
    values: Array
    trust: Array
    #: Their weights, given the blurred scene.
    weigh: Callable[[Array], Array]
    #: True at samples that are saturated.
    saturated: Array
    #: The flux of one count, or 0 if the data are not counts.
    photon: float


def find_sources(
    response: PointResponse, readings: Readings, given: Array = None
) -> Catalogue | None:
    """The compact sources in the data, if any; or, from `given` positions, just those points."""
    search = _Search(response, readings, given)
    most = 0
    for done in range(_SEARCHES):
        recalibrated = search.begin_round(wings=done == 1)
        if given is None and not recalibrated:
            search.add_peaks()
        search.update(everything=False)
        tried = len(search.found)
        search.prune(_PROVISIONAL, final=False)
        scores, found = search.significance(final=True), search.found
        clear, bright = np.sum((scores > _PROVISIONAL) | found["stale"]), scores > _HIDING
        if given is None and not clear:
            return None
        texture = given is None and clear <= _YIELD * tried and found["resolved"][bright].all()
        growing = clear > most * (1 if found["new"][bright].any() else _GROWTH)
        search.end_round()
        if (texture or not growing) and not recalibrated:
            break
        most = clear
    # A source that is dropped clutters its neighbours, so strict pruning must not run on.
    for done in range(_SETTLING):
        search.prune(_SIGNIFICANT if done < _STRICT else _PROVISIONAL, final=True)
        if not len(search.found):
            return None
        last = done + 1 == _SETTLING or not search.found["restless"].any()
        search.begin_round(wings=not done)
        search.update(everything=last)
        if last:
            break
    search.prune(_PROVISIONAL, final=True)
    return search.catalogue() if len(search.found) else None


class _Search:
    """The sources so far, over a smooth `level`. Their `light` is fitted to `signal`."""

    def __init__(self, response: PointResponse, readings: Readings, given: Array) -> None:
        self.response, self.readings, self.given = response, readings, given
        self.calibration = Calibration(response)
        self.local_mean = LocalMean(response.frame, spacing(response.window, 2), response.given)
        fine = tuple(max(n // 4, 1) for n in response.window)
        self._fine_mean = LocalMean(response.frame, fine, response.given)
        # Until a source is in the model, its own readings must set their noise.
        self.least = readings.values - 3 / readings.weigh(readings.values).clip(1e-30) ** 0.5
        if readings.photon:  # a few counts tell that only together
            nearby = self._fine_mean(readings.values, readings.trust).clip(
                None, 20 * readings.photon
            )
            self.least = np.maximum(self.least, nearby / 2)
        self.level = self.local_mean(readings.values, readings.trust)
        self._span = float(readings.values.max() - readings.values.min())
        #: The mean and the precision of a resolved source's size.
        self.size_prior = 0.0, _FREE
        #: What `_CLUTTER` is for a point: a peak among many clear stars is likely another.
        self.point_tails = _CLUTTER
        #: The measured sizes, and their variances, of sources that were dropped as too large.
        self.oversized = np.empty((0, 2))
        if given is None:
            self.detector = Detector(response)
            self.found = new_sources(*saturated_cores(readings.saturated, response))
        else:
            if twins := scipy.spatial.KDTree(given / response.core**0.5).query_pairs(0.3):
                raise ValueError(
                    f"sources has two positions at {given[min(twins)[0]].tolist()} that the PSF "
                    "cannot tell apart; leave one out"
                )
            self.found = new_sources(given)
            self.found["resolved"] = self.found["new"] = self.found["free"] = False

    @property
    def sources(self) -> Array:
        return self.found["parameters"]

    def begin_round(self, wings: bool) -> bool:
        """Take the data's weights and level afresh. Says whether the PSF had to change.

        Its `wings` are looked at if asked, or if they were wrong before.
        """
        self.light = self.response.light(self.sources)
        self.weights = self.readings.weigh(np.maximum(self.level + self.light, self.least))
        rest = self.readings.values - self.light
        self.level = self.local_mean(rest, self.weights)
        self.level += self.local_mean(rest - self.level, self.weights)  # Tukey's twicing
        self.signal = self.readings.values - self.level
        inside = self.response.holds(self.response.folded(self.sources[:, POSITION]))
        points = self.found[inside & ~self.found["resolved"] & (self.found["noise"] > 0)]
        calibration, sources, weights = self.calibration, self.sources, self.weights
        wings = bool(len(sources) and (wings or calibration.wings.shares.any()))
        if not (
            (wings and calibration.check_wings(sources, rest, weights))
            or calibration.update(sources, points, rest - self.level, weights)
        ):
            return False
        self.response, self.found["restless"] = calibration.response, True
        self.light = self.response.light(self.sources)
        if self.given is None:
            self.detector.retry_all()
        return True

    def add_peaks(self) -> None:
        whitened = (self.signal - self.light) * self._trusted() ** 0.5
        positions = self.detector.peaks(whitened, self.sources[:, POSITION])
        for core in self.found[self.found["free"]]:  # whose rim is not a ring of sources
            gaps = abs(positions - core["parameters"][POSITION])
            positions = positions[(gaps > core["margins"] + self.response.window).any(axis=1)]
            self.detector.retry_all()
        known = len(self.found)
        self.found = np.concatenate([self.found, new_sources(positions)])
        # A peak beside a source makes it a blend, whose members start as points.
        pairs = close_pairs(self.response, self.sources)
        blended = pairs[(pairs >= known).sum(axis=1) == 1]
        self.found["resolved"][blended] = self.found["free"][blended] = False

    def update(self, everything: bool) -> None:
        """Fit the restless sources, or `everything`, and tell points from the rest."""
        found, before = self.found, self.sources.copy()
        found["restless"] |= everything
        if not found["restless"].any():
            return
        self._fit(found["restless"], everything)
        if self.given is None and (changed := self._classify()).any():
            self._fit(changed, everything)
        steps = abs(self.sources - before)[:, :SIZE] ** 2
        moved = (steps > _SETTLED**2 * np.sum(found["root"][:, :SIZE] ** 2, axis=2)).any(axis=1)
        found["restless"] = False
        self._disturb(self.sources[moved])

    def end_round(self) -> None:
        if self.given is None:
            clear = self.found["new"] & (self.significance(final=True) > _PROVISIONAL)
            self.detector.retry_near(self.sources[clear, POSITION])
        self.found["new"] = False

    def significance(self, final: bool = False) -> Array:
        """Each flux in deviations, by the stricter measure if it is `final`."""
        flux, noise = self.sources[:, FLUX], self.found["noise"]
        clutter = (self.found["variance"] - noise).clip(0)
        growth = np.minimum(1 + clutter / (8 * noise + 1e-300), 3)
        tails = np.where(self.found["resolved"], _CLUTTER * growth, self.point_tails)
        variance = clutter * (tails if final else 1)
        # For counts, the likelihood ratio is near the score with a third of the source's own noise.
        variance += np.maximum(noise - 2 / 3 * self.readings.photon * flux, noise / 3)
        variance += (self.calibration.tolerance * self.found["overlap"]) ** 2
        variance += self.calibration.wings.unsure(self.sources[:, POSITION]) ** 2
        return np.nan_to_num(flux / (variance + 1e-300) ** 0.5)

    def prune(self, threshold: float, final: bool) -> None:
        """Drop the sources that are not needed. Of a blend, the weakest goes first."""
        if self.given is not None or not len(self.found):
            return
        found, sources, score = self.found, self.sources, self.significance(final)
        pairs = close_pairs(self.response, sources)
        large = sources[:, SIZE] >= LARGEST_SIZE
        broad = (sources[:, SIZE] > LARGEST_SIZE / 2) & (score > _PROVISIONAL)
        large[pairs[broad[pairs].all(axis=1)]] = True  # parts of one larger object
        self.oversized = np.vstack([self.oversized, found["size"][large & (score > _PROVISIONAL)]])
        score[self._outshine_the_data()] = 0
        score[large | ~self.detector.sees(sources[:, POSITION])] = 0
        dropped = (score < threshold) | (self.significance(final=True) < _HOPELESS)
        pairs = pairs[(score[pairs] > 0).all(axis=1)]
        pairs = np.where(score[pairs[:, :1]] > score[pairs[:, 1:]], pairs, pairs[:, ::-1])
        # A pair that is no longer than a wrong PSF could make one point is one point.
        flux, gaps = sources[pairs, FLUX], np.diff(sources[pairs, POSITION], axis=1)[:, 0]
        squares = np.sum(gaps**2 / self.response.core, axis=1)
        size = squares * flux.prod(axis=1) / flux.sum(axis=1) ** 2
        dropped[pairs[(squares < 4) & (size < 4 * self.calibration.tolerance), 1]] = True
        # The first fit of a saturated core is rough, since it starts from the rim alone.
        cores = found["new"] & found["margins"].any(axis=1)
        found["restless"] |= cores
        dropped &= ~(found["stale"] | cores) | (score == 0)
        merged = pairs[dropped[pairs[:, 1]], 0]  # whose fit was made beside one that now goes
        dropped[merged], found["stale"][merged] = False, True
        self.found = found[~dropped]
        self._disturb(sources[dropped])

    def catalogue(self) -> Catalogue:
        sky = Sky(self.level, self.weights, self.local_mean, self._fine_mean)
        return finished(self.found, self.calibration, self.readings.values, sky)

    def _outshine_the_data(self) -> Array:
        """The sources whose fit has run away, as it may where there is next to no noise."""
        sources, values = self.sources, self.readings.values
        peaks = sources[:, FLUX] * self.response.peak / (1 + sources[:, SIZE]) ** (values.ndim / 2)
        seen = self.response.holds(sources[:, POSITION]) & ~self.readings.saturated.any()
        return seen & (peaks > _OUTSHINING * self._span)

    def _disturb(self, changed: Array) -> None:
        """Mark the sources whose windows reach these."""
        if len(changed) and len(self.found):
            window = 0.7 * np.array(self.response.window)
            tree = scipy.spatial.KDTree(changed[:, POSITION] / window)
            distances, _ = tree.query(self.sources[:, POSITION] / window, distance_upper_bound=1)
            self.found["restless"] |= distances < 1

    def _trusted(self) -> Array:
        """The weights, less where the PSF's wings are in doubt."""
        misplaced = self.calibration.wings.misplaced
        return self.weights if misplaced is None else self.weights / (1 + misplaced * self.weights)

    def _fit(self, chosen: Array, final: bool) -> None:
        found = self.found
        centres, precisions = self.sources.copy(), np.full(self.sources.shape, 1e-30)
        precisions[:, POSITION] = 1 / self.response.core
        if self.given is not None:
            centres[:, POSITION] = self.given
        kinds = [found["free"], found["resolved"]]
        centres[:, SIZE] = np.select(kinds, [0, self.size_prior[0]], 0)
        precisions[:, SIZE] = np.select(kinds, [_FREE, self.size_prior[1]], _HELD)
        images = self.signal, self._trusted(), self.light
        measure(self.response, images, found, (centres, precisions), chosen, final)

    def _classify(self) -> Array:
        """Tell points from resolved sources, and say which have changed their kind."""
        found, telling = self.found, self.significance() > _PROVISIONAL
        limit = np.clip(UNRESOLVED - self.calibration.growth, 0.05, UNRESOLVED)
        # Texture has peaks of every size, so among it a point must be the surer.
        plain = (found["noise"] / found["variance"])[telling]
        measured = found["size"][telling]
        measured[:, 1] *= plain + _CLUTTER * (1 - plain)
        values, variances = np.vstack([measured, self.oversized]).T
        sizes = judge_sizes(values, variances, limit)
        self.size_prior = min(sizes.mean, LARGEST_SIZE), 1 / sizes.variance
        doubt = (plain * _MOST_DOUBT).clip(_LEAST_DOUBT)
        before = found["resolved"].copy()
        found["resolved"][telling] = 1 - sizes.pointlike[: telling.sum()] > doubt
        found["free"] = False
        stars = np.sum(~found["resolved"] & (self.significance() > 3 * _SIGNIFICANT))
        others = found["resolved"][telling].sum() + _FEW
        self.point_tails = _CLUTTER ** (others / (others + max(stars - _FEW, 0)))
        return before != found["resolved"]
