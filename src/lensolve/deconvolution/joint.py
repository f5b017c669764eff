"""Deconvolving several observations of one frame, or one on a finer grid."""

from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np

from .._errors import DataError
from .._readings import PreparedData
from .._typing import Array
from ..model.setting import Setting
from ..noise import NoiseLaw, Poisson
from ..noise.estimation.laws import widened
from ..noise.joint import JointLaw
from ..posterior import Problem
from ..posterior.iterate import Iterate
from ..posterior.mode import starting_point
from ..posterior.patches import Patches
from ..posterior.solved_frame import SolvedFrame
from ..posterior.solving import calibrate, solve, with_sources
from ..psf.checks import PreparedPsf
from .defaults import Optics, plan_frame
from .observation import Placed
from .outvoting import outvoted
from .registration import Picture
from .request import Request, used_samples
from .views import views_of

_ALIASED = 0.12  # the sum of the squares of a PSF that leaves a frame no stop band
_MATERIAL = 0.85  # variances within this ratio restore alike
_SAMPLED = 2000  # readings from which an observation's typical weight is taken


class _Member(NamedTuple):
    """One observation, without its defects and with its noise known."""

    placed: Placed
    psf: PreparedPsf
    setting: Setting
    law: NoiseLaw


class JointPlan:
    """The `setting` and the `law` of all the observations in a request that have any data."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.members = members = [
            _member(one, len(request.observations) > 1)
            for one in request.observations
            if used_samples(one.request.data, one.request.mask).any()
        ]
        if not members:
            raise DataError("every sample is masked or NaN; in a mask, True marks a bad sample")
        if any(one.placed.request.noise is None and _are_counts(one.law) for one in members):
            self.members = members = list(map(_as_counts, members))
        if len(members) > 1 and request.adaptive:
            self.members = members = _without_the_outvoted(members)
        placed, psfs, settings, laws = map(list, zip(*members, strict=True))
        shapes = tuple(one.request.frame_shape for one in placed)
        self.law = law = JointLaw(
            tuple(laws), shapes, tuple(p.request.noise is None for p in placed)
        )
        #: What `solve` is told of the noise: None lets an inferred law be widened.
        self.asked = None if any(law.inferred) else law
        views = views_of(request, placed, psfs, np.array(list(map(_typical_weight, members))))
        is_free = any(np.max(setting.bounds[0]) == -np.inf for setting in settings)
        bounds = request.bounds
        if isinstance(bounds, str):
            bounds = None if is_free else (0, None)
        problem = Problem(
            views, law, request.prior, bounds, sources=request.sources, workers=request.workers,
            background=law.joined([setting.background for setting in settings]),
            exposure=law.joined([setting.exposure for setting in settings]) * prod(placed[0].step),
        )  # fmt: skip
        errors = [
            share * error
            for share, psf in zip(views.shares, psfs, strict=True)
            for error in psf.errors_on(placed[0].step)
        ]
        data = _joined([setting.data for setting in settings], law, request.dtype)
        self.setting = replace(problem.setting(data), psf_errors=tuple(errors))
        if (
            len(members) > 1
            and all(law.inferred)
            and max(np.sum(psf.sharpest**2) for psf in psfs) > _ALIASED
        ):
            self._narrow_the_noise()

    def _narrow_the_noise(self) -> None:
        """In one undersampled frame, folded detail passes for noise. Several tell it apart."""
        if not all(map(_are_counts, self.law.laws)):
            model = self.setting.model(self.law, np.float32)
            ratio = Patches(Iterate(model, starting_point(model)), ()).noise_ratio()
            if ratio < _MATERIAL:
                self.law = cast(JointLaw, widened(self.law, ratio))

    def solve(self) -> SolvedViews:
        request = self.request
        options = request.sharpness, request.rtol, request.rng, request.progress
        solved = solve(self.setting, self.asked, request.wanted_prior, *options, self.law).solved
        assert isinstance(solved, SolvedFrame)
        return SolvedViews(solved, self)

    def describe(self) -> dict[str, Any]:
        """The record of all that `solve` would assume."""
        wanted = self.request.wanted_prior
        setting = with_sources(self.setting, self.law, wanted)
        _, law, prior, _ = calibrate(setting, self.asked, wanted, self.law)
        return self.annotated(law, setting.noting(self.asked, wanted).record(law, prior))

    def annotated(self, law: NoiseLaw, record: dict[str, Any]) -> dict[str, Any]:
        """The record with each observation's own part, and with the first's for the whole's."""
        records = []
        for (placed, psf, setting, _), used in zip(self.members, law.members, strict=True):
            own = setting.noting(placed.request.noise, None).record(used, None)
            records.append({
                "number": placed.number, "data": own["data"], "psf": psf.record(),
                "noise": own["noise"], **{k: own["scene"][k] for k in ("exposure", "background")},
                "chosen": {"noise": own["chosen"]["noise"]} | placed.request.chosen,
            })  # fmt: skip
        first = {key: records[0][key] for key in ("data", "psf", "noise")}
        scene = record["scene"] | {"background": 0.0, "exposure": 1.0}
        chosen = record["chosen"] | self.request.chosen | records[0]["chosen"]
        return record | first | {"scene": scene, "chosen": chosen, "observations": records}


