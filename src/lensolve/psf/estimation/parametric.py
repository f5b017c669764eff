"""PSFs that depend on a few numbers, and an estimate of those numbers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from ..._typing import Array, Shape
from ..centring import difference
from ..core import core_centre, find_core
from ..shapes import offsets
from ..unknown import Family

#: Of each shape: the argument that is its width, and that over its full width at half maximum.
_WIDTHS = {
    "gaussian": ("sigma", 0.425),
    "moffat": ("fwhm", 1.0),
    "airy": ("radius", 1.19),
    "disk": ("radius", 0.5),
    "motion": ("length", 1.0),
}
_NARROWEST = 0.4  # full width, in samples, at which a shape is as good as no blur
_BETA = 3.0, 0.5, (1.1, 30.0)  # its usual value, the deviation of its logarithm, and its limits
_STRETCH = 0.15  # the prior deviation of the logarithm of a given PSF's width
_REBOUND = 0.03  # of a spectrum after a dip, from which that counts as a zero
_NUDGE = 0.01  # for derivatives; a streak is drawn in steps, so it cannot be much less


class Parametric(ABC):
    """Its parameters are natural logarithms or radians, so that their steps are all alike.

    Attributes
    ----------
    names, is_width
        Of each parameter.
    centre, deviations, bounds
        Its normal prior, and its limits.
    has_zeros
        Whether the spectrum may have zeros, which no scene imitates.
    """

    kind: str
    names: list[str]
    is_width: Array
    centre: Array
    deviations: Array
    bounds: tuple[Array, Array]
    has_zeros: bool

    @abstractmethod
    def psf(self, parameters: Array, shape: Shape | None = None) -> Array:
        """Centred, and summing to one."""

    @abstractmethod
    def of_width(self, width: Array) -> Array:
        """The parameters that give about this full width at half maximum, on each axis."""

    @abstractmethod
    def guesses(self, lags: Array, ratio: float) -> Iterator[Array]:
        """Starting points, whose widths are `ratio` apart. `lags` are the likeliest streaks."""

    def nudged(self, parameters: Array) -> list[tuple[Array, Array, float]]:
        """For each parameter: the parameters just above and below, and the distance between."""
        steps = _NUDGE * np.eye(len(parameters))
        return [(parameters + step, parameters - step, 2 * _NUDGE) for step in steps]

    def clipped(self, parameters: Array) -> Array:
        return parameters.clip(*self.bounds)

    def _keep(self, rows: list[tuple[str, bool, float, float, float, float]]) -> None:
        names, *columns = zip(*rows, strict=True)
        self.names = list(names)
        self.is_width, self.centre, self.deviations, low, high = map(np.array, columns)
        self.bounds = low, high


class Shaped(Parametric):
    """A family, for a frame of this `shape`. In a stack, z has a width of its own."""

    def __init__(self, family: Family, shape: Shape) -> None:
        self._family, self.kind, self._ndim = family, family.name, len(shape)
        self._key, self._scale = _WIDTHS[family.name]
        self.has_zeros = family.name in ("disk", "motion")
        width = family.arguments[self._key]
        if (self.kind == "motion" and self._ndim != 2) or np.shape(width) not in (
            (),
            (self._ndim,),
        ):
            raise ValueError(f"this {self.kind} PSF does not have the data's {self._ndim} axes")
        #: For each unknown width, the axes that it is of.
        self._axes = (
            [[axis] for axis, one in enumerate(width) if one is None] if np.ndim(width) else []
        )
        if width is None:
            self._axes = [[0], [1, 2]] if self._ndim == 3 else [list(range(self._ndim))]
        rows: list[Any] = []
        for axes in self._axes:
            name = self._key if len(axes) == self._ndim else f"{self._key}_{_letters(axes, shape)}"
            widest = max(min(shape[axis] for axis in axes) / (4 if self.has_zeros else 8), 2)
            usual, low, high = np.log(self._scale * np.array([2, _NARROWEST, widest]))
            rows.append((name, True, usual, 3.0, low, high))
        if family.arguments.get("beta", 0) is None:
            rows.append(("beta", False, np.log(_BETA[0]), _BETA[1], *np.log(_BETA[2])))
        if family.arguments.get("angle", 0) is None:
            rows.append(("angle", False, 0.0, 30.0, -10.0, 10.0))
        self._keep(rows)

    def psf(self, parameters: Array, shape: Shape | None = None) -> Array:
        arguments = dict(self._family.arguments)
        widths = np.array(np.broadcast_to(np.array(arguments[self._key], float), self._ndim))
        for axes, value in zip(self._axes, np.exp(parameters), strict=False):
            widths[axes] = value
        arguments[self._key] = widths[0] if self.kind == "motion" else widths
        if not self.is_width[-1]:
            convert = np.degrees if self.kind == "motion" else np.exp
            arguments[self.names[-1]] = convert(parameters[-1])
        return self._family.make(**arguments, shape=shape or self._family.shape)

    def of_width(self, width: Array) -> Array:
        parameters, width = self.centre.copy(), np.broadcast_to(width, self._ndim)
        parameters[self.is_width] = [
            np.log(self._scale * width[axes].mean()) for axes in self._axes
        ]
        return self.clipped(parameters)

    def guesses(self, lags: Array, ratio: float) -> Iterator[Array]:
        if "angle" in self.names:
            short = [(3 * np.sin(a), 3 * np.cos(a)) for a in np.arange(4) * np.pi / 4]
            for rows, columns in [*lags, *short]:
                yield np.append(
                    self.of_width(np.hypot(rows, columns))[:-1], np.arctan2(rows, columns)
                )
        else:
            widest = np.exp(self.bounds[1][self.is_width]).max(initial=0) / self._scale
            yield from map(
                self.of_width,
                1.5 * ratio ** np.arange(np.log(max(widest, 2) / 1.5) / np.log(ratio)),
            )


class Stretched(Parametric):
    """A centred PSF, made wider or narrower: alike on all axes if `evenly`, else each apart."""

    kind = "near"

    def __init__(self, given: Array, evenly: bool) -> None:
        self._given, axes = given, range(given.ndim)
        #: The core stays where it is, which may be far from the origin.
        self._pivot = core_centre(given) - np.array(given.shape) // 2
        lines = (np.moveaxis(given, a, 0).reshape(given.shape[a], -1).sum(axis=1) for a in axes)
        spectra = [abs(np.fft.rfft(line, 4 * len(line))) for line in lines]
        self.has_zeros = any((h - np.minimum.accumulate(h)).max() > _REBOUND for h in spectra)
        groups = (
            [[a] for a in axes] if not evenly else [[0], [1, 2]] if given.ndim == 3 else [[*axes]]
        )
        self._groups = np.array([[axis in group for axis in axes] for group in groups], float)
        names = [
            "stretch" if len(groups) == 1 else f"stretch_{_letters(g, given.shape)}" for g in groups
        ]
        self._keep([(name, True, 0.0, _STRETCH, -4 * _STRETCH, 4 * _STRETCH) for name in names])

    @property
    def is_trail(self) -> bool:
        """Whether it is camera shake, rather than one core."""
        return self._given.ndim == 2 and find_core(self._given)[1] is None

    def psf(self, parameters: Array, shape: Shape | None = None) -> Array:
        psf, factors = self._given, np.exp(parameters @ self._groups)
        wanted = (
            shape or 2 * np.ceil(np.array(psf.shape) // 2 * np.maximum(factors, 1)).astype(int) + 1
        )
        for axis, (size, factor, pivot) in enumerate(
            zip(wanted, factors, self._pivot, strict=True)
        ):
            psf = resampled(psf, (offsets(size) - pivot) / factor + pivot, axis)
        psf = psf.clip(0) if self._given.min() >= 0 else psf
        return psf / psf.sum()

    def of_width(self, width: Array) -> Array:
        return self.centre

    def guesses(self, lags: Array, ratio: float) -> Iterator[Array]:
        yield from (self.centre + step * _STRETCH / 2 for step in range(-3, 4))


def resampled(psf: Array, places: Array, axis: int) -> Array:
    """Its values at these offsets from its centre along an axis, by Lanczos's interpolation."""
    size, padded = psf.shape[axis], np.moveaxis(psf, axis, -1)
    index = np.floor(places).astype(int)[:, None] + np.arange(-3, 5)
    taps = np.sinc(index - places[:, None]) * np.sinc((index - places[:, None]) / 4)
    index += size // 2
    taps *= ((index >= 0) & (index < size)) / taps.sum(axis=1, keepdims=True)
    taps[abs(taps) < 1e-12] = 0
    return np.moveaxis(np.sum(padded[..., index.clip(0, size - 1)] * taps, axis=-1), -1, axis)


