"""The default prior given its variances."""

from typing import Any

import numpy as np
import scipy.sparse

from ..._kernels.cpu import Step
from ..._typing import Array, Shape
from ..factors import laplacian_eigenvalues
from ..fitting import Curvature
from ..penalty import Grid, LevelError, Quadratic
from .baseline import Baseline, BaselineError
from .crossover import crossover

_HIDDEN = 0.01  # a variance that the noise could hide where the scene seems flat
_STEEP, _ROUGH = 2.7, 2.1  # orders of a spectrum, between which the scene is taken for textured


class Roughness(Quadratic):
    """`Hierarchical` given its variances: ``P = c0 Q + c1 D'QD + L (c2 Q + c3 D'QD) L``."""

    span = 4  # of a third difference
    #: The factor by which the variances were cut, so as to fake no detail.
    understated: Array = 1.0
    splittable = varies_slowly = True

    def __init__(
        self,
        grid: Grid,
        precisions: tuple[float, ...],
        weight: Array,
        baseline: Baseline | None = None,
        lift: Array = None,
        edge: float | None = None,
    ) -> None:
        """A `lift` adds ``-sum(lift * x)``. The `edge` is the roughness at which the data give way
        to the prior, if their spectrum does not tell."""
        self.edge = edge
        self.grid, self.precisions, self.weight = grid, precisions, weight
        self.baseline, self.lift = baseline if precisions[0] else None, lift
        self._laplacian = grid.laplacian()
        self._wraps = grid.boundary in ("open", "periodic")
        self._link = 1 / (2 * len(grid.shape))

    def on(self, grid: Grid) -> Roughness:
        """The same in another precision."""
        weight, baseline = grid.array(self.weight), self.baseline
        baseline = baseline and baseline._replace(values=grid.array(baseline.values))
        lift = None if self.lift is None else grid.array(self.lift)
        other = Roughness(grid, self.precisions, weight, baseline, lift, self.edge)
        other.understated = grid.array(self.understated)
        return other

    def for_errors(self, x: Array, data: Curvature) -> tuple[Quadratic, LevelError | None]:
        """Error bars must also allow for detail that the data cannot show.

        The fitted spectrum is known only up to the crossover, and the variances only from coarse
        structure. Unless that spectrum falls steeply, the scene may well have texture beyond it.
        So from there on the spectrum falls as that of natural images does, by order 1, and no
        variance is let far below those around it.
        """
        xp, precisions = self.grid.device.xp, np.array(self.precisions)
        roughness = (
            self.edge
            or crossover(data, self, self.precisions[0], data.noise_level() ** -2).roughness
        )
        parts = precisions * roughness ** np.arange(precisions.size)
        order = parts @ np.arange(parts.size) / parts.sum()
        textured = float(np.clip((_STEEP - order) / (_STEEP - _ROUGH), 0, 1))
        textured = 1.0 if data.coloured else textured  # such noise is not told from texture
        precisions[1:] *= 1 - textured
        precisions[1] += textured * parts[1:].sum() / roughness
        around = xp.exp(-data.pyramid.smooth(xp.log(self.weight), 5))
        variance = (self.understated / self.weight + textured / 2 * around) * (
            0.85 + 0.45 * textured
        )
        variance += _HIDDEN
        wider = Roughness(self.grid, tuple(precisions.tolist()), 1 / variance)
        if self.baseline is None:
            return wider, None
        return wider, BaselineError(data, self.baseline, self.precisions[0] * self.weight, x)

    def add(self, x: Array, gradient: Array) -> float:
        value = self._add_about(self._centre, x, gradient)
        if self.lift is None:
            return value
        self.grid.device.axpby(-1.0, self.lift, 1.0, gradient)
        return value - self.grid.device.dot(self.lift, x)

    def add_product(self, v: Array, out: Array) -> float:
        return self._add_about(None, v, out)

    def add_pull(self, x: Array, duals: list[Array], out: Array, step: Step) -> None:
        device, (c0, c1, c2, c3) = self.grid.device, self.precisions
        first = bool(c0) + x.ndim * bool(c1)
        if not duals:
            duals += [device.xp.zeros_like(x) for _ in range(first + bool(c2) + x.ndim * bool(c3))]
        if first:
            form = self._pair(0)
            device.split_roughness(x, self._centre, self.weight, form, duals[:first], out, step)
        if c2 or c3:
            bends, work = self._laplacian.apply(x), device.xp.zeros_like(x)
            form = self._pair(2)
            device.split_roughness(bends, None, self.weight, form, duals[first:], work, step)
            self._laplacian.add(work, out)
        if self.lift is not None:
            out += self.lift

    def energy(self, x: Array) -> Array:
        """The squared innovations at each sample, whose expectation is v under the prior."""
        device, total = self.grid.device, self.grid.device.xp.zeros_like(x)
        device.add_squares(x, self._centre, self._pair(0), total)
        if any(self.precisions[2:]):
            device.add_squares(self._laplacian.apply(x), None, self._pair(2), total)
        return total

    def perturbation(self, rng: Any) -> Array:
        xp, grid, draws = self.grid.device.xp, self.grid, []
        for own, linked in (self.precisions[:2], self.precisions[2:]):
            draw = xp.zeros(grid.shape, grid.dtype)
            if own:
                draw += rng.standard_normal(grid.shape, grid.dtype) * xp.sqrt(own * self.weight)
            for axis in range(len(grid.shape) if linked else 0):
                white = rng.standard_normal(grid.shape, grid.dtype)
                flux = white * xp.sqrt(linked * self._link_weights(axis))
                draw += xp.roll(flux, 1, axis) - flux
            draws.append(draw)
        return draws[0] + self._laplacian.apply(draws[1])

    def spectrum(self, shape: Shape) -> Array:
        eigenvalues = self._laplacian.spectrum(shape)
        c0, c1, c2, c3 = self.precisions
        return c0 + eigenvalues * (c1 + eigenvalues * (c2 + eigenvalues * c3))

    def terms(self) -> list[tuple[Any, Array]]:
        index = np.arange(self.grid.size).reshape(self.grid.shape)
        identity = scipy.sparse.eye_array(index.size, format="csr")
        terms = []
        for order, field in ((0, identity), (2, self._laplacian.tosparse())):
            own, linked = self.precisions[order : order + 2]
            terms.append((field, own * self.weight))
            for axis in range(index.ndim):
                following = np.arange(index.shape[axis]) + 1
                ahead = index.take(following, axis, mode="wrap" if self._wraps else "clip")
                terms.append((field[ahead.ravel()] - field, linked * self._link_weights(axis)))
        return terms

    def log_determinant(self) -> tuple[float, int]:
        """An approximation: that of the local spectrum at each sample."""
        eigenvalues = laplacian_eigenvalues(self.grid.shape, self.grid.boundary)
        spectrum: Array = np.polynomial.polynomial.polyval(eigenvalues, self.precisions)
        positive = spectrum[spectrum > 0]
        mean_log = float(self.grid.device.xp.log(self.weight).mean(dtype=float))
        return np.log(positive).sum() + positive.size * mean_log, spectrum.size - positive.size

    @property
    def _centre(self) -> Array:
        return self.baseline and self.baseline.values

    def _add_about(self, centre: Array, x: Array, out: Array) -> float:
        device, twice = self.grid.device, 0.0
        if any(self.precisions[:2]):
            twice += device.roughness(x, centre, self.weight, self._pair(0), out, add=True)
        if any(self.precisions[2:]):
            bends, work = self._laplacian.apply(x), device.xp.empty_like(x)
            twice += device.roughness(bends, None, self.weight, self._pair(2), work, add=False)
            self._laplacian.add(work, out)
        return twice / 2

    def _pair(self, order: int) -> tuple[float, float, str]:
        """The kernels' arguments for this order and the next."""
        own, linked = self.precisions[order : order + 2]
        return own, linked * self._link, "periodic" if self._wraps else "reflect"

    def _link_weights(self, axis: int) -> Array:
        following = self.grid.device.xp.roll(self.weight, -1, axis)
        links = (self.weight + following) * (self._link / 2)
        if not self._wraps:
            links.swapaxes(0, axis)[-1] = 0
        return links
