"""Noise laws and their parameters, read from the data before any solve."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import chdtri

from ..._boxes import box_sums
from ..._errors import DataError
from ..._typing import Array
from ..clipped import ClippedGaussian, clipping
from ..gaussian import Gaussian
from ..law import NoiseLaw
from ..poisson import Poisson
from ..poisson_gaussian import LEAST_READ_NOISE, PoissonGaussian, QuasiPoisson
from ..scatter import Scatter
from .stop_band import StopBand

_CONVINCING = 14  # chi-square on one degree of freedom
_FAINTEST = 1e-4  # of the peak: the photon of data that show no noise at all
_MATERIAL = 1.3  # variances within this ratio restore alike


def estimate(
    law: NoiseLaw | None,
    data: Array,
    valid: Array | None = None,
    psf: Array | None = None,
    *,
    maps: bool = True,
) -> NoiseLaw:
    """Fill in the unknown parameters of `law` or, given None, choose a law as well.

    `valid` must leave out saturated samples. The PSF blurs the last axes of the data, and any
    others index frames that share the law; with no PSF, the signal is taken to be smooth.
    With `maps` off, the chosen law has no per-sample parameter, and so suits any other frame.

    The choice is the first of these that fits:

    - `Poisson`, if the readings are multiples of a step and vary as counts of it do;
    - `ClippedGaussian`, if they pile up at zero, and their variance falls there as clipping has it;
    - `Gaussian`, if the variance does not grow with the signal, or the signal goes negative,
      unless the data are small features among zeros, which a constant variance would not leave;
    - `Poisson` with a fitted gain, if the variance is proportional to the signal;
    - `QuasiPoisson`, if it is that plus a constant;
    - `Gaussian` with a map of deviations, if it is that less a constant. That means an offset,
      but one that read noise confounds, and a wrong offset would shift the result.
    """
    if law is not None and not law.unknown:
        return law
    data = np.asarray(data)
    valid = np.isfinite(data) if valid is None else np.asarray(valid)
    psf = np.ones((1,) * data.ndim) if psf is None else np.asarray(psf, np.float64)
    readings = data.ravel() if valid.all() else data[valid]
    if not readings.size:
        raise DataError("no sample is left to show the noise; give the noise law in full")
    if law is not None:
        law.require(data.shape, known=False)
        scatters = []

        def measured(values: Array) -> Scatter:
            scatters.append(StopBand(values, valid, psf).best)
            return scatters[-1]

        return law.over(valid).filled(data, valid, measured).with_colour(scatters[-1].colour)

    step, band = lattice_step(readings), StopBand(data, valid, psf)
    if step and _are_drawn_shapes(data, valid, readings):
        return Poisson(1 / (_FAINTEST * float(readings.max())))
    if step and readings.min() >= 0 and _vary_as_counts(band.white, step / band.white.unit):
        return Poisson(1 / step)
    law = _fitted(band.best, data, valid, readings, step, psf, maps)
    return law.with_colour(band.best.colour)


def _fitted(
    scatter: Scatter,
    data: Array,
    valid: Array,
    readings: Array,
    step: float,
    psf: Array,
    maps: bool,
) -> NoiseLaw:
    """The law of readings that are not plain counts."""
    smoothed = partial(_smoothed, data, valid, psf.ndim, bool(scatter.colour))
    if found := clipping(readings, step, lambda: StopBand(data, valid, psf, keep_zeros=True).white):
        variance, slope = found
        grows = maps and slope * float(readings.max()) > (_MATERIAL - 1) * variance
        return ClippedGaussian(np.sqrt(variance + (slope * smoothed() if grows else 0)), step)

    rise = np.maximum(scatter.level - scatter.darkest, 0)
    slope, dark = scatter.line_from_darkest
    curve, constant = slope * rise + max(dark, scatter.floor), scatter.constant()
    negative = scatter.darkest < -2 * np.sqrt(curve.min())
    if (negative and not maps) or not _differs(scatter, curve, constant):
        if _are_islands(data, valid, readings):
            return Poisson(1 / (step or _FAINTEST * float(readings.max())))
        # Coarse rounding leaves smooth parts flat, so that their error goes unseen.
        rounding = (
            step / np.sqrt(12) if float(readings.max()) - float(readings.min()) > 16 * step else 0
        )
        return Gaussian(max(np.sqrt(constant) * scatter.unit, rounding))

    if step and _are_islands(data, valid, readings):
        return Poisson(1 / step)
    signal = np.maximum(scatter.level, 0)
    photon, base = scatter.line()
    raised = slope * scatter.darkest > dark + 2 * slope * np.sqrt(dark + scatter.floor)
    if negative or (maps and raised and _differs(scatter, curve, photon * signal + base)):
        rise = smoothed() / scatter.unit - scatter.darkest
        least = max(dark, np.quantile(curve, 0.05))
        return Gaussian(np.sqrt(np.maximum(slope * rise + dark, least)) * scatter.unit)
    proportion, _ = scatter.line(base=0)
    if readings.min() >= 0 and not _differs(scatter, photon * signal + base, proportion * signal):
        return Poisson(1 / (proportion * scatter.unit))
    if not photon:
        return Gaussian(np.sqrt(constant) * scatter.unit)
    return QuasiPoisson(max(np.sqrt(base) / photon, LEAST_READ_NOISE), 1 / (photon * scatter.unit))


def lattice_step(readings: Array) -> float:
    """The step of which all readings are whole multiples, or 0 if they have none."""
    sample = readings[:: 1 + readings.size // 2**15]
    values = np.unique(np.concatenate([sample, [0, readings.max()]], dtype=np.float64))
    if values.size < 2:
        return 0.0
    nearest = np.argmin(np.diff(values))
    offsets = values - values[nearest]
    for parts in 1, 2, 3:
        step = offsets[nearest + 1] / parts
        if np.abs(values).max() > 1e7 * step:
            break
        # Each round's step is accurate enough to count the steps of the next.
        for reach in 8.0 ** np.arange(1, 9):
            near = offsets[np.abs(offsets) < reach * step]
            multiples = np.rint(near / step)
            step *= (near / step) @ multiples / (multiples @ multiples)
        multiples = values / step
        if np.all(
            np.abs(multiples - np.rint(multiples)) < 1e-3 + 2e-7 * np.abs(multiples).clip(0, 1e6)
        ):
            return float(step)
    # A few scattered values need not come within three steps of each other.
    whole = np.abs(values).max() < 2**24 and np.array_equal(values, np.rint(values))
    return float(np.gcd.reduce(values.astype(int))) if whole else 0.0


def widened(law: NoiseLaw, factor: float) -> NoiseLaw:
    """A law that `estimate` chose, with its variance times `factor`."""
    if isinstance(law, PoissonGaussian):
        wider: NoiseLaw = replace(
            law, read_noise=law.read_noise / factor**0.5, gain=law.gain / factor
        )
    elif isinstance(law, Poisson):
        wider = replace(law, gain=law.gain / factor)
    else:
        assert isinstance(law, Gaussian | ClippedGaussian)
        wider = replace(law, sigma=law.sigma * factor**0.5)
    return wider.with_colour(law.colour)


def _vary_as_counts(scatter: Scatter, step: float) -> bool:
    """Whether the variance is `step` times the level, from the darkest parts to the brightest."""
    expected = step * scatter.level
    if not scatter.power.any():
        return False
    leak = np.broadcast_to(scatter.leak, expected.shape)
    # Where counts are few, a patch's power is no more certain than their number.
    weights = expected / (expected + leak + step**2) ** 2
    cuts = (np.array([0.1, 0.5, 0.9]) * expected.size).astype(int)
    for part in filter(len, np.split(np.argsort(scatter.level), cuts)):
        worth = weights[part] @ expected[part]
        ratio, doubt = (weights[part] @ power[part] / worth for power in (scatter.power, leak))
        freedom = max(worth * scatter.freedom * scatter.independence, 1)
        low, high = chdtri(freedom, [0.999, 0.001]) / freedom
        if not low / 1.15 - doubt < ratio < high * 1.15 + doubt:
            return False
    return True


def _are_islands(data: Array, valid: Array, readings: Array) -> bool:
    """Whether the data are small features among zeros, so that what varies is their shape."""
    if readings.min() < 0 or not 0 < np.count_nonzero(readings > 0) < readings.size / 3:
        return False
    lit = valid & (data > 0)
    reach = [1 if n == 1 else 17 if data.ndim == 1 else 9 for n in data.shape]
    dark_around = box_sums((valid & ~lit).astype(np.uint16), reach)
    return bool(np.mean(dark_around[lit] == 0) < 0.25)


def _are_drawn_shapes(data: Array, valid: Array, readings: Array) -> bool:
    """Whether the data are islands of a few levels, without the stray photons that counts have."""
    if not _are_islands(data, valid, readings) or np.unique(readings).size > 5:
        return False
    lit = valid & (data > 0)
    return bool(box_sums(lit.astype(np.uint16), [3] * data.ndim)[lit].min() > 1)


def _differs(scatter: Scatter, better: Array, worse: Array) -> bool:
    """Whether two curves of variance differ both beyond doubt and by enough to matter."""
    material = np.maximum(better, worse) > _MATERIAL * np.minimum(better, worse)
    return bool(material.any()) and scatter.evidence(better, worse) > _CONVINCING


def _smoothed(data: Array, valid: Array, blurred_axes: int, coloured: bool) -> Array:
    """Local means over the valid samples. A weight that followed a sample's own noise would bias
    the flux, so the sample is left out unless it stands far above its neighbours."""
    box = [
        (7 if blurred_axes == 1 else 3) + (14 if blurred_axes == 1 else 2) * coloured
    ] * blurred_axes
    values = np.where(valid, data, 0).astype(np.float64)
    total, counts = (box_sums(array, box, "symmetric") for array in (values, 1.0 * valid))
    own = valid & (values < 2 * total / counts.clip(1) + 4 * np.median(abs(np.diff(values))))
    return (total - own * values) / (counts - own).clip(1)
