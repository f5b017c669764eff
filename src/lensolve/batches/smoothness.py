"""Many frames under one `Smoothness` prior, with Gaussian or Poisson noise, at little cost each."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from .._kernels import Cpu
from .._typing import Array
from ..deconvolution.bounds import goes_negative, is_automatic
from ..deconvolution.request import Request
from ..noise import Gaussian, Poisson
from ..operators import Laplacian, Stacked
from ..priors import Smoothness
from ..solvers.cholesky.banded import PanelCholesky
from ..solvers.cholesky.records import Recurrence, Rows
from ..solvers.regularised import repeated_solver
from .frames import Frames
from .memory import budget
from .screening import chunks, screened

_WIDEST = 2e7  # unknowns times the square of the taps, past which one record at a time is faster
_ITERATING = 4e4  # an iterative solve's cost for each unknown, in operations of a matrix product


class SmoothnessSolver:
    """Holds the factors that the frames share. Those that it skips need the general solver."""

    def __init__(self, frames: Frames, count: int) -> None:
        """`count` is how many of the frames it will be asked for."""
        assert frames.optics is not None
        request, self.blur = frames.request, frames.optics.blur
        self.frames, self.request = frames, request
        self.scale = request.prior.scale * 2.0**request.sharpness
        self.counts = isinstance(request.noise, Poisson)
        self.rtol = request.rtol or (1e-3 if self.counts else 1e-4)
        self.bounded = _limits(request.bounds) == (0, np.inf)
        self.laplacian = Laplacian(self.blur.domain_shape, request.boundary, float, request.workers)
        size, taps = self.blur.shape[1], self.blur.weights.size
        #: Whether the frames are records with a band that is narrow enough for the record kernels.
        self.narrow = len(request.axes) == 1 and 3 < size <= _WIDEST / taps**2
        #: Whether one Cholesky factor solves all the images or volumes.
        self.direct = not self.narrow and self._is_uniform and self._factor_pays(count)

    @staticmethod
    def suits(frames: Frames) -> bool:
        request, law = frames.request, frames.request.noise
        if not frames.share_a_convolution or type(request.prior) is not Smoothness:
            return False
        if request.has_positions:
            return False
        limits = _limits(request.bounds)
        if type(law) is Poisson:
            fits = limits == (0, np.inf) and frames.psf.min() >= 0
        else:
            fits = type(law) is Gaussian and law.covariance is None and limits is not None
        return fits and not law.unknown and isinstance(request.prior.scale, float)

    def __getstate__(self) -> dict[str, Any]:
        """Without the factors, which are made again when they are needed."""
        return {name: value for name, value in vars(self).items() if name[0] != "_"}

    def solve(self, numbers: Array) -> tuple[Array, Array]:
        """The scenes on their whole grid, and the steps that each took: 0 if it was skipped."""
        stack = self.frames.stack(numbers)
        values, valid, plain = screened(stack, self.blur.weights)
        if maps := [v for k, v in stack.arrays().items() if k in ("background", "exposure")]:
            plain &= np.isfinite(sum(maps)).all(stack.axes)
        plain &= self._allowed(stack, values)
        if not plain.all():
            values = np.where(np.expand_dims(plain, stack.axes), values, 0)

        if self._is_uniform and plain.any():
            x, steps = self._solve_linear(stack, values, plain & _whole(valid, stack))
        else:
            x = np.zeros((len(values), *self.blur.domain_shape), values.dtype)
            steps = np.zeros(len(values), int)
        held = np.full(len(x), self.bounded)
        if self.bounded and (not self._is_uniform or x.min() < 0):
            held = self.non_negative(stack, values, valid)
            steps[held & (x.min(stack.axes) < 0)] = 0
        for bounded in (True, False) if self.narrow else ():
            # Single precision is enough for most, and shows by not converging where it is not.
            for dtype in (np.float32, np.float64)[self.rtol < 3e-4 :]:
                if len(left := np.flatnonzero(plain & (steps == 0) & (held == bounded))):
                    x[left], steps[left] = self._fit(stack, values, valid, left, bounded, dtype)
        return x, steps

    def non_negative(self, stack: Request, values: Array, valid: Array) -> Array:
        """Which frames must not go negative."""
        if not is_automatic(stack.bounds) or not valid.any():
            return np.full(len(values), self.bounded)
        return ~goes_negative(stack.noise, values, valid, stack.background, len(stack.axes))

    def prepare(self, numbers: Array) -> list[Array]:
        """Set up what threads will share, and cut the frames into parts; none if that fails."""
        if self._is_uniform:
            try:
                _ = self._linear
            except np.linalg.LinAlgError, RuntimeError:  # singular to rounding
                return []
        samples = 2**20 if self.direct else 2**18 if self._is_uniform and self.narrow else 2**16
        return chunks(numbers, self.frames.size, samples)

    def release(self) -> None:
        self.__dict__ = self.__getstate__()

    @cached_property
    def _rows(self) -> dict[Any, Rows]:
        rows = Rows.of(scipy.sparse.vstack([self.blur.tosparse(), self.laplacian.tosparse()]))
        return {np.float64: rows, np.float32: rows.astype(np.float32)}

    @property
    def rows(self) -> Rows:
        """The blur above the Laplacian."""
        return self._rows[np.float64]

    @property
    def _is_uniform(self) -> bool:
        request = self.request
        if self.counts or np.ndim(request.noise.sigma) or np.ndim(request.exposure):
            return False
        return bool(0 < request.exposure < np.inf)

    @cached_property
    def _linear(self) -> Any:
        delta = self.request.noise.sigma / self.request.exposure / self.scale
        if self.narrow:
            return Recurrence(self.blur.tosparse(), delta * self.laplacian.tosparse())
        if self.direct:
            return PanelCholesky([(self.blur, 1), (self.laplacian, delta**2)])
        system = Stacked(self.blur, delta, self.laplacian).astype(self.request.dtype)
        return repeated_solver(system, self.rtol)

    def _factor_pays(self, count: int) -> bool:
        """Whether a banded factor of the whole grid fits, and costs less than iterating."""
        size, shape, taps = self.blur.shape[1], self.blur.domain_shape, self.blur.weights.shape
        wraps = self.request.boundary in ("open", "periodic")
        width = min(max(taps[0], 3) * size // shape[0] * (1 + wraps), size)
        factoring = size * (width**2 + 6 * np.count_nonzero(self.blur.weights) ** 2)
        cheaper = factoring + count * 4 * size * width < count * _ITERATING * (size + 2000)
        return bool(cheaper and 16 * size * width < min(budget(self.request) / 2, 2**30))

    def _allowed(self, stack: Request, values: Array) -> Array:
        """The frames whose readings and maps the law and the compiled solver can take."""
        exposure = np.asarray(stack.exposure)
        allowed = _whole(np.isfinite(stack.background) & (exposure >= 0), stack)
        allowed = allowed & ~_whole(exposure == 0, stack)
        if self.counts:
            allowed = allowed & _whole(np.asarray(stack.background) >= 0, stack)
            allowed = allowed & _whole(values >= stack.noise.offset, stack)
        return allowed

    def _solve_linear(self, stack: Request, values: Array, chosen: Array) -> tuple[Array, Array]:
        if np.any(stack.background) or stack.exposure != 1:
            signal = np.nan_to_num((values - stack.background) / stack.exposure)
            values = signal.astype(values.dtype)
        if self.narrow:
            return self._linear.solve(values), chosen.astype(int)
        if self.direct:
            right = np.array([self.blur.apply_adjoint(y).ravel() for y in values.astype(float)])
            x = self._linear.solve(right).reshape(len(values), *self.blur.domain_shape)
            return x.astype(values.dtype, copy=False), chosen.astype(int)
        x = np.zeros((len(values), *self.blur.domain_shape), values.dtype)
        steps = np.zeros(len(values), int)
        for i in np.flatnonzero(chosen):
            unit = float(abs(values[i]).max()) or 1.0
            if (solution := self._linear(values[i] / unit)).converged:
                x[i], steps[i] = solution.x * unit, max(solution.iterations, 1)
        return x, steps

    def _fit(
        self, stack: Request, values: Array, valid: Array, left: Array, bounded: bool, dtype: Any
    ) -> tuple[Array, Array]:
        """Newton's method in compiled code, with each record in units of its own peak."""
        law, (length, size), (frame,) = stack.noise, self.blur.shape, self.blur.frame
        weight = (law.gain if self.counts else 1 / law.sigma) * valid
        weight, offset, exposure, background = (
            array[left] if np.ndim(array) else array
            for array in (weight, law.offset, stack.exposure, stack.background)
        )
        gain, base, data = np.zeros((3, len(left), length + size), dtype)
        readings, sensitivity = values[left] - offset, weight * exposure
        with np.errstate(all="ignore"):  # what overflows does not converge
            data[:, :length], base[:, :length] = weight * readings, weight * background
            x = _first_guess(weight * (readings - background), sensitivity)
            unit = x.max(axis=1, keepdims=True)
            gain[:, :length], gain[:, length:] = sensitivity * unit, unit / self.scale
            x = np.pad((x / unit).astype(dtype), ((0, 0), (frame.start, size - frame.stop)), "edge")
            steps = Cpu.fit_records(
                self._rows[dtype], gain, base, data, x, length * self.counts, bounded, frame,
                self.rtol,
            )  # fmt: skip
            return x * unit * (steps > 0)[:, None], steps


