"""Whether a blur's curvature is better met in frequency or in space, and with what weights."""

from math import exp

from .._typing import Array, Shape
from ..solvers import SpectralPreconditioner
from ..solvers.splitting import Stiffness
from ..solvers.symbols import Symbol
from .model import Model

# Chosen on the development scenes, and on simulated widefield stacks.
_EVEN, _PEAKED = 8.0, 1000.0  # condition numbers from which frequency wins, for two kinds of scene
_LEAST_SHARE = 0.045  # of the data's weight, that their stiffness keeps
_STIFFEST = 300.0  # unless that is more than this times the curvature where the prior takes over
_POOR = 0.01  # of the typical weight, under which a datum is not taken at its word
_FREE, _HELD = 0.01, 0.4  # the bounds' stiffness over the usual curvature: none held, and all


class Conditioning:
    """The curvature near `x` as ``w |a|² + q P``, for the geometric means w and q of the weights.

    A pyramid of splines follows the weights from place to place, but not a spectrum with deep
    zeros or a missing cone. An FFT follows any spectrum, but only one pair of weights.
    """

    def __init__(self, model: Model, data: Symbol, prior: Symbol, x: Array) -> None:
        xp = model.grid.device.xp
        some = tuple(slice(side.start, side.stop, 7 - x.ndim) for side in model.frame)
        w, q, low, high = (
            xp.broadcast_to(values, x.shape)[some]
            for values in (data.weight, prior.weight, *model.bounds)
        )
        self._w, self._q = (exp(float(xp.log(v.clip(1e-30, None)).mean())) for v in (w, q))
        self._passed = passed = self._w * data.spectrum(model.torus).astype(float)
        self._model, self._spectrum = model, prior.spectrum
        self._total = passed + self._prior_spectrum(model.torus)
        self._total += 1e-12 * self._total.max()
        self.condition = float(passed.max() / self._total.min())
        self._held = float(((x[some] <= low) | (x[some] >= high)).mean())
        self._contrast = float(x[model.frame].max()) / (float(abs(x[some]).mean()) or 1.0)

    @property
    def is_spectral(self) -> bool:
        """Whether an FFT is the better. A scene's peaks have weights far from the typical ones."""
        return self.condition > min(_EVEN * self._contrast**2, _PEAKED)

    @property
    def stiffness(self) -> Stiffness:
        """The data's is a compromise between their weight in the frame, and none past it."""
        softness = 1 / self._total
        determined = self._passed * softness
        at_crossover = float(determined.sum() / (determined * softness).sum())
        most = min(_STIFFEST * at_crossover / float(self._passed.max()), 1.0)
        share = min(max(self.condition**-0.5, _LEAST_SHARE), most)
        usual = 1 / float(softness.mean())
        return Stiffness(
            share * self._w,
            self._q,
            (_FREE + _HELD * self._held) * usual,
        )

    def wiener_step(self, x: Array) -> Array:
        """From `x` toward the mode under the typical weights, with an open rim treated exactly."""
        model, w = self._model, self._w
        assert model.lens is not None
        blur, device, each = model.lens.operator, model.grid.device, w * model.lens.emphasis
        slopes, weights, _ = model.local_misfit(blur.apply(x))
        slopes *= -each / weights.clip(_POOR * each, None).reshape(slopes.shape)
        pull = blur.apply_adjoint(slopes)
        step = SpectralPreconditioner(model.lens.blur, self._prior_spectrum, w)(pull)
        # Its corners are not exact, so its length is found by a line search.
        seen, precision = blur.apply(step), model.grid.array(self._prior_spectrum(x.shape))
        held = device.irfftn(device.rfftn(step) * precision, x.shape)
        curvature = device.dot(each * seen, seen) + device.dot(step, held)
        return step * (device.dot(step, pull) / (curvature or 1.0))

    def _prior_spectrum(self, shape: Shape) -> Array:
        return self._q * self._spectrum(shape)
