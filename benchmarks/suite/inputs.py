"""Seeded observations of any shape."""

import numpy as np
from scenes import kernel
from scipy import ndimage

import lensolve as ls


def observation(shape, dtype="float32", blur="gaussian"):
    """Counts and their PSF, made with little memory, so that a solve's peak stands out."""
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.standard_normal(shape, "float32"), 4)
    scene = 30 + 270 * (field > 0.5 * field.std()).astype(dtype)
    psf = kernel(blur, len(shape)).astype(dtype)
    mean = ls.Convolution(psf, shape, "reflect").apply(scene)
    return rng.poisson(mean).astype(dtype), psf
