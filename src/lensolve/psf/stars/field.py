"""Stars whose PSF changes smoothly over the frame."""

from functools import cached_property
from itertools import combinations_with_replacement, product

import numpy as np

from ..._readings import PreparedData
from ..._typing import Array
from ..core import core_centre
from .ensemble import TOLERANCES, Ensemble
from .finding import Peaks
from .sampling import Sampling

_STRETCH = 0.3  # the prior deviation of each term of the logarithm of the width
_SIZE_SCATTER = 0.005  # of stars' widths about the polynomial, beyond their noise
_RESHAPING = 0.03  # the same as the first for the core's shape, relative to the table
_NODE_SPACING = 0.06  # in the logarithm of the width, over which interpolation is close enough
_MOST_NODES = {1: 17, 2: 7, 3: 3}  # along each axis


class VaryingEnsemble(Ensemble):
    """The table is stretched along each axis, and reshaped, by polynomials of this `degree`."""

    def __init__(
        self,
        values: Array,
        data: PreparedData,
        peaks: Peaks,
        width: Array,
        reach: Array,
        degree: int,
    ) -> None:
        self._degree, self._extent = degree, np.array(values.shape) - 1
        self._basis = self._terms(peaks.places)
        self._stretches = np.zeros((self._basis.shape[1], values.ndim))
        super().__init__(values, data, peaks, width, reach)
        self._changes = np.zeros((self._basis.shape[1], *self.table.shape), np.float32)

    @property
    def terms(self) -> int:
        return 1 + len(self._stretches)

    def fit(self) -> None:
        for done, tolerance in enumerate((TOLERANCES[0], *TOLERANCES, TOLERANCES[-1])):
            if not self.used.any():
                return
            self._fit_stars(tolerance, judge=done > 2)
            if self.used.any():
                self._fit_stretches(tolerance)
                self._fit_table(tolerance)
            if self.used.any() and done > 1:
                self._fit_changes(tolerance)

    @cached_property
    def nodes(self) -> Array:
        """A grid of positions, between which the PSF can be interpolated."""
        ndim, lines = len(self._extent), []
        probes = np.array([*product(*(np.linspace(0, n, 5) for n in self._extent))])
        logs = (self._terms(probes) @ self._stretches).reshape(*[5] * ndim, ndim)
        for axis, extent in enumerate(self._extent):
            change = 4 * abs(np.diff(logs, axis=axis)).max()
            count = np.clip(
                np.ceil(change / _NODE_SPACING) + 1, 2 * self._degree, _MOST_NODES[ndim]
            )
            lines.append(np.linspace(0, extent, int(count)))
        return np.array([*product(*lines)])

    def at_nodes(self) -> Array:
        """The PSFs there on the data's step, each centred on its core."""
        basis = self._terms(self.nodes)
        tables, scales = self._mixed(basis), np.exp(basis @ self._stretches)
        centres = np.array(list(map(core_centre, tables))) / self.fineness - self.reach
        return (
            Sampling(-centres * scales, self.reach, self.fineness, scales)
            .apply(tables)
            .astype(float)
        )

    def _tables(self) -> Array:
        return self._mixed(self._basis)

    def _mixed(self, basis: Array) -> Array:
        return self.table + np.tensordot(basis.astype(np.float32), self._changes, 1)

    def _scales(self) -> Array:
        return np.exp(self._basis @ self._stretches)

    def _terms(self, places: Array) -> Array:
        """All but the constant, on coordinates that run from -1 to 1."""
        x, axes = 2 * places / self._extent - 1, range(len(self._extent))
        powers = (
            p for n in range(self._degree) for p in combinations_with_replacement(axes, n + 1)
        )
        return np.column_stack(
            [x[:, list(p)].prod(axis=1) - (len(p) == 2 and p[0] == p[1]) / 3 for p in powers]
        )

    def _fit_stretches(self, tolerance: float) -> None:
        """To each star's own width along each axis, by robust least squares."""
        ndim = len(self._extent)
        gram = self._gram(tolerance, lambda growths: growths)[0]
        covariance = np.linalg.inv(gram[:, :-1, :-1])[:, -ndim:]
        sizes = (covariance @ gram[:, :-1, -1:])[..., 0].clip(
            -0.3, 0.3
        ) + self._basis @ self._stretches
        variances = abs(covariance[:, :, -ndim:].diagonal(0, 1, 2)) + _SIZE_SCATTER**2
        design = np.column_stack([np.ones(len(sizes)), self._basis])
        for axis in range(ndim):
            misses = np.zeros(len(sizes))
            for _ in range(5):
                weights = self.used / (variances[:, axis] + misses**2 / 4)
                matrix = (design.T * weights) @ design + np.eye(self.terms) / _STRETCH**2
                fitted = np.linalg.solve(matrix, (weights * sizes[:, axis]) @ design)
                misses = sizes[:, axis] - design @ fitted
            self._stretches[:, axis] = fitted[1:]
        self._resample()

    def _fit_changes(self, tolerance: float) -> None:
        """One term at a time, each shrunk toward none by as much as its noise asks."""
        envelope = abs(self.table / self.table.max()).clip(1e-6) ** 0.7 * self.table.max()
        ridge = (_RESHAPING * envelope) ** -2 / self.fineness.prod()
        for change, term in zip(self._changes, self._basis.T, strict=True):
            residuals = self._residuals()[1]
            weights = self._weights(residuals, tolerance) * self._each(self.used / self._misfits)
            factors = self._each(self.fluxes * term)
            pull = self._sampling.adjoint(weights * factors * residuals) - ridge * change
            weights *= factors**2
            change += self._step_of(change, pull, weights, ridge, self._coverage(weights))
