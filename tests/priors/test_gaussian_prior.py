import numpy as np
import pytest
from scipy import sparse, stats

import lensolve as ls


@pytest.mark.parametrize("name", ["covariance", "precision_factor"])
def test_later_changes_to_its_arrays_do_not_reach_it(name):
    mean, x = np.arange(3.0), np.ones(3)
    spread = np.full(3, 4.0) if name == "covariance" else sparse.eye_array(3, format="csr") / 2
    prior = ls.priors.Gaussian(mean, **{name: spread})
    mean += 5
    spread *= 3
    assert prior.log_density(x) == pytest.approx(stats.norm(range(3), 2).logpdf(x).sum())
