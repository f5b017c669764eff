"""Which evidence determines a PSF: stars, the rise of a decay, the spectrum's zeros, or edges."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy

from ..._errors import DataError
from ..._typing import Array
from ..checks import PreparedPsf, prepare_psf
from ..shapes import disk, gaussian, motion
from ..stars import distil
from ..stars.distilling import NO_SOURCE, check_beads
from ..unknown import Family, Near, Stars, UnknownPsf
from .decay import fit_to_decay
from .parametric import Estimate, Parametric, Shaped, Stretched
from .points import fit_to_stars, of_stars, refined_by_stars
from .power import PowerSpectrum
from .sample import Patch, Sample
from .shake import find_trail, refined
from .width import FORMAL, Width

#: The largest patch that is searched for edges, by the number of axes; and for a long blur.
_PATCH = {1: (8192,), 2: (288, 288), 3: (32, 80, 80)}
_WIDE_PATCH = _PATCH | {2: (512, 512)}
_TRAIL_SIDES = 15, 65
_LONGEST_TRAIL = 2.5  # the samples that one covers, over the side of the box
_SMALLEST_FRAME = 12
#: Stars set the PSF if so many agree, and if they are this share of the data's detail.
_FEWEST_STARS, _STARLIT = 3, 0.35
_WRONG_SHAPE = 1.03  # a misfit to the spectrum, over a Gaussian's
_APART = 0.2  # in the logarithm of the width
#: The deviation of a sharp picture's own Gaussian blur: nearly always, and at most.
_CRISP, _SHARP = 0.76, 0.9
_SLIGHT = 0.2  # the sum of the squares of a PSF that covers five samples
#: On the misfit of each kind of blur, against a Gaussian's. A trail can fit any spectrum a little.
_HANDICAPS = {"disk": 1.02, "motion": 1.02, "blind": 1.18}
_TRAIL_ERROR, _TRAIL_DRAWS = 0.15, 3  # relative, in the norm


def estimate_psf(wanted: UnknownPsf, sample: Sample, origin: Any) -> PreparedPsf:
    """`origin` is that of a PSF to start from."""
    evidence, given = _Evidence(sample), None
    if isinstance(wanted, Near):
        given = prepare_psf(wanted.start, origin)
        found = evidence.near(given)
    elif isinstance(wanted, Family):
        found = evidence.family(Shaped(wanted, evidence.shape))
    elif isinstance(wanted, Stars):
        found = evidence.stars_alone(np.broadcast_to(wanted.diameter, len(evidence.shape)))
    else:
        found = evidence.blind()
    return PreparedPsf.estimated(found.psf, found.errors, found.record(), given)


class _Evidence:
    def __init__(self, sample: Sample) -> None:
        self.sample, self.shape = sample, sample.data.values.shape
        self.no_blur = np.ones((1,) * len(self.shape))
        self.is_tiny = min(self.shape[-2:]) < _SMALLEST_FRAME or self.shape[0] < 6

    def family(self, model: Parametric) -> Estimate:
        if self.is_tiny:
            return Width.unseen(model).estimate()
        if stars := distil(self.sample.data, fewest=_FEWEST_STARS, least_share=_STARLIT):
            return fit_to_stars(model, stars)
        if found := self._by_decay(model, []) or self._by_zeros(model):
            return found
        found = self._width(model).estimate()
        if model.has_zeros and found.basis:
            # Its zeros did not show, so it may be wrong, as a streak at another angle is.
            smooth = self.power.fit(Shaped(gaussian(None), self.shape), natural=True)
            if self.power.cost(found.psf, natural=True) > _WRONG_SHAPE * smooth.cost:
                return Width.unseen(model).estimate()
        return found

    def near(self, given: PreparedPsf) -> Estimate:
        psf = given.centred()
        if psf.ndim != len(self.shape):
            raise ValueError(f"the PSF has {psf.ndim} axes, but a frame has {len(self.shape)}")
        model = Stretched(psf, evenly=True)
        if self.is_tiny:
            return Width.unseen(model).estimate()
        if stars := distil(self.sample.data, fewest=2, least_share=_STARLIT):
            found = refined_by_stars(psf, stars)
            # Objects that are far wider than the given PSF are not points.
            if max(value for value, _ in found.parameters.values()) < np.exp(
                3 * model.deviations[0]
            ):
                return found
        # A response that was recorded on the data's own axis tells when the decay starts.
        onsets = [round(given.given_origin[0])] * (given.given_shape == self.shape) + [0]
        if decay := self._by_decay(model, onsets):
            return decay
        if model.is_trail and self.patch.is_usable:
            trail = refined(self.patch, self.power, np.pad(psf.clip(0), 2))
            best = min(psf, trail, key=self.power.cost)
            return _of_trail(best, "near", "edges")
        return self._by_zeros(model) or self._width(model).estimate()

    def stars_alone(self, diameter: Array) -> Estimate:
        if self.is_tiny or not (stars := distil(self.sample.data)):
            raise DataError(NO_SOURCE)
        check_beads(stars, diameter)
        return of_stars(stars, diameter)

    def blind(self) -> Estimate:
        ndim, smooth = len(self.shape), Shaped(gaussian(None), self.shape)
        if self.is_tiny:
            return self.family(smooth)
        if stars := distil(self.sample.data, fewest=_FEWEST_STARS, least_share=_STARLIT):
            return of_stars(stars)
        shapes = [disk(None), motion(None, None)][:ndim]
        found = [one for shape in shapes if (one := self._by_zeros(Shaped(shape, self.shape)))]
        patch, power = self.wide_patch, self.wide_power
        side = min(int(np.clip(min(patch.shape) / 7, *_TRAIL_SIDES)), min(patch.shape) // 3) | 1
        if side >= _TRAIL_SIDES[0] // 2 and patch.is_usable:
            trail = find_trail(patch, power, side)
            # A trail is a curve. A cloud that fills its box has fitted the scene's texture.
            if np.sum(trail**2) * _LONGEST_TRAIL * max(side, 32) > 1:
                found.append(_of_trail(trail, "blind", "edges"))
        width = self._width(smooth)
        blur, sigma = self._by_decay(smooth, []) or width.estimate(), np.exp(width.values[0])
        if sigma < _SHARP:  # then a blur this slight is that of the picture's own pixels
            found = [one for one in found if np.sum(one.psf**2) < _SLIGHT]
        # Repeating patterns in a sharp picture can pass for a blur, so there it takes more.
        bar = power.fit(smooth, natural=True).cost * min(sigma / _CRISP, 1) ** 2
        if any(power.cost(one.psf, natural=True) * _HANDICAPS[one.kind] < bar for one in found):
            return min(found, key=lambda one: power.cost(one.psf) * _HANDICAPS[one.kind] ** 0.5)
        if blur.basis == "edges" and sigma < _SHARP:
            return Estimate(self.no_blur, [], "none", "edges, which are sharp", {})
        return blur

    @cached_property
    def patch(self) -> Patch:
        return self.sample.patch(_PATCH[len(self.shape)])

    @cached_property
    def power(self) -> PowerSpectrum:
        return PowerSpectrum(self.patch)

    @cached_property
    def wide_patch(self) -> Patch:
        return self.sample.patch(_WIDE_PATCH[len(self.shape)])

    @cached_property
    def wide_power(self) -> PowerSpectrum:
        is_same = self.wide_patch.shape == self.patch.shape
        return self.power if is_same else PowerSpectrum(self.wide_patch)

    def _by_decay(self, model: Parametric, onsets: list[int]) -> Estimate | None:
        return fit_to_decay(model, self.sample, onsets) if len(self.shape) == 1 else None

    def _by_zeros(self, model: Parametric) -> Estimate | None:
        """They count if a PSF that is a little wider, or narrower, fits the spectrum far worse."""
        if not (model.has_zeros and self.patch.is_usable):
            return None
        power = self.wide_power
        fit = power.fit(model, natural=False)
        others = [model.psf(fit.parameters + step * model.is_width) for step in (-_APART, _APART)]
        if not power.prefers(model.psf(fit.parameters), [*others, self.no_blur]):
            return None
        covariance = FORMAL**2 * fit.covariance
        return Estimate.of(model, fit.parameters, covariance, "the zeros of the spectrum")

    def _width(self, model: Parametric) -> Width:
        is_usable = self.patch.is_usable
        return Width.of(model, self.patch, self.power) if is_usable else Width.unseen(model)


def _of_trail(psf: Array, kind: str, basis: str) -> Estimate:
    """With errors along the trail, which are drawn, since their covariance is not known."""
    envelope = scipy.ndimage.gaussian_filter(psf, 0.7).clip(0) ** 0.5
    errors = []
    for noise in np.random.default_rng(0).normal(size=(_TRAIL_DRAWS, *psf.shape)):
        error = scipy.ndimage.gaussian_filter(noise, 0.7) * envelope
        error -= psf * error.sum()
        errors.append(
            error * _TRAIL_ERROR * np.linalg.norm(psf) / (np.linalg.norm(error) * _TRAIL_DRAWS**0.5)
        )
    return Estimate(psf, errors, kind, basis, {})
