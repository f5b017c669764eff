"""What the data's power spectrum says of a PSF.

It is ``|H|² scene + noise``, with a smooth spectrum for the scene and for the noise. That pins down
any zeros of H. It gives the width of a smooth PSF only if the scene's slope is taken as known.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from ..._typing import Array
from .parametric import Parametric
from .sample import Patch
from .torus import Torus

_SIDES = {1: (128, 512), 2: (96, 256), 3: (24, 32)}  # the least and most of Welch's segments
_MOST_BINS = 3000  # neighbouring ones are correlated, so little is lost by leaving some out
#: Of the power in a natural scene's gradient, against the frequency, by the number of axes.
_NATURAL_SLOPE = {1: 0.0, 2: -0.4, 3: -1.2}
_STREAKS, _ANGLES = 5, 180  # that are tried, and among which they are sought
_TURNS = np.radians([-6, -4, -2, 2, 4, 6])
_REFINED = 2  # of the best guesses
_STEPS, _LONGEST_STEP, _SETTLED = 7, 0.3, 0.002  # of Gauss and Newton, for the parameters
_DECISIVE = 25.0  # in chi-square
_LEAST_FALL = 0.05
_SCENE_STEPS, _DAMPING = 4, 0.3  # and for the scene's coefficients


class Noise(NamedTuple):
    """Its spectrum. Demosaicing, resampling and compression make that `fall` with the roughness."""

    variance: float
    fall: float = 0.0

    def on(self, torus: Torus) -> Array:
        return self.variance * np.exp(-self.fall * torus.roughness)


class PowerFit(NamedTuple):
    parameters: Array
    covariance: Array
    #: The sum of the squared residuals in the logarithm.
    cost: float


class PowerSpectrum:
    """That of a patch's gradient, by Welch's method, and the variance of its `noise`."""

    def __init__(self, patch: Patch) -> None:
        values = patch.values
        sides = [min(n - 1, int(np.clip(n // 2, *_SIDES[values.ndim]))) for n in values.shape]
        self._torus = torus = Torus(tuple(scipy.fft.prev_fast_len(n, True) for n in sides))
        window = reduce(np.multiply.outer, [np.hanning(n + 2)[1:-1] for n in torus.shape])
        window = (window / np.linalg.norm(window)).astype(np.float32)
        counts = [
            max(round(2 * n / side) - 1, 1)
            for n, side in zip(values.shape, torus.shape, strict=True)
        ]
        corners = np.ix_(*(
            np.linspace(0, n - 1 - side, count).astype(int)
            for n, side, count in zip(values.shape, torus.shape, counts, strict=True)
        ))  # fmt: skip
        power: Array = 1e-12
        for axis in range(values.ndim):
            segments = sliding_window_view(np.diff(values, axis=axis), torus.shape)[corners]
            spectra = scipy.fft.rfftn(
                segments.reshape(-1, *torus.shape) * window, axes=range(1, 1 + values.ndim)
            )
            power = power + np.mean(spectra.real**2 + spectra.imag**2, axis=0)
        self._power, self._taper = power, torus.inverse(abs(torus.forward(window)) ** 2)
        floor = scipy.ndimage.uniform_filter(
            power / torus.roughness, {1: 25, 2: 7, 3: 3}[values.ndim]
        )
        self.noise = max(float(np.quantile(floor, 0.15)), 1e-7)

        index = np.flatnonzero(torus.roughness > (4 * np.pi / max(torus.shape)) ** 2)
        self._bins = index[:: -(-index.size // _MOST_BINS) | 1]
        self._logs, self._roughness = np.log(self._at(power)), self._at(torus.roughness)
        level, turns = self._at(torus.logarithm), [*map(self._at, torus.harmonics(2))]
        self._natural = (
            np.array([np.ones_like(level), *turns[:2]]),
            _NATURAL_SLOPE[values.ndim] * level,
        )
        terms = [level, level**2, self._roughness, *turns, *(level * turn for turn in turns[:2])]
        self._free = np.array([np.ones_like(level), *terms]), 0 * level

    @property
    def bins(self) -> int:
        return len(self._bins)

    def cost(self, psf: Array, natural: bool = False) -> float:
        """The least that this PSF leaves, for any smooth spectrum or for the `natural` one."""
        return self._scene_fit(self._passed(psf), *(self._natural if natural else self._free))[1]

    def prefers(self, psf: Array, rivals: list[Array]) -> bool:
        """Whether it fits decisively better than any of them."""
        return self.cost(psf) * (1 + _DECISIVE / self.bins) < min(map(self.cost, rivals))

    def noise_under(self, psf: Array, natural: bool = False) -> Noise:
        """White, unless the spectrum clearly falls where this PSF passes nothing."""
        level, fall = self._scene_fit(
            self._passed(psf), *(self._natural if natural else self._free)
        )[0][-2:]
        is_coloured = fall > _LEAST_FALL and np.exp(level) > self.noise
        return (
            Noise(float(np.exp(level)), float(min(fall, 1))) if is_coloured else Noise(self.noise)
        )

    def fit_as_points(self, model: Parametric, start: Array) -> PowerFit:
        """The same for a scene with a flat spectrum, as one of scattered points has."""
        return self._refined(model, start, self._natural[0], np.log(self._roughness))

    def fit(self, model: Parametric, natural: bool) -> PowerFit:
        guesses = list(model.guesses(self._streaks(), 1.14 if model.has_zeros else 1.6))
        costs = [self.cost(model.psf(guess), natural) for guess in guesses]
        if "angle" in model.names:  # a streak's pixels change in jumps, which steps do not cross
            guesses += (
                turned := [guesses[np.argmin(costs)] + turn * ~model.is_width for turn in _TURNS]
            )
            costs += [self.cost(model.psf(guess), natural) for guess in turned]
        best = np.argsort(costs)[: _REFINED if model.has_zeros else 1]
        scene = self._natural if natural else self._free
        fits = (self._refined(model, guesses[index], *scene) for index in best)
        return min(fits, key=lambda fit: fit.cost)

    def _at(self, values: Array) -> Array:
        return values.ravel()[self._bins].astype(float)

    def _passed(self, psf: Array) -> Array:
        """``|H|²``, as the window smears it."""
        torus = self._torus
        lags = torus.inverse(abs(torus.transfer(psf)) ** 2) * self._taper
        return self._at(torus.forward(lags).real).clip(1e-7)

    def _streaks(self) -> Array:
        """The ends of the straight streaks whose ripples best match those of the spectrum.

        That is a cepstrum on a polar grid, which leaves out the frequencies that are mostly noise.
        """
        shape, flat = self._torus.shape, np.ones(self.bins)
        if len(shape) != 2:
            return np.empty((0, 2))
        ripples, (shares, *_) = self._misfit(
            self._scene_fit(flat, *self._free)[0], flat, self._free[0]
        )
        lines = np.ix_(np.fft.fftfreq(shape[0]), np.fft.rfftfreq(shape[1]))
        waves = np.array([self._at(wave) for wave in np.broadcast_arrays(*lines)])
        angles = np.arange(_ANGLES) * np.pi / _ANGLES
        directions = np.column_stack([np.sin(angles), np.cos(angles)])
        steps = max(shape)  # of the frequency along each direction
        index = (abs(directions @ waves) * steps).astype(int) + steps * np.arange(_ANGLES)[:, None]
        pulls, weights = (
            np.bincount(index.ravel(), np.tile(values, _ANGLES), steps * _ANGLES).reshape(-1, steps)
            for values in (ripples * shares**0.5, shares)
        )
        lengths = np.exp(np.arange(np.log(3), np.log(max(min(shape) / 2, 4)), 0.03))
        cycles = np.outer((np.arange(steps) + 0.5) / steps, lengths)
        templates = np.cos(2 * np.pi * cycles) * (cycles > 0.25) / cycles.clip(1) ** 0.5
        scores = pulls @ templates / np.sqrt(weights @ templates**2 + 1e-9)
        highest = scipy.ndimage.maximum_filter(scores, (7, 5), mode=["wrap", "nearest"])
        peaks = np.argwhere(scores == highest)
        turns, sizes = peaks[np.argsort(-scores[*peaks.T])[:_STREAKS]].T
        return directions[turns] * lengths[sizes, None]

    def _scene_fit(self, passed: Array, terms: Array, slope: Array) -> tuple[Array, float]:
        """The scene's coefficients, then the noise's logarithm and its fall, and their cost."""
        passed = passed * np.exp(slope)
        excess = np.exp(self._logs) - self.noise * self._roughness
        # Most of the excess is at low frequencies, which any PSF passes.
        level = np.log(max(excess.sum(), self.noise) / passed.sum())
        x = np.append(level * np.eye(len(terms))[0], [np.log(self.noise), 0])
        damping = _DAMPING * np.eye(len(x))
        for _ in range(_SCENE_STEPS):
            residuals, rows = self._misfit(x, passed, terms)
            x -= np.linalg.solve(rows @ rows.T + damping, rows @ residuals)
        residuals, rows = self._misfit(x, passed, terms)
        pull = rows @ residuals  # what one more step would gain
        return x, float(
            residuals @ residuals - pull @ np.linalg.solve(rows @ rows.T + damping, pull)
        )

    def _misfit(self, x: Array, passed: Array, terms: Array) -> tuple[Array, Array]:
        """The residuals, and their slopes by each of `x`."""
        signal = np.exp((x[:-2] @ terms).clip(-50, 50)) * passed
        total = signal + np.exp((x[-2] - x[-1] * self._roughness).clip(-50, 50)) * self._roughness
        share = signal / total
        return np.log(total) - self._logs, np.vstack(
            [terms * share, 1 - share, (share - 1) * self._roughness]
        )

    def _refined(self, model: Parametric, start: Array, terms: Array, slope: Array) -> PowerFit:
        """The scene's coefficients follow each step of the parameters to first order."""

        def passed(parameters: Array) -> Array:
            return self._passed(model.psf(model.clipped(parameters)))

        # Near an axis a streak's angle may change nothing, and must not take up the whole step.
        parameters, length, damping = (
            start,
            _LONGEST_STEP,
            model.deviations**-2.0 + _LONGEST_STEP**-2 + 1e3 * ~model.is_width,
        )
        x, cost = self._scene_fit(blur := passed(start), terms, slope)
        for _ in range(_STEPS):
            residuals, rows = self._misfit(x, blur * np.exp(slope), terms)
            # The first term is a constant, so its slope is the signal's share.
            own = [
                rows[0] * np.log(passed(a) / passed(b)) / gap
                for a, b, gap in model.nudged(parameters)
            ]
            rows = np.vstack([*own, rows])
            matrix = rows @ rows.T + np.diag(np.append(damping, _DAMPING + 0 * x))
            pull = rows @ residuals + np.append(
                (parameters - model.centre) / model.deviations**2, 0 * x
            )
            covariance = np.linalg.inv(matrix)[: len(start)]
            step = covariance @ pull
            if abs(step).max() < _SETTLED:
                break
            trial = model.clipped(parameters - step / max(1, abs(step).max() / length))
            fit = self._scene_fit(tried := passed(trial), terms, slope)
            if fit[1] < cost:
                parameters, blur, (x, cost) = trial, tried, fit
            else:
                length = min(length, abs(step).max()) / 3
        return PowerFit(parameters, covariance[:, : len(start)] * cost / self.bins, cost)
