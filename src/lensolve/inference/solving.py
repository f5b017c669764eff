"""From a setting to its result: estimate what is unknown, then find the mode."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._typing import Array
from .._warnings import warn
from ..noise import Gaussian, NoiseLaw, estimate
from ..noise.estimation import widened
from ..operators import Convolution
from ..priors import Hierarchical, Penalty, Prior, Quadratic
from ..solvers import ConvergenceWarning, Solution
from .local_variances import infer_variances
from .mode import LEAST_LIMIT, find_mode, penalty_of, starting_point
from .model import Information, Model
from .parameters import Fit, fit_parameters
from .posterior import Posterior, in_double
from .result import Result
from .setting import Setting, no_progress

_FEW = 10_000  # unknowns, below which float32 saves no time
_MISFIT = 4.0  # the typical squared residual from which an inferred law is too narrow
_WIDENINGS = 2
_LOUDEST = 1e9  # the square of the signal-to-noise ratio that float32 can carry


class _Start(NamedTuple):
    """All that is settled before the last solve."""

    model: Model
    fit: Fit
    penalty: Penalty
    x: Array
    iterations: int
    widening: float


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
    """`law` is the `first_law`, if the caller has it already."""
    check_options(sharpness, rtol)
    seeds = np.random.default_rng(0 if rng is None else rng).integers(2**62, size=2).tolist()
    setting, law = setting.noting(noise, prior), law or first_law(setting, noise)
    with _progress(progress) as tick:
        watched = replace(setting, tick=tick)
        model, (law, prior, settled), penalty, x, spent, widening = _start(
            watched, noise, prior, law, sharpness
        )
        local = isinstance(prior, Hierarchical)
        gaussian = model.quadratic and isinstance(penalty, Quadratic) and not local
        rtol = rtol or (1e-4 if gaussian else 1e-3)
        solution = find_mode(model, penalty, x, rtol)
        stalled = not solution.converged and solution.iterations < LEAST_LIMIT
        if stalled and model.grid.dtype == np.float32:
            spent += solution.iterations
            model, penalty = in_double(watched, law, prior, penalty)
            solution = find_mode(model, penalty, solution.x.astype(float), rtol)
    solution = Solution(solution.x, solution.converged, spent + solution.iterations)
    if not solution.converged:
        warn(
            f"the solve did not reach rtol={rtol:g} in {solution.iterations} iterations; "
            "a stronger prior or a larger rtol would help",
            ConvergenceWarning,
        )
    posterior = Posterior(replace(model, tick=no_progress), penalty, solution.x, gaussian, seeds[0])
    converged = solution.converged and settled
    setting = replace(setting, widening=widening)
    return Result(setting, posterior, law, prior, converged, solution.iterations, seeds[1])


def check_options(sharpness: float, rtol: float | None) -> None:
    if rtol is not None and not 0 < rtol < 1:
        raise ValueError(f"rtol must lie between 0 and 1, not {rtol!r}")
    if not abs(sharpness) <= 10:
        raise ValueError(f"sharpness must lie between -10 and 10, not {sharpness!r}")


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
    setting: Setting,
    noise: NoiseLaw | None,
    prior: Prior | None,
    law: NoiseLaw | None = None,
    others: Sequence[Model] = (),
) -> tuple[Model, NoiseLaw, Prior | None, Array]:
    """The model, the law and the prior with nothing left unknown, and a scene to start from.

    The parameters are pooled with those of any `others`, frames of the same shape and blur.
    """
    model, fit, x = _calibrate(setting, noise, prior, law, others)
    return model, fit.law, fit.prior, x


def _calibrate(
    setting: Setting,
    noise: NoiseLaw | None,
    prior: Prior | None,
    law: NoiseLaw | None,
    others: Sequence[Model] = (),
) -> tuple[Model, Fit, Array]:
    law = law or first_law(setting, noise)
    if noise is None:
        noise = Gaussian() if isinstance(law, Gaussian) and not np.ndim(law.sigma) else law
    model = _model(setting, law)
    x = starting_point(model)
    fit = fit_parameters(setting, model, noise, law, prior, x, others)
    if not fit.settled:
        warn(
            "the estimates of the noise and the prior's scale did not settle; give one of them",
            ConvergenceWarning,
        )
    if fit.law is not law:
        model = _model(setting, fit.law)
    return model, fit, x.astype(model.grid.dtype, copy=False)


def _start(
    setting: Setting, noise: NoiseLaw | None, prior: Prior | None, law: NoiseLaw, sharpness: float
) -> _Start:
    """Fit the parameters and any local variances; again, if inferred noise proves too narrow."""
    spent, widening = 0, 1.0
    for attempt in range(_WIDENINGS + 1):
        model, fit, x = _calibrate(setting, noise, prior, law)
        if fit.prior is not None and sharpness:
            fit = fit._replace(prior=fit.prior.with_scale(fit.prior.scale * 2.0**sharpness))
        penalty, x, iterations = _prepare(model, fit.prior, x)
        spent += iterations
        if noise is not None or not iterations or attempt == _WIDENINGS:
            break
        if (excess := Information(model, x).excess_variance()) < _MISFIT:
            break
        # What the model cannot fit is noise as far as it goes, such as an error in the PSF.
        law, widening = widened(fit.law, excess), widening * excess**0.5
    return _Start(model, fit, penalty, x, spent, widening)


def _prepare(model: Model, prior: Prior | None, x: Array) -> tuple[Penalty, Array, int]:
    """The penalty to minimise with, the scene to start from, and the iterations spent on them."""
    if isinstance(prior, Hierarchical):
        return infer_variances(model, prior, x)
    penalty = penalty_of(prior, model)
    if model.lens is None and not (model.quadratic and isinstance(penalty, Quadratic)):
        x = starting_point(model, penalty)
    return penalty, x, 0


def _model(setting: Setting, law: NoiseLaw) -> Model:
    """In float32 where the data are, and where that is both faster and precise enough."""
    blurred = isinstance(setting.source, Convolution) and np.prod(setting.shape) > _FEW
    if blurred and setting.data.dtype == np.float32:
        with np.errstate(over="ignore", invalid="ignore"):
            model = setting.model(law, np.float32)
            if 1e-20 < float(model.likelihood.weights(model.likelihood.signal()).max()) < _LOUDEST:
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
