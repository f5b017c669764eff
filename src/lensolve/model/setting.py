"""A problem's parts in the user's units, from which a `Model` is built for any law."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from .._arrays import as_real
from .._errors import DataError
from .._kernels import Cpu
from .._readings import PreparedData
from .._typing import Array, Shape
from ..noise import NoiseLaw, QuasiPoisson
from ..noise.joint import JointLaw
from ..operators import Convolution, Operator
from ..priors import Grid, Prior
from ..sources import Catalogue
from .forward import Forward, Nonlinear
from .lens import Lens
from .model import Model


def no_progress() -> None:
    pass


@dataclass(frozen=True, eq=False)
class Setting:
    source: Operator | Nonlinear
    data: PreparedData
    #: Of the unknowns.
    shape: Shape
    #: The shape in which the user is given them.
    layout: Shape
    boundary: str
    bounds: tuple[Any, Any]
    exposure: Array
    background: Array
    #: Where the user wants the search to start, if anywhere.
    start: Array
    device: Cpu
    #: "auto", False, or the positions of point sources.
    sources: Any
    #: One for each precision; a `Problem` keeps them between solves.
    lenses: dict[Any, Lens] = field(default_factory=dict)
    tick: Callable[[], object] = no_progress
    #: Whether the noise and the prior were given, estimated or inferred.
    chosen: dict[str, str] = field(default_factory=dict)
    #: The factor by which inferred noise was raised, to cover what the model cannot fit.
    widening: float = 1.0
    #: The share of its weight that each sample keeps, where the model does not fit; None for all.
    trust: Array = None
    #: The sources, once they have been found.
    catalogue: Catalogue | None = None
    #: Centred changes of an estimated PSF, whose outer products sum to its covariance.
    psf_errors: tuple[Array, ...] = ()

    @property
    def blur(self) -> Convolution | None:
        """The convolution that the forward map is, or is most like if it is any other blur."""
        return self.source.typical

    def model(self, law: NoiseLaw, dtype: Any) -> Model:
        """In units that bring the data and the scene near one, which float32 needs."""
        data, (source, gain), device = self.data, self._normalised, self.device
        unit, pedestal = self._reach(law.offset), 0.0
        if isinstance(law, QuasiPoisson | JointLaw) and np.min(self.bounds[0]) < 0:
            law, pedestal = law.lowered()
        exposure = float(np.broadcast_to(self.exposure, data.values.shape).mean(where=data.valid))
        lens = None
        if self.blur:
            exact: Any = self.source
            lens = self.lenses.get(dtype) or self.lenses.setdefault(
                dtype, Lens.of(exact.astype(dtype))
            )
        frame = None if lens is None else lens.blur.frame
        grid = Grid(self.shape, self.boundary, dtype, unit / (exposure * gain), device, frame)
        shares, background, catalogue = (
            self.exposure / exposure,
            (self.background + pedestal) / unit,
            self.catalogue,
        )
        if catalogue:
            background = background + shares * catalogue.light.reshape(data.values.shape)
        forward = Forward(source, grid, data.values.shape, shares, background)
        values = device.xp.asarray(data.values)
        likelihood = law.observe(values, data.valid, data.saturation, unit, dtype, device.workers)
        for kept in catalogue and catalogue.tempering, self.trust:
            if kept is not None:
                kept = grid.array(kept).reshape(data.values.shape)
                likelihood.tempering = kept * (
                    1 if likelihood.tempering is None else likelihood.tempering
                )
        with np.errstate(over="ignore"):  # a bound too far for the precision is none
            scaled = [grid.array(bound / grid.unit) for bound in self.bounds]
        low, high = (bound if bound.ndim else float(bound) for bound in scaled)
        start = None if self.start is None else grid.array(self.start / grid.unit)
        parts = likelihood, forward, (low, high), lens, self._measured, start
        return Model(*parts, self.tick, catalogue, self._psf_error)

    def noting(self, noise: NoiseLaw | None, prior: Prior | None) -> Setting:
        """The same, with a note of what the user left open."""
        fitted = "estimated from the data"
        chosen = {
            "noise": "inferred from the values"
            if noise is None
            else fitted
            if noise.unknown
            else "given",
            "prior": "chosen by the evidence" if prior is not None and prior.unknown else "given",
        }
        return replace(self, chosen=chosen)

    def record(self, law: NoiseLaw, prior: Prior | None) -> dict[str, Any]:
        sources = {"sources": self.catalogue.record()} if self.catalogue else {}
        return sources | {
            "data": self.data.record(),
            "noise": law.describe(),
            "prior": None if prior is None else prior.describe(),
            "chosen": self.chosen,
            "scene": {
                "boundary": self.boundary,
                "bounds": [_brief(bound) for bound in self.bounds],
                "background": _brief(self.background),
                "exposure": _brief(self.exposure),
            },
        }

    @cached_property
    def _normalised(self) -> tuple[Operator | Nonlinear, float]:
        """A user's matrix or operator divided by its typical gain, and that gain."""
        source = self.source
        if self.blur or isinstance(source, Nonlinear):
            return source, 1.0
        source = source.astype(float)
        response = source.apply(np.random.default_rng(0).standard_normal(source.domain_shape))
        if not (gain := float(abs(response).mean())) < inf:
            raise ValueError("the forward operator returns NaN or infinite values")
        gain = gain or 1.0
        return (1 / gain) * source, gain

    @cached_property
    def _psf_error(self) -> float:
        squares = sum(float(np.sum(error**2)) for error in self.psf_errors)
        return (squares / float((self.blur.weights**2).sum())) ** 0.5 if self.blur else 0.0

    @cached_property
    def _measured(self) -> Array:
        return self.device.xp.asarray(self.data.measured)

    def _reach(self, offset: Any) -> float:
        values = self.data.values if np.ndim(offset) == 0 else self.data.values - offset
        pedestal = float(offset) if np.ndim(offset) == 0 else 0.0
        extremes = (
            values.max(where=self.data.valid, initial=-inf),
            values.min(where=self.data.valid, initial=inf),
        )
        return max(abs(float(value) - pedestal) for value in extremes) or 1.0