class SolvedViews(SolvedFrame):
    """A frame whose data are those of several observations, end to end."""

    def __init__(self, solved: SolvedFrame, plan: JointPlan) -> None:
        vars(self).update(vars(solved))
        self.annotate = partial(plan.annotated, solved.noise)
        self.placed = [member.placed for member in plan.members]
        self.laws = dict(zip((p.number for p in self.placed), solved.noise.members, strict=True))

    def pieces(self, name: str) -> list[tuple[Placed, Array]]:
        """Each observation's part of a layer of the data."""
        assert isinstance(self.noise, JointLaw)
        return list(zip(self.placed, self.noise.split(self.layer(name)), strict=True))


def _member(placed: Placed, is_named: bool) -> _Member:
    request = placed.request
    bounds = request.bounds if isinstance(request.bounds, str) else None
    request = replace(request, sources=False, bounds=bounds)
    try:
        optics = Optics.of(request)
        setting, law = plan_frame(request, optics)
        law = law.over(setting.data.valid)
        law.at(setting.data.valid).check_solvable(setting.data.values[setting.data.valid])
    except DataError as error:
        raise DataError(f"in observation {placed.number}, " * is_named + str(error)) from None
    return _Member(placed, optics.psf, setting, law)


def _are_counts(law: NoiseLaw) -> bool:
    return isinstance(law, Poisson) and not np.any(law.gain != 1) and not np.any(law.offset)


def _as_counts(member: _Member) -> _Member:
    """Under the law of its fellows, if it has whole readings that are no noisier than counts."""
    data = member.setting.data
    readings = data.values[data.measured]
    if member.placed.request.noise is None and readings.min() >= 0 and not np.any(readings % 1):
        counts = member._replace(law=Poisson())
        if _typical_weight(member) > _MATERIAL * _typical_weight(counts):
            return counts
    return member


def _without_the_outvoted(members: list[_Member]) -> list[_Member]:
    pictures = [Picture.under(one.setting, one.law, one.psf) for one in members]
    corners = np.array([one.placed.corner / one.placed.step for one in members])
    return [
        one._replace(setting=replace(one.setting, data=one.setting.data.rejecting(defects)))
        for one, defects in zip(members, outvoted(pictures, corners), strict=True)
    ]


def _typical_weight(member: _Member) -> float:
    data, some = member.setting.data, np.zeros(member.setting.data.valid.shape, bool)
    index = np.flatnonzero(data.measured)
    some.flat[index[:: len(index) // _SAMPLED | 1]] = True
    law = member.law.at(some)
    level = max(float(np.mean(abs(law.signal(data.values[some].astype(float))))), 1e-30)
    weights = law.information(np.full(int(some.sum()), level))
    return float(np.mean(weights * np.broadcast_to(member.setting.exposure, some.shape)[some] ** 2))


def _joined(parts: list[PreparedData], law: JointLaw, dtype: Any) -> PreparedData:
    levels = [np.inf if part.saturation is None else part.saturation for part in parts]
    rejected = [part.valid & False if part.rejected is None else part.rejected for part in parts]
    return PreparedData(
        law.joined([part.values for part in parts]).astype(dtype, copy=False),
        law.joined([part.valid for part in parts]),
        law.joined(levels) if any(part.saturation is not None for part in parts) else None,
        law.joined(rejected),
    )
