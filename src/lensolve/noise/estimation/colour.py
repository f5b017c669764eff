"""The spectrum of noise that was interpolated, smoothed or compressed.

Such noise is weakest in the finest detail, where that of a raw frame is measured. It is told from
the scene by what the blur does not pass. Welch's spectrum of the calmer patches is fitted as

    power(f) = blur(f) * exp(level - slope log(f) - bend f²) + noise(f),

first with white noise and then with a `Colour`, which must earn its place.
"""

from typing import NamedTuple

import numpy as np
import scipy.fft

from ..._typing import Array
from ...operators.boundaries import wrap
from ...solvers.scoring import scoring_minimum
from ..colour import Colour, radii
from .welch import Welch

# Chosen on the development scenes.
_HIGHEST = 0.6  # cycles a sample; past it lies nothing that a restoration would amplify
_NARROWER = 0.8  # the exponent that makes a blur's power that of one a tenth narrower
_LEAK = 1e-6  # of the greatest power, below which the taper shows nothing truly
_SEEN, _RISE = 10, 1.15  # over that, a scene must rise by this in its logarithm, to show noise
_MISFIT, _FREEDOM = 0.15, 6  # of Student's t for the model's own faults, in the log of a power
_CONVINCING = 15.0  # in chi-square
#: The same for each bin: of a stop band that is level, and ragged; and what colour must gain,
#: unless and if that is level.
_LEVEL, _RAGGED, _GAIN = 1.5, 5.0, (0.4, 2.0)
_HIDDEN = 0.3  # the scene's least share of white noise's power, from which that is not seen
_CAUTION = 0.5  # the log-probability gained by noise e times larger, as too little does more harm
#: Of the scene's level, slope and bend; the logarithms of floor, excess and knee; and the order.
_LIMITS = np.array([(-30, 30), (0, 5), (0, 12), (-30, 5), (-30, 30), (-2.3, -0.5), (1.6, 3.5)])
_NATURAL = np.array([_LIMITS[0], (1.5, 5), *_LIMITS[2:]])
_STEPS = 15  # of a fit
_STRONG = 0.2  # the relative power from which noise does harm
_FEW = 0.08  # the share of those frequencies that is taken to hold little of the scene
_EXCESS = 4  # its place among them


class Spectra(NamedTuple):
    colour: Colour
    #: The power of the noise and of a calm scene, at each of a patch's frequencies.
    noise: Array
    scene: Array
    #: For each calm patch: its level, and the variance that goes with that colour.
    levels: Array
    variances: Array


def coloured_spectra(data: Array, valid: Array, psf: Array, unit: float) -> Spectra | None:
    """None if the noise is white, as far as the data can tell. Leading axes index frames."""
    if (welch := Welch.of(data, valid, psf.ndim, unit)) is None:
        return None
    frequency, blur = welch.frequency, welch.blur(psf) ** _NARROWER
    used = welch.usable & (frequency < _HIGHEST)
    power = welch.typical[used]
    if power.size < 12 or not power.any():
        return None
    bins = _Bins(frequency[used], blur[used], power + _LEAK * power.max(), welch.independent)
    if not bins.shows_noise or (found := bins.coloured_fit()) is None:
        return None
    frequency = frequency.clip(frequency[used].min())
    scene, floor, excess = _terms(found, frequency, blur)
    noise = floor + excess
    # Each octave counts as far as noise and scene weigh alike in it, and the noise is strong.
    harm = scene * noise**2 / (scene + noise) ** 2 / frequency ** (psf.ndim - 1)
    reference = np.average(noise, weights=harm)
    shares = (noise / (noise + scene)) ** 2 * (noise / reference).clip(0, 0.5) * used
    variances = welch.means(shares * reference / (noise + scene) / shares.sum())
    sizes = np.exp(found[3:6]) / [reference, reference, 1]
    colour = Colour._make([*sizes.tolist(), float(found[6])])
    return Spectra(colour, noise / reference, scene / reference, welch.levels, variances)


def room_for(colour: Colour, power: Array, psf: Array) -> float:
    """The greatest share of this noise that fine spectra of `power`, in its units, can hold.

    A scene only adds to noise, so the noise is bounded between the lines of a periodic texture,
    and on the blur's zeros.
    """
    shape = power.shape[1:]
    frequency = radii([np.fft.fftfreq(n) for n in shape])
    noise = colour.power(frequency)
    band = (noise > _STRONG) & (frequency > 2 / max(shape))
    if band.sum() * len(power) < 20:
        return 1.0
    ratios = power[:, band] / noise[band]
    blur = abs(scipy.fft.fftn(wrap(psf, (0,) * psf.ndim, shape, np)))[band]
    # Among like frequencies, or else only the highest would be chosen.
    rings = (frequency[band] * 30).astype(int)
    depth = blur / (np.bincount(rings, blur) / np.bincount(rings).clip(1))[rings]
    zeros = ratios[:, depth <= np.quantile(depth, _FEW)]
    # Each ratio of pure noise has an exponential distribution.
    between = np.quantile(ratios, 2 * _FEW) / -np.log1p(-2 * _FEW)
    return float(min(between, zeros.mean() if zeros.size > 30 else np.inf))


