"""Minimisation of ``f(A x) + g(x)`` within bounds, for a blur A on a torus, by splitting.

This is Douglas-Rachford splitting (or ADMM), in the primal-dual form of Chambolle and Pock
(J. Math. Imaging Vis. 40, 2011). Each term is a function of B x that is simple sample by sample,
and has a stiffness r. With ``G = sum(r B'B)``, which an FFT inverts, an iteration is

    x += relaxation * inv(G) sum(B' pull),

for the pulls of `_kernels/splitting.pyx`. It is as quick for any spectrum, but slow where a term's
curvature is far from its stiffness.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from .._kernels.cpu import Step
from .._typing import Array, Shape
from .convergence import Solution
from .stopping import Stop

_RELAXATION = 1.7

#: At a blurred scene: the slopes of f, its curvatures, and how far it is above any pole (or None).
Misfit = Callable[[Array], tuple[Array, Array, Array]]


class Splittable(Protocol):
    """A quadratic g, whose curvature is near ``weight(position) * spectrum(frequency)``."""

    def spectrum(self, shape: Shape) -> Array: ...
    def add_pull(self, x: Array, duals: list[Array], out: Array, step: Step) -> None:
        """Add its pull to `out`. The `duals` are its own to keep, and empty at first."""


class Stiffness(NamedTuple):
    data: float
    prior: float
    bounds: float


class Splitting:
    """A search that changes `x` in place. It meets the `bounds`, if any, only in the limit.

    g and the stiffnesses may change between runs, and what was learnt of the slopes is kept.
    """

    def __init__(self, blur: Any, misfit: Misfit, bounds: Any, x: Array) -> None:
        self.device, self.misfit, self.x = blur.device, misfit, x
        xp = self.device.xp
        self.bounds = bounds and [xp.ascontiguousarray(bound, x.dtype) for bound in bounds]
        self._blur, self._signal = blur, self._seen(blur.apply(x))
        #: The blurred scene at which the misfit is evaluated. It tends to ``A x``.
        self.point = self._signal.copy()
        self._data_dual = xp.zeros_like(self.point)
        self._bounds_dual = xp.zeros_like(x) if bounds else None
        self._prior_duals: list[Array] = []

    def blurred(self) -> Array:
        """A copy of the blurred scene at the `point`."""
        return self.point.copy()

    def run(self, prior: Splittable, stiffness: Stiffness, stop: Stop) -> Solution:
        """Iterate until the `stop` says that x is near, or else to its limit."""
        gain = self._power() * stiffness.data
        gain += stiffness.prior * prior.spectrum(self.x.shape) + stiffness.bounds
        self.device.xp.divide(_RELAXATION, gain, out=gain)
        steps = [Step(value, _RELAXATION) for value in stiffness]
        for done in range(1, stop.max_iterations + 1):
            self._iterate(prior, gain, *steps)
            if stop.is_near and stop.is_near(self.x):
                return Solution(self.x, True, done)
        return Solution(self.x, False, stop.max_iterations)

    def _iterate(self, prior: Splittable, gain: Array, *steps: Step) -> None:
        device, x, (of_data, of_prior, of_bounds) = self.device, self.x, steps
        slopes, weights, room = self.misfit(self.point)
        device.split_data(self._signal, weights, room, self.point, self._data_dual, slopes, of_data)
        del weights, room
        if self.bounds:
            pull = device.xp.empty_like(x)
            device.split_bounds(x, self.bounds, self._bounds_dual, pull, of_bounds)
        else:
            pull = device.xp.zeros_like(x)
        prior.add_pull(x, self._prior_duals, pull, of_prior)
        self._step(pull, slopes, gain)

    @cached_property
    def _transfer(self) -> Array:
        return self._blur.frame_spectrum()

    def _power(self) -> Array:
        return abs(self._transfer) ** 2

    def _seen(self, blurred: Array) -> Array:
        return blurred

    def _step(self, pull: Array, slopes: Array, gain: Array) -> None:
        """Move x and its signal by the `pull` on the one and the `slopes` of the other."""
        device, x = self.device, self.x
        scene = device.to_spectrum(pull, x.shape)
        seen = device.to_spectrum(slopes, x.shape)
        device.split_spectra(self._transfer, gain, seen, scene)
        device.axpby(1, device.from_spectrum(seen, x.shape, slopes), 1, self._signal)
        del seen
        device.axpby(1, device.from_spectrum(scene, x.shape, pull), 1, x)


class Linearised(Splitting):
    """The same for a blur that is no convolution, whose data may differ in `emphasis`.

    Each datum's stiffness is in proportion to that. In place of ``A' emphasis A``, G has a spectrum
    that bounds it: the `envelope`.
    """

    def __init__(
        self, blur: Any, misfit: Misfit, bounds: Any, x: Array, envelope: Array, emphasis: Array
    ) -> None:
        self._envelope, self._scale, self._unscaled = envelope, emphasis**0.5, misfit
        super().__init__(blur, self._scaled_misfit, bounds, x)

    def blurred(self) -> Array:
        return self.point / self._scale

    def _scaled_misfit(self, point: Array) -> tuple[Array, Array, Array]:
        slopes, weights, room = self._unscaled(point / self._scale)
        room = None if room is None else room * self._scale
        return slopes / self._scale, weights / self._scale**2, room

    def _power(self) -> Array:
        return self._envelope

    def _seen(self, blurred: Array) -> Array:
        return blurred * self._scale

    def _step(self, pull: Array, slopes: Array, gain: Array) -> None:
        pull += self._blur.apply_adjoint(slopes * self._scale)
        spectrum = self.device.to_spectrum(pull, pull.shape) * gain
        self.x += (step := self.device.from_spectrum(spectrum, pull.shape, pull))
        self._signal += self._seen(self._blur.apply(step))