def _limits(bounds: Any) -> tuple[float, float] | None:
    """(0, inf) or (-inf, inf) for bounds that amount to those, else None."""
    if bounds is None or is_automatic(bounds):
        return -np.inf if bounds is None else 0, np.inf
    if not isinstance(bounds, tuple | list) or len(bounds) != 2 or any(map(np.ndim, bounds)):
        return None
    low = -np.inf if bounds[0] is None else bounds[0]
    return (low, np.inf) if low in (0, -np.inf) and bounds[1] in (None, np.inf) else None


def _whole(condition: Array, stack: Request) -> Array:
    """Whether it holds throughout each frame."""
    return condition.all(stack.axes) if np.ndim(condition) else condition


def _first_guess(signal: Array, sensitivity: Array) -> Array:
    """A positive, smoothed copy of each record, from its signal in counts or in deviations."""
    sensitivity = np.broadcast_to(sensitivity, signal.shape).astype(float)
    total = sensitivity.sum(axis=1, keepdims=True)
    faint = 0.05 * (abs(signal).sum(axis=1, keepdims=True, dtype=float) + 1) / total
    local = scipy.ndimage.uniform_filter1d(signal, 9, output=float).clip(0, None)
    return faint + local / (
        scipy.ndimage.uniform_filter1d(sensitivity, 9) + 1e-3 * total / signal.shape[1]
    )
