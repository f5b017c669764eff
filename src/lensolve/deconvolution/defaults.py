"""Deconvolving one frame, with the defaults and the checks of the one call."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from .._kernels import device_of
from .._readings import PreparedData, prepare_data
from ..defects import Predictors
from ..model.lens import Lens
from ..model.setting import Setting
from ..noise import NoiseLaw
from ..noise.estimation.choice import Choice, Kind
from ..operators import Convolution, VaryingConvolution
from ..posterior import Problem
from ..posterior.solved_frame import SolvedFrame
from ..posterior.solving import calibrate, first_law, solve, with_sources
from ..psf.checks import PreparedPsf, prepare_psf
from .bounds import goes_negative, is_automatic
from .margin import open_margin
from .orientation import seems_turned
from .rejection import with_smeared_saturation, without_fill, without_spikes
from .request import Request

_LOOKS = 2  # for spikes, since those of the first may have widened the law


@dataclass(frozen=True, eq=False)
class Optics:
    """The set-up that frames of one shape and one PSF share."""

    psf: PreparedPsf
    blur: Any
    predictors: Predictors
    lenses: dict[Any, Lens] = field(default_factory=dict)

    @classmethod
    def of(cls, request: Request) -> Optics:
        psf = request.special_psf or prepare_psf(request.psf, request.origin)
        weights = device_of(request.data).xp.asarray(psf.weights)
        shape, boundary = request.frame_shape, request.boundary
        margin = open_margin(psf.weights, psf.origin, shape, request.adaptive)
        blur: Any = Convolution(
            weights, shape, boundary, psf.origin, request.workers, margin=margin
        )
        if field := psf.field:
            blur = VaryingConvolution.between(blur, field.kernels, field.interpolation, psf.origin)
        return cls(psf, blur, Predictors(psf.sharpest, shape))


def solve_frame(request: Request, optics: Optics | None = None) -> SolvedFrame:
    optics = optics or Optics.of(request)
    setting, law = plan_frame(request, optics)
    solved = solve(
        setting,
        request.noise,
        request.wanted_prior,
        request.sharpness,
        request.rtol,
        request.rng,
        request.progress,
        law,
    ).solved
    assert isinstance(solved, SolvedFrame)
    solved.annotate = partial(_diagnosed, optics.psf, request.chosen, setting.data, solved.noise)
    solved.psf = optics.psf.centred()
    return solved


def describe_frame(request: Request) -> dict[str, Any]:
    """The record of all that `solve_frame` would assume."""
    optics, noise, asked = Optics.of(request), request.noise, request.wanted_prior
    setting, law = plan_frame(request, optics)
    _, law, prior, _ = calibrate(with_sources(setting, law, asked), noise, asked, law)
    return _annotated(optics.psf, request.chosen, setting.noting(noise, asked).record(law, prior))


def plan_frame(request: Request, optics: Optics) -> tuple[Setting, NoiseLaw]:
    """A first estimate of the noise, and the setting with the mask and bounds that follow."""
    setting, law = sound_setting(request, optics)
    values, valid = setting.data.values, setting.data.valid
    automatic = is_automatic(request.bounds)
    if automatic and goes_negative(
        law, values, valid, setting.background, values.ndim, request.adaptive
    ):
        setting = replace(setting, bounds=(-np.inf, np.inf))
    return setting, law


def sound_setting(request: Request, optics: Optics) -> tuple[Setting, NoiseLaw]:
    """The setting without the data's defects, and the law of the readings that are left."""
    setting, psf = _setting(request, optics), optics.psf.sharpest
    law = first_law(setting, request.noise, request.usual_noise)
    if not request.adaptive:
        return setting, law
    for _ in range(_LOOKS):
        data = setting.data
        if request.saturation is None and data.saturation is None:  # first, as its rim is sharp
            data = with_smeared_saturation(data, psf, law)
        data = without_spikes(data, optics.predictors, law)
        if data is setting.data:
            break
        setting = replace(setting, data=data)
        law = first_law(setting, request.noise, request.usual_noise)
    return setting, law


def noise_kind(request: Request, optics: Optics) -> Kind:
    """That of the law which would be inferred for this frame alone."""
    data = readings(request, optics)
    return Choice(data.values, data.measured, optics.psf.weights, True, None).kind


def _setting(request: Request, optics: Optics) -> Setting:
    bounds = (0, None) if is_automatic(request.bounds) else request.bounds
    problem = Problem(
        optics.blur, request.noise, request.prior, bounds, sources=request.sources,
        background=request.background, exposure=request.exposure, workers=request.workers,
    )  # fmt: skip
    return replace(
        problem.setting(readings(request, optics)),
        lenses=optics.lenses,
        psf_errors=optics.psf.errors,
    )


def readings(request: Request, optics: Optics) -> PreparedData:
    data = prepare_data(request.data, request.mask, request.saturation)
    return without_fill(data, optics.psf.sharpest)


def _diagnosed(
    psf: PreparedPsf,
    chosen: dict[str, str],
    data: PreparedData,
    law: NoiseLaw,
    record: dict[str, Any],
) -> dict[str, Any]:
    if not psf.estimate and not psf.field and seems_turned(psf.weights, data, law):
        record["fit"]["problems"].append(
            "the data fit far better with the PSF turned half round; try numpy.flip(psf)"
        )
    return _annotated(psf, chosen, record)


def _annotated(psf: PreparedPsf, chosen: dict[str, str], record: dict[str, Any]) -> dict[str, Any]:
    return record | {"psf": psf.record(), "chosen": record["chosen"] | chosen}
