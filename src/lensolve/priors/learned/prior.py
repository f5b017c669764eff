"""The prior that users name: shipped, trained on their samples, or loaded."""

import os
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources import files
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..._typing import Array
from ..fitting import Curvature, Scene
from ..hierarchical import Hierarchical
from ..hierarchical.roughness import Roughness
from .bank import Bank
from .experts import Experts
from .training import FILTER_SIDES, train

_ITERATIONS, _LEAST_GAIN = 80, 1e-5  # toward the experts' mode; the gain is for each datum
#: The pilot's, under a map that may hide broad structure, which a bank has learned to leave alone.
_SHARE_WITHOUT_BLUR = 0.8
_CLEANEST = 80.0  # contrast over noise; in cleaner data the blur's own errors count, not the bank
_SPAN = 48  # samples along each axis; longer waves are no part of the contrast


@cache
def _photographs() -> Bank:
    with (files(__package__) / "photographs.npz").open("rb") as file:
        return _read(file)


@dataclass(frozen=True)
class Learned(Hierarchical):
    """A bank of filters f with heavy-tailed responses, trained on past samples.

        -log p(x) = sum over places and filters of tail * log(1 + (f . x / unit)²)

    By default the bank is for photographs; `from_samples` trains one for other scenes. The unit
    and the strength follow from the noise and from the spectrum that `Hierarchical` fits, whose
    fields these are. That prior also gives the start, the error bars and the widest structure.
    """

    bank: Bank = field(default_factory=_photographs, kw_only=True)

    @classmethod
    def from_samples(cls, images: Iterable[ArrayLike], *, steps: int = 1000, rng: Any = 0) -> Self:
        """Train the filters to restore these scenes from random blurs and noise.

        Parameters
        ----------
        images
            Sharp scenes with little noise, all with one, two or three axes, and sampled as the
            data will be. Their sizes and units may differ. An array is taken for a stack of them.
        steps
            Of training. Each takes about a tenth of a second, however many samples there are.
        rng
            A seed or a generator.

        Returns
        -------
        The prior, for data with as many axes.
        """
        if not (isinstance(steps, int | np.integer) and steps > 0):
            raise ValueError(f"steps must be a positive whole number, not {steps!r}")
        return cls(bank=train(_checked(images), int(steps), np.random.default_rng(rng)))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The prior that `save` wrote."""
        with open(path, "rb") as file:
            try:
                return cls(bank=_read(file))
            except ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile:
                raise ValueError(f"{path} is not a prior that Learned.save wrote") from None

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the bank as NumPy's .npz, without the estimates for any data."""
        with open(path, "wb" if overwrite else "xb") as file:
            np.savez(file, **vars(self.bank))

    def adapted(self, scene: Scene) -> Roughness:
        assert self.noise_level is not None
        grid, ndim = scene.grid, len(self.bank.window)
        if len(grid.shape) != ndim:
            raise ValueError(
                f"these filters are for {ndim} blurred axes, not {len(grid.shape)}; train others "
                "with Learned.from_samples, or name the blurred axes"
            )
        torus = (_SPAN,) * ndim
        precisions = self.with_scale(1.0).penalty(grid).spectrum(torus).ravel()[1:]
        contrast = np.mean(2 * grid.laplacian().spectrum(torus).ravel()[1:] / precisions) ** 0.5
        bank, pilot, noise = self.bank, super().adapted(scene), self.noise_level / grid.unit
        if contrast > _CLEANEST * noise:
            return pilot
        if (seen := scene.data.coverage()) is None:
            bank = replace(bank, pilot_share=_SHARE_WITHOUT_BLUR)
        else:
            noise = _local_noise(scene.data, seen, noise)
        units, factors = bank.units(contrast, noise)
        experts = Experts(bank, units * self.scale**0.5, factors / self.scale, pilot)
        scene.improve(experts, _LEAST_GAIN, _ITERATIONS)
        return experts.tangent(scene.x)

    def log_density(self, x: Any, boundary: str = "zero", variances: Any = 1.0) -> float:
        raise ValueError("Learned has no known normaliser, and so no log-density")


def _local_noise(data: Curvature, seen: Array, typical: float) -> Array:
    """Its deviation round each sample; past the reach of the data, the `typical` one."""
    weight, seen = (data.pyramid.smooth(values, 2) for values in (data.symbol.weight, seen))
    return ((seen + 0.01) / (weight + 0.01 / typical**2)) ** 0.5


def _read(file: Any) -> Bank:
    with np.load(file) as stored:
        filters, tails, exponents = (stored[name] for name in ("filters", "tails", "exponents"))
        return Bank(filters, tails, exponents, float(stored["pilot_share"]))


def _checked(images: Iterable[ArrayLike]) -> list[Array]:
    """Each with a mean of zero and a deviation of one."""
    scenes = [np.ma.filled(np.ma.asarray(image, float), np.nan) for image in images]
    if len(axes := {scene.ndim for scene in scenes}) != 1 or not axes <= FILTER_SIDES.keys():
        raise ValueError(
            "from_samples takes a list of scenes that all have one, two or three axes; put a "
            "single scene in a list"
        )
    least = 3 * FILTER_SIDES[axes.pop()]
    for number, scene in enumerate(scenes):
        if min(scene.shape) < least:
            raise ValueError(
                f"sample {number} has shape {scene.shape}, and needs {least} samples along each "
                "axis; pass each colour or channel as a scene of its own"
            )
        if not 0 < scene.std() < np.inf:
            raise ValueError(f"sample {number} is flat or has gaps; crop it or leave it out")
    return [np.float32((scene - scene.mean()) / scene.std()) for scene in scenes]
