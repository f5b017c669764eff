"""From a setting to its result: estimate what is unknown, then find the mode."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._typing import Array
from .._warnings import FitWarning, warn
from ..model.model import Model
from ..model.setting import Setting, no_progress
from ..noise import Gaussian, NoiseLaw, estimate
from ..noise.estimation.choice import Kind
from ..noise.estimation.laws import widened
from ..priors import Penalty, Prior
from ..solvers import ConvergenceWarning, Solution
from .doubt import Misfit
from .iterate import Iterate
from .mode import FEW, LEAST_LIMIT, approach_mode, ease_lift, find_mode, penalty_of, starting_point
from .parameters import Fit, fit_parameters
from .posterior import Posterior, in_double
from .progress import MODE, NEAR_MODE, VARIANCES, Progress, progress_bar
from .result import Result
from .solved_frame import SolvedFrame

_MISFIT = 4.0  # the typical squared residual from which an inferred law is too narrow
_WIDENINGS, _EASINGS = 2, 5
_ROUGH_RTOL = 1e-3  # the default, unless all is Gaussian
_LOUDEST = 1e9  # the square of the signal-to-noise ratio that float32 can carry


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
    with progress_bar(progress) as bar:
        search = partial(_search, noise=noise, prior=prior, sharpness=sharpness, rtol=rtol, bar=bar)
        found = search(replace(setting, tick=bar.tick), law)
        is_poor = False
        # Squared residuals say nothing of a fit under a law with heavy tails.
        if setting.blur and prior and prior.adaptive and law.log_concave and not law.correlated:
            found, is_poor = _with_doubt(found, search, may_widen=noise is None)
    setting, iterate, fit, penalty, converged = found
    gaussian = _is_gaussian(iterate, penalty, prior)
    if is_poor or setting.widening > 1:
        each = ", and each observation's shift and exposure" * (len(fit.law.members) > 1)
        warn(
            "the model does not fit these data, so check the PSF, its origin and the noise law"
            f"{each}; summary() tells more",
            FitWarning,
        )
    if not converged:
        warn(
            f"the solve did not reach rtol={_tolerance(rtol, gaussian):g} in {iterate.iterations} "
            "iterations; a stronger prior or a larger rtol would help",
            ConvergenceWarning,
        )
    model = replace(iterate.model, tick=no_progress)
    exact = gaussian and not model.catalogue
    posterior = Posterior(model, penalty, iterate.x, exact, seeds[0], setting.psf_errors)
    setting = replace(setting, tick=no_progress)
    converged = converged and fit.settled
    return Result(
        SolvedFrame(setting, posterior, fit.law, fit.prior, converged, iterate.iterations, seeds[1])
    )


class _Found(NamedTuple):
    setting: Setting
    iterate: Iterate
    fit: Fit
    penalty: Penalty
    converged: bool


def _search(
    setting: Setting, law: NoiseLaw, noise: NoiseLaw | None, prior: Prior | None,
    sharpness: float, rtol: float | None, bar: Progress,
) -> _Found:  # fmt: skip
    """The sources, the parameters and then the mode."""
    adaptive = bool(prior and prior.adaptive)
    setting = with_sources(replace(setting, catalogue=None), law, prior)
    bar.begin(VARIANCES if adaptive else MODE)
    setting, iterate, fit, penalty = _start(setting, noise, prior, law, sharpness)
    by_error_bars = adaptive and rtol is None and setting.blur is not None
    bar.begin(NEAR_MODE if by_error_bars else MODE)
    rtol = _tolerance(rtol, _is_gaussian(iterate, penalty, prior))
    for left in reversed(range(_EASINGS + 1)):
        if not (converged := by_error_bars and approach_mode(iterate, penalty)):
            iterate, penalty, converged = _finish(setting, fit, iterate, penalty, rtol)
            by_error_bars = False
        if not (left and ease_lift(iterate, penalty)):
            break
    return _Found(setting, iterate, fit, penalty, converged)


def _with_doubt(
    found: _Found, search: Callable[[Setting, NoiseLaw], _Found], may_widen: bool
) -> tuple[_Found, bool]:
    """Search again with less trust where the fit is poor, and say whether it was poor at all."""
    misfit, setting = Misfit(found.iterate.data), found.setting
    points = None if np.ndim(setting.sources) else setting.catalogue
    if points and found.iterate.data.is_noiseless and (points.is_misshapen or not misfit.is_slight):
        # True points would fit such data exactly, so these must prove better than none.
        plain = search(replace(setting, sources=False), found.fit.law)
        if (other := Misfit(plain.iterate.data)).size < misfit.size:
            found, misfit = plain, other
    for done in range(_WIDENINGS):
        setting, iterate, fit, penalty, _ = found
        misfit = Misfit(iterate.data) if done else misfit
        if misfit.is_slight:
            return found, setting.trust is not None
        if misfit.trust is None or not may_widen or iterate.curvature(penalty).is_hazy:
            break  # the residuals of a hazy stack are not the model's last word
        before = 1 if setting.trust is None else setting.trust
        found = search(replace(setting, trust=misfit.trust * before), fit.law)
        found.iterate.iterations += iterate.iterations
    return found, True


def _is_gaussian(iterate: Iterate, penalty: Penalty, prior: Prior | None) -> bool:
    return iterate.model.quadratic and penalty.quadratic and not (prior and prior.adaptive)


def _tolerance(rtol: float | None, gaussian: bool) -> float:
    return rtol or (1e-4 if gaussian else _ROUGH_RTOL)


def check_options(sharpness: float, rtol: float | None) -> None:
    if rtol is not None and not 0 < rtol < 1:
        raise ValueError(f"rtol must lie between 0 and 1, not {rtol!r}")
    if not abs(sharpness) <= 10:
        raise ValueError(f"sharpness must lie between -10 and 10, not {sharpness!r}")


def first_law(setting: Setting, noise: NoiseLaw | None, usual: Kind | None = None) -> NoiseLaw:
    """The law, with whatever is unknown read off the data's fine detail."""
    data, source = setting.data, setting.blur
    if source is None or (noise and not noise.unknown):
        return estimate(noise, data.values, data.measured)
    values, measured = (a.reshape(source.range_shape) for a in (data.values, data.measured))
    return estimate(
        noise,
        values,
        measured,
        setting.device.to_host(source.weights),
        maps=values.shape == data.values.shape,
        usual=usual,
    )


