"""The bare call on the defects and the processing of `detectors.py`, beside Richardson-Lucy.

Every detector meets every scene, with a blur and a count level drawn at random. Constants in
lensolve are chosen on the development scenes; the table is of the others, with a seed of its own.
"""

import warnings
from itertools import cycle, groupby, islice
from typing import NamedTuple

import numpy as np
from detectors import DETECTORS
from scenes import MARGIN, MIXED, PEAKS, SCENES, kernel, with_points
from scipy import ndimage, signal

import lensolve as ls

BLURS = "gaussian", "moffat", "disk", "motion"
SCENES_EACH = 18


class Run(NamedTuple):
    detector: str
    name: str
    truth: np.ndarray
    data: np.ndarray
    psf: np.ndarray
    seen: np.ndarray


class Score(NamedTuple):
    #: In dB, over the data and over the peer.
    gain: float
    lead: float
    #: The error of the total as a share of it, and whether that is over 2% and three deviations.
    flux: float
    biased: bool
    coverage: float

    def faults(self):
        checks = {
            f"{-self.gain:.1f} dB worse than its input": self.gain < 0,
            f"{-self.lead:.1f} dB behind the peer": self.lead < -0.5,
            f"flux {self.flux:+.1%}": self.biased,
            f"coverage {self.coverage:.0%}": self.coverage <= 0.85,
        }
        return [text for text, failed in checks.items() if failed]


def runs(half, seed, side=128):
    makers = {name: (make, 0, 0) for name, make in SCENES[half].items()} | MIXED
    scenes = list(islice(cycle(makers.items()), SCENES_EACH))
    for number, (detector, (read, factor, is_dark)) in enumerate(DETECTORS.items()):
        for index, (name, (make, count, decades)) in enumerate(scenes):
            rng = np.random.default_rng([seed, number, index])
            scene, blur = make(rng, side + 2 * MARGIN), rng.choice(BLURS[: 2 if count else 4])
            margin, peak = MARGIN if scene.ndim < 3 else 6, factor * rng.choice(PEAKS)
            frame, psf = (slice(margin, -margin),) * scene.ndim, kernel(blur, scene.ndim)
            scene = (scene - is_dark * np.quantile(scene[frame], 0.3)).clip(0)
            scene *= peak / signal.fftconvolve(scene, psf, "same")[frame].max()
            size = count // 2, scene.ndim
            positions = rng.uniform(margin, np.subtract(scene.shape, margin + 1), size)
            fluxes = 10 ** rng.uniform(0, decades, len(positions)) / 2 * peak / psf.max()
            truth, mean = with_points(scene, blur, positions, fluxes)
            data, seen, smoothing = read(mean[frame].clip(0), rng)
            psf = psf if smoothing is None else signal.convolve(psf, smoothing, method="direct")
            title, seen = f"{name}, {blur}, {peak:g}", np.broadcast_to(seen, data.shape)
            yield Run(detector, title, truth[frame], data.astype(np.float32), psf, seen)


def richardson_lucy(data, psf):
    """Twenty steps, with mirrored edges."""

    def blur(values, weights):
        widths = [(n // 2, n // 2) for n in psf.shape]
        return signal.fftconvolve(np.pad(values, widths, "symmetric"), weights, "valid")

    data = data.clip(0).astype(float)
    scene = np.full(data.shape, data.mean())
    for _ in range(20):
        scene *= blur(data / blur(scene, psf).clip(1e-12 * data.max()), np.flip(psf))
    return scene


def score(run, result):
    nearest = ndimage.distance_transform_edt(
        np.isnan(run.data), return_distances=False, return_indices=True
    )
    data = run.data[*nearest]
    ours, given, peers = (
        10 * np.log10(np.mean((values - run.truth)[run.seen] ** 2))
        for values in (result.estimate, data, richardson_lucy(data, run.psf))
    )
    true = run.truth[run.seen].sum()
    error = result.estimate[run.seen].sum(dtype=float) - true
    biased = abs(error) > 0.02 * true and abs(error) > 3 * result.sum(run.seen).std
    low, high = result.interval(0.95)
    coverage = np.mean(((low <= run.truth) & (run.truth <= high))[run.seen])
    return Score(given - ours, peers - ours, error / true, biased, coverage)


def table(quick):
    yield "Detector", "Gain", "Least", "Over the peer", "Least", "Flux", "Coverage", "Least"
    failures, count = [], 0
    for detector, group in groupby(runs("report", 48611), lambda run: run.detector):
        with warnings.catch_warnings(action="ignore"):
            scores = [
                (run.name, score(run, ls.deconvolve(run.data, run.psf)))
                for run in list(group)[: 1 if quick else None]
            ]
        gain, lead, flux, _, coverage = np.transpose([found for _, found in scores])
        decibels = (f"{pick(v):+.1f}" for v in (gain, lead) for pick in (np.mean, np.min))
        shares = f"{np.mean(flux):+.1%}", f"{coverage.mean():.0%}", f"{coverage.min():.0%}"
        yield detector, *decibels, *shares
        count += len(scores)
        failures += [f"- {detector}; {n}: {', '.join(s.faults())}" for n, s in scores if s.faults()]
    yield f"{len(failures)} of {count} runs fall short:\n\n" + "\n".join(failures)
