"""Put a PSF, a mask or a calibration map from one file on the axes of data from another."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from .._typing import Array
from ..psf import on_axis, oversampled
from .dataset import BATCH_LABELS, Axis, Dataset
from .units import in_base_unit

#: Headings of columns that count samples, and so say nothing of their size.
_COUNTER = re.compile(r"(ch|chan|channel|index|idx|i|n|bin|pix|pixel|px|sample|point)s?\b", re.I)
#: FITS cards: the samples to each of the detector's, and the arcseconds in a sample.
_OVERSAMPLING_CARDS = "DET_SAMP", "OVERSAMP", "OVERSAMPLING"
_PIXEL_SCALE_CARDS = "PIXELSCL", "PIXSCALE", "SECPIX"
_COARSEST = 0.3  # samples of a PSF to each of the data's; fewer cannot show its shape


def match_psf(
    psf: Dataset, data: Dataset, axes: tuple[int, ...], factor: tuple[float, ...] | None = None
) -> Any:
    """The PSF as `deconvolve` takes it for data blurred along `axes`.

    `factor` is its samples to each of theirs, on all axes or on each; by default what the files
    say. The result is one PSF for all frames; or one for each, as an array with the data's axes,
    or as objects on the frames' axes if they are oversampled.
    """
    psf = _on_even_steps(psf) if psf.axes[0].is_uneven and not factor else psf
    if data.axes[0].is_uneven and not factor:
        return _on_uneven_axis(psf, data)
    values, factor = _aligned(psf, data, axes, factor)
    if set(factor) == {1}:
        return values
    return each_psf(lambda one: oversampled(one, factor if factor[1:] else factor[0]), values, axes)


def each_psf(make: Callable[[Any], Any], psf: Any, axes: tuple[int, ...]) -> Any:
    """What `make` gives for a PSF from `match_psf`; as an array of objects if that has several."""
    if isinstance(psf, np.ndarray) and psf.dtype == object:
        return np.frompyfunc(make, 1, 1)(psf)
    if not isinstance(psf, np.ndarray) or psf.ndim <= max(len(axes), *axes):
        return make(psf)
    slices = np.moveaxis(psf, axes, range(-len(axes), 0))
    frames = slices.shape[: -len(axes)]
    return np.fromiter((make(slices[at]) for at in np.ndindex(frames)), object).reshape(frames)


def refuse_uneven(data: Dataset) -> None:
    """For a PSF that is given in samples."""
    if (axis := data.axes[0]).is_uneven:
        steps = abs(np.diff(axis.at(np.arange(len(data.values)))))
        raise ValueError(
            f"{data.path}: the axis {axis.name!r} is uneven, with steps from {steps.min():.6g} to "
            f"{steps.max():.6g}. Give the PSF as a file with an axis column in the same units, or "
            "write nan for missing rows; or pass --ignore-steps to take the rows as even"
        )


def _on_uneven_axis(psf: Dataset, data: Dataset) -> Any:
    own, axis = psf.axes[0], data.axes[0]
    if psf.values.ndim != 1 or not own.step or not _comparable(own, axis):
        refuse_uneven(data)
    positions = axis.at(np.arange(len(data.values)))
    step = in_base_unit(own.step or 0, own.unit)[0] / in_base_unit(1, axis.unit)[0]
    is_opposed = step * (positions[-1] - positions[0]) < 0
    return on_axis(psf.values[:: -1 if is_opposed else 1], step, positions)


def _on_even_steps(psf: Dataset) -> Dataset:
    """A response at the step that it has at its peak, which stays on a sample."""
    (axis,), values = psf.axes, psf.values.astype(float)
    given, peak = axis.at(np.arange(len(values))), int(np.nanargmax(values))
    step = float(np.gradient(given)[peak])
    first, last = np.trunc((given[[0, -1]] - given[peak]) / step)
    positions, order = given[peak] + step * np.arange(first, last + 1), np.argsort(given)
    if np.isfinite(values).all():  # or `deconvolve` will say what is wrong with them
        values = scipy.interpolate.PchipInterpolator(given[order], values[order])(positions)
    return replace(psf, values=values, axes=(replace(axis, step=step, positions=positions),))


def _aligned(
    psf: Dataset, data: Dataset, axes: tuple[int, ...], given: tuple[float, ...] | None
) -> tuple[Array, tuple[float, ...]]:
    psf = _simplify(psf, len(axes))
    shape = data.values.shape
    frames = [i for i in range(len(shape)) if i not in axes]
    extra = psf.values.ndim - len(axes)
    if extra <= 0 and psf.labels.endswith("S") and "S" not in data.labels:
        raise ValueError(f"{psf.path}: the PSF is in colour, but the data are not; save it as grey")
    if not 0 <= extra <= len(frames):
        return psf.values, (1.0,)  # `deconvolve` explains the mismatch
    own = [i for i, label in enumerate(psf.labels) if label in BATCH_LABELS]
    if len(own) != extra:
        # Unnamed, its slices lie where the data's frames do, or else come first.
        is_alike = extra == len(frames) and all(psf.values.shape[i] == shape[i] for i in frames)
        own = frames if is_alike else list(range(extra))
    blurred = [i for i in range(psf.values.ndim) if i not in own]

    values, factors = psf.values, []
    for i, j in zip(blurred, sorted(axes), strict=True):
        factors.append(_factor(psf, psf.axes[i], data, data.axes[j]) if not given else 1.0)
        if factors[-1] > values.shape[i] > 1:
            raise ValueError(
                f"{psf.path}: by its step, the whole PSF is smaller than one sample of the data; "
                "pass --ignore-steps if a file's calibration is wrong"
            )
        if _opposed(psf.axes[i], data.axes[j]):
            values = np.flip(values, i)
    if not own:
        return values, given or tuple(factors)

    places = dict(zip(blurred, sorted(axes), strict=True))
    for i in own:
        fits = [j for j in frames if shape[j] == values.shape[i] and j not in places.values()]
        # Among axes of one length, time goes with time and anything else with channels.
        fits.sort(key=lambda j: (data.labels[j] == "T") != (psf.labels[i] == "T"))
        if not fits:
            raise ValueError(
                f"{psf.path}: a PSF of shape {values.shape} does not have one slice for each "
                f"channel or frame of data {shape} ({data.labels}); to blur along every axis, "
                f"pass axes={tuple(range(len(shape)))}"
            )
        places[i] = fits[0]
    values = values.reshape(values.shape + (1,) * (len(shape) - values.ndim))
    values = np.moveaxis(values, list(places), list(places.values()))
    full = [values.shape[i] if i in axes else shape[i] for i in range(len(shape))]
    return np.broadcast_to(values, full), given or tuple(factors)


def match_map(image: Dataset, data: Dataset, axes: tuple[int, ...]) -> Array:
    """A value for each sample of the data, from a map of all of it, of a frame or of a plane."""
    shape = data.values.shape
    if image.values.shape != shape:
        image = _simplify(image, 1)
    values = image.values
    if values.ndim == len(shape) == 1 and _opposed(image.axes[0], data.axes[0]):
        values = values[::-1]
    plane = tuple(sorted(axes)[-values.ndim :])
    for kept in (tuple(range(len(shape))), plane):
        if values.shape == tuple(shape[i] for i in kept if shape[i] > 1 or values.shape == shape):
            spread = [size if i in kept else 1 for i, size in enumerate(shape)]
            return np.broadcast_to(values.reshape(spread), shape)
    raise ValueError(
        f"{image.path}: its shape {values.shape} is not that of the data, {shape}, or of one frame"
    )


def match_labels(image: Dataset, data: Dataset, axes: tuple[int, ...]) -> Array:
    """The same for a label image, as integers. Missing samples are background."""
    if image.indices is not None:
        image = replace(image, values=image.indices, axes=image.axes[:-1])
    image = _simplify(image, image.values.ndim)
    if image.labels.endswith("S"):
        raise ValueError(f"{image.path}: the labels are in colour; save them as grey or indexed")
    values = np.where(np.isnan(image.values), 0, image.values)
    if (wrong := (values < 0) | (values >= 2**63) | (values != np.round(values))).any():
        raise ValueError(
            f"{image.path}: labels are whole numbers, with 0 for the background, but one is "
            f"{values[wrong][0]:g}; if they were resampled, do so by the nearest neighbour"
        )
    if not values.any():
        raise ValueError(f"{image.path}: every label is 0, the background; number regions from 1")
    return match_map(replace(image, values=values.astype(np.int64)), data, axes)


def _simplify(image: Dataset, ndim: int) -> Dataset:
    """Drop a colour axis that is grey, and axes of length one while more than `ndim` are left."""
    values, axes = image.values, list(image.axes)
    if image.labels.endswith("S") and (values == values[..., :1]).all():
        values = values[..., 0]
        axes.pop()
    while values.ndim > ndim and 1 in values.shape:
        i = values.shape.index(1)
        values = values.squeeze(i)
        del axes[i]
    return replace(image, values=values, axes=tuple(axes))


def _opposed(first: Axis, second: Axis) -> bool:
    return _comparable(first, second) and (first.step or 0) * (second.step or 0) < 0


def _comparable(first: Axis, second: Axis) -> bool:
    counters = [bool(_COUNTER.match(axis.name)) for axis in (first, second)]
    units = [in_base_unit(1, axis.unit)[1] for axis in (first, second)]
    return units[0] == units[1] and counters[0] == counters[1]


def _factor(psf: Dataset, own: Axis, data: Dataset, other: Axis) -> float:
    """The PSF's samples to each of the data's, along these two axes."""
    own, other = _with_pixel_scale(own, psf), _with_pixel_scale(other, data)
    factor, cards = 1.0, psf.header or {}
    if own.step and other.step and _comparable(own, other):
        ratio = abs(in_base_unit(other.step, other.unit)[0] / in_base_unit(own.step, own.unit)[0])
        factor = ratio if abs(ratio - 1) > 0.01 + _step_error(own) + _step_error(other) else 1.0
    if factor < _COARSEST:
        steps = [f"{abs(axis.step or 0):.6g} {axis.unit}".strip() for axis in (own, other)]
        raise ValueError(
            f"{psf.path}: the PSF has a step of {steps[0]}, too coarse for the data's {steps[1]}; "
            "pass --ignore-steps if a file's calibration is wrong"
        )
    # Equal steps beside such a card were most likely copied from the data's header.
    return _number(cards, _OVERSAMPLING_CARDS) or 1.0 if factor == 1 else factor


def _with_pixel_scale(axis: Axis, image: Dataset) -> Axis:
    scale = image.values.ndim > 1 and _number(image.header or {}, _PIXEL_SCALE_CARDS)
    return replace(axis, step=scale, unit="arcsec") if scale and not axis.unit else axis


def _number(header: Any, cards: tuple[str, ...]) -> float | None:
    """The first of these cards that holds a positive number."""
    values = (header.get(card) for card in cards)
    return next((float(v) for v in values if type(v) in (int, float) and v > 0), None)


def _step_error(axis: Axis) -> float:
    """The relative error that rounded positions leave in the step."""
    if axis.positions is None or len(axis.positions) < 2:
        return 0.0
    return float(np.ptp(np.diff(axis.positions)) / np.ptp(axis.positions))