def with_sources(setting: Setting, law: NoiseLaw, prior: Prior | None) -> Setting:
    """The setting with the sources that it asks for, found and fitted."""
    given = setting.sources if np.ndim(setting.sources) else None
    possible = setting.blur and not law.correlated
    wanted = (
        len(given)
        if given is not None
        else possible and setting.sources and prior and prior.adaptive
    )
    if not wanted:
        return setting
    if not possible:
        raise ValueError(
            "point sources need a convolution and independent noise; leave out `sources`"
        )
    model = _model(setting, law, prior)
    assert model.lens is not None
    catalogue, room = model.find_sources(given), float(np.min(model.bounds[1]))
    if (
        catalogue
        and room < np.inf
        and (model.lens.read(catalogue.picture()) + catalogue.beneath).max() > room
    ):
        if given is None:
            return setting
        raise ValueError("the point sources are brighter than the upper bound allows; raise it")
    return replace(setting, catalogue=catalogue and catalogue.under(setting.psf_errors))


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
    start, fit = _calibrate(setting, noise, prior, law, others)
    return start.model, fit.law, fit.prior, start.x


def _calibrate(
    setting: Setting,
    noise: NoiseLaw | None,
    prior: Prior | None,
    law: NoiseLaw | None,
    others: Sequence[Model] = (),
) -> tuple[Iterate, Fit]:
    law = law or first_law(setting, noise)
    if noise is None:
        noise = Gaussian() if isinstance(law, Gaussian) and not np.ndim(law.sigma) else law
    model = _model(setting, law, prior)
    start = Iterate(model, starting_point(model))
    fit = fit_parameters(setting, start, noise, law, prior, others)
    if not fit.settled:
        warn(
            "the estimates of the noise and the prior's scale did not settle; give one of them",
            ConvergenceWarning,
        )
    if fit.law is not law:
        model = _model(setting, fit.law, prior)
        start = Iterate(model, start.x.astype(model.grid.dtype, copy=False))
    return start, fit


