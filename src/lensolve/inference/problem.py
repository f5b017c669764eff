"""A forward map, a noise law and a prior, ready to be given data."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from .._kernels import device_of
from .._typing import Array, Shape
from ..noise import Gaussian, NoiseLaw, estimate
from ..operators import Convolution, Operator, as_operator
from ..operators.boundaries import checked_boundary
from ..priors import Grid, Hierarchical, Prior, Quadratic
from ..priors.hierarchical import Roughness
from ..solvers import ConvergenceWarning
from .forward import Nonlinear
from .local_variances import infer_variances
from .mode import find_mode, penalty_of, starting_point
from .model import Model
from .parameters import fit_parameters
from .posterior import Posterior
from .readings import PreparedData, prepare_data
from .result import Result
from .setting import Setting, checked_bounds, checked_map, no_progress
from .symbols import Lens

_FEW = 10_000  # unknowns, below which float32 saves no time
_LOUDEST = 1e9  # the square of the signal-to-noise ratio that float32 can carry


class Problem:
    """``data ~ noise(exposure * forward(x) + background)``, with ``x ~ prior`` inside `bounds`.

    Parameters
    ----------
    forward
        An array, a sparse matrix, a SciPy, PyLops or lensolve operator, or a `Nonlinear` map
        (also as the pair of its function and Jacobian).
    noise
        A law from `lensolve.noise`, or None to infer one from the data.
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
        self.boundary = checked_boundary(boundary or getattr(self.forward, "boundary", "zero"))
        self.device = device_of(getattr(self.forward, "weights", None), workers)
        self._lenses: dict[Any, Lens] = {}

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
        setting = self.setting(prepare_data(data, mask, saturation, detect=False), x0)
        return solve(setting, self.noise, self.prior, sharpness, rtol, rng, progress)

    def setting(self, data: PreparedData, x0: Any = None) -> Setting:
        """This problem, checked against the data."""
        source, given = self.forward, data.values.shape
        if isinstance(source, Operator):
            flat = (
                given in ((source.shape[0],), (source.shape[0], 1)) or len(source.range_shape) == 1
            )
            if given != source.range_shape and not (flat and data.values.size == source.shape[0]):
                raise ValueError(f"the data must have shape {source.range_shape}, not {given}")
            shape = source.domain_shape
            if (
                len(shape) == 1
                and shape[0] == data.values.size
                and not isinstance(source, Convolution)
            ):
                shape = given
        else:
            if x0 is None:
                x0 = (
                    getattr(self.prior, "mean", 0.0)
                    if np.any(getattr(self.prior, "mean", 0))
                    else 1.0
                )
            shape = np.shape(x0) or given
        if self.shape is not None:
            shape = tuple(map(int, np.atleast_1d(self.shape)))
            if isinstance(source, Operator) and np.prod(shape) != source.shape[1]:
                raise ValueError(f"shape {shape} does not hold the {source.shape[1]} unknowns")
        if isinstance(source, Convolution):
            shape, layout = source.domain_shape, given
        else:
            layout = shape
        grid = Grid(shape if len(shape) <= 3 else (int(np.prod(shape)),), self.boundary)
        if x0 is not None and not np.isfinite(x0).all():
            raise ValueError("x0 must be finite")
        return Setting(
            source,
            data,
            grid.shape,
            layout,
            self.boundary,
            checked_bounds(self.bounds, grid),
            checked_map(self.exposure, "exposure", data, least=0),
            checked_map(self.background, "background", data),
            None if x0 is None else grid.fitted(x0, "x0"),
            self.device,
            self._lenses,
        )


def check_parts(noise: Any, prior: Any) -> None:
    for name, part, kind, example in (
        ("noise", noise, NoiseLaw, "noise.Poisson()"),
        ("prior", prior, Prior, "priors.Smoothness()"),
    ):
        if part is not None and not isinstance(part, kind):
            raise TypeError(f"{name} must be an object such as lensolve.{example}, not {part!r}")


