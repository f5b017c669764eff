"""Hot and dead pixels, cosmic rays and bad columns: detail that is sharper than the PSF allows.

Left in, one such sample reads as detail that the blur almost stopped, and turns a frame to speckle.
"""

from collections.abc import Callable

import numpy as np

from .._typing import Array
from ..noise import MEDIAN_SQUARE
from ..operators import Convolution
from ..solvers.preconditioners.pyramid import Pyramid
from .prediction import Predictors

#: The noise's deviation at each sample of the data, given a level there and an excess over it.
Deviation = Callable[[Array, Array], Array]

_SUSPECT, _DEFECT = 4.0, 5.5  # deviations
_CUT_OFF = 0.4  # the sharpness of a saturated peak, which has lost the range that would excuse it
_OVERSHADOWED = 0.1  # of the range of its window
_ROUNDS = 8  # each finds what the brighter defects of the last one hid
_MOST = 0.2  # of the samples; more than that are a sign of the wrong PSF instead
_CHUNK = 2**15  # windows


def find_spikes(
    values: Array, valid: Array, saturated: Array, predictors: Predictors, deviation: Deviation
) -> Array:
    """True at samples that depart from their neighbours by more than noise and scene can explain.

    A defect defies some predictor, and stands out of its window's median in the same direction.
    The second spares the neighbours whose prediction it has spoilt, and the sides of an edge.
    """
    if max(values.shape) < 5:
        return np.zeros(values.shape, bool)
    search = _Search(values, valid, saturated, predictors, deviation)
    for _ in range(_ROUNDS):
        if not (search.drop_samples() or search.drop_lines()):
            break
    found = valid & ~search.sound
    return found if np.count_nonzero(found) <= _MOST * np.count_nonzero(valid) else found & False


class _Search:
    """The `values`, filled in where they are not `sound`."""

    def __init__(
        self, values: Array, valid: Array, saturated: Array, predictors: Predictors,
        deviation: Deviation,
    ) -> None:  # fmt: skip
        self.predictors, self.saturated, self.deviation = predictors, saturated, deviation
        self.valid, self.sound, self.given = valid, valid.copy(), values
        self._screen = Convolution(predictors.first.astype(values.dtype), values.shape, "reflect")
        self._fill()

    def drop_samples(self) -> bool:
        """Those that are defects by themselves. Says whether there were any."""
        self.errors = self._screen.apply(self.values)
        # For counts, the likelihood ratio is near the score with a third of the excess's own noise.
        with np.errstate(over="ignore"):
            deviations = self.deviation(self.values - self.errors, self.errors / 3)
            self.noise = np.broadcast_to(deviations, self.values.shape)
            scores = abs(self.errors) / self.noise
        stride = scores.size // 4096 * 2 + 1
        some = scores.ravel()[::stride][self.sound.ravel()[::stride]]
        # Whatever is common is noise, however the law has it.
        clutter = max(float(np.median(some)) / MEDIAN_SQUARE**0.5 if some.size else 1, 1)
        suspects = np.flatnonzero((scores > _SUSPECT * clutter) & self.sound)
        if not suspects.size:
            return False
        widths = self.predictors.reach[:, None]
        padded = np.pad(self.values, widths, "reflect"), np.pad(self.sound, widths)
        count = np.count_nonzero(self.sound)
        for chunk in np.array_split(suspects, suspects.size // _CHUNK + 1):
            places = np.array(np.unravel_index(chunk, scores.shape))
            rows, known = (self.predictors.rows(array, places) for array in padded)
            noise, least = clutter * self.noise[*places], _CUT_OFF * self.saturated[*places]
            self.sound[*places] = ~self._are_defects(rows.astype(float), known, noise, least)
        return bool(np.count_nonzero(self.sound) < count) and self._fill()

    def drop_lines(self) -> bool:
        """Whole rows or columns that are defects in the mean along them, which is blurred too."""
        shape, count = self.values.shape, np.count_nonzero(self.sound)
        too_high, dropped = self.errors > 0, self.valid & ~self.sound
        too_high[dropped] = self.given[dropped] > self.values[dropped]
        for axis in range(len(shape) if len(shape) > 1 else 0):
            if shape[axis] < 16:
                continue
            if dropped.any():  # what is left of a line that is mostly bad goes with it
                self.sound &= 2 * dropped.sum(axis, keepdims=True) <= shape[axis]
            # Most samples of such a line err in one direction.
            signs = np.count_nonzero(too_high, axis) / shape[axis] - 0.5
            stripes = abs(signs - np.median(signs)) > 0.25
            if not stripes.any():
                continue
            means = self.values.mean(axis)
            noise = np.sqrt(np.mean(self.noise.astype(float) ** 2, axis) / shape[axis])
            found = find_spikes(
                means, self.sound.mean(axis) > 0.5, self.saturated.any(axis),
                Predictors(self.predictors.psf.sum(axis), means.shape),
                lambda *_, noise=noise: noise,
            )  # fmt: skip
            self.sound &= ~np.expand_dims(found & stripes, axis)
        return bool(np.count_nonzero(self.sound) < count) and self._fill()

    def _are_defects(self, rows: Array, known: Array, noise: Array, least: Array) -> Array:
        filters, centre = self.predictors.filters, rows.shape[1] // 2
        ordered = np.sort(rows, axis=1)
        height = rows[:, centre] - ordered[:, centre]
        errors = rows @ filters * np.sign(height)[:, None]
        ranges = np.maximum(self.predictors.ranges(ordered), noise)[..., None]
        excuse = (self.predictors.sharpness[:, None] * ranges).min(axis=0)
        excuse = np.maximum(excuse, least[:, None] * ranges[0])
        # A sample that was filled in, or mirrored, may be wrong by as much as the others differ.
        excuse += (~known @ abs(filters)) * np.minimum(ranges[-1] + ranges[0] / 8, ranges[0])
        excuse += _DEFECT * noise[:, None] * np.linalg.norm(filters, axis=0)
        defies = ((excuse < errors) & (errors < 2 * abs(height)[:, None])).any(axis=1)
        # Beside a far greater defect nothing can be judged, until that one has gone.
        return defies & (abs(height) > _OVERSHADOWED * ranges[0, :, 0])

    def _fill(self) -> bool:
        self.values = self.given
        if not self.sound.all() and self.sound.any():
            pyramid = Pyramid(self.sound.shape, self.given.dtype, self._screen.device, wraps=False)
            weights = self.sound.astype(self.given.dtype)
            self.values = pyramid.fill(self.given * weights, weights)
        return bool(self.sound.any())
