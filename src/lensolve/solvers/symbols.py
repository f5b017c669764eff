"""Curvatures seen as a weight for each position times a spectrum over frequencies."""

from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from .._kernels import Cpu
from .._typing import Array, Shape
from .preconditioners.pyramid import Pyramid

_PROBES = 24
_TAPER = 12.0  # the shape of Kaiser's window, whose sidelobes are then at 1e-9


class Symbol(NamedTuple):
    weight: Array
    #: The `Pyramid.averages` of the spectrum.
    averages: list[float]
    #: The half spectrum on a torus of the given shape.
    spectrum: Callable[[Shape], Array]


def probed(draw: Callable[[Any], Array], pyramid: Pyramid) -> Symbol:
    """The symbol of a matrix that is known only by `draw`, whose draws have it as covariance."""
    device, rng = pyramid.device, pyramid.device.generator(0)
    tapers = [np.kaiser(n + 2, _TAPER)[1:-1] for n in pyramid.shapes[0]]
    taper = device.xp.asarray(reduce(np.multiply.outer, tapers))
    variance: Array = 0.0
    power: Array = 0.0
    tapered: Array = 0.0
    for _ in range(_PROBES):
        sample = draw(rng)
        variance = variance + sample * sample
        power = power + abs(device.rfftn(sample)) ** 2
        # The ends of the grid would leak power to frequencies of which the matrix knows nothing.
        tapered = tapered + abs(device.rfftn(sample * taper.astype(sample.dtype))) ** 2
    power, tapered = (p / (pyramid.averages(p)[0] or 1.0) for p in (power, tapered))
    return Symbol(variance / _PROBES, pyramid.averages(power), partial(_tabulated, tapered))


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

    def __init__(self, data: Symbol, prior: Symbol, torus: Shape, device: Cpu) -> None:
        self.device, xp = device, device.xp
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
            return device.to_host(counts)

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
        return self.device.look_up(self.device.xp.asarray(table, w.dtype), start, self._STEP, q, w)
