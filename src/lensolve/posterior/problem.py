"""A forward map, a noise law and a prior, ready to be given data."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from .._kernels import device_of
from .._readings import PreparedData, prepare_data
from .._typing import Shape
from ..io.nddata import unpack
from ..model.forward import Nonlinear
from ..model.lens import Lens
from ..model.setting import Setting, checked_bounds, checked_map, checked_sources
from ..noise import NoiseLaw
from ..operators import Convolution, Operator, as_operator
from ..operators.boundaries import checked_boundary
from ..operators.recognition import as_convolution
from ..priors import Grid, Prior
from .result import Result
from .solved_frame import SolvedFrame
from .solving import solve


class Problem:
    """``data ~ noise(exposure * forward(x) + background)``, with ``x ~ prior`` inside `bounds`.

    Parameters
    ----------
    forward
        An array, a sparse matrix, a SciPy, PyLops or lensolve operator, or a `Nonlinear` map
        (also as the pair of its function and Jacobian).
    noise
        A law from `lensolve.noise`, or None to take one from the uncertainty of an `NDData`, or
        else to infer one from the data.
    prior
        One from `lensolve.priors`, or None for maximum likelihood.
    bounds
        ``(low, high)``, each None, a number, or an array with a value for each unknown.
    shape, boundary
        The grid on which the prior lies. They default to the operator's, else to a line (or the
        data's shape, for a square map) and "zero".
    workers
        Threads; by default all that are allowed.

    A problem keeps its set-up between solves, and may be shared between threads or pickled.
    """

    def __init__(
        self,
        forward: Any,
        noise: NoiseLaw | None,
        prior: Prior | None = None,
        bounds: Any = None,
        *,
        background: Any = 0.0,
        exposure: Any = 1.0,
        sources: Any = "auto",
        shape: Shape | None = None,
        boundary: str | None = None,
        workers: int | None = None,
    ) -> None:
        check_parts(noise, prior)
        if isinstance(forward, tuple) and len(forward) == 2 and all(map(callable, forward)):
            forward = Nonlinear(*forward)
        if callable(forward) and not hasattr(forward, "shape"):
            raise TypeError("a nonlinear map needs its derivative: pass Nonlinear(f, jacobian)")
        self.forward = forward if isinstance(forward, Nonlinear) else as_operator(forward)
        self.noise, self.prior, self.bounds = noise, prior, bounds
        self.background, self.exposure, self.shape = background, exposure, shape
        self.sources = sources
        self.boundary = boundary and checked_boundary(boundary)
        self.device = device_of(getattr(self.forward, "weights", None), workers)
        self._lenses: dict[Shape, dict[Any, Lens]] = {}
        self._convolutions: dict[Shape, Convolution | None] = {}

    def solve(
        self,
        data: Any,
        *,
        mask: Any = None,
        saturation: Any = None,
        x0: Any = None,
        sharpness: float = 0.0,
        rtol: float | None = None,
        rng: Any = None,
        progress: bool = False,
    ) -> Result:
        """The posterior given `data`. The keywords are those of `deconvolve`.

        `x0` is where the search starts, which matters only if the problem is not convex. For a
        `Nonlinear` map it defaults to the prior's mean, or else to ones.
        """
        data, flags, noise, origin = unpack(data, self.noise)
        if flags is not None:
            data = np.ma.masked_array(data, np.broadcast_to(flags, data.shape))
        readings = prepare_data(data, mask, saturation, detect=False)
        setting, noise = self.setting(readings, x0), noise and noise.over(readings.valid)
        result = solve(setting, noise, self.prior, sharpness, rtol, rng, progress)
        if origin:
            assert isinstance(result.solved, SolvedFrame)
            result.solved.annotate = partial(_with_noise_origin, origin)
        return result

    def setting(self, data: PreparedData, x0: Any = None) -> Setting:
        """This problem, checked against the data."""
        source, given = self.forward, data.values.shape
        if isinstance(source, Nonlinear) and x0 is None:
            mean = getattr(self.prior, "mean", 0.0)
            x0 = mean if np.any(mean) else 1.0
        shape = self._unknowns_shape(given, np.shape(x0))
        blur = self._convolution(shape)
        typical = blur or source.typical
        boundary = self.boundary or getattr(typical or source, "boundary", "zero")
        if typical:
            grid = Grid(typical.domain_shape, boundary, frame=typical.frame)
            layout = (given if source.convolution else shape) if blur else typical.range_shape
            source = blur or source
        else:
            grid, layout = Grid(shape if len(shape) <= 3 else (prod(shape),), boundary), shape
        if x0 is not None and not np.isfinite(x0).all():
            raise ValueError("x0 must be finite")
        return Setting(
            source,
            data,
            grid.shape,
            layout,
            boundary,
            checked_bounds(self.bounds, grid),
            checked_map(self.exposure, "exposure", data, least=0),
            checked_map(self.background, "background", data),
            None if x0 is None else grid.fitted(x0, "x0"),
            self.device,
            checked_sources(self.sources, len(grid.shape)),
            self._lenses.setdefault(grid.shape, {}),
        )

    def _convolution(self, shape: Shape) -> Convolution | None:
        if shape not in self._convolutions and isinstance(self.forward, Operator):
            self._convolutions[shape] = as_convolution(self.forward, shape)
        return self._convolutions.get(shape)

    def _unknowns_shape(self, given: Shape, start: Shape) -> Shape:
        """From the shapes of the data and of the starting point."""
        source = self.forward
        asked = None if self.shape is None else tuple(map(int, np.atleast_1d(self.shape)))
        if not isinstance(source, Operator):
            return asked or start or given
        rows, columns = source.shape
        flat = given in ((rows,), (rows, 1)) or len(source.range_shape) == 1
        if given != source.range_shape and not (flat and prod(given) == rows):
            raise ValueError(f"the data must have shape {source.range_shape}, not {given}")
        if asked and prod(asked) != columns:
            raise ValueError(f"shape {asked} does not hold the {columns} unknowns")
        return asked or (given if source.domain_shape == (rows,) else source.domain_shape)


def _with_noise_origin(origin: str, record: dict[str, Any]) -> dict[str, Any]:
    return record | {"chosen": record["chosen"] | {"noise": origin}}


def check_parts(noise: Any, prior: Any) -> None:
    for name, part, kind, example in (
        ("noise", noise, NoiseLaw, "noise.Poisson()"),
        ("prior", prior, Prior, "priors.Smoothness()"),
    ):
        if part is not None and not isinstance(part, kind):
            raise TypeError(f"{name} must be an object such as lensolve.{example}, not {part!r}")
