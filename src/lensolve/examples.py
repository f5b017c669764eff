"""Five small problems with known truths. Each function takes the seed of its noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.stats

from . import noise, priors, psf
from ._typing import Array
from .operators import Convolution
from .posterior import Problem, Result


@dataclass(frozen=True, eq=False)
class Example:
    """A `problem`, and `data` simulated from the `truth`."""

    problem: Problem
    data: Array
    truth: Array

    def solve(self, **keywords: Any) -> Result:
        """The keywords are those of `Problem.solve`."""
        return self.problem.solve(self.data, **keywords)


def photon_counter(rng: Any = 0) -> Example:
    """A row of counters behind a lens that spreads each point over its neighbours."""
    return _through_lens(noise.Poisson(), 400, rng)


def noisy_amplifier(rng: Any = 0) -> Example:
    """The same lens, then an amplifier whose gain is log-normal about 2, by 8%."""
    return _through_lens(noise.LogNormal(0.08, median=2), 100, rng)


def read_noise(rng: Any = 0) -> Example:
    """The same lens on a camera with a read noise of 3 photons."""
    return _through_lens(noise.PoissonGaussian(3), 150, rng)


def haemoglobin(rng: Any = 0) -> Example:
    """A level in g/dL from its absorbance at three near-infrared wavelengths.

    The prior is the histogram of earlier blood tests, which are simulated, as the absorbances are.
    """
    rng = np.random.default_rng(rng)
    past = np.append(rng.normal(14, 1.1, 340), rng.normal(10.5, 1.2, 60))
    absorbance, truth = np.array([[0.021], [0.026], [0.030]]), np.array([13.2])
    law = noise.Gaussian(0.04)
    problem = Problem(absorbance, law, priors.Histogram.from_samples(past), (0, None))
    return Example(problem, law.simulate(absorbance @ truth, rng), truth)


def bacteria(rng: Any = 0) -> Example:
    """Densities on a grid of squares, of which a third are counted.

    Each density is the mean of its neighbours plus a heavy-tailed innovation, as colonies make it.
    """
    rng, shape = np.random.default_rng(rng), (24, 24)
    colonies = priors.Autoregressive(scipy.stats.lognorm(1.8), 0.1)
    truth = colonies.sample(shape, rng)
    counted = np.eye(truth.size)[rng.random(truth.size) < 1 / 3]
    prior = priors.Autoregressive(scipy.stats.t(3, loc=0.3), 1.0)
    problem = Problem(counted, noise.Poisson(), prior, (0, None), shape=shape)
    return Example(problem, rng.poisson(counted @ truth.ravel()), truth)


def _through_lens(law: noise.NoiseLaw, peak: float, rng: Any) -> Example:
    place = np.arange(160)
    lines = ((38, 3, 1.0), (52, 3, 0.7), (105, 12, 0.5))
    bumps = sum(height * np.exp(-(((place - at) / width) ** 2) / 2) for at, width, height in lines)
    truth = peak * (bumps + 0.05 * np.sin(np.pi * (place + 1) / 161) ** 0.5)
    lens = Convolution(psf.gaussian(4.0, ndim=1), truth.shape)
    problem = Problem(lens, law, priors.Hierarchical(), (0, None))
    return Example(problem, law.simulate(lens @ truth, rng), truth)
