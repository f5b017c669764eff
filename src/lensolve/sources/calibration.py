"""The correction that the brightest points ask of a PSF that is a few percent off."""

from functools import cached_property
from itertools import combinations_with_replacement
from math import prod

import numpy as np
import scipy.fft

from .._boxes import box_between
from .._typing import Array
from .light import FLUX, POSITION
from .mismatch import misfits
from .response import PointResponse, core_variances
from .wings import Wings

#: The share of a point's light that a wrong PSF may misplace: before any is seen, and at best.
_TOLERANCES = 0.03, 0.005
_BRIGHT = 30.0  # deviations that a point needs, to say anything of the PSF
_SCALES = 0.003, 0.01, 0.03  # the relative errors of the PSF's core that are tried
_CONVINCING, _CHANGED = 12.0, 20.0  # in chi-square: to correct at all, and to correct again
_RING = 0.45  # the width of a radial term, in log(1 + radius over the core's deviation)
_DEGREE = {1: 1, 2: 3, 3: 2}  # of the angular terms, by the number of axes
_MOST_POINTS, _WORK = 24, 2e7  # the second in terms times samples
_PASSES, _CHANCES = 3, 9  # of a step; and steps, of which a fruitless one costs three


class Calibration:
    """The PSF that the points have shown so far.

    Attributes
    ----------
    response
        Under that PSF.
    tolerance
        The share of a point's light that it may still misplace.
    growth, flux_error
        The size by which its core is wider than that given, and the relative deviation that its
        uncertainty leaves in every flux.
    """

    def __init__(self, response: PointResponse) -> None:
        self.given = self.response = response
        self.tolerance, self.growth, self.flux_error = _TOLERANCES[0], 0.0, 0.0
        self._coefficients: Array = None
        self._chances, self.wings = _CHANCES, Wings(response)

    def check_wings(self, sources: Array, rest: Array, weights: Array) -> bool:
        """Says whether they had to change. Any other correction then starts afresh."""
        found = self.wings.update(sources, rest, weights)
        if found:
            self.given = self.response = found
            self._coefficients, self._chances = None, _CHANCES
            vars(self).pop("_family", None)
        return bool(found)

    def update(self, sources: Array, points: Array, residual: Array, weights: Array) -> bool:
        """Correct it, if the records of the `points` among the `sources` ask for that."""
        points = points[points["parameters"][:, FLUX] ** 2 > _BRIGHT**2 * points["noise"]]
        points = points[np.argsort(-points["parameters"][:, FLUX])]
        if not len(points):
            return False
        best = points[:8]
        excess = misfits(self.given, best["parameters"], residual, weights)
        if len(best) > 2:
            errors = np.sqrt((excess + 9) * best["noise"]) / best["parameters"][:, FLUX]
            self.tolerance = float(np.clip(np.median(errors), *_TOLERANCES[::-1]))
        if self._chances <= 0 or (
            self._coefficients is None and 2 * np.count_nonzero(excess[:4]) < len(excess[:4])
        ):
            return False
        start = self._family.none if self._coefficients is None else self._coefficients
        fitted, self.flux_error, gain = self._step(
            start, sources, points["parameters"], residual, weights
        )
        self._chances -= 1 if gain > _CHANGED else 3
        if gain > _CHANGED:
            self._coefficients = fitted if fitted.any() else None
            self.response = self.given.with_psf(self._family.psf(fitted), self.given.origin)
            self.growth = float(np.mean(core_variances(self.response.psf) / self.given.core)) - 1
        return gain > _CHANGED

    @cached_property
    def _family(self) -> _Family:
        return _Family(self.given)

    def _step(
        self, start: Array, sources: Array, points: Array, residual: Array, weights: Array
    ) -> tuple[Array, float, float]:
        """One of Gauss and Newton: the coefficients, their `flux_error`, and the gain over `start`.

        They are zero unless they have more evidence than extended light in their place.
        """
        psf, terms = self._family.linearised(start)
        stars = _Stars(self.given, psf, terms, sources, points, residual, weights)
        stars.shift(start)
        fitted = start
        for _ in range(_PASSES):
            information, slope, _ = stars.normal_equations(fitted)
            values, vectors = np.linalg.eigh(information)
            values, pulls, priors = (
                values.clip(0),
                slope @ vectors,
                np.array(_SCALES)[:, None] ** -2,
            )
            costs = np.sum(np.log1p(values / priors) - pulls**2 / (values + priors), axis=1)
            prior = float(priors[costs.argmin(), 0])
            fitted = vectors @ (pulls / (values + prior))
        changed = abs(self._family.psf(fitted) - self.given.psf).sum() / psf.sum()
        cost = stars.normal_equations(fitted)[2] + prior * fitted @ fitted
        cost += np.log1p(values / prior).sum() + _CONVINCING
        # Only a second point tells a slightly wrong PSF from the core of a host.
        alone = len(points) == 1
        if cost > stars.normal_equations(0 * start)[2] or (alone and changed < 2 * _TOLERANCES[1]):
            return 0 * start, 0.0, np.inf if start.any() else 0.0
        changed *= 0.5 if alone else 0.1
        sway, step = terms @ psf / (psf @ psf) @ vectors, fitted - start
        return (
            fitted,
            float(np.sum(sway**2 / (values + prior)) + changed**2) ** 0.5,
            step @ information @ step,
        )


