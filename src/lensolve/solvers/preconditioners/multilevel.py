"""A preconditioner for curvatures that change from place to place, and for bounds."""

from collections.abc import Sequence

from ..._typing import Array
from .pyramid import Pyramid

_COARSE_GAIN = 2.0  # makes up for the splines' fall-off within their own band


class Multilevel:
    """An approximate inverse of ``H = sum(weight(position) * spectrum(frequency))``.

    Each spline of a pyramid is scaled by its own curvature, ``sum(weight * average)``, and a
    level adds only the softness that finer ones lack. Because splines are local, this stays
    sound at rims, masks and bounds, where an inverse taken by FFT overshoots.

    `terms` pairs each weight map with the `Pyramid.averages` of its spectrum.
    """

    def __init__(self, pyramid: Pyramid, terms: Sequence[tuple[Array, Sequence[float]]]) -> None:
        self.pyramid, self.device = pyramid, pyramid.device
        weights, curvatures = [weight for weight, _ in terms], []
        for level, shape in enumerate(pyramid.shapes[: _depth([row for _, row in terms])]):
            if level:
                weights = [pyramid.coarsen(w, level - 1) if w.ndim else w for w in weights]
            curvature = self.device.xp.zeros(shape, weights[0].dtype)
            for weight, (_, averages) in zip(weights, terms, strict=True):
                if weight.ndim:
                    self.device.axpby(averages[level], weight, 1.0, curvature)
                else:
                    curvature += weight * averages[level]
            curvature += 1e-12 * (float(curvature.max()) or 1.0)  # unknowns that nothing constrains
            curvatures.append(curvature)
        finest, *self._curvatures = curvatures
        #: The softness that the finest level gives the next.
        self._finer = 1 / pyramid.coarsen(finest, 0) if self._curvatures else None
        self._softness = self.device.xp.reciprocal(finest, out=finest)
        self.hold(None)

    def hold(self, free: Array | None) -> None:
        """Stiffen whatever would move samples that are not `free`."""
        pyramid, softest = self.pyramid, self._softness
        held = ~free / softest if free is not None and self._curvatures else None
        self._scales = [softest]
        for level, curvature in enumerate(self._curvatures):
            if held is not None:
                held = pyramid.coarsen(held, level)
            finer = 1 / pyramid.coarsen(1 / softest, level) if level else self._finer
            softest = self.device.xp.maximum(
                1 / (curvature if held is None else curvature + held), finer
            )
            self._scales.append(_COARSE_GAIN * (softest - finer))

    def apply(self, v: Array, out: Array) -> Array:
        """Set `out`, which may be `v`, to the approximation of ``inv(H) v``."""
        return self._cycle(v, 0, out)

    def _cycle(self, v: Array, level: int, out: Array) -> Array:
        """The splines' part, from `level` on."""
        if v.ndim == 1:  # on a line, the calls would cost more than the work
            return self.pyramid.cycle_line(v, self._scales, out)
        if level == len(self._curvatures):
            return self.device.xp.multiply(v, self._scales[level], out=out)
        coarse = self.pyramid.coarsen(v, level)
        self._cycle(coarse, level + 1, coarse)
        return self.pyramid.refine_onto(coarse, level, v, self._scales[level], out)


def _depth(averages: list[Sequence[float]]) -> int:
    """How many levels are of use. Past them no term grows softer."""
    softer = [
        level
        for row in averages
        for level in range(1, len(row))
        if row[level] < 0.9 * min(row[:level])
    ]
    return 1 + max(softer, default=0)
