"""One noise law and one prior for several frames."""

from collections import defaultdict
from contextlib import suppress
from statistics import median_low
from typing import Any

import numpy as np

from .._errors import DataError
from .._typing import Array
from ..deconvolution.defaults import Optics, noise_kind, sound_setting
from ..deconvolution.request import with_parameters
from ..model.model import Model
from ..model.setting import Setting
from ..noise import NoiseLaw, estimate
from ..noise.estimation.choice import Kind
from ..posterior.solving import calibrate, with_sources
from .frames import Frames

_VOTERS = 5  # frames that choose a recording's kind of law
_MOST_FRAMES, _MOST_SAMPLES = 48, 2**20  # that a pooled estimate looks at


def groups(frames: Frames) -> list[tuple[Frames, Array]]:
    """Sets of frames, by number, that share a law and a prior: given, or pooled on request."""
    request, everything = frames.request, np.arange(frames.count)
    if own := {k: v for k, v in request.for_frames(...).items() if k in ("noise", "prior")}:
        return _given_groups(frames, own)
    if request.pool and frames.optics is None:
        raise ValueError("frames with a PSF each cannot pool their spectra; leave pool out")
    unknown = any(part is None or part.unknown for part in (request.noise, request.prior))
    if request.pool and unknown and frames.count > 1:
        with suppress(DataError):  # each frame will say what is wrong with it
            changes, _ = pooled(frames, everything, request.noise, "pooled over the frames")
            frames = frames.changed(**changes)
    if frames.request.noise is None and frames.count > 2:
        frames = frames.changed(usual_noise=_usual_kind(frames))
    return [(frames, everything)]


def _usual_kind(frames: Frames) -> Kind | None:
    """The middle one of those in an even sample of the frames."""
    kinds = []
    for number in np.unique(np.linspace(0, frames.count - 1, _VOTERS, dtype=int)).tolist():
        frame = frames.frame(number)
        with suppress(DataError):
            kinds.append(noise_kind(frame, frames.optics or Optics.of(frame)))
    return median_low(kinds) if kinds else None


def _given_groups(frames: Frames, own: dict[str, Array]) -> list[tuple[Frames, Array]]:
    """Frames that were given the very same law and prior go together, unless that has maps."""
    alike = defaultdict(list)
    for number, parts in enumerate(zip(*(parts.flat for parts in own.values()), strict=True)):
        alike[tuple(map(id, parts))].append(number)
    found = []
    for numbers in alike.values():
        group = frames.changed(**{name: parts.flat[numbers[0]] for name, parts in own.items()})
        has_maps = group.request.arrays().keys() != frames.request.arrays().keys()
        found.append((frames if has_maps else group, np.array(numbers)))
    return found


def pooled(frames: Frames, numbers: Array, asked: Any, how: str) -> tuple[dict[str, Any], Model]:
    """The fields of a request that fix what it leaves unknown, and one frame's model under them.

    They are estimated from an even sample of these frames. `asked` is the law to complete, which
    may have maps of more than those frames.
    """
    law, settings = pooled_law(frames, numbers)
    sample = frames.changed(noise=completed(frames.request.noise, law))
    models, wanted = {}, frames.request.wanted_prior
    for number, setting in settings.items():
        try:
            noise = sample.frame(number).noise
            settings[number] = with_sources(setting, noise, wanted)
            models[number] = settings[number].model(noise, np.float64)
        except DataError as error:  # readings that the law could not have given
            refusal = error
    if not models:
        raise refusal
    first = max(models, key=lambda number: models[number].grid.unit)
    others = [model for number, model in models.items() if number != first]
    model, law, prior, _ = calibrate(
        settings[first], frames.frame(first).noise, wanted, sample.frame(first).noise, others
    )
    unknown = {"noise": asked is None or asked.unknown, "prior": wanted.unknown}
    chosen = {name: how for name in unknown if unknown[name]}
    return {"noise": completed(asked, law), "prior": prior, "chosen": chosen}, model


def pooled_law(frames: Frames, numbers: Array) -> tuple[NoiseLaw, dict[int, Setting]]:
    """That of an even sample of these frames, and their settings."""
    count = min(len(numbers), _MOST_FRAMES, max(_MOST_SAMPLES // frames.size, 9))
    settings, refusal = _settings(
        frames, numbers[np.linspace(0, len(numbers) - 1, count, dtype=int)]
    )
    if not settings:
        raise refusal
    values, measured = (
        np.stack([getattr(setting.data, name) for setting in settings.values()])
        for name in ("values", "measured")
    )
    psf = next(iter(settings.values())).blur.weights  # type: ignore[union-attr]
    law = estimate(frames.stack(np.array([*settings])).noise, values, measured, psf, maps=False)
    return law, settings


def _settings(frames: Frames, numbers: Array) -> tuple[dict[int, Setting], DataError]:
    """Of the frames that can be solved, with why the last of the others cannot."""
    settings, refusal = {}, DataError("there is no frame to estimate from")
    for number in numbers.tolist():
        frame = frames.frame(number)
        try:
            settings[number] = sound_setting(frame, frames.optics or Optics.of(frame))[0]
        except DataError as error:
            refusal = error
    return settings, refusal


def completed(asked: Any, law: Any) -> Any:
    if asked is None:
        return law
    return with_parameters(asked, {name: getattr(law, name) for name in asked.unknown})
