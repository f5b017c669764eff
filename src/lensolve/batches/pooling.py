"""One noise law and one prior for several frames, and which frames may share them."""

from typing import Any

import numpy as np

from .._typing import Array
from ..deconvolution.frame import Optics, setting_of
from ..deconvolution.request import Request, with_parameters
from ..model.model import Model
from ..model.setting import Setting
from ..noise import estimate
from ..posterior.solving import calibrate
from .frames import Frames
from .screening import chunks, readings_of

_MOST_FRAMES, _MOST_SAMPLES = 48, 2**20  # that a pooled estimate looks at
#: Frames are alike within these ratios of their spread, their detail, their noise and exposure.
_RATIOS = np.array([2.0, 2.0, 1.5, 2.0])


def pooled(frames: Frames, numbers: Array, asked: Any, how: str) -> tuple[dict[str, Any], Model]:
    """The fields of a request that fix what it leaves unknown, and one frame's model under them.

    They are estimated from an even sample of these frames. `asked` is the law to complete, which
    may have maps of more than those frames.
    """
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
    psf = next(iter(settings.values())).source.weights  # type: ignore[union-attr]
    law = estimate(frames.stack(np.array([*settings])).noise, values, measured, psf, maps=False)

    sample = frames.changed(noise=_completed(frames.request.noise, law))
    models = {}
    for number, setting in settings.items():
        try:
            models[number] = setting.model(sample.frame(number).noise, np.float64)
        except ValueError as error:  # readings that the law could not have given
            refusal = error
    if not models:
        raise refusal
    first = max(models, key=lambda number: models[number].grid.unit)
    others = [model for number, model in models.items() if number != first]
    wanted = frames.request.wanted_prior
    model, law, prior, _ = calibrate(
        settings[first], frames.frame(first).noise, wanted, sample.frame(first).noise, others
    )
    unknown = {"noise": asked is None or asked.unknown, "prior": wanted.unknown}
    chosen = {name: how for name in unknown if unknown[name]}
    return {"noise": _completed(asked, law), "prior": prior, "chosen": chosen}, model


def like_frames(frames: Frames) -> list[Array]:
    """The frames' numbers, in groups of similar brightness, detail and noise."""
    parts = chunks(np.arange(frames.count), frames.size)
    traits = np.concatenate([_traits(frames.stack(numbers)) for numbers in parts])
    bins = np.full(traits.shape, np.inf)
    if (usable := np.isfinite(traits).all(axis=1)).any():
        logs = np.log(traits[usable] + 1e-300) / np.log(_RATIOS)
        bins[usable] = np.rint(logs - np.median(logs, axis=0))
    order = np.lexsort(bins.T)
    return np.split(order, 1 + np.flatnonzero((bins[order[1:]] != bins[order[:-1]]).any(axis=1)))


def _traits(stack: Request) -> Array:
    """For each frame: its spread, its roughness over four samples and over one, its exposure."""
    values, valid = readings_of(stack)
    longest = 1 + np.argmax(values.shape[1:])
    values = np.moveaxis(np.where(valid, values, np.nan).astype(float), longest, -1)
    with np.errstate(all="ignore"):
        level = _means(values)
        spread = _means((values.T - level).T ** 2) ** 0.5
        coarse, fine = (
            values[..., 2 * k :] + values[..., : -2 * k] - 2 * values[..., k:-k] for k in (4, 1)
        )
        detail, noise = np.nan_to_num([_means(coarse**2) ** 0.5, _means(abs(fine))])
        exposure = _means(np.broadcast_to(stack.exposure, stack.data.shape))
    return np.transpose([spread + 1e-6 * abs(level), detail, noise, exposure])


def _means(values: Array) -> Array:
    axes, present = tuple(range(1, values.ndim)), ~np.isnan(values)
    if present.all() and values.size:
        return values.mean(axes)
    return np.where(present, values, 0).sum(axes) / present.sum(axes)


def _settings(frames: Frames, numbers: Array) -> tuple[dict[int, Setting], ValueError]:
    """Of the frames that can be solved, with why the last of the others cannot."""
    settings, refusal = {}, ValueError("there is no frame to estimate from")
    for number in numbers.tolist():
        frame = frames.frame(number)
        try:
            settings[number] = setting_of(frame, frames.optics or Optics.of(frame))
        except ValueError as error:
            refusal = error
    return settings, refusal


def _completed(asked: Any, law: Any) -> Any:
    if asked is None:
        return law
    return with_parameters(asked, {name: getattr(law, name) for name in asked.unknown})
