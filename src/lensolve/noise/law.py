"""What every noise law offers, and how it follows from the density alone."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import diags_array
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from scipy.special import logsumexp

from .._errors import DataError
from .._kernels import device_of
from .._typing import Array
from .colour import Colour
from .likelihood import KernelForm, Likelihood
from .scatter import Scatter, residual_scatter

_STEP = 1e-5  # of a central difference, relative; near the cube root of the rounding error


class NoiseLaw(ABC):
    """The distribution of a reading given its mean, in data units and without `offset`.

    A law of your own needs only `log_density` and `simulate`. The methods listed after those
    two have numerical defaults, which a law overrides to be faster or exact.
    """

    #: A noiseless pedestal in the readings.
    offset: Any = 0.0
    #: The spectrum of noise that `estimate` found not to be white.
    colour: Colour | None = None
    #: How fast the variance grows with the signal, if a map of it was inferred from that.
    growth: float = 0.0
    #: Whether the law needs a positive mean.
    positive: ClassVar[bool] = False
    #: Whether the misfit is exactly quadratic in the mean.
    quadratic: ClassVar[bool] = False
    #: Whether it is smooth and convex, or nearly so.
    log_concave: ClassVar[bool] = False
    #: The parameters that may be None, to be estimated.
    estimable: ClassVar[tuple[str, ...]] = ()

    @property
    def unknown(self) -> tuple[str, ...]:
        """The names of the parameters still to be estimated."""
        return tuple(name for name in self.estimable if getattr(self, name) is None)

    @property
    def correlated(self) -> bool:
        """Whether the errors of different samples are."""
        return getattr(self, "covariance", None) is not None

    @property
    def members(self) -> tuple[NoiseLaw, ...]:
        """That of each observation."""
        return (self,)

    def log_likelihood(self, data: Array, mean: Array) -> float:
        """The normalised log-density, summed over the samples that are not NaN or masked."""
        law, data, mean, _ = self._measured(data, mean)
        return float(np.sum(law.log_density(data, mean)))

    def misfit(self, data: Array, mean: Array) -> tuple[float, Array]:
        """The negative log-likelihood, up to a constant of the data, and its gradient."""
        data, mean = self._aligned(data, mean)
        law = self.over(~np.isnan(data)) if self.maps() else self
        form = law.kernel_form(data, 1.0)
        gradient = device_of(mean).xp.empty(mean.shape, mean.dtype)
        if form is not None:
            value = device_of(mean).misfit(*form.cast(mean.shape, mean.dtype), mean, gradient)
            if np.isfinite(value):
                return value, gradient
        # Missing samples, data outside the domain and vanishing means all end up here.
        law, data, mean, present = self._measured(data, mean)
        gradient[...] = 0
        with np.errstate(all="ignore"):
            gradient[present] = -law.score(data, mean)
            return float(np.sum(law.baseline(data) - law.log_density(data, mean))), gradient

    def curvature(self, data: Array, mean: Array) -> LinearOperator:
        """The Fisher information about the flattened mean: the misfit's expected Hessian."""
        diagonal = np.zeros_like(self._aligned(data, mean)[1])
        law, _, mean, present = self._measured(data, mean)
        with np.errstate(divide="ignore"):
            diagonal[present] = law.information(mean)
        return aslinearoperator(diags_array(diagonal.ravel()))

    def observe(
        self,
        data: Array,
        valid: Array | None = None,
        saturation: Array | None = None,
        unit: float = 1.0,
        dtype: Any = np.float64,
        workers: int | None = None,
    ) -> Likelihood:
        """Bind the law to data, for a solver whose means have this `dtype` and `unit`."""
        return Likelihood(self, data, valid, saturation, unit, dtype, workers)

    def refit(
        self, data: Array, mean: Array, valid: Array | None = None, leverage: float = 0.0
    ) -> Self:
        """The law with its unknown parameters estimated from the residuals about `mean`.

        `leverage` is the share of the degrees of freedom that fitting `mean` used up.
        """
        if not 0 <= leverage < 1:
            raise ValueError(f"leverage must lie in [0, 1), not {leverage:g}")
        if not self.unknown:
            return self
        data, mean = np.asarray(data, np.float64), np.asarray(mean, np.float64)
        self.require(data.shape, known=False)
        valid = np.isfinite(data) if valid is None else np.asarray(valid)
        return self.over(valid).refitted(data, mean.reshape(data.shape), valid, leverage)

    def describe(self) -> dict[str, Any]:
        """The law's name and parameters, fit for JSON. A map is given by its shape and range."""
        public = {name: _summary(value) for name, value in vars(self).items() if name[0] != "_"}
        return {"law": type(self).__name__} | public

    @abstractmethod
    def log_density(self, data: Array, mean: Array) -> Array:
        """The normalised log-density of each sample."""

    @abstractmethod
    def simulate(self, mean: Array, rng: Any = None) -> Array:
        """Readings drawn at `mean`."""

    def check(self, data: Array) -> None:  # noqa: B027
        """Raise `DataError` if the law could not have given these readings."""

    def check_solvable(self, data: Array) -> None:
        """Raise `DataError` if the law has no useful maximum for these readings."""
        self.check(data)

    def score(self, data: Array, mean: Array) -> Array:
        """The derivative of `log_density` with respect to the mean."""
        return self._derivative(self.log_density, data, mean)

    def moments(self, mean: Array) -> tuple[Array, Array]:
        """The expectation and the deviation of a reading."""
        return mean + self.offset, self.information(mean) ** -0.5

    def information(self, mean: Array) -> Array:
        """The Fisher information of each sample. The default averages over simulated readings."""
        rng = np.random.default_rng(0)
        draws = [self.simulate(mean, rng) for _ in range(16)]
        # A wide difference also sees the curvature that sits in a kink.
        step = np.subtract(*np.percentile(draws, [75, 25], axis=0)) / 4
        narrow = np.abs(mean) / 50
        step = np.where((step == 0) | ((step > narrow) & self.is_positive(mean)), narrow, step)
        with np.errstate(all="ignore"):
            change = sum(self.score(y, mean - step) - self.score(y, mean + step) for y in draws)
            information = change / (2 * step * len(draws))
        usable = np.isfinite(information) & (information > 0)
        return np.where(usable, information, information[usable].min() if usable.any() else 1.0)

    def cost(self, data: Array, mean: Array) -> tuple[Array, Array]:
        """Each sample's misfit for a solver, and its derivative."""
        return -self.log_density(data, mean), -self.score(data, mean)

    def tail_cost(self, level: Array, mean: Array) -> tuple[Array, Array]:
        """``-log P(reading >= level)`` and its derivative. The default integrates the density."""
        centre, deviation = self.moments(mean)
        # Double-exponential nodes over the smaller tail, scaled by a deviation that is held
        # fixed while differentiating.
        t = np.arange(-4, 3, 0.08).reshape(-1, *[1] * np.ndim(mean))
        reach = np.exp(np.pi / 2 * np.sinh(t))
        log_weights = np.log(0.08 * np.pi / 2 * np.cosh(t) * reach * deviation)
        upper = level >= centre
        readings = level + np.where(upper, deviation, -deviation) * reach

        def log_tail(_: Array, at: Array) -> Array:
            with np.errstate(all="ignore"):
                terms = np.nan_to_num(self.log_density(readings, at), nan=-np.inf) + log_weights
                tail = logsumexp(terms, axis=0)
                return np.where(upper, tail, np.log1p(-np.exp(tail)))

        return -log_tail(level, mean), -self._derivative(log_tail, level, mean)

    def signal(self, data: Array) -> Array:
        """A rough, unbiased reading of the mean."""
        return data - self.offset

    def despiked(self, signal: Array, unit: float) -> Array:
        """A blurred `signal` on its grid, in units of `unit`, without the law's outliers."""
        return signal

    def photon(self) -> Array:
        """The mean that gives one count, for laws that count; otherwise None."""
        return None

    def filled(self, data: Array, valid: Array, measure: Callable[[Array], Scatter]) -> Self:
        """The law with its unknowns read off ``measure(data)``, or off a transform's scatter."""
        raise NotImplementedError(f"{type(self).__name__} cannot estimate {self.unknown}")

    def refitted(self, data: Array, mean: Array, valid: Array, leverage: float) -> Self:
        """What `refit` returns, once it has checked its arguments."""

        def measure(values: Array) -> Scatter:
            residuals = (values - mean)[valid]
            pedestal = residuals.mean() if self.offset is None else 0.0
            return residual_scatter(residuals - pedestal, mean[valid] + pedestal, leverage)

        return self.filled(data, valid, measure)

    def kernel_form(self, data: Array, unit: float) -> KernelForm | None:
        """The arguments of a compiled misfit whose means are in units of `unit`, if any."""
        return None

    def baseline(self, data: Array) -> Array:
        """The constant of the data in ``misfit = baseline - log_density``."""
        return 0.0

    def is_positive(self, probe: Array) -> bool:
        """Whether the law needs a positive mean, by its word or by trying a negative one."""
        with np.errstate(all="ignore"):
            size = np.abs(probe) + np.abs(probe).mean()
            return self.positive or not np.isfinite(self.log_density(probe, -size)).any()

    def at(self, where: Array) -> Self:
        """The law of the samples that a boolean array selects."""
        law = copy.copy(self)
        for name, value in self.maps().items():
            if _fits(value, where.shape):
                vars(law)[name] = np.broadcast_to(value, where.shape)[where]
        return law

    def noting(self, **found: Any) -> Self:
        """The same law with the `colour` or the `growth` that was found for it, if any."""
        law = copy.copy(self)
        vars(law).update({name: value for name, value in found.items() if value})
        return law

    def maps(self) -> dict[str, Array]:
        """The parameters that have a value for each sample, by name."""
        return {
            name: value
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray) and value.ndim and name != "covariance"
        }

    def over(self, used: Array, axes: tuple[int, ...] | None = None) -> Self:
        """The law for data of which only the `used` samples count. Its maps must be valid there.

        Elsewhere they may hold anything, so each is given its mean there, taken along `axes`.
        Whole arrays can then be worked on without a thought for the mask.
        """
        maps = {k: v for k, v in self.maps().items() if v.dtype == float and _fits(v, used.shape)}
        for name, value in maps.items():
            if np.isnan(value.min()) and (wrong := np.isnan(value) & used).any():
                first = ", ".join(map(str, np.unravel_index(wrong.argmax(), wrong.shape)))
                raise DataError(
                    f"{type(self).__name__}'s {name} must be {_wanted(name != 'offset')} wherever "
                    f"the data are used, but is not at {wrong.sum()} sample(s), the first at index "
                    f"{first}; correct the map, or mask those samples"
                )
        if not maps or used.all():
            return self
        law = copy.copy(self)
        vars(law).update({name: _levelled(value, used, axes) for name, value in maps.items()})
        return law

    def require(self, shape: tuple[int, ...], known: bool = True) -> None:
        """Raise ValueError unless every parameter suits data of this shape, and is `known`."""
        name = type(self).__name__
        if known and self.unknown:
            raise ValueError(
                f"{name} needs {' and '.join(self.unknown)} for this; give a value, "
                "or take the law with its estimates filled in from a result's `noise`"
            )
        for key in self.estimable:
            if not _fits(value := getattr(self, key), shape):
                raise ValueError(
                    f"{name}'s {key} has shape {np.shape(value)}, but the data have {shape}"
                )

    def _settle(self, name: str, positive: bool = True) -> None:
        """Check a parameter, and keep it as a float or as a private float64 array.

        A map keeps its invalid values as NaN, which `over` refuses unless the sample is masked.
        """
        if (given := getattr(self, name)) is None:
            return
        value = np.array(given, dtype=np.float64)
        valid = np.isfinite(value) & ((value > 0) | (not positive)) & ~np.ma.getmask(given)
        if not valid.any():
            found = "no value in its map is" if value.ndim else f"it is {value:g}"
            raise ValueError(
                f"{type(self).__name__}'s {name} must be {_wanted(positive)}, or None to "
                f"estimate it, but {found}"
            )
        value[~valid] = np.nan
        object.__setattr__(self, name, value if value.ndim else float(value))

    def _derivative(self, function: Any, data: Array, mean: Array) -> Array:
        gap = np.abs(data - self.offset - mean)
        step = _STEP * (gap + gap.mean() + 1e-3 * np.abs(mean))
        if self.is_positive(data):
            step = np.minimum(step, _STEP * np.abs(mean))
        step = np.where(step > 0, step, _STEP**2)
        above, below = mean + step, mean - step
        return (function(data, above) - function(data, below)) / (above - below)

    def _aligned(self, data: Array, mean: Array) -> tuple[Array, Array]:
        """Both as contiguous float arrays of one shape, with NaN for masked data."""
        xp = device_of(mean).xp
        if isinstance(data, np.ma.MaskedArray):
            data = np.ma.filled(data.astype(np.result_type(data, np.float32)), np.nan)
        data, mean = xp.asarray(data), xp.asarray(mean)
        if data.dtype.kind == "c" or mean.dtype.kind == "c":
            raise TypeError("data and mean must be real")
        single = mean.dtype.kind == "f" and np.result_type(data, mean).itemsize <= 4
        if data.shape != mean.shape:
            data, mean = xp.broadcast_arrays(data, mean)
        self.require(data.shape)
        dtype = np.float32 if single else np.float64
        return xp.require(data, dtype, ["C", "A"]), xp.require(mean, dtype, ["C", "A"])

    def _measured(self, data: Array, mean: Array) -> tuple[Self, Array, Array, Array]:
        """The law, data and mean of the samples that are present, and where those are."""
        data, mean = self._aligned(data, mean)
        present = ~np.isnan(data)
        law, data = self.over(present).at(present), data[present].astype(np.float64)
        if np.isinf(data).any():
            raise DataError("the data hold infinite values; mask them or set them to NaN")
        law.check(data)
        return law, data, mean[present].astype(np.float64), present

    def _drawing(self, mean: Array, rng: Any) -> tuple[Array, np.random.Generator]:
        mean = np.asarray(mean, dtype=np.float64)
        self.require(mean.shape)
        self.over(np.broadcast_to(True, mean.shape))  # every sample is drawn
        if self.positive and not np.all(mean >= 0):
            raise ValueError(f"{type(self).__name__} needs means >= 0, not {mean.min():g}")
        return mean, np.random.default_rng(rng)


