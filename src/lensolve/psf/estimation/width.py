"""The width of a PSF that has no zeros: from edges and the spectrum, and narrower when in doubt."""

from dataclasses import dataclass, replace

import numpy as np

from ..._typing import Array
from ..centring import difference
from .edges import fit_edges
from .parametric import Estimate, Parametric
from .power import PowerSpectrum
from .sample import Patch

# In the logarithm of the width. They were chosen on photographs that no benchmark here reports.
#: The factor on a formal error, since neither the scene's spectrum nor its edges are as modelled.
FORMAL = 3.0
_LEAST_ERROR, _ONE_EDGE = 0.06, 0.4  # of all the edges together, and of a single piece of one
_UNDETERMINED = 0.25
#: Of a width from the spectrum: its bias, its error, and the most that it may add to the edges'.
_SPECTRAL_BIAS, _SPECTRAL_ERROR, _SPECTRAL_REACH = 0.04, 0.05, 0.35
_UNSEEN = 0.7  # the error of a width about which the data say nothing


@dataclass(frozen=True, eq=False)
class Width:
    """The parameters of a `model`. If they are not determined, they are an upper limit."""

    model: Parametric
    values: Array
    covariance: Array

    @classmethod
    def unseen(cls, model: Parametric) -> Width:
        return cls(model, model.centre, _UNSEEN**2 * np.eye(len(model.centre)))

    @classmethod
    def of(cls, model: Parametric, patch: Patch, power: PowerSpectrum) -> Width:
        natural = power.fit(model, natural=True)
        spectral = natural.parameters
        noise = power.noise_under(model.psf(spectral), natural=True)
        values, covariance, pieces = fit_edges(patch, noise, model, spectral)
        gaps = (spectral - _SPECTRAL_BIAS - values) * model.is_width
        formal = FORMAL**2 * covariance.diagonal()
        # The spectrum has its say in an image, the more so the fewer edges its texture has.
        share = formal / (formal + _SPECTRAL_ERROR**2) * (len(patch.shape) == 2)
        # Edges misjudge a scene of points, and so does the natural spectrum, but its own does not.
        best = min(natural, power.fit_as_points(model, spectral), key=lambda fit: fit.cost)
        discord = np.maximum(
            abs(gaps), abs(best.parameters - values) * model.is_width - _SPECTRAL_BIAS
        )
        least = _LEAST_ERROR * (1 + (len(patch.shape) == 3))  # a stack has few planes to show one
        doubts = (least**2 + _ONE_EDGE**2 / pieces + discord**2 / 8) * model.is_width
        values = values + share * gaps.clip(None, _SPECTRAL_REACH)
        return cls(model, values, FORMAL**2 * covariance + np.diag(doubts))

    def estimate(self) -> Estimate:
        model = self.model
        errors = self.covariance.diagonal() ** 0.5 * model.is_width
        if errors.max() > _UNDETERMINED:
            return self._cautious()
        values = self.values - (errors - 2 * _LEAST_ERROR).clip(0)
        # The fit weighed the prior against its formal errors only.
        kept = model.deviations**2 / (model.deviations**2 + errors**2)
        values = model.clipped(model.centre + kept * (values - model.centre))
        return Estimate.of(model, values, self.covariance * np.outer(kept, kept) ** 0.5, "edges")

    def _cautious(self) -> Estimate:
        """A given PSF stays as it is. A shape is as narrow as can be, and may err by the limit."""
        model, limits = self.model, self.model.clipped(self.values)
        if model.kind == "near":
            return Estimate.of(model, model.centre, np.diag(model.deviations**2), None)
        narrowest = np.where(model.is_width, model.bounds[0], limits)
        found = Estimate.of(model, narrowest, self.covariance, None)
        widths = {
            name: (found.parameters[name][0], float(np.exp(limit)))
            for name, limit, is_width in zip(model.names, limits, model.is_width, strict=True)
            if is_width
        }
        error = difference(model.psf(limits), found.psf)
        return replace(found, errors=[error], parameters=found.parameters | widths)