class _Family:
    """A PSF of ``(given + affine terms) * exp(smooth terms)``, with normal coefficients.

    The smooth terms are rings times low powers of the direction. Their prior deviation grows
    outward, since wings are known least.
    """

    def __init__(self, response: PointResponse) -> None:
        self.response, psf = response, response.psf
        places = np.indices(psf.shape, float).reshape(psf.ndim, -1)
        places -= places @ psf.ravel()[:, None] ** 2 / np.sum(psf**2)
        slopes = [
            np.gradient(np.pad(psf, 1), axis=a)[(slice(1, -1),) * psf.ndim] for a in range(psf.ndim)
        ]
        slopes = np.reshape(slopes, places.shape) * response.core[:, None] ** 0.5
        places /= response.core[:, None] ** 0.5
        pairs = combinations_with_replacement(range(psf.ndim), 2)
        self._affine = np.array([places[a] * slopes[b] + places[b] * slopes[a] for a, b in pairs])
        radius = np.linalg.norm(places, axis=0)
        outermost = np.log1p(np.max(response.window / response.core**0.5))
        level, directions = np.log1p(radius).clip(0, outermost), places / np.hypot(1, radius)
        centres = np.arange(0, min(outermost, level.max()) + _RING, _RING)[:, None]
        rings = np.exp(-(((level - centres) / _RING) ** 2) / 2) * np.exp(centres)
        self._smooth = np.concatenate([
            rings * np.prod(directions[list(axes)], axis=0) / (1 + bool(degree))
            for degree in range(_DEGREE[psf.ndim] + 1)
            for axes in combinations_with_replacement(range(psf.ndim), degree)
        ])  # fmt: skip
        # A shift cannot be told from the points' own positions, so no term may hold one.
        shifts = directions * np.exp(-level)
        pulls = (slopes * psf.ravel()).T
        self._smooth -= self._smooth @ pulls @ np.linalg.pinv(shifts @ pulls) @ shifts
        self.none = np.zeros(len(self._affine) + len(self._smooth))

    def psf(self, coefficients: Array) -> Array:
        given, (linear, smooth) = self.response.psf, np.split(coefficients, [len(self._affine)])
        psf = (given.ravel() + linear @ self._affine) * np.exp((smooth @ self._smooth).clip(-3, 3))
        psf = np.where(given.ravel() > 0, psf.clip(1e-3 * given.ravel()), given.ravel())
        return psf.reshape(given.shape) * (given.sum() / psf.sum())

    def linearised(self, coefficients: Array) -> tuple[Array, Array]:
        """The flattened PSF, and its derivative by each coefficient."""
        psf = self.psf(coefficients).ravel()
        terms = np.vstack([self._affine, self._smooth * psf])
        return psf, terms - terms.sum(axis=1, keepdims=True) * psf / psf.sum()


