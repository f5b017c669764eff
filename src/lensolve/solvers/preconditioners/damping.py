"""Keeping a preconditioner from overshooting on the smooth modes that a broad blur passes.

A blur with wide wings, such as a widefield microscope's, holds smooth modes hundreds of times more
firmly than any single spline. Splines are scaled one by one, so together they overshoot those.
"""

from math import pi, sin, sqrt

from ..._typing import Array
from .pyramid import Pyramid

_TARGET = 3.0  # the overshoot that is left, about that of the other modes
_LEAST = 6.0  # overshoot for which the polynomial is made


class Damping:
    """S in ``S M S'``, for a preconditioner M that is near ``diag(softness)`` on smooth modes.

    With G the data's curvature on a coarse `level`, scaled so that the eigenvalues t of
    ``softness * G`` reach 1, ``S = e + (1 - e) c(t)²``. c is a Chebyshev polynomial that keeps
    ``t S²`` small, and the floor e keeps S from hiding any mode. G is ``A' diag(weights) A``, for a
    blur A with this half `spectrum` on the level's torus.
    """

    def __init__(self, pyramid: Pyramid, level: int, spectrum: Array, weights: Array) -> None:
        self.pyramid, self.level, self.device = pyramid, level, pyramid.device
        self._spectrum, self._weights = spectrum, weights
        self._seen = weights > 0.3 * float(
            self.device.xp.median(weights[weights > 1e-3 * weights.max()])
        )

    def fit(self, softness: Array, free: Array | None) -> None:
        """Adapt to M, among the samples that are `free`."""
        self._free, self._softness = free, softness if free is None else softness * free
        self._coarse = self.pyramid.to_level(self._softness, self.level)
        overshoot = self._blur(self._coarse * self._blur(self._weights, adjoint=True))
        typical = max(float(self.device.xp.median(overshoot[self._seen])), _LEAST)
        self._scaled = self._weights / overshoot.clip(typical, None)
        # The greatest t c(t)⁴ is 0.525 / (2 degree + 1)².
        degree = max(round((sqrt(0.525 * typical / _TARGET) - 1) / 2), 1)
        self._roots = [sin(pi * k / (2 * degree + 1)) ** 2 for k in range(degree, 0, -1)] * 2
        self._depth = 1 - typical**-0.5

    def before(self, v: Array) -> Array:
        """``S' v``, in a new array."""
        damped = self._correction(self._softness * v)
        self.device.combine([(1, v), (-self._depth, damped)], self._free, damped)
        return damped

    def after(self, v: Array) -> None:
        """Set `v` to ``S v``."""
        self.device.combine([(1, v)], self._free, v)
        correction = self._correction(v)
        correction *= self._softness
        self.device.axpby(-self._depth, correction, 1, v)

    def _correction(self, v: Array) -> Array:
        """``(1 - c²) / softness`` times v, by way of the coarse level."""
        target = self.pyramid.to_level(v, self.level)
        total = self.device.xp.zeros_like(target)
        for root in self._roots:
            seen = self._scaled * self._blur(target - self._coarse * total)
            self.device.axpby(1 / root, self._blur(seen, adjoint=True), 1, total)
        return self.pyramid.from_level(total, self.level)

    def _blur(self, x: Array, adjoint: bool = False) -> Array:
        def respond(transform: Array) -> None:
            self.device.multiply_spectra(transform, self._spectrum, conjugate=adjoint)

        return self.device.filter(x, respond, x.shape, x.shape)
