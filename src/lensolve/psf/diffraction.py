"""The light that a microscope's objective makes of a point, by vectorial diffraction."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import j0, j1, roots_legendre

from .._typing import Array

_LEAST_NODES = 24  # of a quadrature over the aperture, to which each radian of phase adds a half

gauss_rule = lru_cache(64)(roots_legendre)


@dataclass(frozen=True)
class Objective:
    """An aplanatic lens, at one wavelength, that looks `depth` into a sample under its coverslip.

    The source is a dipole that tumbles freely. Its intensity is ``|I0|² + 2|I1|² + |I2|²`` in the
    integrals of Richards and Wolf, with Fresnel's coefficients and the path difference of the
    sample's layer. Lengths are micrometres.
    """

    na: float
    wavelength: float
    immersion: float
    sample_index: float
    depth: float

    @property
    def airy_radius(self) -> float:
        return 0.61 * self.wavelength / self.na

    @property
    def focal_depth(self) -> float:
        """From the focus to the first minimum on the axis, for a matched sample."""
        return self.wavelength / (self.immersion - (self.immersion**2 - self.na**2) ** 0.5)

    def intensity(self, defocus: Array, radii: Array) -> Array:
        """For each distance of the focus past the brightest plane, at each radius."""
        if self.sample_index != self.immersion:
            return self._intensity(defocus + self._focal_shift, radii)
        distances, index = np.unique(abs(defocus).round(9), return_inverse=True)  # it is symmetric
        return self._intensity(distances, radii)[index]

    @cached_property
    def _focal_shift(self) -> float:
        """How much further than `depth` the stage must move to bring the point into focus."""
        paraxial = self.depth * (self.immersion / self.sample_index - 1)
        step = self.focal_depth / 40
        # Steep rays are bent the most, and move the focus further than paraxial ones.
        low, high = np.sort([0, 3 * paraxial]) + [-40 * step, 40 * step]
        shifts = np.arange(low, high, step)
        axial = self._intensity(shifts, np.zeros(1))[:, 0]
        best = int(axial[1:-1].argmax()) + 1
        before, peak, after = axial[best - 1 : best + 2]
        return float(shifts[best] + step * (after - before) / (2 * (2 * peak - before - after)))

    def _intensity(self, shifts: Array, radii: Array) -> Array:
        wavenumber, outer, inner = 2 * np.pi / self.wavelength, self.immersion, self.sample_index
        travel = abs(shifts).max() * outer + self.depth * abs(outer**2 - inner**2) ** 0.5
        angles, weights = self._rays(wavenumber * (radii.max() * self.na + travel))
        sine, cosine = np.sin(angles), np.cos(angles)
        bent_sine = sine * outer / inner
        bent_cosine = np.emath.sqrt(1 - bent_sine**2)  # imaginary past the critical angle
        across = 2 * outer * cosine / (outer * cosine + inner * bent_cosine)
        along = 2 * outer * cosine / (inner * cosine + outer * bent_cosine)
        path = self.depth * inner * bent_cosine - np.outer(self.depth + shifts, outer * cosine)
        waves = np.exp(1j * wavenumber * path) * (weights * sine * cosine**0.5)

        argument = np.outer(wavenumber * outer * sine, radii).clip(1e-6)
        zeroth, first = j0(argument), j1(argument)
        terms = (
            (across + along * bent_cosine, zeroth),
            (2**0.5 * along * bent_sine, first),
            (across - along * bent_cosine, 2 * first / argument - zeroth),
        )
        total = np.zeros((len(shifts), len(radii)), np.float32)
        for polarisation, bessel in terms:
            pupil = waves * polarisation
            fields = np.array([pupil.real, pupil.imag], np.float32) @ bessel.astype(np.float32)
            total += np.square(fields, out=fields).sum(axis=0)
        return total.astype(float)

    def _rays(self, phase: float) -> tuple[Array, Array]:
        """Gauss's nodes and weights for the angle, on each side of the critical one."""
        edges = np.unique([0, min(self.na, self.sample_index), self.na]) / self.immersion
        edges = np.arcsin(edges)
        angles, weights = [], []
        for start, width in zip(edges, np.diff(edges), strict=False):
            nodes, shares = gauss_rule(_LEAST_NODES + int(phase * width / edges[-1] / 2))
            angles.append(start + width * (nodes + 1) / 2)
            weights.append(width * shares / 2)
        return np.concatenate(angles), np.concatenate(weights)


def through_pinhole(intensity: Array, radii: Array, pinhole: float) -> Array:
    """The light inside a disk of radius `pinhole` that is centred on each of the even `radii`."""
    step = radii[1]
    ring, centre = radii[:, None] + step / 2, radii.clip(1e-12)
    if pinhole < 4 * step:  # too small to sample, and to blur
        return intensity
    cosine = (ring**2 + centre**2 - pinhole**2) / (2 * ring * centre)
    between = (intensity[:, 1:] + intensity[:, :-1]) / 2
    return between @ (ring * np.arccos(cosine.clip(-1, 1)))[:-1]
