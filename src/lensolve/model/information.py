"""What the data say near one scene."""

from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from .._typing import Array, Shape
from ..noise import MEDIAN_SQUARE
from ..solvers.preconditioners.pyramid import Pyramid
from ..solvers.symbols import Symbol, probed
from .model import Model

_PLAIN = 0.1, 4.0  # the scatter of neighbours over the noise's, where that is all they show
_NOISELESS = 1e7  # the square of the ratio of the highest reading to the noise


class Information:
    """``J' W J``: the curvature that the data give near `x`, or where they have this `mean`."""

    def __init__(self, model: Model, x: Array, mean: Array = None) -> None:
        self.model, self.forward, self.likelihood = model, model.forward, model.likelihood
        self.x, self.jacobian = x, model.forward.jacobian(x)
        self.mean = model.forward.mean(x) if mean is None else mean

    @property
    def pyramid(self) -> Pyramid:
        return self.model.means

    @property
    def torus(self) -> Shape:
        return self.model.torus

    @property
    def coloured(self) -> bool:
        return self.likelihood.law.colour is not None

    @property
    def psf_error(self) -> float:
        return self.model.psf_error

    def coverage(self) -> Array:
        """The share of each unknown's light that is measured; None if that cannot be told."""
        lens = self.model.lens
        return lens and lens.spread(self.model.measured.astype(self.mean.dtype))

    @cached_property
    def weights(self) -> Array:
        """The diagonal of W, times the square of the gain."""
        weights = self.likelihood.weights(self.mean)
        if self.forward.gain is not None:
            weights *= self.forward.gain**2
        return weights

    def pull(self, light: Array) -> Array:
        """How the misfit's descent changes if this `light` is added to the blurred scene."""
        return self.jacobian.apply_adjoint(-self.weights.reshape(light.shape) * light)

    def apply(self, v: Array, out: Array) -> Array:
        jacobian = self.jacobian
        signal = jacobian.apply(v.reshape(jacobian.domain_shape))
        if self.likelihood.correlated:
            gain = 1 if self.forward.gain is None else self.forward.gain
            slopes = self.likelihood.precision(self.mean, signal.reshape(self.mean.shape) * gain)
            return self.forward.pull_back(jacobian, slopes, out)
        signal *= self.weights.reshape(signal.shape)
        jacobian.apply_adjoint(signal, out.reshape(jacobian.domain_shape))
        return out

    def perturbation(self, rng: Any) -> Array:
        """A normal draw whose covariance is this matrix."""
        if self.likelihood.correlated:
            return self.forward.pull_back(
                self.jacobian, self.likelihood.perturbation(self.mean, rng)
            )
        draw = rng.standard_normal(self.weights.shape, self.weights.dtype)
        draw *= self.weights**0.5
        draw = self.jacobian.apply_adjoint(draw.reshape(self.jacobian.range_shape))
        return draw.reshape(self.model.grid.shape)

    def terms(self) -> list[tuple[Any, Array]]:
        """Pairs of a matrix or operator B and weights w, whose ``sum(B' diag(w) B)`` is this."""
        if not self.likelihood.correlated:
            return [(self.jacobian, self.weights)]
        gain = np.ravel(1.0 if self.forward.gain is None else self.forward.gain)
        columns = self.jacobian.astype(float).tosparse().toarray() * gain[:, None]
        return [(self.likelihood.whiten(self.mean, columns), 1.0)]

    def typical_weight(self) -> float:
        """The reciprocal of the noise's mean variance, with the least useful samples left out."""
        lens, weights, measured = self.model.lens, self.weights, self.model.measured
        if lens is None:
            return self._typical(weights[measured]) or 1.0
        pairs = zip(lens.split(weights), lens.split(measured), strict=True)
        return sum(self._typical(part[used]) for part, used in pairs) / prod(lens.step) or 1.0

    def _typical(self, weights: Array) -> float:
        if self.likelihood.law.quadratic or self.forward.gain is not None:
            some = weights[:: weights.size // 10_000 + 1]
            weights = weights[weights > 1e-4 * float(self.model.grid.device.xp.median(some))]
        return 1 / float((1 / weights).mean(dtype=float)) if weights.size else 0.0

    @cached_property
    def is_noiseless(self) -> bool:
        """Whether the noise is slight even beside the peak, and is not to be seen in a calm part.

        A bright star dwarfs real noise too, but leaves it plain in the sky.
        """
        if self.typical_weight() <= _NOISELESS:
            return False
        xp, measured = self.model.grid.device.xp, self.model.measured
        bends = xp.diff(self.likelihood.signal().reshape(measured.shape)[measured], 2)
        squares = bends**2 * self.weights[measured][1:-1] / (6 * MEDIAN_SQUARE)
        return not (squares.size and _PLAIN[0] < float(xp.median(squares)) < _PLAIN[1])

    def excess_variance(self) -> float:
        """The residuals' variance over the noise's, by their median, which bright spots spare."""
        xp = self.model.grid.device.xp
        self.likelihood.misfit(self.mean, slopes := xp.empty_like(self.mean))
        some = slice(None, None, slopes.size // 20_000 * 2 + 1)
        measured = self.model.measured.reshape(-1)[some]
        weights = self.weights if self.forward.gain is None else self.likelihood.weights(self.mean)
        slopes, weights = (values.reshape(-1)[some][measured] for values in (slopes, weights))
        squares = slopes * slopes / weights.clip(1e-30, None)
        return float(xp.median(squares)) / MEDIAN_SQUARE if squares.size else 1.0

    def noise_level(self) -> float:
        """The noise's typical deviation, in the units of the scene."""
        weight = self.typical_weight() if self.model.lens else float(self.symbol.weight.mean())
        return (weight or 1.0) ** -0.5

    @cached_property
    def symbol(self) -> Symbol:
        lens = self.model.lens
        if lens is None:
            return probed(self.perturbation, self.model.pyramid)
        weight = lens.gather(self.weights)
        return Symbol(weight.clip(0, None, out=weight), lens.averages, lens.power)
