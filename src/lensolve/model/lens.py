"""What follows from an operator's transfer function. It does not depend on the data."""

from functools import cached_property

from .._typing import Array, Shape
from ..operators import Convolution
from ..operators.paths import fast_length
from ..solvers.preconditioners.pyramid import Pyramid
from ..sources import PointResponse


class Lens:
    """A blur, with the parts from which its curvature and its sources are made."""

    def __init__(self, blur: Convolution) -> None:
        self.blur = blur
        #: A torus that resolves the blur's spectrum, whatever the size of the data.
        least = {1: 4096, 2: 128, 3: 32}[blur.weights.ndim]
        self.torus = tuple(
            min(n, fast_length(max(least, 2 * taps)))
            for n, taps in zip(blur.domain_shape, blur.weights.shape, strict=True)
        )

    def power(self, shape: Shape) -> Array:
        return self._power_on_torus if shape == self.torus else _power(self.blur, shape)

    def spread(self, values: Array) -> Array:
        """At each unknown, the mean of `values` by how much each datum sees of it; 0 if none."""
        return self._squared.apply_adjoint(values.reshape(self.blur.range_shape))

    @cached_property
    def response(self) -> PointResponse:
        return PointResponse(self.blur)

    @cached_property
    def pyramid(self) -> Pyramid:
        return Pyramid(
            self.blur.domain_shape,
            self.blur.dtype,
            self.blur.device,
            self.blur.boundary != "reflect",
        )

    @cached_property
    def averages(self) -> list[float]:
        return self.pyramid.averages(self.power(self.blur.domain_shape))

    @cached_property
    def _power_on_torus(self) -> Array:
        return _power(self.blur, self.torus)

    @cached_property
    def _squared(self) -> Convolution:
        blur = self.blur
        squares = (blur.weights / abs(blur.weights).max()) ** 2
        squares /= squares.sum()
        # Tails that underflow would shrink an open domain.
        squares[(squares < 1e-30) & (blur.weights != 0)] = 1e-30
        return blur.with_weights(squares)


def _power(blur: Convolution, shape: Shape) -> Array:
    spectrum = blur.spectrum(shape)
    return spectrum.real**2 + spectrum.imag**2