class _Stars:
    """Least squares in a window round each point, whose columns are the modes of the extended
    light, the point's flux and position, the PSF's terms, and the residual."""

    def __init__(
        self, response: PointResponse, psf: Array, terms: Array, sources: Array, points: Array,
        residual: Array, weights: Array,
    ) -> None:  # fmt: skip
        frame, ndim = np.array(response.frame), len(response.frame)
        base = response.before + response.after + 1
        window = np.minimum(base + (1 if ndim == 3 else 2) * (base // 2), frame)
        # Light from farther than a window is left out of the terms.
        origin, taps = np.array(response.origin), response.psf.shape
        before, after = np.minimum(origin, window), np.minimum(taps - origin - 1, window)
        kernels = np.vstack([psf, terms]).reshape(-1, *taps)
        kernels = kernels[:, *box_between(origin - before, origin + after + 1)]
        torus = [scipy.fft.next_fast_len(n, True) for n in window + before + after + 12]
        spectra = scipy.fft.rfftn(kernels.astype(np.float32), torus, range(1, ndim + 1))
        self.field = response.confusion(tuple(window.tolist()))
        self.own = len(self.field.modes) + ndim + 1
        grams, projections, levels = [], [], []
        for point in points[: int(np.clip(_WORK / len(terms) / prod(torus), 3, _MOST_POINTS))]:
            centre = np.rint(point[POSITION]).astype(int)
            corner = (centre - response.before - (window - base) // 2).clip(0, frame - window)
            offset = [0, *(corner - after - 6), 0]
            local = sources - offset
            near = (
                (local[:, POSITION] >= 6) & (local[:, POSITION] < window + before + after + 6)
            ).all(axis=1)
            grids = np.zeros((ndim + 2, *torus), np.float32)
            for grid, unit in zip(grids[1:], np.eye(ndim + 1, ndim + 2), strict=True):
                response.interpolator().spread(point[None] - offset, unit[None], grid, False)
            response.interpolator().spread(
                local[near], local[near] * np.eye(1, ndim + 2), grids[0], False
            )
            waves = scipy.fft.rfftn(grids, axes=range(1, ndim + 1))
            products = np.concatenate([waves[1:] * spectra[0], waves[0] * spectra[1:]])
            columns = scipy.fft.irfftn(products, torus, range(1, ndim + 1))
            start, box = (
                before + after + 6,
                box_between(corner, corner + window),
            )
            columns = columns[:, *box_between(start, start + window)].reshape(len(columns), -1)
            root = weights[box].ravel().astype(float) ** 0.5
            columns = np.vstack([self.field.modes, columns, residual[box].ravel()]) * root
            grams.append(columns @ columns.T)
            projections.append(columns[len(self.field.modes) :] @ self.field.modes.T)
            levels.append((np.mean(root**2) + 1e-300, np.count_nonzero(root) + 1))
        self.grams, self.projections = np.array(grams), np.array(projections)
        self.levels, self.counts = np.transpose(levels)
        #: The share of all frequencies that the blur passes.
        self.passed = min(2**ndim * float(psf @ psf / psf.sum() ** 2), 1.0)

    def shift(self, coefficients: Array) -> None:
        """Make the residual that of the PSF as it was given."""
        terms = slice(self.own, -1)
        self.grams[:, -1] += coefficients @ self.grams[:, terms]
        self.grams[:, :, -1] += self.grams[:, :, terms] @ coefficients
        self.projections[:, -1] += coefficients @ self.projections[:, -1 - len(coefficients) : -1]

    def _spectra_at(self, coefficients: Array) -> Array:
        """The likeliest field beneath each point, once its flux and position are fitted again."""
        residual, modes = np.append(-coefficients, 1), len(self.field.modes)
        spectra = np.zeros(len(self.grams), int)
        for _ in range(3):
            own = np.linalg.solve(
                self._nuisance(spectra),
                (self.grams[:, : self.own, self.own :] @ residual)[..., None],
            )
            rest = np.hstack([-own[:, modes:, 0], np.tile(residual, (len(own), 1))])
            spectra = self.field.likeliest(np.einsum("kj,kjm->km", rest, self.projections))
        return spectra

    def normal_equations(self, coefficients: Array) -> tuple[Array, Array, float]:
        """Of the terms, with all else integrated out, and minus twice the log-evidence.

        What these `coefficients` leave unexplained round a point, such as a neighbour that has
        not been found, counts there as more noise in the frequencies that the blur passes.
        """
        spectra, residual = self._spectra_at(coefficients), np.append(-coefficients, 1)
        nuisance, cross = self._nuisance(spectra), self.grams[:, : self.own, self.own :]
        rest = self.grams[:, self.own :, self.own :] - cross.mT @ np.linalg.solve(nuisance, cross)
        passed = self.counts * self.passed
        chi_square = rest @ residual @ residual - (self.counts - passed)
        factors = np.maximum((chi_square - 2 * (2 * self.counts) ** 0.5) / passed, 1)
        cost: Array = np.linalg.slogdet(nuisance)[1] + np.log(self._variances(spectra)).sum(axis=1)
        cost += self.field.costs[spectra] + passed * np.log(factors) + chi_square / factors
        total: Array = np.tensordot(1 / factors, rest, 1)
        return total[:-1, :-1], total[:-1, -1], float(cost.sum())

    def _variances(self, spectra: Array) -> Array:
        return self.field.spectra[spectra].clip(1e-6) / self.levels[:, None]

    def _nuisance(self, spectra: Array) -> Array:
        matrix, modes = (
            self.grams[:, : self.own, : self.own].copy(),
            np.arange(len(self.field.modes)),
        )
        matrix[:, modes, modes] += 1 / self._variances(spectra)
        return matrix
