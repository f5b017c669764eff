"""A noise law bound to its data: all that a solver sees of either."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._errors import DataError
from .._kernels import device_of
from .._typing import Array, Shape

if TYPE_CHECKING:
    from .law import NoiseLaw


class KernelForm(NamedTuple):
    """The leading arguments of `device.misfit`, which gives their meaning."""

    law: str
    data: Array
    scale: Array
    variance: Array = 1.0

    def cast(self, shape: Shape, dtype: Any) -> KernelForm:
        """The same, as contiguous arrays on the data's device."""
        xp = device_of(self.data).xp

        def filled(value: Array) -> Array:
            value = xp.asarray(value, dtype)
            spread = value.ndim and value.shape != shape
            return xp.ascontiguousarray(xp.broadcast_to(value, shape) if spread else value)

        return KernelForm(self.law, *map(filled, self[1:]))


class Likelihood:
    """The misfit of fixed data, as a function of means given in units of `unit`.

    Every sample is masked (left out), censored (known only to be at least `saturation`) or
    measured. That sorting is done here, so it is the same under every law.
    """

    #: Whether the curvature has more to it than `weights`; see `CorrelatedLikelihood`.
    correlated = False
    #: The power to which each sample's density is raised, where the model is unsure; None for 1.
    tempering: Array = None

    def __init__(
        self,
        law: NoiseLaw,
        data: Array,
        valid: Array | None,
        saturation: Array | None,
        unit: float,
        dtype: Any,
        workers: int | None,
    ) -> None:
        self.device = device_of(data, workers)
        self.unit, self.dtype = float(unit), np.dtype(dtype)
        xp, data = self.device.xp, self.device.to_host(data)
        law.require(data.shape)
        self._valid = (
            np.isfinite(data) if valid is None else np.isfinite(data) & self.device.to_host(valid)
        )
        if not self._valid.any():
            raise DataError("every sample is masked, so there is nothing to fit")
        self._data, self._everywhere = data, bool(self._valid.all())
        self.valid = xp.asarray(self._valid)
        self.law = law = law.over(self._valid)

        level = np.broadcast_to(np.inf if saturation is None else saturation, data.shape)
        self._censored = self._valid & (data >= level)
        self._measured = self._valid & ~self._censored
        self._tail_index = np.flatnonzero(self._censored)
        self._tail_law, self._level = law.at(self._censored), level[self._censored].astype(float)
        self.quadratic = law.quadratic and not self._tail_index.size

        kept, readings = law.at(self._valid), data[self._valid].astype(np.float64)
        kept.check_solvable(readings)
        self.positive = law.positive or (not law.quadratic and kept.is_positive(readings))

        self._floor: Array = None
        self._least: Array = None
        self._kernel_floor = 0.0
        if self.positive:
            self._set_floors(kept.signal(readings), kept.photon())
        self._form = self._masked_form(kept.kernel_form(readings, self.unit))

    def signal(self) -> Array:
        """A rough unbiased reading of the mean; the average of the rest at masked samples."""
        if self._everywhere:
            signal = np.empty(self._data.shape, self.dtype)
            np.divide(self.law.signal(self._data.astype(np.float64)), self.unit, out=signal)
        else:
            readings = self._data[self._valid].astype(np.float64)
            rough = self.law.at(self._valid).signal(readings) / self.unit
            signal = np.full(self._data.shape, rough.mean(), self.dtype)
            signal[self._valid] = rough
        return self.device.xp.asarray(signal)

    def trust(self, signal: Array) -> Array:
        """How far each sample of that `signal` can be trusted, in any unit."""
        trust = self.valid.astype(self.dtype)
        if self.law.quadratic:  # then a sample's weight does not depend on its value
            trust[self._measured] = self.weights(signal)[self._measured] ** 0.5
            trust[~self._measured] *= float(trust[self._measured].mean())
        return trust

    def misfit(self, mean: Array, gradient: Array) -> float:
        """The negative log-likelihood up to a constant; its gradient is written in place.

        It is finite and continuously differentiable at every real mean. Under a law that needs
        a positive mean it continues as a parabola below a tiny floor, and meets a wall just
        under zero.
        """
        if self._form is not None and self.tempering is not None:
            terms = self.device.xp.empty_like(mean)
            self.device.misfit(*self._form, mean, gradient, self._kernel_floor, terms)
            gradient *= self.tempering
            value = self.device.dot(terms, self.tempering)
        elif self._form is not None:
            value = self.device.misfit(*self._form, mean, gradient, self._kernel_floor)
        else:
            value = self._cost(
                self._measured_law.cost, self._readings, *self._chosen(mean, gradient)
            )
        return value + self._censored_misfit(mean, gradient)

    def exact_misfit(self, mean: Array) -> float:
        """The same with no continuation: infinite where the law could not give these readings."""
        if self.law.quadratic:
            return self.misfit(mean, self.device.xp.empty_like(mean))
        at = self._in_data_units(mean)
        if self.positive:
            rounding = 100 * np.finfo(self.dtype).eps * np.abs(at).max()
            if (at[self._valid] < -rounding).any():
                return np.inf
            at = np.maximum(at, 1e-300)
        terms = np.zeros(at.shape)
        with np.errstate(all="ignore"):
            measured, censored = self._measured, self._censored
            terms[measured] = -self._measured_law.log_density(self._readings, at[measured])
            if self._tail_index.size:
                terms[censored] = self._tail_law.tail_cost(self._level, at[censored])[0]
            value = np.sum(terms if self.tempering is None else terms * self.tempering)
        return np.inf if np.isnan(value) else float(value)

    def weights(self, mean: Array) -> Array:
        """Each sample's Fisher information, held moderate near a mean of zero; 0 where masked."""
        xp, form = self.device.xp, self._form
        mean = mean.reshape(self._data.shape)
        if form is not None and form.law == "gaussian":
            weights = xp.broadcast_to(form.scale * form.scale, mean.shape).copy()
        elif form is not None and "poisson" in form.law:
            weights = xp.maximum(form.scale * mean, self._least_count)
            if form.law != "poisson":
                weights += form.variance
            xp.divide(form.scale * form.scale, weights, out=weights)
        else:
            information = self.law.information(self._moderate(mean)) * self.unit**2
            weights = xp.asarray(np.where(self._measured, information, 0), self.dtype)
        if self._tail_index.size:
            # A censored sample informs only as far as it might have read lower.
            at = self._moderate(mean.reshape(-1)[self._tail_index], self._tail_index)
            lower = -np.expm1(-self._tail_law.tail_cost(self._level, at)[0])
            information = self._tail_law.information(at) * self.unit**2
            weights.reshape(-1)[self._tail_index] = xp.asarray(np.maximum(lower, 0) * information)
        return weights if self.tempering is None else weights * self.tempering

    def precision(self, mean: Array, v: Array) -> Array:
        """The curvature at `mean`, applied to `v`."""
        return self.weights(mean).reshape(v.shape) * v

    def perturbation(self, mean: Array, rng: Any) -> Array:
        """A normal draw whose covariance is the curvature at `mean`."""
        return rng.standard_normal(mean.shape, self.dtype) * self.weights(mean) ** 0.5

    def whiten(self, mean: Array, columns: Array) -> Array:
        """``R @ columns``, for an R whose ``R' R`` is the curvature at `mean`."""
        return columns * self.weights(mean).reshape(-1, 1) ** 0.5

    def log_likelihood(self, mean: Array) -> float:
        """The normalised log-likelihood of the data, in their own units."""
        at = self._in_data_units(mean)
        if self.positive:
            at = np.maximum(at, self._floor)
        if self._form is not None and self._form.law != "shifted_poisson":  # which is no density
            gradient = self.device.xp.empty_like(mean)
            value = self._baseline - self.device.misfit(
                *self._form, mean, gradient, self._kernel_floor
            )
        else:
            value = self._measured_law.log_density(self._readings, at[self._measured]).sum()
        if self._tail_index.size:
            value -= self._tail_law.tail_cost(self._level, at[self._censored])[0].sum()
        return float(value)

    def expected(self, mean: Array) -> Array:
        """The data without their noise, in their own units."""
        at = self._in_data_units(mean)
        if self.positive:
            at = at.clip(0, None)  # rounding in the blur
        return self.device.xp.asarray(at + self.law.offset)

    def residuals(self, mean: Array) -> Array:
        """``(reading - expectation) / deviation``; NaN where masked.

        A censored sample has a residual only if the fit falls short of the saturation level.
        """
        at = self._in_data_units(mean)
        centre, deviation = self.law.moments(np.maximum(at, self._floor) if self.positive else at)
        if self.law.colour:
            deviation = deviation * self.law.colour.share(at.ndim) ** 0.5
        residuals = np.where(self._valid, self._data, np.nan) - centre
        shortfall = self._level - np.broadcast_to(centre, at.shape)[self._censored]
        residuals[self._censored] = np.maximum(shortfall, 0)
        return self.device.xp.asarray(residuals / deviation, self.dtype)

    @cached_property
    def _measured_law(self) -> NoiseLaw:
        return self.law.at(self._measured)

    @cached_property
    def _readings(self) -> Array:
        return self._data[self._measured].astype(np.float64)

    @cached_property
    def _baseline(self) -> float:
        readings = self._data[self._measured].astype(np.float64)  # not kept, unlike `_readings`
        baseline = self.law.at(self._measured).baseline(readings)
        return float(np.sum(np.broadcast_to(baseline, readings.shape)))

    def _set_floors(self, rough: Array, photon: Array) -> None:
        """Choose, in data units, where the misfit is continued and where weights level off."""
        if photon is None:
            # Such a law has no scale of its own, so each reading supplies one.
            size = np.zeros(self._data.shape)
            size[self._valid] = np.abs(rough)
            size[size == 0] = size[size > 0].min() if size.any() else self.unit
            self._kernel_floor = 1e-5
            self._floor, self._least = self._kernel_floor * size, 0.1 * size
        else:
            counts = np.maximum(rough / photon, 0)
            typical = min(float(counts.mean()), 1.0) or 1.0
            # Rounding in a blur leaves noise in proportion to the peak, which must stay below.
            rounding = float(np.finfo(self.dtype).eps * counts.max()) / 2
            self._kernel_floor = max(1e-5 * typical, rounding)
            self._least_count = max(min(0.25 * typical, 0.05), self._kernel_floor)
            photon = self.law.photon()
            self._floor = np.broadcast_to(self._kernel_floor * photon, self._data.shape)
            self._least = np.broadcast_to(self._least_count * photon, self._data.shape)

    def _masked_form(self, form: KernelForm | None) -> KernelForm | None:
        """Lay the valid samples' form out on the grid, with a scale of zero at the others."""
        if form is None:
            return None
        shape, partial = self._data.shape, not self._everywhere or self._tail_index.size

        def laid_out(values: Array, fill: float) -> Array:
            if not self._everywhere:
                grid = np.full(shape, fill, self.dtype)
                grid[self._valid] = values
                return grid
            return np.reshape(values, shape) if np.ndim(values) else values

        scale = laid_out(form.scale, 0)
        return KernelForm(
            form.law,
            self.device.xp.asarray(laid_out(form.data, 1), self.dtype),
            np.where(self._measured, scale, 0) if partial else scale,
            laid_out(form.variance, 1) if np.ndim(form.variance) else form.variance,
        ).cast(shape, self.dtype)

    def _censored_misfit(self, mean: Array, gradient: Array) -> float:
        if not self._tail_index.size:
            return 0.0
        flat = mean.reshape(-1), gradient.reshape(-1)
        return self._cost(self._tail_law.tail_cost, self._level, *flat, self._tail_index)

    def _chosen(self, mean: Array, gradient: Array) -> tuple[Array, Array, Any]:
        """Flat views of both, and the index of the measured samples; the others get zero."""
        whole = self._readings.size == self._data.size
        if not whole:
            gradient[...] = 0
        return mean.reshape(-1), gradient.reshape(-1), slice(None) if whole else self._index

    @cached_property
    def _index(self) -> Array:
        return np.flatnonzero(self._measured)

    def _cost(
        self, cost: Callable[..., Any], data: Array, mean: Array, gradient: Array, index: Any
    ) -> float:
        """Sum a law's `cost` over the indexed samples, continued as the compiled laws are."""
        at = self.device.to_host(mean[index]).astype(np.float64) * self.unit
        if self._floor is None:
            terms, slope = cost(data, at)
        else:
            floor = self._floor.flat[index]
            terms, slope = cost(data, np.maximum(at, floor))
            if (at < floor).any():
                gap, depth = np.minimum(at / floor - 1, 0), np.minimum(at / floor + 1, 0)
                pull = slope * floor
                wall = np.maximum(np.abs(pull), self._kernel_floor)
                terms = terms + gap * (pull + gap * np.maximum(-pull, 0) / 2) + wall * depth**2 / 2
                slope = slope + (gap * np.maximum(-pull, 0) + wall * depth) / floor
        if self.tempering is not None:
            terms, slope = (values * self.tempering.flat[index] for values in (terms, slope))
        gradient[index] = self.device.xp.asarray(slope * self.unit)
        return float(np.sum(terms))

    def _in_data_units(self, mean: Array) -> Array:
        return self.device.to_host(mean).astype(np.float64).reshape(self._data.shape) * self.unit

    def _moderate(self, mean: Array, index: Array | None = None) -> Array:
        at = self.device.to_host(mean).astype(np.float64) * self.unit
        if self._least is None:
            return at
        return np.maximum(at, self._least if index is None else self._least.flat[index])
