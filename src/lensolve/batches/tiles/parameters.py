"""What the tiles of a frame share: one noise law, one prior, and the overlap that those need."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from ..._errors import DataError
from ..._typing import Array, Shape
from ...deconvolution.bounds import goes_negative, is_automatic
from ...deconvolution.request import Request
from ...model.information import Information
from ...model.model import Model
from ...operators.paths import fast_length
from ...posterior.mode import starting_point
from ...posterior.periodogram import patch_windows
from ..frames import Frames
from ..pooling import completed, pooled, pooled_law
from ..screening import readings_of

_TORUS = {1: 2**15, 2: 512, 3: 128}  # on which a response is traced, by the number of axes
_LOOSENINGS = 12
_ON_PATCHES = "estimated on sample patches"
_TAIL = 1e-3  # of the estimate's response to a reading, which may fall outside the overlap


def sample_patches(frame: Request) -> Frames:
    """Patches spread evenly over a frame, as a batch in memory."""
    windows = patch_windows(frame.data, frame.psf_shape)

    def stacked(array: Array) -> Array:
        patches = [array[window] for window in windows]
        if hasattr(array, "dask"):
            return np.stack(patches).compute()  # type: ignore[attr-defined]
        return np.ma.stack(patches) if np.ma.isMaskedArray(array) else np.stack(patches)

    sources = frame.sources
    if frame.has_positions:
        sources = np.full(len(windows), None)
        for number, window in enumerate(windows):
            held = within(frame.sources, window, frame.frame_shape)
            sources[number] = frame.sources[held] - [side.start for side in window]
    psf = frame.special_psf and replace(frame.special_psf, field=None)  # its mean will do
    axes = tuple(range(1, 1 + len(frame.axes)))
    return Frames(frame.cut(stacked, axes=axes, sources=sources, special_psf=psf))


def within(positions: Array, box: Sequence[slice], shape: Any) -> Array:
    """Whether a box holds the sample that is nearest to each position, in a frame of `shape`."""
    nearest = np.floor(positions + 0.5).clip(0, np.subtract(shape, 1))
    starts, stops = zip(*((side.start, side.stop) for side in box), strict=True)
    return ((nearest >= starts) & (nearest < stops)).all(axis=1)


def shared_parameters(request: Request) -> tuple[Request, list[int], Array]:
    """The request with one law and one prior for each frame, and the overlap for each axis.

    The last value says which frames go negative, and so lose their default bound.
    """
    frames = Frames(request)
    bounds = request.bounds if isinstance(request.bounds, tuple | list) else ()
    prior = vars(request.prior) if hasattr(request.prior, "scale") else {}
    maps = [*bounds, *(value for name, value in prior.items() if name != "deviations")]
    if any(map(np.ndim, maps)) or getattr(request.noise, "covariance", None) is not None:
        raise ValueError(
            "a covariance, or bounds or a prior given sample by sample, cannot be cut into tiles; "
            "use numbers for them, or solve an array that fits in memory"
        )
    found, refusal = {}, None
    for number in range(frames.count):
        try:
            found[number] = _frame_parameters(frames.frame(number))
        except DataError as error:
            refusal = error
    if refusal and not found:
        raise refusal
    changes, reaches, negative = zip(*found.values(), strict=True)
    if request.batch_axes:
        parts = {name: np.full(frames.shape, None) for name in ("noise", "prior")}
        for (number, change), name in product(zip(found, changes, strict=True), parts):
            parts[name].flat[number] = change[name]
        if any(name.startswith("noise.") for name in request.arrays()):
            del parts["noise"]  # its maps have yet to be cut
        request = replace(request, **changes[0] | {"noise": request.noise} | parts)
    else:
        request = replace(request, **changes[0])
    unbounded = np.zeros(frames.shape, bool)
    unbounded.flat[list(found)] = negative
    return request, [max(axis) for axis in zip(*reaches, strict=True)], unbounded


def _frame_parameters(frame: Request) -> tuple[dict[str, Any], list[int], bool]:
    patches = sample_patches(frame)
    numbers = np.arange(patches.count)
    changes, model = pooled(patches, numbers, frame.noise, _ON_PATCHES)
    changes["prior"], reach = overlap_for(frame, model, changes["prior"])
    stack = patches.stack(numbers)
    if not is_automatic(frame.bounds):
        return changes, reach, False
    law = completed(stack.noise, changes["noise"])
    values, valid = readings_of(stack)
    valid = valid & np.isfinite(values)
    negative = goes_negative(law, values, valid, stack.background, len(frame.axes), frame.adaptive)
    return changes, reach, bool(negative.any())


def shared_law(frame: Request) -> Request:
    """With one noise law for all of its tiles."""
    if frame.noise is not None and not frame.noise.unknown:
        return frame
    patches = sample_patches(replace(frame, sources=False, bounds=None))
    law = pooled_law(patches, np.arange(patches.count))[0]
    return replace(frame, noise=completed(frame.noise, law), chosen={"noise": _ON_PATCHES})


def overlap_for(frame: Request, model: Model, prior: Any) -> tuple[Any, list[int]]:
    """The prior, and the overlap that it needs.

    On an empty sky a fitted prior would average over any distance, so it is loosened there.
    """
    farthest = np.maximum(_TORUS[len(frame.axes)] // 8, 4 * np.array(frame.psf_shape))
    for _ in range(_LOOSENINGS):
        scaled = prior.with_scale(prior.scale * 2.0**frame.sharpness)
        reach = _reach(model, scaled, frame.frame_shape)
        if not (frame.wanted_prior.unknown and prior.adaptive and (reach > farthest).any()):
            break
        prior = replace(prior, deviations=tuple(4 * np.array(prior.deviations)))
    return prior, reach


def _reach(model: Model, prior: Any, shape: Shape) -> list[int]:
    """How far along each axis a reading sways the estimate, where the data are at their weakest.

    That is the extent of the Wiener filter ``w conj(a) / (w |a|² + P)``, plus the PSF's own.
    """
    assert model.lens is not None
    blur, x = model.lens.blur, starting_point(model)
    penalty = prior.penalty(model.grid).gaussian(x)
    torus = tuple(fast_length(max(_TORUS[len(shape)], 4 * taps)) for taps in blur.weights.shape)
    stiffness = 0.0 if penalty.weight is None else float(np.max(penalty.weight))
    stiffness /= Information(model, x).typical_weight()
    spectrum, reach = blur.spectrum(torus), np.zeros(len(shape), int)
    roughness = penalty.spectrum(torus) * stiffness if stiffness else 1e-3
    for factor in (1, 30) if prior.adaptive else (1,):
        response = spectrum.conj() / (abs(spectrum) ** 2 + factor * roughness + 1e-12)
        power = blur.device.irfftn(response, torus) ** 2
        for axis, size in enumerate(torus):
            distance = np.minimum(np.arange(size), size - np.arange(size))
            line = np.moveaxis(power, axis, 0).reshape(size, -1).sum(axis=1)
            tail = np.bincount(distance, line)[::-1].cumsum()
            reach[axis] = max(reach[axis], np.count_nonzero(tail > _TAIL**2 * tail[-1]))
    return (reach + np.array(blur.weights.shape) // 2 + 2).tolist()
