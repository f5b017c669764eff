"""Stars and the PSF that they share, fitted in turn by robust least squares."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from ..._readings import PreparedData
from ..._typing import Array
from ...solvers import cg
from ..core import core_centre
from ..floor import without_sky
from .finding import Peaks, smallest_step, white_noise
from .sampling import Sampling, table_shape

#: The relative error that each pass allows a star's light. The last also covers a PSF that varies.
TOLERANCES = 0.3, 0.1, 0.03, 0.01, 0.01
_STEPS = 5  # of conjugate gradients, in a pass
_SUPPLE = 2.6  # the full width at which the finest detail of a table is halved
_OUTLIER = 4.0  # deviations at which a sample has half its weight
_MISFIT = 4.0  # a core's mean squared residual, over the usual one, from which it is no star
_SIZE_ERROR = 0.02, 3.0  # the same for its width: relative, plus so many deviations
_FINE = {1: 3.6, 2: 3.6, 3: 2.5}  # the full width under which the table is finer than the data
_KEPT_SCATTER = 0.7  # of that about the first, rough table
_DAMPING = 0.03  # of the usual weight; wings with under twice that are filled in from around
_CROWDING = 0.7  # the steps are stable from one half up
_HOST = 2.5  # the radius, in full widths, of the light that a star may stand on
_FAINTEST = 5.0  # a star's peak over the scatter round it
_FARTHEST = 2.5  # samples that a star may move
_WHOLE = 0.75  # the share of its core that a star must show
_BLEND = 1.5  # full widths


class Ensemble:
    """Stamps of this `reach` round the `peaks`, which mostly have this full `width`.

    Attributes
    ----------
    table
        The PSF, with `fineness` entries to a sample, up to a scale and a sloping background.
    single, used
        True for each star that is whole and unblended; and for those shaped like the others too.
    core
        True within a full width of a stamp's centre.
    fluxes, scatter
        Each star's multiple of the table, and the deviation of all else in its stamp.
    """

    def __init__(
        self, values: Array, data: PreparedData, peaks: Peaks, width: Array, reach: Array
    ) -> None:
        places = peaks.places
        self.places, self.reach, self._shape = places, reach, values.shape
        self.fineness = np.where(width < _FINE[values.ndim], 2, 1)
        # The wider a PSF, the less it has of detail that is finer than the data's.
        self._stiffness = (width / _SUPPLE) ** 8 / 16**2 * (self.fineness > 1)
        self._data, self._measured = self._stamps(values), self._stamps(data.measured)
        grid = np.ix_(*(np.arange(-r, r + 1, dtype=np.float32) for r in reach))
        self.core = np.less_equal(sum((x / w) ** 2 for x, w in zip(grid, width, strict=True)), 1)
        flat = np.ones(self.core.shape, np.float32)
        host = _host(sum((x / w) ** 2 for x, w in zip(grid, width, strict=True)))
        self._ground = [flat, *(flat * x / x.max() for x in grid), host]
        self._grid, self._axes = grid, tuple(range(1, 1 + values.ndim))

        sizes = table_shape(reach, self.fineness)
        lines = (np.linspace(-r, r, n) / w for r, n, w in zip(reach, sizes, width, strict=True))
        squares = reduce(np.add.outer, [line**2 for line in lines])
        self.table = ((1 + 0.76 * squares) ** -4).astype(np.float32)
        self._is_wing, self._box = squares > _HOST**2, (3 * width * self.fineness).astype(int) | 1
        self._host, self._hosts = _host(squares), np.zeros(len(places))
        self._offsets = np.zeros(places.shape)
        self._resample()

        level = self._medians(self._data)
        self.fluxes = peaks.heights.clip(1e-6)
        self._background = self._each(level) * flat
        self.scatter = 1.48 * self._medians(abs(self._data - self._background))
        gaps = abs((places[:, None] - places) / width).max(axis=2) + _BLEND * np.eye(len(places))
        self.single = (gaps >= _BLEND).all(axis=1)
        self.single &= self._measured[:, self.core].mean(axis=1) > _WHOLE
        self.single &= ~self._stamps(data.saturated)[:, self.core].any(axis=1)
        self.used = self.single & peaks.are_like(width)
        # Where counts are sparse most samples are equal, and a single count is no outlier.
        self._photon = self._step = smallest_step(values[data.measured])
        self._noise = white_noise(values)
        self._least_scatter: Array = None
        self._misfits = np.ones(len(places))

    def fit(self) -> None:
        for done, tolerance in enumerate(TOLERANCES):
            if not self.used.any():
                return
            self._fit_stars(tolerance, judge=done > 1)
            if self.used.any():
                self._fit_table(tolerance)

    def fill_bowl(self) -> None:
        """Light is positive, so a bowl in the wings comes of the stars' uneven ground."""
        host, wing = without_sky(self._host).astype(np.float32), self._is_wing
        if host[wing].any():
            depth = -np.sum((self.table * host)[wing]) / np.sum(host[wing] ** 2)
            self.table += max(depth - np.std((self.table + depth * host)[wing]), 0) * host

    def sampled(self) -> tuple[Array, Array]:
        """The PSF on the data's step, centred on its core, and the precision of each sample."""
        centre = core_centre(self.table) / self.fineness - self.reach
        psf = Sampling(-centre[None], self.reach, self.fineness).apply(self.table)[0]
        return psf.astype(float), self._precision

    def _tables(self) -> Array:
        """The table, or one for each star."""
        return self.table

    def _scales(self) -> Array:
        """How much wider than its table each star is along each axis; None if none is."""
        return None

    def _resample(self) -> None:
        self._sampling = Sampling(self._offsets, self.reach, self.fineness, self._scales())

    def _residuals(self) -> tuple[Array, Array]:
        """Each star's own light, and what the model of all of them leaves of its stamp."""
        own = self._each(self.fluxes) * self._sampling.apply(self._tables())
        self._lit = self._overlaid(own)
        return own, (self._data - self._lit - self._background) * self._measured

    def _overlaid(self, stamps: Array) -> Array:
        """Each with all those of its neighbours that reach into it."""
        total = np.zeros(np.add(self._shape, 2 * self.reach), np.float32)
        for place, stamp in zip(self.places.tolist(), stamps, strict=True):
            total[*(slice(p, p + n) for p, n in zip(place, stamp.shape, strict=True))] += stamp
        return sliding_window_view(total, stamps.shape[1:])[*self.places.T]

    def _variances(self, tolerance: float) -> Array:
        lit, floor = abs(self._lit), self.scatter**2 + (1e-4 * self.fluxes) ** 2 + self._step**2 / 2
        return self._each(floor) + lit * (self._photon + tolerance**2 * lit)

    def _weights(self, residuals: Array, tolerance: float) -> Array:
        variances = self._variances(tolerance)
        excess = np.minimum(residuals**2 / (_OUTLIER**2 * variances), 1e6)
        return self._measured / (variances * (1 + excess**2))

    def _gram(
        self, tolerance: float, sizes: Callable[[list[Array]], list[Array]]
    ) -> tuple[Array, Array, Array]:
        """Each star's normal equations, their columns, and its residuals, which are the last.

        Before those come its flux, place and background, and the `sizes` that are made of its
        growth along each axis.
        """
        own, residuals = self._residuals()
        slopes = [
            self._each(self.fluxes) * slope for slope in self._sampling.slopes(self._tables())
        ]
        growths = sizes([x * slope for x, slope in zip(self._grid, slopes, strict=True)])
        columns = np.broadcast_arrays(own, *slopes, *self._ground, *growths, residuals)
        design = np.stack(columns, 1).reshape(len(own), len(columns), -1)
        # A star of another shape must show as one, so the core takes no part in the down-weighting.
        weights = self._weights(residuals * ~self.core, tolerance).reshape(len(own), 1, -1)
        gram = ((design * weights) @ design.mT).astype(float)
        ridge = [1e-2] + [1.0] * len(slopes) + [1e-12] * len(self._ground) + [1.0] * len(growths)
        return gram + np.diag([*ridge, 0]), design, residuals

    def _fit_stars(self, tolerance: float, judge: bool) -> None:
        """A step for each one's flux, place and background, with its width as a test of it."""
        gram, design, residuals = self._gram(tolerance, lambda growths: [sum(growths)])
        ndim, count = len(self.reach), len(gram[0]) - 1
        steps = np.linalg.solve(gram[:, :-2, :-2], gram[:, :-2, -1:])[..., 0]
        self.fluxes = self.fluxes * (1 + steps[:, 0].clip(-0.7, 3))
        self._offsets = (self._offsets + steps[:, 1 : 1 + ndim].clip(-1, 1)).clip(
            -_FARTHEST, _FARTHEST
        )
        self._resample()
        steps = steps.astype(np.float32)
        self._background += np.tensordot(steps[:, 1 + ndim :], self._ground, 1)
        residuals -= (steps[:, None] @ design[:, :-2]).reshape(residuals.shape)
        scatter = 1.48 * self._medians(abs(residuals))
        if self._least_scatter is None:
            # Later the table may take in a star's own noise, or the halo of a galaxy's nucleus.
            self._least_scatter = np.maximum(
                _KEPT_SCATTER * scatter, np.minimum(scatter, self._noise)
            )
        self.scatter = np.maximum(scatter, self._least_scatter)
        self._hosts += steps[:, -1]
        self._share_hosts()
        if judge:
            covariance = np.linalg.inv(gram[:, :count, :count])[:, -1]
            sizes = np.sum(covariance * gram[:, :count, -1], axis=1)
            self._judge(residuals, sizes, abs(covariance[:, -1]) ** 0.5, tolerance)

    def _share_hosts(self) -> None:
        """The broad light that the typical star has beneath it is the PSF's wings."""
        trust = self.used * self.fluxes / (self.scatter + 1e-20)
        usual = _weighted_median(self._hosts / self.fluxes, trust)
        self.table += usual * self._host
        self._hosts -= usual * self.fluxes
        self._background -= self._each(usual * self.fluxes) * self._sampling.apply(self._host)

    def _judge(self, residuals: Array, sizes: Array, errors: Array, tolerance: float) -> None:
        """Set the shot noise by the typical core, and leave out the stars that are unlike it."""
        squares, lit = residuals[:, self.core] ** 2, abs(self._lit[:, self.core]) + 1e-20
        excess = (squares - self.scatter[:, None] ** 2 - (tolerance * lit) ** 2) / lit
        self._photon = max(float(np.median(excess[self.used].mean(axis=1))), 0.0)
        misfits = np.mean(squares / self._variances(tolerance)[:, self.core], axis=1)
        self._misfits = np.maximum(misfits, 1)
        trust = self.used / np.hypot(errors, _SIZE_ERROR[0]) ** 2
        usual = _weighted_median(sizes, trust)
        self.used = self.single & (misfits < _MISFIT * max(np.median(misfits[self.used]), 1))
        self.used &= self.fluxes * self.table.max() > _FAINTEST * self.scatter
        self.used &= abs(self._offsets).max(axis=1) < _FARTHEST  # or it has slid off its peak
        self.used &= abs(sizes - usual) < _SIZE_ERROR[0] + _SIZE_ERROR[1] * errors

    def _fit_table(self, tolerance: float) -> None:
        own, residuals = self._residuals()
        fluxes, sampling = self._each(self.fluxes), self._sampling
        weights = (
            self._weights(residuals, tolerance) * self._each(self.used / self._misfits) * fluxes
        )
        usual = float(np.median(np.sum(weights * fluxes, axis=0)))
        # Where a neighbour outshines a star, the table and the neighbour could trade light.
        weights /= 1 + (self._lit - own) ** 2 / (4 * self._variances(tolerance) + own**2)
        pull, weights = sampling.adjoint(weights * residuals), weights * fluxes
        self._precision = weights.sum(axis=0, dtype=float)
        diagonal = self._coverage(weights)
        ridge = np.float32(_DAMPING * usual / self.fineness.prod()) * self._is_wing
        is_hidden = self._is_wing & (diagonal < 2 * ridge)
        # A change of the wings shows in the neighbours' stamps too, so a full step would overshoot.
        crowding = self._overlaid(np.broadcast_to(fluxes, own.shape)) / fluxes - 1
        ridge += _CROWDING * self._coverage(weights * crowding) * self._is_wing
        self.table += self._step_of(self.table, pull, weights, ridge, diagonal)
        if is_hidden.any():
            shown = np.float32(self._is_wing & ~is_hidden)
            total, count = (
                scipy.ndimage.uniform_filter(v, self._box) for v in (self.table * shown, shown)
            )
            self.table[is_hidden] = total[is_hidden] / count[is_hidden].clip(0.02)
        # The stars' backgrounds leave the table's own free. It must not spill onto neighbours.
        sky = self.table - without_sky(self.table).astype(np.float32)
        self.table -= sky
        self._background += fluxes * sampling.apply(sky)

    def _coverage(self, weights: Array) -> Array:
        """The weight that an entry would have, if the stars lay evenly between the samples."""
        even = Sampling(
            np.array([[-0.25], [0.25]]).repeat(self.table.ndim, 1), self.reach, self.fineness
        )
        diagonal = even.coverage(np.stack([weights.sum(axis=0) / 2] * 2))
        return np.maximum(diagonal, self._sampling.coverage(weights) / 2) + 1e-20

    def _step_of(
        self, start: Array, pull: Array, weights: Array, ridge: Array, diagonal: Array
    ) -> Array:
        """The change of a table that a `pull` asks for. `diagonal` is the weights' coverage."""
        diagonal, sampling = diagonal + ridge, self._sampling

        def bending(table: Array) -> Array:
            total = np.zeros_like(table)
            for axis in np.flatnonzero(self._stiffness):
                inner = float(self._stiffness[axis]) * diagonal.take(
                    range(2, table.shape[axis] - 2), axis
                )
                widths = [(4 * (a == axis),) * 2 for a in range(table.ndim)]
                total += np.diff(np.pad(inner * np.diff(table, 4, axis), widths), 4, axis)
            return total

        def normal(table: Array, out: Array) -> Array:
            seen = sampling.adjoint(weights * sampling.apply(table))
            return np.add(seen + ridge * table, bending(table), out=out)

        def precondition(values: Array, out: Array) -> Array:
            return np.divide(values, diagonal, out=out)

        pull -= bending(start)
        return cg(normal, pull, precondition, rtol=0.01, max_iterations=_STEPS).x

    def _stamps(self, values: Array) -> Array:
        padded = np.pad(values, [(r, r) for r in self.reach])
        return sliding_window_view(padded, 2 * self.reach + 1)[*self.places.T]

    def _each(self, values: Array) -> Array:
        """One for each star, shaped to multiply the stamps."""
        return np.expand_dims(values.astype(np.float32), self._axes)

    def _medians(self, stamps: Array) -> Array:
        """Of each stamp's measured samples, or of an even thousand of them."""
        some = np.s_[:, :: (self.core.size >> 10) | 1]
        measured = self._measured.reshape(len(stamps), -1)[some]
        ordered = np.sort(np.where(measured, stamps.reshape(len(stamps), -1)[some], np.inf))
        return np.nan_to_num(ordered[np.arange(len(stamps)), measured.sum(axis=1) // 2], posinf=1)


def _host(squares: Array) -> Array:
    """A galaxy's light beneath a star, by the squared radius in widths. Beads have none."""
    return ((squares.ndim < 3) / (1 + squares / _HOST**2)).astype(np.float32)


def _weighted_median(values: Array, weights: Array) -> float:
    return float(np.quantile(values, 0.5, weights=weights + 1e-30, method="inverted_cdf"))
