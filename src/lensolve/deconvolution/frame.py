"""Deconvolving one frame."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter

from .._kernels import device_of
from ..inference import Problem, Result
from ..inference.problem import check_parts
from ..inference.readings import prepare_data
from ..inference.setting import Setting
from ..inference.solving import calibrate, first_law, solve
from ..inference.summary import summarise
from ..noise import NoiseLaw
from ..operators import Convolution
from ..priors import Hierarchical, Prior
from .psf_checks import PreparedPsf, check_all_axes_blurred, prepare_psf


def deconvolve(
    data: Any,
    psf: Any,
    *,
    noise: NoiseLaw | None = None,
    prior: Prior | None = None,
    boundary: str = "open",
    origin: Any = None,
    bounds: Any = "auto",
    background: Any = 0.0,
    exposure: Any = 1.0,
    mask: Any = None,
    saturation: Any = None,
    axes: Any = None,
    sharpness: float = 0.0,
    rtol: float | None = None,
    workers: int | None = None,
    progress: bool = False,
    rng: Any = None,
) -> Result:
    """The scene x behind ``data ~ noise(exposure * (psf convolved with x) + background)``.

    The PSF is scaled to sum to one, so x keeps the data's units and flux.

    Parameters
    ----------
    noise, prior
        From `lensolve.noise` and `lensolve.priors`; a parameter that is None is estimated. By
        default the law is inferred from the values, and the prior is `Hierarchical`.
    boundary
        "open" (the scene runs on past the frame), "zero", "periodic" or "reflect".
    origin
        The PSF sample that means no shift: "center", "peak", "centroid" or an index. By default
        the centre, unless the PSF's core is clearly elsewhere, which is an error.
    bounds
        ``(low, high)``, either may be None; or None for no bounds. By default x is non-negative,
        unless the noise is additive and the data go clearly negative.
    background, exposure
        Numbers or arrays.
    mask
        True where a sample is bad. NaNs and the mask of a masked array count too.
    saturation
        Readings at or above it mean "at least this". By default it is detected; inf turns it off.
    axes
        The blurred axes; the others index independent frames.
    sharpness
        Each unit doubles the prior's scale: positive is sharper, negative smoother.
    rtol
        The relative error allowed in x; by default 1e-4 if all is Gaussian, else 1e-3.
    workers, progress, rng
        Threads (by default all that are allowed), a progress bar, and the seed of any draws.
    """
    plan = plan_frame(
        data, psf, noise, prior, boundary, origin, bounds, background, exposure, mask,
        saturation, axes, workers,
    )  # fmt: skip
    result = solve(plan.setting, noise, plan.prior, sharpness, rtol, rng, progress, plan.law)
    result.annotate = partial(annotated, plan.psf)
    return result


@dataclass(frozen=True)
class Plan:
    """What `deconvolve` has settled before it solves."""

    setting: Setting
    psf: PreparedPsf
    noise: NoiseLaw | None
    law: NoiseLaw
    prior: Prior

    def record(self) -> dict[str, Any]:
        _, law, prior, _ = calibrate(self.setting, self.noise, self.prior, self.law)
        return annotated(self.psf, self.setting.noting(self.noise, self.prior).record(law, prior))

    def summary(self) -> str:
        return summarise(self.record())


def inspect(data: Any, psf: Any, **keywords: Any) -> Plan:
    """What `deconvolve` would assume, given the same arguments."""
    for name in ("sharpness", "rtol", "progress", "rng"):
        keywords.pop(name, None)
    return plan_frame(data, psf, **keywords)


def plan_frame(
    data: Any,
    psf: Any,
    noise: NoiseLaw | None = None,
    prior: Prior | None = None,
    boundary: str = "open",
    origin: Any = None,
    bounds: Any = "auto",
    background: Any = 0.0,
    exposure: Any = 1.0,
    mask: Any = None,
    saturation: Any = None,
    axes: Any = None,
    workers: int | None = None,
) -> Plan:
    check_parts(noise, prior)
    device = device_of(data, workers)
    readings = prepare_data(data, mask, saturation)
    if axes is None:
        check_all_axes_blurred(psf, readings.values.shape)
    kernel = prepare_psf(psf, origin)
    weights = device.xp.asarray(kernel.weights)
    blur = Convolution(weights, readings.values.shape, boundary, kernel.origin, workers)
    automatic = isinstance(bounds, str) and bounds == "auto"
    problem = Problem(
        blur, noise, prior, (0, None) if automatic else bounds,
        background=background, exposure=exposure, workers=workers,
    )  # fmt: skip
    setting = problem.setting(readings)
    law = first_law(setting, noise)
    if automatic and _goes_negative(setting, law):
        setting = replace(setting, bounds=(-np.inf, np.inf))
    return Plan(setting, kernel, noise, law, prior or Hierarchical())


def annotated(psf: PreparedPsf, record: dict[str, Any]) -> dict[str, Any]:
    return record | {"psf": psf.record()}


def _goes_negative(setting: Setting, law: NoiseLaw) -> bool:
    """Whether additive noise fails to explain how far the data, or their local means, fall."""
    data = setting.data
    if law.positive or not (data.valid & (data.values < setting.background + law.offset)).any():
        return False
    likelihood = law.observe(data.values, data.valid)
    if likelihood.positive:
        return False
    deviations = np.nan_to_num(
        likelihood.residuals(np.broadcast_to(setting.background, data.values.shape))
    )
    limit = np.sqrt(2 * np.log(deviations.size)) + 1.5
    width = [min(n, {1: 25, 2: 5, 3: 3}[deviations.ndim]) for n in deviations.shape]
    means = uniform_filter(deviations, width, mode="constant") * np.sqrt(np.prod(width))
    overall = deviations.sum() / np.sqrt(deviations.size)
    return min(deviations.min(), means.min(), overall) < -limit
