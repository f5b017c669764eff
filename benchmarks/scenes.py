"""Scenes, blurs and simulated observations for the quality and coverage tables.

Constants in lensolve are chosen on the `development` half; figures come from the `report` half.
Photographs are scikit-image's sample data.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import ndimage, signal

MARGIN = 24
PEAKS = (30, 300, 3000)


def photograph(name: str, rng: np.random.Generator, side: int) -> np.ndarray:
    from skimage import color, data, transform

    image = getattr(data, name)()
    image = color.rgb2gray(image) if image.ndim == 3 else image / image.max()
    image = transform.downscale_local_mean(image, max(1, min(image.shape) // (side + 40)))
    top, left = ((n - side) // 2 for n in image.shape)
    return image[top : top + side, left : left + side]


def points(rng: np.random.Generator, shape: tuple[int, ...], count: int, decades: float):
    scene = np.zeros(shape)
    np.add.at(
        scene,
        tuple(rng.integers(0, shape, (count, len(shape))).T),
        10 ** rng.uniform(-decades, 0, count),
    )
    return scene


def stars(rng: np.random.Generator, side: int, spacing: int, width: float, sky: float):
    scene = ndimage.gaussian_filter(points(rng, (side, side), side**2 // spacing**2, 2.5), width)
    return scene / scene.max() + sky


def galaxy(rng: np.random.Generator, side: int, knots: float) -> np.ndarray:
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j] + rng.uniform(-0.1, 0.1, (2, 1, 1))
    radius, angle = np.hypot(x, 1.4 * y) + 0.5 / side, np.arctan2(1.4 * y, x)
    arms = (1 + np.cos(2 * angle - rng.uniform(4, 7) * np.log(radius))) ** 2
    disc = np.exp(-radius / 0.25) * (0.1 + 0.06 * arms)
    clusters = ndimage.gaussian_filter(points(rng, disc.shape, side, 1.5), 0.8)
    return disc * (1 + knots * clusters) + 2 * np.exp(-np.sqrt(radius / 0.006)) + 0.005


def cells(rng: np.random.Generator, side: int, softness: float, ndim: int = 2) -> np.ndarray:
    shape = (side,) * 2 if ndim == 2 else (side // 5, side // 3, side // 3)
    field, texture = (
        ndimage.gaussian_filter(rng.normal(size=shape), s) for s in (12 / (ndim - 1), 2.5)
    )
    inside = ndimage.gaussian_filter(1.0 * (field > 0.5 * field.std()), softness)
    return 0.03 + inside * np.exp(0.3 * texture / texture.std())


def blobs(rng: np.random.Generator, side: int) -> np.ndarray:
    field = ndimage.gaussian_filter(rng.normal(size=(side, side)), 5)
    return np.exp(0.6 * field / field.std())


def spectrum(rng: np.random.Generator, side: int, width: float) -> np.ndarray:
    channel = np.arange(8 * side)
    centres, widths = rng.uniform(0, channel.size, 30), width * rng.uniform(0.6, 3, 30)
    lines = 10 ** rng.uniform(-1.5, 0, 30) / (1 + ((channel[:, None] - centres) / widths) ** 2)
    return lines.sum(axis=1) + 0.05 * (1.2 + np.sin(channel / side))


def beads(rng: np.random.Generator, side: int) -> np.ndarray:
    scene = ndimage.gaussian_filter(points(rng, (side // 5, side // 3, side // 3), 150, 1), 1.2)
    return scene / scene.max() + 0.01


SCENES: dict[str, dict[str, Callable[..., np.ndarray]]] = {
    "development": {
        "camera": partial(photograph, "camera"),
        "cat": partial(photograph, "chelsea"),
        "grass": partial(photograph, "grass"),
        "cells": partial(cells, softness=2.5),
        "blobs": blobs,
        "galaxy": partial(galaxy, knots=8),
        "stars": partial(stars, spacing=18, width=0, sky=3e-4),
        "soft stars": partial(stars, spacing=14, width=0.9, sky=3e-3),
        "spectrum": partial(spectrum, width=1.5),
        "beads 3-D": beads,
    },
    "report": {
        "astronaut": partial(photograph, "astronaut"),
        "coins": partial(photograph, "coins"),
        "gravel": partial(photograph, "gravel"),
        "brick": partial(photograph, "brick"),
        "cell": partial(photograph, "cell"),
        "deep field": partial(photograph, "hubble_deep_field"),
        "spiral": partial(galaxy, knots=20),
        "star field": partial(stars, spacing=12, width=0, sky=1e-3),
        "lines": partial(spectrum, width=2.5),
        "nuclei 3-D": partial(cells, softness=1.0, ndim=3),
    },
}


def bands(rng: np.random.Generator, side: int) -> np.ndarray:
    channel = np.arange(8 * side)[:, None]
    centres, widths = rng.uniform(0, channel.size, 6), rng.uniform(25, 120, 6)
    return 0.05 + np.exp(-(((channel - centres) / widths) ** 2)) @ rng.uniform(0.2, 1, 6)


#: Extended light, how many points lie on it between samples, and the decades that they span.
MIXED: dict[str, tuple[Callable[..., np.ndarray], int, float]] = {
    "stars on a galaxy": (partial(galaxy, knots=0), 40, 2.5),
    "lines on bands": (bands, 12, 2.0),
    "puncta in cells": (partial(cells, softness=1.5), 80, 1.0),
    "puncta in nuclei 3-D": (partial(cells, softness=1.0, ndim=3), 25, 1.0),
}


def kernel(
    kind: str, ndim: int, stretch: float = 1.0, shift: Any = 0.0, more: int = 0
) -> np.ndarray:
    """A unit-sum blur; `stretch` widens it, to make a PSF that is a little wrong.

    Its array holds `more` samples of the wings on each side.
    """
    half, fine = {1: (20, 5), 2: (10, 5), 3: (5, 3)}[ndim]
    side = 2 * (half + more) + 1
    axis = (np.arange(side * fine) - (side * fine - 1) / 2) / fine
    axes = [(axis - s) / stretch * 10 / half for s in np.broadcast_to(shift, ndim)]
    grid = np.meshgrid(*axes, indexing="ij")
    radius = np.sqrt(sum(g**2 for g in grid))
    if kind == "gaussian":
        weights = np.exp(-0.5 * (radius / 2) ** 2)
    elif kind == "moffat":
        weights = (1 + (radius / 2.5) ** 2) ** -2.5
    elif kind == "disk":
        weights = 1.0 * (radius < 3.5)
    else:
        off_track = sum((g - 1.5 * np.sin(grid[-1] / 2)) ** 2 for g in grid[:-1])
        weights = (np.abs(grid[-1]) < 5.5) * np.exp(-2 * off_track)
    weights = weights.reshape((side, fine) * ndim).sum(axis=tuple(range(1, 2 * ndim, 2)))
    return weights / weights.sum()


def with_points(
    scene: np.ndarray, blur: str, positions: np.ndarray, fluxes: np.ndarray, more: int = 0
):
    """The scene with each point shared among its nearest samples, and its exact blurred image."""
    half = len(kernel(blur, scene.ndim)) // 2 + more
    truth, light = scene.copy(), np.zeros(np.add(scene.shape, 2 * half))
    for position, flux in zip(positions, fluxes, strict=True):
        corner = np.floor(position).astype(int)
        shares = reduce(np.multiply.outer, [(1 - part, part) for part in position - corner])
        truth[*map(slice, corner, corner + 2, strict=False)] += flux * np.array(shares)
        stamp = kernel(blur, scene.ndim, shift=position - corner, more=more)
        light[*map(slice, corner, corner + 2 * half + 1, strict=False)] += flux * stamp
    smooth = signal.fftconvolve(scene, kernel(blur, scene.ndim, more=more), "same")
    return truth, smooth + light[(slice(half, -half),) * scene.ndim]


@dataclass(frozen=True)
class Case:
    scene: str
    blur: str
    peak: int
    wrong_psf: bool
    truth: np.ndarray
    data: np.ndarray
    psf: np.ndarray


def cases(half: str, side: int = 192, repeats: int = 1) -> Iterator[Case]:
    """Each scene at each peak count, the blurs taken in turn, and once with a PSF 8% too wide."""
    blurs = ("gaussian", "moffat", "disk", "motion")
    rng = np.random.default_rng(list(SCENES).index(half))
    for index, (name, make) in enumerate(SCENES[half].items()):
        scene = make(rng, side + 2 * MARGIN)
        margin = MARGIN if scene.ndim < 3 else 6
        frame = (slice(margin, -margin),) * scene.ndim
        for run, peak in enumerate((*PEAKS, 300) * repeats):
            blur, wrong = blurs[(index + run + run // 4) % 4], run % 4 == 3
            mean = signal.fftconvolve(scene, kernel(blur, scene.ndim), "same")[frame]
            scale = peak / mean.max()
            data = rng.poisson(np.maximum(scale * mean, 0)).astype(np.float32)
            given = kernel(blur, scene.ndim, 1.08 if wrong else 1.0)
            yield Case(name, blur, peak, wrong, scale * scene[frame], data, given)


def mixed_cases(side: int = 192) -> Iterator[Case]:
    """As `cases`, for the `MIXED` scenes. The faintest point adds half the peak count."""
    rng = np.random.default_rng(2)
    for name, (make, count, decades) in MIXED.items():
        scene = make(rng, side + 2 * MARGIN)
        margin = MARGIN if scene.ndim < 3 else 6
        frame = (slice(margin, -margin),) * scene.ndim
        positions = rng.uniform(margin, np.subtract(scene.shape, margin + 1), (count, scene.ndim))
        heights = 10 ** rng.uniform(0, decades, count) / 2
        for run, peak in enumerate((*PEAKS, 300)):
            blur, wrong = ("gaussian", "moffat")[run % 2], run == 3
            psf = kernel(blur, scene.ndim)
            extended = scene * peak / signal.fftconvolve(scene, psf, "same")[frame].max()
            truth, mean = with_points(extended, blur, positions, heights * peak / psf.max())
            data = rng.poisson(np.maximum(mean[frame], 0)).astype(np.float32)
            given = kernel(blur, scene.ndim, 1.08 if wrong else 1.0)
            yield Case(name, blur, peak, wrong, truth[frame], data, given)
