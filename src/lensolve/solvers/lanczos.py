"""Log-determinants of matrices that are too large to factor."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh_tridiagonal

from .._kernels import Cpu
from .._typing import Array

_PROBES, _STEPS = 8, 150


def log_determinant(apply: Callable[[Array, Array], Array], diagonal: Array, device: Cpu) -> float:
    """Stochastic Lanczos quadrature, for a positive definite matrix with about this `diagonal`."""
    xp, rng = device.xp, device.generator(0)
    scale = diagonal**-0.5
    total = 0.0
    for _ in range(_PROBES):
        v = xp.sign(rng.standard_normal(diagonal.shape, diagonal.dtype)) / diagonal.size**0.5
        previous, alphas, betas = 0 * v, [], [0.0]
        for _ in range(min(_STEPS, diagonal.size)):
            image = scale * apply(scale * v, xp.empty_like(v)) - betas[-1] * previous
            alphas.append(device.dot(v, image))
            device.axpby(-alphas[-1], v, 1.0, image)
            betas.append(device.dot(image, image) ** 0.5)
            if betas[-1] < 1e-6 * alphas[0]:
                break
            previous, v = v, image / betas[-1]
        nodes, vectors = eigh_tridiagonal(alphas, betas[1:-1])
        total += vectors[0] ** 2 @ np.log(nodes.clip(1e-16 * nodes.max()))
    return diagonal.size * total / _PROBES + float(xp.log(diagonal).sum(dtype=float))