def first_law(setting: Setting, noise: NoiseLaw | None) -> NoiseLaw:
    """The law, with whatever is unknown read off the data's fine detail."""
    data, source = setting.data, setting.source
    if not isinstance(source, Convolution):
        return estimate(noise, data.values, data.measured)
    values, measured = (a.reshape(source.range_shape) for a in (data.values, data.measured))
    return estimate(
        noise,
        values,
        measured,
        setting.device.to_host(source.weights),
        maps=values.shape == data.values.shape,
    )


def calibrate(
    setting: Setting, noise: NoiseLaw | None, prior: Prior | None, law: NoiseLaw | None = None
) -> tuple[Model, NoiseLaw, Prior | None, Array]:
    """The model, the law and the prior with nothing left unknown, and a scene to start from.

    `law` is the `first_law`, if the caller has it already.
    """
    law = law or first_law(setting, noise)
    if noise is None:
        noise = Gaussian() if isinstance(law, Gaussian) and not np.ndim(law.sigma) else law
    model = _model(setting, law)
    x = starting_point(model)
    fitted, prior = fit_parameters(setting, model, noise, law, prior, x)
    if fitted is not law:
        model = _model(setting, fitted)
    return model, fitted, prior, x.astype(model.grid.dtype, copy=False)


def solve(
    setting: Setting,
    noise: NoiseLaw | None,
    prior: Prior | None,
    sharpness: float = 0.0,
    rtol: float | None = None,
    rng: Any = None,
    progress: bool = False,
    law: NoiseLaw | None = None,
) -> Result:
    """Estimate what is unknown, and find the mode."""
    if rtol is not None and not 0 < rtol < 1:
        raise ValueError(f"rtol must lie between 0 and 1, not {rtol!r}")
    if not abs(sharpness) <= 10:
        raise ValueError(f"sharpness must lie between -10 and 10, not {sharpness!r}")
    seeds = np.random.default_rng(0 if rng is None else rng).integers(2**62, size=2).tolist()
    setting = setting.noting(noise, prior)
    with _progress(progress) as tick:
        model, law, prior, x = calibrate(replace(setting, tick=tick), noise, prior, law)
        if prior is not None and sharpness:
            prior = prior.with_scale(prior.scale * 2.0**sharpness)
        if isinstance(prior, Hierarchical):
            penalty, x, spent = infer_variances(model, prior, x)
            gaussian = False
        else:
            penalty, spent = penalty_of(prior, model), 0
            gaussian = model.quadratic and isinstance(penalty, Quadratic)
            if model.lens is None and not gaussian:
                x = starting_point(model, penalty)
        rtol = rtol or (1e-4 if gaussian else 1e-3)
        solution = find_mode(model, penalty, x, rtol)
        if not solution.converged and model.grid.dtype == np.float32:
            model, spent = (
                replace(setting, tick=tick).model(law, np.float64),
                spent + solution.iterations,
            )
            penalty = (
                penalty.on(model.grid)
                if isinstance(penalty, Roughness)
                else penalty_of(prior, model)
            )
            solution = find_mode(model, penalty, solution.x.astype(float), rtol)
    spent += solution.iterations
    if not solution.converged:
        warnings.warn(
            f"the solve did not reach rtol={rtol:g} in {spent} iterations; "
            "a stronger prior or a larger rtol would help",
            ConvergenceWarning,
            stacklevel=3,
        )
    posterior = Posterior(replace(model, tick=no_progress), penalty, solution.x, gaussian, seeds[0])
    return Result(setting, posterior, law, prior, solution.converged, spent, seeds[1])


def _model(setting: Setting, law: NoiseLaw) -> Model:
    """In float32 where the data are, and where that is both faster and precise enough."""
    blurred = isinstance(setting.source, Convolution) and np.prod(setting.shape) > _FEW
    if blurred and setting.data.dtype == np.float32:
        with np.errstate(over="ignore", invalid="ignore"):
            model = setting.model(law, np.float32)
            if 1e-20 < float(model.likelihood.weights(model.likelihood.signal).max()) < _LOUDEST:
                return model
    return setting.model(law, np.float64)


@contextmanager
def _progress(shown: bool) -> Iterator[Callable[[], object]]:
    if not shown:
        yield no_progress
        return
    from tqdm import tqdm

    with tqdm(desc="Solving", unit=" steps", leave=False, delay=0.5) as bar:
        yield bar.update
