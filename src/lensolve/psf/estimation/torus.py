"""The frequencies of a grid that wraps round, and the operations that the estimators share."""

from functools import cached_property

import numpy as np
import scipy

from ..._typing import Array, Shape
from .sample import Patch


class Torus:
    def __init__(self, shape: Shape) -> None:
        self.shape, self.size = tuple(shape), int(np.prod(shape))
        lines = [*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1])]
        self.waves: tuple[Array, ...] = np.ix_(
            *(np.float32(2 * np.sin(np.pi * line)) for line in lines)
        )
        #: The power of the gradient, which is kept from zero.
        self.roughness: Array = np.maximum(sum(map(np.square, self.waves)), 1e-7)

    @classmethod
    def round(cls, patch: Shape, psf: Shape) -> Torus:
        """With a margin that keeps a PSF of this shape from joining a patch's opposite edges."""
        sizes = (n + min(max(taps, 8), n // 2) for n, taps in zip(patch, psf, strict=True))
        return cls(tuple(scipy.fft.next_fast_len(n, True) for n in sizes))

    def forward(self, values: Array) -> Array:
        return scipy.fft.rfftn(values)

    def inverse(self, spectrum: Array) -> Array:
        return scipy.fft.irfftn(spectrum, self.shape)

    def transfer(self, psf: Array) -> Array:
        """The spectrum of a centred PSF."""
        grid = np.zeros(self.shape, np.float32)
        if np.all(np.less_equal(psf.shape, self.shape)):
            grid[self._places(psf.shape)] = psf
        else:
            np.add.at(grid, self._places(psf.shape), psf)
        return self.forward(grid)

    def lags(self, spectrum: Array, shape: Shape) -> Array:
        """The inverse transform, in this shape about the origin."""
        return self.inverse(spectrum)[self._places(shape)]

    def extended(self, patch: Patch) -> Array:
        """The patch, with a straight ramp across the margin on each axis."""
        grid = np.zeros(self.shape, np.float32)
        grid[*map(slice, patch.shape)] = patch.values
        for axis, size in enumerate(patch.shape):
            lines = np.moveaxis(grid, axis, -1)
            ramp = np.linspace(0, 1, self.shape[axis] - size + 2)[1:-1]
            lines[..., size:] = lines[..., size - 1, None] * (1 - ramp) + lines[..., :1] * ramp
        return grid

    def completed(self, patch: Patch, blurred: Array) -> Array:
        """The spectrum of the patch, with the `blurred` scene wherever there are no data."""
        grid = self.inverse(blurred)
        np.copyto(grid[*map(slice, patch.shape)], patch.values, where=patch.known)
        return self.forward(grid)

    @cached_property
    def logarithm(self) -> Array:
        """That of the frequency, which is zero in the middle of the range that matters."""
        return np.log(self.roughness.clip(2e-3) / 0.16) / 2

    def harmonics(self, orders: int) -> list[Array]:
        """Smooth, even functions of the direction: in an image, up to twice this order."""
        cosines = [wave / self.roughness**0.5 for wave in self.waves]
        if len(cosines) != 2:
            return [cosine**2 for cosine in cosines[:-1]]
        turn = (cosines[0] + 1j * cosines[1]) ** 2
        return [
            part
            for k in range(orders)
            for power in [turn ** (k + 1)]
            for part in (power.real, power.imag)
        ]

    def _places(self, shape: Shape) -> tuple[Array, ...]:
        return np.ix_(
            *((np.arange(n) - n // 2) % m for n, m in zip(shape, self.shape, strict=True))
        )


def gradient(values: Array) -> Array:
    """Forward differences along each axis, stacked."""
    slopes = np.empty((values.ndim, *values.shape), values.dtype)
    for axis, slope in enumerate(slopes):
        lines, out = values.swapaxes(0, axis), slope.swapaxes(0, axis)
        np.subtract(lines[1:], lines[:-1], out=out[:-1])
        out[-1] = lines[0] - lines[-1]
    return slopes


def gradient_adjoint(slopes: Array) -> Array:
    total = -slopes.sum(axis=0)
    for axis, slope in enumerate(slopes):
        lines, out = slope.swapaxes(0, axis), total.swapaxes(0, axis)
        out[1:] += lines[:-1]
        out[0] += lines[-1]
    return total