def _fits(value: Array, shape: tuple[int, ...]) -> bool:
    sizes = np.shape(value)
    trailing = zip(sizes[::-1], shape[::-1], strict=False)
    return len(sizes) <= len(shape) and all(size in (1, full) for size, full in trailing)


def _wanted(positive: bool) -> str:
    return "positive and finite" if positive else "finite"


def _levelled(value: Array, used: Array, axes: tuple[int, ...] | None) -> Array:
    """A map with its mean over the `used` samples at all others; 1 in a frame that has none."""
    value = np.broadcast_to(value, used.shape)
    count = used.sum(axes, keepdims=True)
    # Summed above the least value, so that a uniform map stays exactly uniform.
    least = np.where(count, value.min(axes, keepdims=True, where=used, initial=np.inf), 1)
    levelled = np.where(used, value, least)
    mean = least + (levelled - least).sum(axes, keepdims=True) / np.maximum(count, 1)
    np.copyto(levelled, mean, where=~used)
    return levelled


def _summary(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Colour):
        return value._asdict()
    if hasattr(value, "shape") and hasattr(value, "min"):
        known = value[~np.isnan(value)] if np.isnan(value.min()) else value
        return {"shape": list(value.shape), "min": float(known.min()), "max": float(known.max())}
    return str(value)
