"""Curvatures seen as a weight for each position times a spectrum over frequencies."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from .._typing import Array, Shape
from ..operators import Convolution
from ..operators.boundaries import wrap
from ..operators.paths import fast_length
from ..priors import Grid, Quadratic
from ..solvers.preconditioners.pyramid import Pyramid

_PROBES = 24


class Symbol(NamedTuple):
    weight: Array
    #: The `Pyramid.averages` of the spectrum.
    averages: list[float]
    #: The half spectrum on a torus of the given shape.
    spectrum: Callable[[Shape], Array]


class Lens:
    """What a convolution's curvature is made from. It does not depend on the data."""

    def __init__(self, blur: Convolution) -> None:
        self.blur = blur
        self._coarse_spectra: dict[int, Array] = {}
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

    def coarse_spectrum(self, level: int) -> Array:
        """The half spectrum of the blur between the splines of a level of the pyramid."""
        if level not in self._coarse_spectra:
            blur = self.blur
            kernel = wrap(blur.weights, blur.origin, blur.domain_shape, blur.device.xp)
            means = self.pyramid.to_level(kernel, level)
            self._coarse_spectra[level] = blur.device.rfftn(means * (kernel.size / means.size))
        return self._coarse_spectra[level]

    @cached_property
    def pyramid(self) -> Pyramid:
        return Pyramid(self.blur.domain_shape, self.blur.dtype, self.blur.device)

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
        workers = blur.device.workers
        return Convolution(squares, blur.range_shape, blur.boundary, blur.origin, workers)


def _power(blur: Convolution, shape: Shape) -> Array:
    spectrum = blur.spectrum(shape)
    return spectrum.real**2 + spectrum.imag**2


def prior_symbol(prior: Quadratic, pyramid: Pyramid) -> Symbol:
    if prior.weight is None:
        return probed(prior.perturbation, pyramid)
    return Symbol(prior.weight, pyramid.averages(prior.spectrum(prior.grid.shape)), prior.spectrum)


def probed(draw: Callable[[Any], Array], pyramid: Pyramid) -> Symbol:
    """The symbol of a matrix that is known only by `draw`, whose draws have it as covariance."""
    rng = pyramid.device.generator(0)
    variance: Array = 0.0
    power: Array = 0.0
    for _ in range(_PROBES):
        sample = draw(rng)
        variance = variance + sample * sample
        power = power + abs(pyramid.device.rfftn(sample)) ** 2
    power /= pyramid.averages(power)[0] or 1.0
    return Symbol(variance / _PROBES, pyramid.averages(power), partial(_tabulated, power))


def _tabulated(spectrum: Array, shape: Shape) -> Array:
    """A spectrum that is known at the frequencies of its own grid, at the nearest to another's."""
    for axis, n in enumerate(shape):
        size = spectrum.shape[axis]
        index = (
            np.linspace(0, size - 1, n // 2 + 1)
            if axis == len(shape) - 1
            else np.arange(n) * size / n
        )
        spectrum = spectrum.take(np.rint(index).astype(int) % size, axis)
    return spectrum


class LocalSpectrum:
    """What follows from ``H = w |a|² + q P``, if w and q are taken as constant near each sample.

    Each answer depends on ``q / w`` alone, so it is tabulated once and looked up.
    """

    _STEP = 0.25  # of the tables, in the logarithm of the ratio
    _REACH = 50.0

    def __init__(self, data: Symbol, prior: Symbol, torus: Shape, grid: Grid) -> None:
        self.grid, xp = grid, grid.device.xp
        power, precision = xp.broadcast_arrays(
            *(symbol.spectrum(torus).astype(float) for symbol in (data, prior))
        )
        twice = xp.full(power.shape[-1], 2.0)
        twice[0], twice[-1] = 1, 1 + torus[-1] % 2 * (len(twice) > 1)
        share = xp.broadcast_to(twice / np.prod(torus), power.shape)
        # Frequencies with one ratio of data to prior act alike, so they are binned by it.
        self._balance = float(power.max() / max(float(precision.max()), 1e-300))
        ratio = xp.log(power + 1e-300) - xp.log(self._balance * precision + 1e-300)
        bins = xp.rint((ratio.clip(-self._REACH, self._REACH) + self._REACH) / self._STEP)
        nodes = np.arange(-self._REACH, self._REACH + self._STEP / 2, self._STEP)

        def binned(values: Array) -> Array:
            counts = xp.bincount(bins.astype(int).ravel(), values.ravel(), len(nodes))
            return grid.device.to_host(counts)

        self._shares = binned(share)
        self._softness = binned(share / (power + self._balance * precision + 1e-300))
        used = self._shares > 0
        self._shares, self._softness = self._shares[used], self._softness[used]
        self._data, self._prior = np.exp(nodes[used]), np.exp(nodes)[:, None]

    def determined(self, w: Array, q: Array) -> Array:
        """The share of each unknown that the data determine, rather than the prior."""
        return self._look_up(self._determined, w, q)

    def variance(self, w: Array, q: Array) -> Array:
        """The diagonal of the inverse of H."""
        return self._look_up(self._variance, w, q) / (w + q / self._balance)

    def log_gain(self, w: Array, q: Array) -> Array:
        """Each sample's part of ``log det H - log det (q P)``, the free modes aside."""
        seen = self._data < np.exp(self._REACH - self._STEP)
        return self._look_up(np.log1p(self._data / self._prior) @ (self._shares * seen), w, q)

    @cached_property
    def _determined(self) -> Array:
        return self._data / (self._data + self._prior) @ self._shares

    @cached_property
    def _variance(self) -> Array:
        return (self._data + 1) * (1 + self._prior) / (self._data + self._prior) @ self._softness

    def _look_up(self, table: Array, w: Array, q: Array) -> Array:
        start = float(np.log(self._balance)) - self._REACH
        return self.grid.device.look_up(self.grid.array(table), start, self._STEP, q, w)
