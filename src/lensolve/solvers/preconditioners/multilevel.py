"""A preconditioner for curvatures that change from place to place, and for bounds."""

from collections.abc import Sequence
from typing import NamedTuple

from ..._typing import Array
from .damping import Damping
from .pyramid import Pyramid

COARSE_GAIN = 2.0  # makes up for the splines' fall-off within their own band


class Notches(NamedTuple):
    """A term ``reach * filter(reach * v)``, for narrow dips in a spectrum that splines miss."""

    reach: Array
    response: Array


class Multilevel:
    """An approximate inverse of ``H = sum(weight(position) * spectrum(frequency))``.

    Each spline of a pyramid is scaled by its own curvature, ``sum(weight * average)``, and a
    level adds only the softness that finer ones lack. Because splines are local, this stays
    sound at rims, masks and bounds, where an inverse taken by FFT overshoots.

    `terms` pairs each weight map with the `Pyramid.averages` of its spectrum. `ripples` is the
    curvature of a Laplacian stencil at each sample, for where that is softer than any spline.
    A `damping` is wrapped round the result, and drops the `notches` for good if any sample is held.
    """

    def __init__(
        self,
        pyramid: Pyramid,
        terms: Sequence[tuple[Array, Sequence[float]]],
        notches: Notches | None = None,
        ripples: Array = None,
        damping: Damping | None = None,
    ) -> None:
        self.ripples, self.damping = ripples, damping
        self.pyramid, self.device, self.notches = pyramid, pyramid.device, notches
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
        is_felt = free is not None and (self._curvatures or self.ripples is not None)
        stiffness = held = ~free / softest if is_felt else None  # type: ignore[operator]
        self._scales = [softest]
        for level, curvature in enumerate(self._curvatures):
            if held is not None:
                held = pyramid.coarsen(held, level)
            finer = 1 / pyramid.coarsen(1 / softest, level) if level else self._finer
            softest = self.device.xp.maximum(
                1 / (curvature if held is None else curvature + held), finer
            )
            self._scales.append(COARSE_GAIN * (softest - finer))
        self._ripple_scale: Array = None
        if self.ripples is not None:
            stiffness = 0 if stiffness is None else pyramid.smooth(stiffness, 1)
            self._ripple_scale = (1 / (self.ripples + stiffness) - self._softness).clip(0, None)
        self._reach = None if self.notches is None else self.notches.reach
        if self.damping:
            ones = self.device.xp.ones_like(self._softness)
            if free is not None:  # held samples scatter a notch's gain onto the damped modes
                ones, self.notches, self._reach = ones * free, None, None
            self.damping.fit(self._cycle(ones, 0, ones), free)
        if self._reach is not None and free is not None:
            room = pyramid.to_level(free.astype(softest.dtype), 2)
            room *= room
            self._reach = self._reach * pyramid.from_level(room * room, 2)

    def apply(self, v: Array, out: Array) -> Array:
        """Set `out`, which may be `v`, to the approximation of ``inv(H) v``."""
        if self.damping is None:
            return self._apply(v, out)
        self.damping.after(self._apply(self.damping.before(v), out))
        return out

    def _apply(self, v: Array, out: Array) -> Array:
        device, waves, ripples = self.device, None, None
        if self._reach is not None:
            waves = device.filter(v * self._reach, self._respond, v.shape, v.shape)
            waves *= self._reach
        if self._ripple_scale is not None:
            ripples = device.laplacian(v, v.shape, "periodic", device.xp.empty_like(v))
            ripples *= self._ripple_scale
        self._cycle(v, 0, out)
        if waves is not None:
            out += waves
        if ripples is not None:
            device.laplacian(ripples, v.shape, "periodic", out, add=True)
        return out

    def _cycle(self, v: Array, level: int, out: Array) -> Array:
        """The splines' part, from `level` on."""
        if v.ndim == 1:  # on a line, the calls would cost more than the work
            return self.pyramid.cycle_line(v, self._scales, out)
        if level == len(self._curvatures):
            return self.device.xp.multiply(v, self._scales[level], out=out)
        coarse = self.pyramid.coarsen(v, level)
        self._cycle(coarse, level + 1, coarse)
        return self.pyramid.refine_onto(coarse, level, v, self._scales[level], out)

    def _respond(self, transform: Array) -> None:
        assert self.notches is not None
        transform *= self.notches.response


def _depth(averages: list[Sequence[float]]) -> int:
    """How many levels are of use. Past them no term grows softer."""
    softer = [
        level
        for row in averages
        for level in range(1, len(row))
        if row[level] < 0.9 * min(row[:level])
    ]
    return 1 + max(softer, default=0)
