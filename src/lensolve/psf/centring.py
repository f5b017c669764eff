"""Arrays whose origin is at ``size // 2``, in shapes that may differ."""

import numpy as np

from .._typing import Array, Shape


def centred(weights: Array, origin: Shape, shape: Shape | None = None) -> Array:
    """Padded so that `origin` is the centre: to an odd size, or to `shape` where that holds it."""
    place, sizes = np.array(origin), np.array(weights.shape)
    least = np.maximum(2 * place, 2 * (sizes - place) - 1)
    wanted = least | 1 if shape is None else np.where(shape >= least, shape, least | 1)
    before = wanted // 2 - place
    return np.pad(weights, np.transpose([before, wanted - sizes - before]))


def centred_in(psf: Array, shape: Shape) -> Array:
    """Padded or cut to this shape about its centre."""
    before = np.array(shape) // 2 - np.array(psf.shape) // 2
    after = np.subtract(shape, psf.shape) - before
    psf = np.pad(psf, np.transpose([before, after]).clip(0))
    return psf[
        *(slice(start, start + n) for start, n in zip((-before).clip(0), shape, strict=True))
    ]


def centred_stack(psfs: list[Array]) -> Array:
    """Each padded to the shape that holds them all."""
    shape = tuple(np.max([psf.shape for psf in psfs], axis=0).tolist())
    return np.array([centred_in(psf, shape) for psf in psfs])


def difference(first: Array, second: Array) -> Array:
    shape = tuple(np.maximum(first.shape, second.shape))
    return centred_in(first, shape) - centred_in(second, shape)