def _start(
    setting: Setting, noise: NoiseLaw | None, prior: Prior | None, law: NoiseLaw, sharpness: float
) -> tuple[Setting, Iterate, Fit, Penalty]:
    """Fit the parameters and any local variances; again, if inferred noise proves too narrow.

    The setting that is returned says how far it was widened.
    """
    spent = 0
    for attempt in range(_WIDENINGS + 1):
        iterate, fit = _calibrate(setting, noise, prior, law)
        if fit.prior is not None and sharpness:
            fit = fit._replace(prior=fit.prior.with_scale(fit.prior.scale * 2.0**sharpness))
        penalty = _prepare(iterate, fit.prior)
        spent += iterate.iterations
        if noise is not None or not iterate.iterations or attempt == _WIDENINGS:
            break
        # What the model cannot fit is noise as far as it goes, such as an error in the PSF.
        if (excess := iterate.data.excess_variance()) < _MISFIT:
            break
        law = widened(fit.law, excess)
        setting = replace(setting, widening=setting.widening * excess**0.5)
        if setting.catalogue:  # they were fitted to the same error
            setting = with_sources(replace(setting, catalogue=None), law, prior)
    iterate.iterations = spent
    return setting, iterate, fit, penalty


def _prepare(iterate: Iterate, prior: Prior | None) -> Penalty:
    """The penalty to minimise with. The `iterate` is brought to a good start for that."""
    model = iterate.model
    penalty = prior.adapted(iterate) if prior else penalty_of(None, model)
    if (
        model.lens is None
        and not iterate.iterations
        and not (model.quadratic and penalty.quadratic)
    ):
        iterate.move(Solution(starting_point(model, penalty), False, 0))
    return penalty


def _finish(
    setting: Setting, fit: Fit, iterate: Iterate, penalty: Penalty, rtol: float
) -> tuple[Iterate, Penalty, bool]:
    """Find the mode, going on in float64 if float32 stalls or is too rough for float64 data."""
    if iterate.x.dtype == np.float32:
        if setting.data.dtype == np.float32 or rtol >= _ROUGH_RTOL:
            before, converged = iterate.iterations, find_mode(iterate, penalty, rtol)
            if converged or iterate.iterations - before >= LEAST_LIMIT:
                return iterate, penalty, converged
        model, penalty = in_double(setting, fit.law, fit.prior, penalty)
        iterate = Iterate(model, iterate.x.astype(float), iterate.iterations)
    return iterate, penalty, find_mode(iterate, penalty, rtol)


def _model(setting: Setting, law: NoiseLaw, prior: Prior | None) -> Model:
    """In float32 where that is both faster and precise enough.

    float64 data qualify only under an adaptive prior, whose own error dwarfs the rounding.
    """
    blurred = setting.blur and np.prod(setting.shape) > FEW
    if blurred and (setting.data.dtype == np.float32 or (prior and prior.adaptive)):
        with np.errstate(over="ignore", invalid="ignore"):
            model = setting.model(law, np.float32)
            if 1e-20 < _loudness(model) < _LOUDEST:
                return model
    return setting.model(law, np.float64)


def _loudness(model: Model) -> float:
    """The square of the greatest ratio of a signal to the noise that its rounding adds to."""
    signal = model.likelihood.signal()
    weights = model.likelihood.weights(signal)
    if not model.catalogue:
        return float(weights.max())
    # The rounding of the blur reaches every sample, and that of the sources' light only its own.
    peak = max(float(abs(model.catalogue.beneath).max()), 0.01)
    return max(float(weights.max()) * peak**2, float((weights * signal**2).max()))
