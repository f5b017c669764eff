"""How often the default 95% interval holds the truth, on scenes drawn from the prior."""

import warnings

import numpy as np
from scipy import stats

import lensolve as ls

SHAPE = (16, 16)
PRIORS = {
    "Smoothness": ls.priors.Smoothness(1),
    "Gaussian": ls.priors.Gaussian(2, scale=2),
    "Laplace innovations": ls.priors.Autoregressive(stats.laplace(), 0.7),
    "t(3) innovations": ls.priors.Autoregressive(stats.t(3), 0.6),
    "Histogram, two peaks": ls.priors.Histogram([2, 6], [3, 2], 1),
}
#: The law, the bounds and the exposure.
CASES = {
    "Gaussian 0.1": (ls.noise.Gaussian(0.1), None, 1),
    "Gaussian 1": (ls.noise.Gaussian(1), None, 1),
    "Gaussian 1, x ≥ 0": (ls.noise.Gaussian(1), (0, None), 1),
    "1 to 3 counts, x ≥ 0": (ls.noise.Poisson(), (0, None), 0.3),
    "10 to 30 counts, x ≥ 0": (ls.noise.Poisson(), (0, None), 3),
}


def scenes(blur, prior, bounds, count, rng):
    if bounds is None:
        return [prior.sample(SHAPE, rng) for _ in range(count)]
    # The prior cut off at the bounds is the posterior given data that say nothing.
    blank = ls.Problem(blur, ls.noise.Gaussian(1e6), prior, bounds).solve(np.zeros(SHAPE))
    with warnings.catch_warnings(action="ignore"):  # too short a chain for R-hat
        return blank.mcmc(max(10 * count, 20), chains=1, keep=count, rng=rng).draws[0]


def table(quick):
    rng, blur = np.random.default_rng(0), ls.Convolution(ls.psf.gaussian(0.9), SHAPE)
    yield "Prior", *CASES
    for name, prior in PRIORS.items():
        truths = {b: scenes(blur, prior, b, 2 if quick else 12, rng) for b in (None, (0, None))}
        row = []
        for law, bounds, exposure in CASES.values():
            problem, covered = ls.Problem(blur, law, prior, bounds, exposure=exposure), []
            for truth in truths[bounds]:
                data = law.simulate(exposure * blur.apply(truth), rng)
                low, high = problem.solve(data).interval()
                covered.append((low <= truth) & (truth <= high))
            row.append(f"{np.mean(covered):.1%}")
        yield name, *row
