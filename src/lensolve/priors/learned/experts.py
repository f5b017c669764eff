"""The learned prior laid on a grid."""

import copy
from functools import cached_property

import numpy as np
import scipy

from ..._typing import Array
from ...operators.boundaries import extend, fold
from ..hierarchical.roughness import Roughness
from ..penalty import Penalty
from .bank import Bank

_LEAST_STIFFNESS = 0.03  # of that on a flat scene, so that steps at an edge stay bounded


class Experts(Penalty):
    """The `bank`'s cost of ``x / units``, times the `factors`, mixed with the `pilot`.

    Those are numbers, or one for each sample. The pilot is the default prior given its variances.
    """

    def __init__(self, bank: Bank, units: Array, factors: Array, pilot: Roughness) -> None:
        self.bank, self.pilot = bank, pilot
        self.grid = grid = pilot.grid
        precisions = tuple(bank.pilot_share * c for c in pilot.precisions)
        self._wide = Roughness(grid, precisions, pilot.weight, pilot.baseline, pilot.lift)
        self._margins = [(side // 2,) * 2 for side in bank.window]
        self._boundary = "periodic" if grid.boundary == "periodic" else "reflect"
        ones, ends = np.ones(grid.shape, grid.dtype), [(0, side - 1) for side in bank.window]
        weights, gains = (
            grid.array(factors * (1 - bank.pilot_share)) * ones,
            ones / grid.array(units),
        )
        self._weights, self._gains = np.pad(weights, ends), np.pad(gains, ends)
        #: The multiple of the bank's spectrum that is its curvature, where the scene is flat.
        self._stiffest = weights * gains**2
        self._typical = float(np.median(self._stiffest))

    def add(self, x: Array, gradient: Array) -> float:
        costs = np.zeros_like(self._weights)
        slope = self.bank.slope(self._padded(x), self._weights, costs, self._gains)
        gradient += fold(slope, tuple(n for n, _ in self._margins), x.shape, self._boundary)
        return self.grid.device.dot(costs, self._weights) + self._wide.add(x, gradient)

    def gaussian(self, x: Array) -> Roughness:
        """Of the default's form, with the bank's spectrum and its local stiffness."""
        shares = self.bank.stiffness(self._padded(x), self._gains)[*map(slice, x.shape)]
        weight = (shares + _LEAST_STIFFNESS) * (self._stiffest / self._typical)
        return Roughness(self.grid, self._precisions, weight)

    def tangent(self, x: Array) -> Roughness:
        """The pilot, tilted to have the same gradient at `x`, and so the same mode if x is that."""
        pilot, own, tilt = self.pilot, np.zeros_like(x), np.zeros_like(x)
        plain = Roughness(self.grid, pilot.precisions, pilot.weight, pilot.baseline)
        self.add(x, own)
        plain.add(x, tilt)
        tilted = copy.copy(pilot)
        tilted.lift = tilt - own
        return tilted

    def log_ratio(self, x: Array) -> float:
        return -self.value(x)

    @cached_property
    def _precisions(self) -> tuple[float, ...]:
        """Of each order, so that their spectrum is relatively nearest to the whole's."""
        torus = (4096,) if len(self.grid.shape) == 1 else (32,) * len(self.grid.shape)
        roughness = self.grid.laplacian().spectrum(torus).ravel()[1:]
        spectrum = self._typical * self.bank.spectrum(torus)
        spectrum += np.median(self.pilot.weight) * self._wide.spectrum(torus)
        parts = roughness[:, None] ** np.arange(4) / spectrum.ravel()[1:, None]
        return tuple(scipy.optimize.nnls(parts, np.ones(len(parts)))[0].tolist())

    def _padded(self, x: Array) -> Array:
        return extend(x, self._margins, self._boundary, np)
