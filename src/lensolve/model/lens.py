"""What follows from an operator's transfer function. It does not depend on the data."""

from functools import cached_property, reduce
from math import prod
from typing import Any

import numpy as np

from .._typing import Array, Shape
from ..operators import Convolution, Operator
from ..operators.aliasing import Aliases
from ..operators.paths import fast_length
from ..operators.views import Views
from ..solvers.preconditioners.pyramid import Pyramid
from ..sources import Catalogue, PointResponse, Readings, find_sources
from ..sources.coadd import ViewsResponse

_HEADROOM, _LEAK = 1.5, 0.03  # splitting diverges with a factor of 1, even under a leak of 0.3


class Lens:
    """A blur of any kind, with the parts from which its curvature and its sources are made.

    `operator` is the blur itself, and `blur` the convolution that is most like it.
    """

    #: The samples of the scene to a datum along each axis, and the data to each of its samples.
    step: Shape
    density = 1.0
    #: The weight that each datum typically has, over that which they all give a sample.
    emphasis: Array = 1.0

    def __init__(self, operator: Any) -> None:
        self.operator: Any = operator
        self.blur: Convolution = operator.typical
        self.step = (1,) * len(self.blur.frame)
        #: A torus that resolves the blur's spectrum, whatever the size of the data.
        least = {1: 4096, 2: 128, 3: 32}[len(self.step)]
        self.torus = tuple(
            min(n, fast_length(max(least, 2 * taps)))
            for n, taps in zip(self.blur.domain_shape, self.blur.weights.shape, strict=True)
        )

    @staticmethod
    def of(operator: Operator) -> Lens:
        return JointLens(operator) if isinstance(operator, Views) else Lens(operator)

    @property
    def is_convolution(self) -> bool:
        return self.operator is self.blur

    def split(self, values: Array) -> list[Array]:
        """Each observation's part of values for all the data, in its own shape."""
        return [values.reshape(self.blur.range_shape)]

    def read(self, frame: Array) -> Array:
        """What the data show of this light on the scene's frame, without a blur."""
        return frame

    def power(self, shape: Shape) -> Array:
        return self._power_on_torus if shape == self.torus else self._power(shape)

    def envelope(self) -> Array:
        """On the domain, a spectrum that bounds ``A' emphasis A``."""
        return _envelope(self.operator)

    def spread(self, values: Array) -> Array:
        """At each unknown, the mean of `values` by how much each datum sees of it; 0 if none."""
        return self.gather(values)

    def gather(self, weights: Array) -> Array:
        """At each unknown, the sum of the `weights` of the data, by how much each sees of it."""
        return self._squared.apply_adjoint(weights.reshape(self.blur.range_shape))

    def find_sources(self, readings: Readings, given: Array) -> Catalogue | None:
        return find_sources(self.response, readings, given)

    @cached_property
    def response(self) -> Any:
        return PointResponse(self.operator)

    @cached_property
    def pyramid(self) -> Pyramid:
        blur = self.blur
        return Pyramid(blur.domain_shape, blur.dtype, blur.device, blur.boundary != "reflect")

    @cached_property
    def averages(self) -> list[float]:
        return self.pyramid.averages(self._power(self.blur.domain_shape))

    @cached_property
    def _power_on_torus(self) -> Array:
        return self._power(self.torus)

    def _power(self, shape: Shape) -> Array:
        spectra = ((share, blur.spectrum(shape)) for share, blur in self.operator.members)
        return sum(share * (z.real**2 + z.imag**2) for share, z in spectra)

    @cached_property
    def _squared(self) -> Convolution:
        squares = (self.blur.weights / abs(self.blur.weights).max()) ** 2
        squares /= squares.sum()
        squares[squares < 1e-30] = 0  # subnormal numbers are slow
        return self.blur.with_weights(squares)


class JointLens(Lens):
    """That of several views, or of one that is coarser than the scene."""

    def __init__(self, views: Views) -> None:
        super().__init__(views)
        self.step = views.step
        self.torus = tuple(
            k * fast_length(-(-n // k)) for n, k in zip(self.torus, self.step, strict=True)
        )
        self.density = len(views.blurs) / prod(self.step)
        self.emphasis = views.each(views.shares * prod(self.step))

    def split(self, values: Array) -> list[Array]:
        return self.operator.split(values)

    def read(self, frame: Array) -> Array:
        return self.operator.averaged(frame)

    def envelope(self) -> Array:
        pairs = zip(self.operator.shares.tolist(), self.operator.blurs, strict=True)
        return sum(share * prod(self.step) * _envelope(blur) for share, blur in pairs)

    def spread(self, values: Array) -> Array:
        return self.gather(values * self.emphasis)

    def gather(self, weights: Array) -> Array:
        return super().gather(self.operator.covered(weights / prod(self.step)))

    def find_sources(self, readings: Readings, given: Array) -> Catalogue | None:
        return self.response.find_sources(readings, given)

    @cached_property
    def response(self) -> Any:
        return ViewsResponse(self.operator)

    @cached_property
    def _power_on_torus(self) -> Array:
        """Without what the views cannot tell from a lower frequency."""
        views, step = self.operator, self.step
        if prod(step) == 1:
            return self._power(self.torus)
        size = tuple(n // k for n, k in zip(self.torus, step, strict=True))
        starts = np.array([lattice.corner for lattice in views.lattices])
        blurs = [blur.typical for blur in views.blurs]
        return (
            Aliases(blurs, starts, list(views.shares**0.5), size, step)
            .own_power()
            .astype(views.dtype)
        )


def _envelope(blur: Operator) -> Array:
    """A blur that varies also moves power between frequencies, the more as its kernels differ."""
    spectra = [one.spectrum(blur.domain_shape) for _, one in blur.members]
    power = reduce(np.maximum, (abs(spectrum) ** 2 for spectrum in spectra))
    difference = max(float(abs(spectrum - spectra[0]).max()) for spectrum in spectra)
    return _HEADROOM * power + _LEAK * difference**2 if difference else power
