"""Richardson-Lucy and Wiener, mirror-padded and tuned while looking at the truth."""

import numpy as np
from scipy import fft


def psnr(estimate: np.ndarray, truth: np.ndarray) -> float:
    return float(10 * np.log10(truth.max() ** 2 / np.mean((estimate - truth) ** 2)))


def _mirrored(data: np.ndarray, psf: np.ndarray):
    pads = [
        (k, fft.next_fast_len(n + 2 * k, True) - n - k)
        for n, k in zip(data.shape, psf.shape, strict=True)
    ]
    padded = np.pad(data, pads, "symmetric")
    wrapped = np.zeros_like(padded)
    wrapped[tuple(map(slice, psf.shape))] = psf
    wrapped = np.roll(wrapped, [-(k // 2) for k in psf.shape], range(psf.ndim))
    frame = tuple(slice(k, k + n) for n, k in zip(data.shape, psf.shape, strict=True))
    return padded, fft.rfftn(wrapped), frame


def richardson_lucy(
    data: np.ndarray, psf: np.ndarray, truth: np.ndarray, limit: int = 2000
) -> float:
    """The best PSNR over iteration counts."""
    padded, transfer, frame = _mirrored(np.maximum(data, 0), psf)
    x = np.full_like(padded, padded.mean())
    best, best_step = -np.inf, 0
    for step in range(limit):
        ratio = padded / np.maximum(fft.irfftn(transfer * fft.rfftn(x), x.shape), 1e-6)
        x *= np.maximum(fft.irfftn(transfer.conj() * fft.rfftn(ratio), x.shape), 1e-6)
        best, best_step = max((best, best_step), (psnr(x[frame], truth), step))
        if step > 1.5 * best_step + 10:
            break
    return best


def wiener(data: np.ndarray, psf: np.ndarray, truth: np.ndarray) -> float:
    """The best PSNR over weights, with scikit-image's default Laplacian regulariser."""
    padded, transfer, frame = _mirrored(data, psf)
    waves = np.ix_(*[np.arange(m) / n for m, n in zip(transfer.shape, padded.shape, strict=True)])
    roughness = sum(2 - 2 * np.cos(2 * np.pi * f) for f in waves) ** 2
    numerator, power = transfer.conj() * fft.rfftn(padded), np.abs(transfer) ** 2
    return max(
        psnr(fft.irfftn(numerator / (power + weight * roughness), padded.shape)[frame], truth)
        for weight in np.logspace(-6, 4, 41)
    )
