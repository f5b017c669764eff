"""Minimisation of ``f(A x) + g(x)`` within bounds, for a blur A on a torus, by splitting.

This is Douglas-Rachford splitting (or ADMM), in the primal-dual form of Chambolle and Pock
(J. Math. Imaging Vis. 40, 2011). Each term is a function of B x that is simple sample by sample,
and has a stiffness r. With ``G = sum(r B'B)``, which an FFT inverts, an iteration is

    x += relaxation * inv(G) sum(B' pull),

for the pulls of `_kernels/splitting.pyx`. It is as quick for any spectrum, but slow where a term's
curvature is far from its stiffness.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from .._kernels.cpu import Step
from .._typing import Array, Shape
from ..operators import Convolution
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

    def __init__(self, blur: Convolution, misfit: Misfit, bounds: Any, x: Array) -> None:
        self.device, self.misfit, self.x = blur.device, misfit, x
        xp = self.device.xp
        self.bounds = bounds and [xp.ascontiguousarray(bound, x.dtype) for bound in bounds]
        self._transfer, self._signal = blur.frame_spectrum(), blur.apply(x)
        #: The blurred scene at which the misfit is evaluated. It tends to ``A x``.
        self.point = self._signal.copy()
        self._data_dual = xp.zeros_like(self.point)
        self._bounds_dual = xp.zeros_like(x) if bounds else None
        self._prior_duals: list[Array] = []

    def run(self, prior: Splittable, stiffness: Stiffness, stop: Stop) -> Solution:
        """Iterate until the `stop` says that x is near, or else to its limit."""
        gain = abs(self._transfer) ** 2
        gain *= stiffness.data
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
        scene = device.to_spectrum(pull, x.shape)
        del pull
        seen = device.to_spectrum(slopes, x.shape)
        device.split_spectra(self._transfer, gain, seen, scene)
        device.axpby(1, device.from_spectrum(seen, x.shape, slopes), 1, self._signal)
        del seen
        device.axpby(1, device.from_spectrum(scene, x.shape, device.xp.empty_like(x)), 1, x)
