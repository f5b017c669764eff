"""The learned prior beside the default: shipped on photographs, and trained on other scenes."""

import time
from functools import partial
from itertools import product

import numpy as np
from compare_unknown import shake
from scenes import cells, kernel, photograph, spectrum
from scipy import signal

import lensolve as ls

#: None of these was used to train the shipped filters, or to choose how they are trained.
PHOTOGRAPHS = "camera", "clock", "grass", "gravel", "immunohistochemistry", "text"
#: A scene of each kind from a generator, and the samples to train on.
KINDS = {
    "Cells": (partial(cells, side=160, softness=1.0), 20),
    "Cells in 3-D": (partial(cells, side=160, softness=1.0, ndim=3), 6),
    "Spectra": (partial(spectrum, side=160, width=2.0), 30),
}


def scores(prior, scene, psf, noise, rng):
    """The gain in dB, the coverage, and the time in bare calls. A whole `noise` is a peak count."""
    truth = scene[*(slice(n // 2, -(n // 2)) for n in psf.shape)] / scene.max()
    mean = signal.fftconvolve(scene / scene.max(), psf, "valid")
    data, unit = (rng.poisson(noise * mean), noise) if noise > 1 else (rng.normal(mean, noise), 1)
    errors, times = [], []
    for one in None, prior:
        start = time.process_time()
        result = ls.deconvolve(data, psf, prior=one, origin="center")
        times.append(time.process_time() - start)
        errors.append(np.mean((result.estimate - unit * truth) ** 2))
    low, high = result.interval()
    covered = np.mean((low <= unit * truth) & (unit * truth <= high))
    return 10 * np.log10(errors[0] / errors[1]), covered, times[1] / times[0]


def row(name, noise, found):
    gains, coverages, times = np.transpose(found)
    return (
        name, f"{noise} counts" if noise > 1 else f"{noise:.0%}", f"{gains.mean():+.2f}",
        f"{gains.min():+.2f}", f"{coverages.mean():.0%}", f"{np.median(times):.1f}",
    )  # fmt: skip


def table(quick):
    rng = np.random.default_rng(0)
    yield "Scenes", "Noise", "Mean gain", "Least", "Coverage", "Bare calls"
    pictures = [photograph(name, rng, 170 if name == "text" else 256) for name in PHOTOGRAPHS]
    blurs = {"shake": shake, "Gaussian": lambda _: kernel("gaussian", 2)}
    for (name, blur), noise in product(blurs.items(), (0.01, 0.03, 300)):
        found = [
            scores(ls.priors.Learned(), picture, blur(rng), noise, rng)
            for picture in pictures[: 1 if quick else None]
        ]
        yield row(f"Photographs, {name}", noise, found)
    for name, (draw, count) in KINDS.items():
        samples = [draw(rng) for _ in range(count)]
        prior = ls.priors.Learned.from_samples(samples, steps=5 if quick else 500)
        for noise in 0.01, 300:
            psfs = [kernel(kind, samples[0].ndim) for kind in ("gaussian", "moffat") * 2]
            yield row(name, noise, [scores(prior, draw(rng), psf, noise, rng) for psf in psfs])
