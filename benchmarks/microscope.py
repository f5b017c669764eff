"""Widefield stacks: a microscope's PSF, and specimens that run on past the frame."""

import numpy as np
from scipy import fft, ndimage, signal


def widefield_psf(shape, voxel=(0.3, 0.11, 0.11), na=1.4, index=1.515, wavelength=0.52):
    """By scalar diffraction, summed over each pixel. Lengths are micrometres."""
    fine, side = 3, 3 * (2 * max(shape[1:]) + 1)
    waves = fft.fftfreq(side, voxel[1] / fine)
    squares = waves[:, None] ** 2 + waves**2
    axial = np.sqrt(((index / wavelength) ** 2 - squares).clip(0))
    pupil = (squares < (na / wavelength) ** 2).astype(np.complex64)
    window = tuple(slice((side - fine * n) // 2, (side + fine * n) // 2) for n in shape[1:])
    planes = []
    for depth in (np.arange(shape[0]) - shape[0] // 2) * voxel[0]:
        field = fft.ifft2(pupil * np.exp(2j * np.pi * depth * axial).astype(np.complex64))
        light = abs(fft.fftshift(field)[window]) ** 2
        planes.append(light.reshape(shape[1], fine, shape[2], fine).sum(axis=(1, 3)))
    return (np.array(planes) / np.sum(planes)).astype(np.float32)


def nuclei(rng, shape):
    """Textured ellipsoids, a few micrometres across."""
    grid, inside = np.ogrid[*map(slice, shape)], np.zeros(shape, bool)
    for _ in range(np.prod(shape[1:]) // 3000 + 1):
        centre = rng.uniform((0.35 * shape[0], 0, 0), (0.65 * shape[0], *shape[1:]))
        radii = rng.uniform(0.7, 1.2, 3) * (8, 22, 22)
        inside |= sum(((g - c) / r) ** 2 for g, c, r in zip(grid, centre, radii, strict=True)) < 1
    texture = ndimage.gaussian_filter(rng.normal(size=shape), (1, 2.5, 2.5))
    return 0.02 + ndimage.gaussian_filter(inside * np.exp(0.5 * texture / texture.std()), 0.7)


def filaments(rng, shape):
    """Thin, gently curved threads."""
    scene = np.zeros(shape)
    for _ in range(np.prod(shape[1:]) // 500 + 1):
        heading = rng.uniform(0, 7) + np.cumsum(rng.normal(0, 0.02, 400))
        steps = np.column_stack(
            [np.full(400, rng.normal(0, 0.06)), np.cos(heading), np.sin(heading)]
        )
        start = rng.uniform((0.3 * shape[0], 0, 0), (0.7 * shape[0], *shape[1:]))
        path = np.rint(start + np.cumsum(steps / 2, axis=0)).astype(int) % shape
        np.add.at(scene, tuple(path.T), rng.uniform(0.3, 1))
    return 0.002 + ndimage.gaussian_filter(scene, (0.6, 1, 1))


def vesicles(rng, shape):
    """Small, bright spheres in a dim layer."""
    scene = np.zeros(shape)
    count = np.prod(shape[1:]) // 120
    places = rng.uniform((0.3 * shape[0], 0, 0), (0.7 * shape[0], *shape[1:]), (count, 3))
    np.add.at(scene, tuple(places.astype(int).T), 10 ** rng.uniform(-1, 0, count))
    scene = ndimage.gaussian_filter(scene, (0.9, 2, 2))
    layer = np.exp(-(np.linspace(-4, 4, shape[0]) ** 2) / 2)[:, None, None]
    return scene / scene.max() + 0.02 * layer + 0.002


def tissue(rng, shape):
    """Patches at every depth, above and below the frame too."""
    field = ndimage.gaussian_filter(rng.normal(size=shape), (1.5, 4, 4))
    return 0.05 + ndimage.gaussian_filter(1.0 * (field > field.std()), 0.8)


def stack(specimen, shape, psf, peak, seed=0):
    """Counts of a frame in the middle of a larger specimen, and the truth in that frame."""
    rng, beyond = np.random.default_rng(seed), (shape[0] // 4, 32, 32)
    scene = specimen(rng, tuple(np.add(shape, np.multiply(2, beyond)))).astype(np.float32)
    frame = tuple(slice(b, b + n) for b, n in zip(beyond, shape, strict=True))
    mean = signal.fftconvolve(scene, psf, "same")[frame].clip(0)
    scale = peak / mean.max()
    return rng.poisson(scale * mean).astype(np.float32), scale * scene[frame]


def richardson_lucy_with_momentum(data, psf, steps=50):
    """Biggs and Andrews's acceleration, on the grid of frame plus PSF (Bertero and Boccacci)."""
    torus = [fft.next_fast_len(n + k - 1, True) for n, k in zip(data.shape, psf.shape, strict=True)]
    spectrum, frame = fft.rfftn(psf, torus), tuple(map(slice, data.shape))
    for axis, taps in enumerate(psf.shape):
        turns = (fft.rfftfreq if axis == psf.ndim - 1 else fft.fftfreq)(torus[axis]) * (taps // 2)
        phase = np.exp(2j * np.pi * turns).astype(spectrum.dtype)
        spectrum *= phase.reshape(-1, *[1] * (psf.ndim - 1 - axis))

    def blur(x, transfer):
        transform = fft.rfftn(x, torus)
        transform *= transfer
        return fft.irfftn(transform, torus, overwrite_x=True)

    adjoint = spectrum.conj()
    seen = blur(np.ones_like(data), adjoint)
    gain = np.where(seen > 1e-3, 1 / seen.clip(1e-3), 0)
    x = before = np.full(torus, data.mean(), data.dtype)
    for step in range(steps):
        ahead = (x + max(step - 1, 0) / (step + 2) * (x - before)).clip(1e-6 * data.mean())
        before, x = x, blur(data / blur(ahead, spectrum)[frame].clip(1e-12), adjoint)
        x *= ahead
        x *= gain
    return x[frame]
