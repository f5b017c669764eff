"""Wings of a PSF that are too bright, or that go on past the end of its array.

Either leaves a hollow in the extended light round every bright source. Wings that are too faint
leave a halo instead, which cannot be told from a real one, and so goes to the extended light.
"""

from functools import cached_property
from math import prod

import numpy as np
import scipy

from .._boxes import box_between
from .._typing import Array
from ..operators import Convolution
from .level import LocalMean
from .light import FLUX, POSITION
from .response import PointResponse

_SIGNIFICANT = 5.0  # deviations
#: The least change that is believed, as a share of each term: in the wings, and past the array.
_LEAST = np.array([-0.05, 0.3])
_MOST_ENERGY = 0.03  # of the PSF, that either term may have


class Wings:
    """The given PSF plus `shares` of two terms: its wings, and their continuation.

    Attributes
    ----------
    misplaced
        The variance to add to each datum, since half of the change may be wrong; or None.
    flux_error
        The relative deviation that this leaves in every flux.
    """

    def __init__(self, response: PointResponse) -> None:
        self.given, self.shares = response, np.zeros(2)
        self.misplaced: Array = None
        self.flux_error = 0.0
        self._beyond: Array = None

    def update(self, sources: Array, rest: Array, weights: Array) -> PointResponse | None:
        """The response that the `rest` of the data ask for, unless it is that which they had."""
        given, strength = self.given, np.sum(sources[:, FLUX] ** 2) * float(weights.mean())

        def could_show(energies: Array) -> bool:
            return bool((energies * _LEAST**2).max() * strength >= _SIGNIFICANT**2)

        if not could_show(_MOST_ENERGY * np.sum(given.psf**2)):  # before the terms are made
            return None
        kernels, origin = self._terms
        if not could_show(np.sum(kernels.reshape(2, -1) ** 2, axis=1)):
            return None
        places, fluxes = np.rint(sources[:, POSITION]).astype(int), np.zeros_like(rest)
        np.add.at(fluxes, tuple(places.clip(0, np.subtract(given.frame, 1)).T), sources[:, FLUX])
        outside = weights.copy()
        for low, high in zip(places - given.before, places + given.after + 1, strict=True):
            outside[*box_between(low.clip(0), high.clip(0))] = 0
        terms = [
            Convolution(kernel, rest.shape, "zero", origin, given.device.workers).apply(fluxes)
            for kernel in kernels.astype(rest.dtype)
        ]
        self._beyond = terms[1]
        steps, deviations = self._regress(terms, rest, outside)
        # More than a PSF could hold is a real halo, and no evidence against the PSF.
        steps = (self.shares + steps).clip([-0.9, 0], [0, 2]) - self.shares
        shown = abs(steps) > 0.03 if self.shares.any() else steps / _LEAST > 1
        if not (shown & (abs(steps) > _SIGNIFICANT * deviations)).any():
            return None
        self.shares += steps
        doubts = np.maximum(abs(self.shares) / 2, 0.1)
        change = float(doubts[0]) * terms[0] + float(doubts[1]) * terms[1]
        self.misplaced = prod(given.window) * change**2
        self.flux_error = float(
            abs(self.shares) @ kernels.reshape(2, -1).sum(axis=1) / 2 / given.psf.sum()
        )
        psf = np.pad(given.psf, np.subtract(origin, given.origin)[:, None])
        psf += np.tensordot(self.shares, kernels, 1)
        return given.with_psf(psf * (given.psf.sum() / psf.sum()), origin)

    def unsure(self, positions: Array) -> Array:
        """The flux at each position that may be the light of wings past the array."""
        if self._beyond is None:
            return np.zeros(len(positions))
        given = self.given
        places = np.rint(positions).astype(int).clip(0, np.subtract(given.frame, 1))
        return self._beyond[*places.T] * (0.3 * given.psf.sum() / np.sum(given.psf**2))

    def _regress(self, terms: list[Array], rest: Array, weights: Array) -> tuple[Array, Array]:
        """The share of each term in the `rest` above its broad mean, and their deviations."""
        given, dot = self.given, self.given.device.dot
        spacing = np.maximum(np.array(given.psf.shape) // 2, given.window)
        mean = LocalMean(given.frame, spacing.tolist(), given.given)
        columns = [values - mean(values, weights) for values in (*terms, rest)]
        gram = np.array([[dot(row, b) for b in columns] for row in (weights * a for a in columns)])
        covariance = np.linalg.pinv(gram[:2, :2])
        shares = covariance @ gram[2, :2]
        # Whatever else is in the data counts as noise that is shared across a core.
        excess = (gram[2, 2] - shares @ gram[2, :2]) / (np.count_nonzero(weights) or 1) - 1
        return shares, np.sqrt(
            covariance.diagonal().clip(0) * (1 + max(excess, 0) * prod(given.window) / 4)
        )

    @cached_property
    def _terms(self) -> tuple[Array, tuple[int, ...]]:
        return _terms(self.given)


def _terms(response: PointResponse) -> tuple[Array, tuple[int, ...]]:
    """The PSF outside its core, and its continuation past its array; and their origin."""
    psf, origin = response.psf, np.array(response.origin)
    margins = np.clip(np.subtract(response.frame, psf.shape), 0, psf.shape)
    widths = np.column_stack([margins, margins])
    places = [np.arange(-m, n + m) for m, n in zip(margins, psf.shape, strict=True)]
    reach = (response.before + response.after) / 2 + 0.5
    radius: Array
    radius, rim = (
        sum(np.ix_(*(((x - c) / r) ** 2 for x, c, r in zip(axes, origin, reach, strict=True))))
        for axes in (places, [x.clip(0, n - 1) for x, n in zip(places, psf.shape, strict=True)])
    )
    wings = np.pad(psf, widths) * -np.expm1(-(radius**2))
    # They go on by the power of the radius that takes them from half way out to the rim.
    inside = tuple(slice(m, m + n) for m, n in zip(margins, psf.shape, strict=True))
    border = np.ones(psf.shape, bool)
    border[(slice(1, -1),) * psf.ndim] = False
    end, squares = np.median(radius[inside][border]), radius[inside].ravel()
    count = border.sum()
    near = [np.argpartition(abs(squares - r), count - 1)[:count] for r in (end / 2.25, end)]
    middle, last = (max(psf.ravel()[index].mean(), 1e-300) for index in near)
    fall = np.clip(np.log(middle / last) / np.log(2.25), 1, 4)
    smooth = scipy.ndimage.uniform_filter(psf * border, 5)  # along the rim, which may be sparse
    edges = np.pad(
        smooth / scipy.ndimage.uniform_filter(1.0 * border, 5).clip(1e-9), widths, "edge"
    )
    beyond = edges * (rim < radius) * (rim / np.maximum(radius, 1e-9)) ** fall
    return np.array([wings, beyond]), tuple((origin + margins).tolist())
