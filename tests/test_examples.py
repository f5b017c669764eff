import numpy as np
import pytest
from scipy import stats

import lensolve as ls
from lensolve import noise, priors


@pytest.mark.parametrize(
    "name", ["photon_counter", "noisy_amplifier", "read_noise", "haemoglobin", "bacteria"]
)
def test_an_example_is_solved_near_its_truth(name):
    make = getattr(ls.examples, name)
    example = make()
    result = example.solve()
    assert result.converged
    assert np.linalg.norm(result.estimate - example.truth) < 0.25 * np.linalg.norm(example.truth)
    assert np.array_equal(make().data, example.data)
    assert not np.array_equal(make(1).data, example.data)


@pytest.mark.parametrize(
    "prior",
    [
        priors.Smoothness(1),
        priors.Autoregressive(stats.laplace()),
        priors.Autoregressive(stats.t(3), 0.6),
        priors.Histogram([2, 6], [3, 2], 1),
    ],
)
def test_intervals_cover_scenes_drawn_from_the_prior(prior):
    rng, blur = np.random.default_rng(0), ls.Convolution([0.25, 0.5, 0.25], 2000)
    truth = prior.sample(2000, rng)
    data = rng.normal(blur @ truth, 0.7)
    low, high = ls.Problem(blur, noise.Gaussian(0.7), prior).solve(data).interval()
    assert 0.93 < np.mean((low <= truth) & (truth <= high)) < 0.97
