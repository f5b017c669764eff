"""Estimating a PSF from the blurred data themselves."""

from .choice import estimate_psf
from .sample import Sample, busiest

__all__ = ["Sample", "busiest", "estimate_psf"]