def _letters(axes: list[int], shape: Shape) -> str:
    return "".join("zyx"[axis - len(shape)] for axis in axes)


@dataclass(frozen=True, eq=False)
class Estimate:
    """A centred PSF, with changes of it whose outer products sum to its covariance."""

    psf: Array
    errors: list[Array]
    kind: str
    #: What in the data showed it; None if nothing did.
    basis: str | None
    #: The value and the deviation of each parameter.
    parameters: dict[str, tuple[float, float]]

    @classmethod
    def of(cls, model: Parametric, values: Array, covariance: Array, basis: str | None) -> Estimate:
        psf, covariance = model.psf(values), covariance.copy()
        if "angle" in model.names:  # a streak keeps to the same pixels over this range at most
            covariance[-1, :-1] = covariance[:-1, -1] = 0
            covariance[-1, -1] = min(covariance[-1, -1], max(psf.shape) ** -2.0)
        variances, directions = np.linalg.eigh(covariance)
        roots = (directions * variances.clip(0) ** 0.5).T
        ends = [[model.psf(model.clipped(values + s * root)) for s in (1, -1)] for root in roots]
        errors = [difference(above, below) / 2 for above, below in ends]
        parameters = {}
        for name, value, std in zip(model.names, values, covariance.diagonal() ** 0.5, strict=True):
            pair = (
                np.degrees([value % np.pi, std])
                if name == "angle"
                else np.exp(value) * np.array([1, std])
            )
            parameters[name] = (float(pair[0]), float(pair[1]))
        return cls(psf, errors, model.kind, basis, parameters)

    def record(self) -> dict[str, Any]:
        parameters = {
            k: {"value": value, "std": std} for k, (value, std) in self.parameters.items()
        }
        determined = self.basis is not None
        return {
            "kind": self.kind,
            "determined": determined,
            "from": self.basis,
            "parameters": parameters,
        }


def fitted(residuals: Any, start: Array, jacobian: Any, steps: int) -> tuple[Array, Array, float]:
    """The least-squares solution, its covariance and its sum of squares, by Levenberg's method."""
    found = scipy.optimize.least_squares(
        residuals, start, jacobian, method="lm", x_scale=1.0, ftol=1e-4, xtol=1e-4, max_nfev=steps
    )
    return found.x, np.linalg.pinv(found.jac.T @ found.jac, hermitian=True), 2 * found.cost