def _brief(values: Any) -> Any:
    if np.ndim(values):
        return {"min": float(values.min()), "max": float(values.max())}
    return float(values) if np.isfinite(values) else None


def checked_bounds(bounds: Any, grid: Grid) -> tuple[Any, Any]:
    """Each as a float, infinite for None, or as an array on the grid."""
    if bounds is None:
        return -inf, inf
    if isinstance(bounds, str) or not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise ValueError(f"bounds must be (low, high), either may be None, or None; not {bounds!r}")
    low, high = (
        grid.fitted(absent if bound is None else bound, "a bound")
        for bound, absent in zip(bounds, (-inf, inf), strict=True)
    )
    if not np.all(low < high):
        raise ValueError(f"the lower bound must lie below the upper, unlike in {bounds!r}")
    low, high = (b if b.min() < b.max() else float(b.max()) for b in (low, high))
    return low, high


def checked_map(values: Any, name: str, data: PreparedData, least: float = -inf) -> Array:
    """A number or an array that broadcasts to the data, and is finite wherever they are valid."""
    values = np.ma.filled(as_real(values, name, 0).astype(float), np.nan)
    try:
        used = np.broadcast_to(values, data.values.shape)
    except ValueError:
        raise ValueError(
            f"{name} has shape {values.shape}, but the data have {data.values.shape}"
        ) from None
    used = used[data.valid] if values.ndim else values
    if not np.all(np.isfinite(used) & (used >= least)) or used.max() == least:
        wanted = "finite" if least == -inf else f"finite, at least {least:g} and somewhere more"
        raise DataError(f"{name} must be {wanted}; mask the samples where it is unknown")
    if used.min() == used.max():
        return np.array(used.max())
    return np.where(np.isfinite(values) & (values >= least), values, 0)


def checked_sources(sources: Any, ndim: int) -> Any:
    """ "auto", False, or an array with a row for each position."""
    if sources is False or (isinstance(sources, str) and sources == "auto"):
        return sources
    positions = np.asarray(sources)
    if positions.ndim == 1 and (ndim == 1 or not positions.size):
        positions = positions.reshape(-1, ndim)
    numbers = positions.dtype.kind in "iuf" and np.isfinite(positions).all()
    if not numbers or positions.shape[1:] != (ndim,):
        given = f"an array of shape {positions.shape}" if numbers else repr(sources)
        raise ValueError(
            f'sources must be "auto", False or finite positions of shape (n, {ndim}), not {given}'
        )
    return positions.astype(float)
