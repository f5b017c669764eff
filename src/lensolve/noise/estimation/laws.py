"""Noise laws and their parameters, read from the data before any solve."""

from dataclasses import replace

import numpy as np

from ..._errors import DataError
from ..._typing import Array
from ..clipped import ClippedGaussian
from ..gaussian import Gaussian
from ..joint import JointLaw
from ..law import NoiseLaw
from ..poisson import Poisson
from ..poisson_gaussian import PoissonGaussian
from ..scatter import Scatter
from .choice import Choice, Kind
from .stop_band import StopBand


def estimate(
    law: NoiseLaw | None,
    data: Array,
    valid: Array | None = None,
    psf: Array | None = None,
    *,
    maps: bool = True,
    usual: Kind | None = None,
) -> NoiseLaw:
    """Fill in the unknown parameters of `law` or, given None, choose a law as well.

    `valid` must leave out saturated samples. The PSF blurs the last axes of the data, and any
    others index frames that share the law; with no PSF, the signal is taken to be smooth.
    With `maps` off, the chosen law has no per-sample parameter, and so suits any other frame.
    The kind that is `usual` in a recording is kept unless this frame clearly needs another.

    The choice is the first of these that fits:

    - `Poisson`, if the readings are multiples of a step and vary as counts of it do;
    - `ClippedGaussian`, if they pile up at zero, and their variance falls there as clipping has it;
    - `Gaussian`, if the variance does not grow with the signal, unless the data are small
      features among zeros, which a constant variance would not leave;
    - `Poisson` with a fitted gain, if the variance is proportional to the signal;
    - `QuasiPoisson`, if it is that plus a constant;
    - `Gaussian` with a map of deviations, if it is that less a constant, or the signal goes
      negative. That means an offset, but one that read noise confounds, and a wrong offset would
      shift the result.
    """
    if law is not None and not law.unknown:
        return law
    data = np.asarray(data)
    valid = np.isfinite(data) if valid is None else np.asarray(valid)
    psf = np.ones((1,) * data.ndim) if psf is None else np.asarray(psf, np.float64)
    if not valid.any():
        raise DataError("no sample is left to show the noise; give the noise law in full")
    if law is None:
        return Choice(data, valid, psf, maps, usual).law
    law.require(data.shape, known=False)
    scatters = []

    def measure(values: Array) -> Scatter:
        scatters.append(StopBand(values, valid, psf).best)
        return scatters[-1]

    return law.over(valid).filled(data, valid, measure).noting(colour=scatters[-1].colour)


def widened(law: NoiseLaw, factor: float) -> NoiseLaw:
    """A law that `estimate` chose, with its variance times `factor`."""
    if isinstance(law, JointLaw):
        pairs = zip(law.laws, law.inferred, strict=True)
        return replace(
            law, laws=tuple(widened(one, factor) if free else one for one, free in pairs)
        )
    if isinstance(law, PoissonGaussian):
        wider: NoiseLaw = replace(
            law, read_noise=law.read_noise / factor**0.5, gain=law.gain / factor
        )
    elif isinstance(law, Poisson):
        wider = replace(law, gain=law.gain / factor)
    else:
        assert isinstance(law, Gaussian | ClippedGaussian)
        wider = replace(law, sigma=law.sigma * factor**0.5)
    return wider.noting(colour=law.colour, growth=law.growth * factor)