class _Bins:
    """Like frequencies with like gains of the blur, and their median power."""

    def __init__(self, frequency: Array, blur: Array, power: Array, patches: float) -> None:
        keys = (8 * np.log(frequency * 1e3)).astype(int) * 64 - np.log(blur.clip(1e-9)).astype(int)
        _, index, counts = np.unique(keys, return_inverse=True, return_counts=True)
        self.frequency, self.blur = (np.bincount(index, v) / counts for v in (frequency, blur))
        # Noise has power in every direction, unlike a scene of stripes or a flickering lamp.
        power = power[np.lexsort((power, index))][np.cumsum(counts) - 1 - counts // 2]
        self.logs, self.weights = (
            np.log(power / power.min()),
            1 / (_MISFIT**2 + 4 / counts / patches),
        )

    @property
    def shows_noise(self) -> bool:
        """Whether a scene alone would have to grow stronger with the frequency."""
        order = np.argsort(self.frequency)
        logs, scene = self.logs[order], (self.logs - np.log(self.blur))[order]
        rise = scene - np.minimum.accumulate(scene + 1.5 * self.weights[order] ** -0.5)
        return bool(rise[logs > logs.max() + np.log(_SEEN * _LEAK)].max() > _RISE)

    def coloured_fit(self) -> Array:
        """Its parameters; None if white noise will do."""
        frequency, logs, lowest = self.frequency, self.logs, self.frequency.argmin()
        start = [logs[lowest] - np.log(self.blur[lowest] * (0.1 / frequency[lowest]) ** 2), 2, 0]
        white, misfit = self._fit([[*start, 0]], _LIMITS)
        scene, floor, _ = _terms(white, frequency, self.blur)
        if (scene > floor * _HIDDEN).all():  # then a scene that looks white is likelier to be noise
            white, misfit = self._fit([[*start, 0]], _NATURAL)
        if misfit < _CONVINCING + len(logs) / 2:
            return None
        starts = [
            [*start, white[3] - 1, logs[abs(frequency - knee).argmin()] + 1, np.log(knee), 2]
            for knee in (0.12, 0.25)
        ]
        found, rest = self._fit(starts, _NATURAL)
        # Where white noise should be all there is, it either is level or shows that it is not.
        scene, floor, _ = _terms(white, frequency, self.blur)
        squares = (self.weights * (np.log(scene + floor) - logs) ** 2)[floor > 3 * scene]
        if squares.size > 3 and squares.mean() > _RAGGED:
            return found
        is_level = squares.size > len(logs) / 3 and squares.mean() < _LEVEL
        return found if misfit - rest > _CONVINCING + _GAIN[bool(is_level)] * len(logs) else None

    def _fit(self, starts: list, limits: Array) -> tuple[Array, float]:
        """The best of the fits from these, and its chi-square."""
        limits = limits[: len(starts[0])]
        fits = [scoring_minimum(self._cost, np.array(s, float), limits, _STEPS) for s in starts]
        costs = [self._cost(fit)[0] for fit in fits]
        best = fits[int(np.argmin(costs))]
        return best, 2 * (min(costs) + _CAUTION * best[_EXCESS : _EXCESS + 1].sum())

    def _cost(self, parameters: Array) -> tuple[float, Array, Array]:
        f = self.frequency
        scene, floor, excess = _terms(parameters, f, self.blur)
        rows = [scene, -scene * np.log(f / 0.1), -scene * (f / 0.2) ** 2, floor + 0 * f]
        if len(parameters) > _EXCESS:
            ratio, order = np.log(f) - parameters[5], parameters[6]
            fall = excess * np.exp(order * ratio)
            rows += [excess, fall * order, -fall * ratio]
        total = scene + floor + excess
        errors, slopes = np.log(total) - self.logs, np.array(rows) / total
        squares = 1 + self.weights * errors**2 / _FREEDOM
        weighted = slopes * (self.weights / squares)
        caution = _CAUTION * (np.arange(len(parameters)) == _EXCESS)
        value = _FREEDOM / 2 * np.log(squares).sum() - caution @ parameters
        return value, weighted @ errors - caution, weighted @ slopes.T


def _terms(parameters: Array, frequency: Array, blur: Array) -> tuple[Array, Array, Array]:
    """The power of the scene, of the noise's floor, and of its excess."""
    level, slope, bend, floor, *colour = parameters
    scene = blur * np.exp(level - slope * np.log(frequency / 0.1) - bend * (frequency / 0.2) ** 2)
    if not colour:
        return scene, np.exp(floor), 0.0
    return scene, np.exp(floor), Colour._make([0, *np.exp(colour[:2]), colour[2]]).power(frequency)
