"""Normal matrices as bands round a ring: ``band[j, d] = H[(j + d) % size, j]``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import blas, toeplitz

from ..._kernels import Cpu
from ..._typing import Array
from ...operators import Convolution, as_operator
from ...operators.boundaries import unwrapped


def gram_band(terms: Sequence[tuple[Any, Any]]) -> Array:
    """The band of ``H = sum(B' diag(w) B for B, w in terms)``, in float64."""
    operators = [as_operator(B) for B, _ in terms]
    size = operators[0].shape[1]
    if any(B.shape[1] != size for B in operators):
        raise ValueError("every term must act on the same number of unknowns")
    bands: list[Array] = []
    for B, (_, given) in zip(operators, terms, strict=True):
        weights = np.broadcast_to(np.ravel(given), B.shape[:1])
        if bands and not weights.any():
            continue
        if B.convolution and _is_shift_invariant(B.convolution):
            bands.append(_convolution_band(B.convolution, weights))
        else:
            bands.append(_sparse_band(B.astype(float).tosparse(), weights))
    total, *others = sorted(bands, key=lambda band: -band.shape[1])
    for band in others:
        total[:, : band.shape[1]] += band
    return total


def _sparse_band(matrix: scipy.sparse.csr_array, weights: Array) -> Array:
    size = matrix.shape[1]
    matrix, width = unwrapped(matrix)
    band = np.zeros((size + width, width))
    Cpu.add_gram(matrix, weights, band)
    band[:width] += band[size:]
    return band[:size]


def _is_shift_invariant(blur: Convolution) -> bool:
    """Whether each column is the kernel, shifted; and is short enough to go in a band."""
    if len(blur.domain_shape) > 1 or blur.boundary == "reflect":
        return False
    longest = blur.shape[1] // 2 if blur.boundary == "periodic" else blur.shape[1]
    return sum(blur.reach[0]) < longest


def _convolution_band(blur: Convolution, weights: Array) -> Array:
    """``H[j + d, j] = sum(w[j - shift + k] h[k] h[k - d] for k)``, as one triangular product."""
    ((before, after),), (origin,), size = blur.reach, blur.origin, blur.shape[1]
    kernel = blur.device.to_host(blur.weights)[origin - before : origin + after + 1].astype(float)
    shift = blur.frame[0].start + before
    margins = shift, size + kernel.size - 1 - shift - weights.size
    padded = np.pad(weights, margins, "wrap" if blur.boundary == "periodic" else "constant")
    windows = np.array(sliding_window_view(padded, kernel.size), float, order="C")
    products = toeplitz(kernel) * kernel[:, None]
    band = blas.dtrmm(1.0, products.T, windows.T, overwrite_b=True).T
    if blur.boundary == "zero":
        last = band[size - kernel.size :]
        last[np.add(*np.indices(last.shape, sparse=True)) >= kernel.size] = 0
    return band
