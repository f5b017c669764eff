"""Keeping the flux of faint counts.

At the mode, a Gaussian prior takes about one photon from the scene for each unknown that the
data determine: a fifth of the flux of a sparse X-ray image. The posterior's mean does not lose
it. A linear term in the prior, the lift, gives those photons back where they were taken.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from .._typing import Array
from ..model.information import Information
from ..model.model import Model
from ..priors.hierarchical.variances import FLUX_ERROR

_STEEPEST = 0.85


class Lift:
    """Its strength is set on `level` of the model's pyramid. `now` gives the scene's state."""

    def __init__(
        self,
        model: Model,
        now: Callable[[], tuple[Information, Array]],
        level: int,
        resolved: float,
        noise: float,
    ) -> None:
        self.model, self.now, self.level = model, now, level
        photon = model.likelihood.law.photon() if model.lens else None
        self.photon = 0.0 if photon is None else float(np.mean(photon)) / model.likelihood.unit
        if resolved * (self.photon / noise) ** 2 < FLUX_ERROR / 5:  # the share that would be lost
            self.photon = 0.0
        #: Minus the term's gradient; None unless the data are counts, and faint ones.
        self.values: Array = None
        self._strength: Array = None

    def reshape(self, determined: Array) -> None:
        """Add `determined` counts to each datum, times the strength found so far."""
        if not self.photon:
            return
        # The harmonic mean of the weights, so that dark samples lift no bright neighbour.
        assert self.model.lens is not None
        data = self.now()[0]
        variances = self.model.measured / data.weights.clip(1e-30, None) * (data.weights > 0)
        weight = data.symbol.weight
        self.values = (
            determined * weight / (weight * self.model.lens.spread(variances)).clip(1, None)
        )
        if self._strength is None:
            self.values *= 0.6 * self.photon
        else:
            self.values *= self.model.means.from_level(self.photon * self._strength, self.level)
        self.values.clip(None, self._most, out=self.values)

    @cached_property
    def _most(self) -> Array:
        """A lift as steep as the misfit of surplus counts would leave no minimum at all."""
        model, gain = self.model, self.model.forward.gain
        assert model.lens is not None
        seen = model.measured.astype(model.grid.dtype) * (1.0 if gain is None else gain)
        blur = model.lens.operator
        slope = blur.apply_adjoint(model.grid.array(seen).reshape(blur.range_shape))
        return slope.clip(0, None) * (_STEEPEST / self.photon)

    def share(self) -> float:
        """The part of the scene's flux that is due to the lift."""
        if self.values is None:
            return 0.0
        inside = self.now()[1][self.model.frame]
        given = float((self.values[self.model.frame] * inside).sum()) * self.photon
        return given / (float(abs(inside).sum()) or 1.0)

    def adjust(self) -> float:
        """Aim for fitted counts that add up to those seen, locally. Returns the share missing."""
        if self.share() < FLUX_ERROR / 10:
            return 0.0
        model, pyramid, (data, x) = self.model, self.model.means, self.now()
        assert model.lens is not None
        missing = (model.likelihood.signal().reshape(data.mean.shape) - data.mean) * model.measured
        if model.catalogue:
            missing *= model.catalogue.calming.reshape(missing.shape)
        given = pyramid.to_level(self.values * abs(x), self.level) * self.photon
        wanted = pyramid.to_level(model.lens.spread(missing), self.level)
        factor = (1 + wanted / (given + 1e-30)).clip(0.3, 3)
        self._strength = (factor * (0.6 if self._strength is None else self._strength)).clip(
            0.05, 2
        )
        self.values = (self.values * pyramid.from_level(factor, self.level)).clip(None, self._most)
        flux = float(abs(x[model.frame]).sum()) * model.lens.density
        return float(missing.sum() / model.measured.mean()) / (flux or 1.0)
