"""Which kind of law the readings follow, and its parameters."""

from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from ..._boxes import box_sums
from ..._typing import Array
from ..clipped import ClippedGaussian, clipping
from ..gaussian import Gaussian
from ..law import NoiseLaw
from ..poisson import Poisson
from ..poisson_gaussian import LEAST_READ_NOISE, QuasiPoisson
from ..scatter import Scatter
from .lattice import lattice_step
from .stop_band import StopBand

_CONVINCING = 14  # chi-square on one degree of freedom
_RELUCTANCE = 5  # the factor on that, for a frame to have more parameters than its recording
_FAINTEST = 1e-4  # of the peak: the photon of data that show no noise at all
_MATERIAL = 1.3  # variances within this ratio restore alike
_SMOOTH = 0.6  # the share of the readings that lie in line with their neighbours
_LEEWAY = 1.15, 1.5  # in the variance of counts: of a lone frame, and of one among other counts


class Kind(IntEnum):
    """How the variance depends on the signal. From `CONSTANT` on, each includes those before."""

    COUNTS, CLIPPED, CONSTANT, PROPORTIONAL, READ_NOISE, PEDESTAL = range(6)


class Choice:
    """The `kind` and the `law` that fit the `valid` data, leaning to the kind that is `usual`."""

    def __init__(
        self, data: Array, valid: Array, psf: Array, maps: bool, usual: Kind | None
    ) -> None:
        self.data, self.valid, self.psf, self.maps, self.usual = data, valid, psf, maps, usual
        self.readings = data.ravel() if valid.all() else data[valid]
        self.step, band = lattice_step(self.readings), StopBand(data, valid, psf)
        if counts := self._counts(band):
            self.kind, self.law = Kind.COUNTS, counts
        elif self.step and self._is_only_rounded(band.white):
            self.kind, self.law = Kind.CONSTANT, Gaussian(self._rounding**0.5)
        else:
            self.scatter = band.best
            self.kind, law = self._clipped() or self._by_variance()
            self.law = law.noting(colour=self.scatter.colour)

    def _counts(self, band: StopBand) -> NoiseLaw | None:
        step, readings = self.step, self.readings
        if not step or readings.min() < 0:
            return None
        if _are_drawn_shapes(self.data, self.valid, readings):
            return Poisson(1 / (_FAINTEST * float(readings.max())))
        leeway = _LEEWAY[self.usual is Kind.COUNTS]
        return (
            Poisson(1 / step)
            if _vary_as_counts(band.white, step / band.white.unit, leeway)
            else None
        )

    @cached_property
    def _rounding(self) -> float:
        """Its variance. Smooth parts come out flat, so that their error goes unseen."""
        span = float(self.readings.max()) - float(self.readings.min())
        return self.step**2 / 12 * (span > 16 * self.step)

    def _is_only_rounded(self, scatter: Scatter) -> bool:
        """Whether the data have no noise of their own, and so repeat from sample to sample."""
        if scatter.constant() * scatter.unit**2 >= self._rounding:
            return False
        some = self.readings[len(self.readings) // 2 :][: 2**16].astype(float)
        # Every other sample, since those between may be interpolated.
        in_line = np.diff(some[::2], 2) == 0
        return bool(in_line.sum() > _SMOOTH * in_line.size)

    def _clipped(self) -> tuple[Kind, NoiseLaw] | None:
        def with_zeros() -> Scatter:
            return StopBand(self.data, self.valid, self.psf, keep_zeros=True).white

        if not (found := clipping(self.readings, self.step, with_zeros)):
            return None
        variance, slope = found
        if self.maps and slope * float(self.readings.max()) > (_MATERIAL - 1) * variance:
            variance = variance + slope * self._smoothed()
        return Kind.CLIPPED, ClippedGaussian(np.sqrt(variance), self.step)

    def _by_variance(self) -> tuple[Kind, NoiseLaw]:
        scatter, readings, step, unit = self.scatter, self.readings, self.step, self.scatter.unit
        slope, dark = scatter.line_from_darkest
        curve, constant = scatter.variance_at(scatter.level), scatter.constant()
        negative = scatter.darkest < -2 * np.sqrt(curve.min())
        grows = (self.maps or not negative) and self._needs(Kind.PROPORTIONAL, curve, constant)
        if (step or not grows) and _are_islands(self.data, self.valid, readings):
            return Kind.COUNTS, Poisson(1 / (step or _FAINTEST * float(readings.max())))
        signal, (photon, base) = np.maximum(scatter.level, 0), scatter.line()
        line = photon * signal + base
        is_high = slope * scatter.darkest > dark + 2 * slope * np.sqrt(dark + scatter.floor)
        raised = self.maps and (is_high or self.usual is Kind.PEDESTAL)
        if grows and (negative or (raised and self._needs(Kind.PEDESTAL, curve, line))):
            variance = slope * (self._smoothed() / unit - scatter.darkest) + dark
            least = max(dark, np.quantile(curve, 0.05))
            law = Gaussian(np.sqrt(np.maximum(variance, least)) * unit)
            return Kind.PEDESTAL, law.noting(growth=slope * unit)
        if grows and readings.min() >= 0:
            proportion, _ = scatter.line(base=0)
            if not self._needs(Kind.READ_NOISE, line, proportion * signal):
                return Kind.PROPORTIONAL, Poisson(1 / (proportion * unit))
        if grows and (photon or self.usual is Kind.READ_NOISE):
            photon = photon or 1e-3 * base / (float(signal.mean()) or 1.0)
            read_noise = max(np.sqrt(base) / photon, LEAST_READ_NOISE)
            return Kind.READ_NOISE, QuasiPoisson(read_noise, 1 / (photon * unit))
        return Kind.CONSTANT, Gaussian(max(np.sqrt(constant) * unit, self._rounding**0.5))

    def _needs(self, kind: Kind, better: Array, worse: Array) -> bool:
        """Whether the variances of that `kind` are better beyond doubt, and by enough to matter."""
        usual = self.usual if self.usual and self.usual >= Kind.CONSTANT else None
        if usual and usual >= kind:
            return True
        material = np.maximum(better, worse) > _MATERIAL * np.minimum(better, worse)
        evidence = self.scatter.evidence(better, worse) / (_RELUCTANCE if usual else 1)
        return bool(material.any()) and evidence > _CONVINCING

    def _smoothed(self) -> Array:
        """Local means over the valid samples. A weight that followed a sample's own noise would
        bias faint light, so the sample itself counts only among bright neighbours."""
        valid, scatter = self.valid, self.scatter
        slope, dark = scatter.line_from_darkest
        # Wider, where neighbours share their noise or a few of them hold too few photons.
        wide = bool(scatter.colour or slope > dark**0.5)
        box = [7 + 14 * wide if self.psf.ndim == 1 else 3 + 2 * wide] * self.psf.ndim
        values = np.where(valid, self.data, 0).astype(np.float64)
        total, counts = (box_sums(array, box, "symmetric") for array in (values, 1.0 * valid))
        others = (total - values) / (counts - valid).clip(1)
        is_faint = others / scatter.unit < scatter.darkest + 3 * dark**0.5 + 10 * slope
        return np.where(is_faint & (counts > valid), others, total / counts.clip(1))


def _vary_as_counts(scatter: Scatter, step: float, leeway: float) -> bool:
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
        if not low / leeway - doubt < ratio < high * leeway + doubt:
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
