"""From the fitted sources to their catalogue: all their errors, and the data without them."""

from typing import NamedTuple

import numpy as np
import scipy

from .._typing import Array
from .calibration import Calibration
from .catalogue import Catalogue
from .level import LocalMean
from .light import FLUX, POSITION, SIZE
from .mismatch import LARGEST_ERROR, psf_errors
from .photometry import covariance_root
from .population import judge_positions

_HOST = 1.0  # the size of the extended light that may pass for part of a point


class Sky(NamedTuple):
    """The smooth level under the sources, the data's weights, and means on two scales."""

    level: Array
    weights: Array
    broad_mean: LocalMean
    fine_mean: LocalMean


def finished(found: Array, calibration: Calibration, values: Array, sky: Sky) -> Catalogue:
    """That of the sources that were `found` in the data's `values`."""
    response, sources = calibration.response, found["parameters"].copy()
    sources[:, POSITION] = response.folded(sources[:, POSITION])
    light, points = response.light(sources), ~found["resolved"]
    rest, errors = values - light, np.zeros(len(sources))
    bright = (LARGEST_ERROR * sources[:, FLUX]) ** 2 > found["noise"]
    errors[bright], core = psf_errors(response, sources[bright], rest - sky.level, sky.weights)
    wings = calibration.wings
    misplaced = [variance for variance in (core, wings.misplaced) if variance is not None]
    tempering = 1 / (1 + sum(misplaced) * sky.weights) if misplaced else None

    further, shared = np.zeros_like(sources), np.hypot(calibration.flux_error, wings.flux_error)
    further[:, FLUX] = sources[:, FLUX] * np.hypot(errors, shared)
    further[:, POSITION] = errors[:, None] * response.core**0.5 / 2
    deviations = np.linalg.norm(found["root"][points, POSITION], axis=2)
    sources[points, POSITION] = judge_positions(sources[points, POSITION], deviations)
    share = 1 - found["noise"] / (found["variance"] + further[:, FLUX] ** 2)
    rows = _with_hosts(sources, points, share, covariance_root(found, further))
    notes = {
        "psf_corrected": response is not calibration.given or wings.misplaced is not None,
        "psf_growth": (1 + calibration.growth) ** 0.5 - 1,
        "psf_error": float(errors[points].max(initial=0)),
    }
    beneath, calming = _beneath(rest, light, tempering, sky)
    return Catalogue(response, *rows, light, tempering, beneath, calming, notes)


def _beneath(rest: Array, light: Array, tempering: Array, sky: Sky) -> tuple[Array, Array]:
    """The `rest` of the data with the sources' noise calmed, and the factor on its variance."""
    level, weights, broad_mean, fine_mean = sky
    around, kept = broad_mean(weights), 1.0
    lit = light**2 * around
    calming = 1 - (1 - weights / around.clip(1e-30)).clip(0) * lit / (1 + lit)
    if tempering is not None:
        weights, calming, kept = weights * tempering, calming * tempering, fine_mean(tempering)
        level = broad_mean(rest, weights)
    smooth = level + kept * fine_mean(rest - level, weights)
    return smooth + calming**0.5 * (rest - smooth), calming


def _with_hosts(
    sources: Array, points: Array, share: Array, root: Array
) -> tuple[Array, Array, Array]:
    """Add a dark, resolved source beneath each point whose flux is in doubt for extended light.

    Whatever such a point has too much, it took from there. So the host's error is the opposite of
    that part of the point's. Returns the sources, which are points, and their covariance's root.
    """
    hosted, width = np.flatnonzero(points & (share > 0.15)), sources.shape[1]
    hosts = sources[hosted]
    hosts[:, FLUX], hosts[:, SIZE] = 0, _HOST
    # A wider source needs more flux to stand in for a point.
    factors = -(share[hosted] ** 0.5) * (1 + _HOST / 2) ** ((width - 2) / 2)
    entries = factors, (np.arange(len(hosted)) * width, hosted * width)
    errors = scipy.sparse.csr_array(entries, (hosts.size, sources.size)) @ root
    points = np.append(points, np.zeros(len(hosts), bool))
    return np.vstack([sources, hosts]), points, scipy.sparse.vstack([root, errors], "csr")
