"""What a solve returns."""

from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from matplotlib.figure import Figure

from .._arrays import Floats, Seed
from ..io.labelled import is_labelled
from ..noise import NoiseLaw
from ..priors import Prior
from ..sources import source_table
from .checks import check_draws, check_level, checked_labels, checked_weights
from .mcmc.chains import Chains
from .posterior import Posterior
from .solved import STATUSES, Solved, renumbered
from .solved_frame import SolvedFrame
from .summary import summarise
lazy from ..plots import report  # Matplotlib is slow to load


class Sum(NamedTuple):
    value: float
    std: float


class Result:
    """The posterior of a scene: of one frame, a batch of frames, or an array in tiles.

    `deconvolve` and `Problem.solve` make it. Whatever goes beyond `estimate` is computed when it
    is first asked for, from the result's own copy of the input. A frame that failed is NaN in
    every array. For Dask or Zarr data, the arrays in the data's shape are Dask arrays.

    Of several observations, `data`, `rejected`, `fitted`, `residuals`, `noise` and `psf` are lists.
    Of an `xarray.DataArray`, the arrays are `DataArray`s with its coordinates.
    """

    def __init__(self, solved: Solved) -> None:
        #: The implementation, which is not part of the stable interface.
        self.solved = solved
        #: Those of each observation, if any was a `DataArray`.
        self.labels: list[Any] = []

    @property
    def estimate(self) -> Floats:
        """The posterior's mode: `extended` plus each source, shared among its nearest samples."""
        return self._labelled(self.solved.layer("estimate"))

    @property
    def extended(self) -> Floats:
        """The scene without its point sources."""
        return self._labelled(self.solved.layer("extended"))

    @cached_property
    def sources(self) -> NDArray[np.void]:
        """The point sources, brightest first, as a structured array.

        It has `position` and `position_std`, with an index for each blurred axis, and `flux` and
        `flux_std`. A batch adds `frame`, the index in `status`: a number, or one for each axis.
        """
        found = self.solved.sources() or [(source_table(0, len(self.axes or ())), np.empty(0, int))]
        table, frames = map(np.concatenate, zip(*found, strict=True))
        # Not from `status`, which would solve the tiles of a lazy result again.
        if batch := self.axes and tuple(np.delete(self.solved.shape, self.axes)):
            index = np.transpose(np.unravel_index(frames, batch)) if batch[1:] else frames
            columns = {name: table[name] for name in table.dtype.names or ()} | {"frame": index}
            table = np.empty(len(table), [(k, v.dtype, v.shape[1:]) for k, v in columns.items()])
            for name, column in columns.items():
                table[name] = column
        return table[np.argsort(-table["flux"], kind="stable")]

    @property
    def std(self) -> Floats:
        """The posterior's standard deviation at each sample."""
        return self._labelled(self.solved.layer("std"))

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The shortest credible interval of each sample that holds its `estimate`.

        Parameters
        ----------
        level
            The probability inside it.

        Returns
        -------
        low, high
        """
        check_level(level)
        low, high = map(self._labelled, self.solved.interval(level))
        return low, high

    def sample(self, n: int = 1, rng: Seed = None) -> Floats:
        """Draw scenes from the posterior, independently for each frame and each tile.

        Parameters
        ----------
        n, rng
            The number of scenes, and a seed or a generator. By default each call draws anew.

        Returns
        -------
        The scenes, stacked along a new first axis.
        """
        check_draws(n)
        return self._labelled(self.solved.sample(n, rng))

    def sum(self, region: ArrayLike | None = None) -> Sum:
        """Sum the scene over a region, counting correlations, across the seams of tiles too.

        Parameters
        ----------
        region
            A mask or weights, in the shape of `estimate`. By default, everything.

        Returns
        -------
        value, std
        """
        value, variance = self.solved.sum(
            checked_weights(self._aligned(region, "region"), self.solved.shape)
        )
        return Sum(float(value), float(np.maximum(variance, 0)) ** 0.5)

    def sums(self, labels: ArrayLike) -> NDArray[np.void]:
        """Do as `sum` does for every region of a label image.

        Parameters
        ----------
        labels
            Integers in the shape of `estimate`, as from `scipy.ndimage.label`. 0 is background.

        Returns
        -------
        A structured array of `label`, `value` and `std`, by rising label, for those that occur.
        """
        present, index = renumbered(
            checked_labels(self._aligned(labels, "labels"), self.solved.shape), outside=0
        )
        table = np.empty(len(present), [("label", present.dtype), ("value", float), ("std", float)])
        if len(present):
            values, variances = self.solved.sums(index, len(present))
            table["label"], table["value"] = present, values
            table["std"] = np.where(np.isnan(values), np.nan, np.maximum(variances, 0) ** 0.5)
        return table

    def mcmc(
        self,
        draws: int = 500,
        *,
        chains: int = 4,
        warmup: int | None = None,
        hyperpriors: Mapping[str, Any] | None = None,
        keep: int | None = None,
        rng: Seed = None,
    ) -> Chains:
        """Sample the true posterior of one frame, where `sample` draws from an approximation.

        Under a `Hierarchical` prior the draws are conditional on its inferred variances.

        Parameters
        ----------
        draws, chains, warmup
            The sweeps of each chain, rounded up to tens; how many chains; and the sweeps that each
            discards first, by default a quarter as many and at least 100.
        hyperpriors
            A `scipy.stats` distribution for "sigma" (of Gaussian noise) or "scale" (of the prior),
            which is then sampled too. None stands for a log-normal about the value in use, wide by
            a factor of ten. By default those that were estimated are sampled; ``{}`` holds both.
        keep
            The most scenes to store for each chain; by default what makes 2**24 values in all.
        rng
            A seed or a generator.

        Returns
        -------
        The draws, with their summaries and diagnostics.
        """
        return self.solved.mcmc(draws, chains, warmup, hyperpriors, keep, rng)

    @cached_property
    def uncertainty(self) -> dict[str, Any]:
        """How `std` is computed and to what relative precision, in the first frame or tile."""
        return self.solved.uncertainty()

    @property
    def data(self) -> Floats:
        """The data, with NaN where they were left out."""
        return self._labelled(self.solved.layer("data"))

    @property
    def rejected(self) -> Any:
        """True where a reading was set aside as a defect. Those that were masked do not count."""
        found = self.solved.layer("rejected")
        found = [one == 1 for one in found] if isinstance(found, list) else found == 1
        return self._labelled(found, unitless=True)

    @property
    def fitted(self) -> Floats:
        """The data to be expected of the estimate, without noise."""
        return self._labelled(self.solved.layer("fitted"))

    @property
    def residuals(self) -> Floats:
        """Data less their expectation, in deviations of the noise; NaN where they were left out."""
        return self._labelled(self.solved.layer("residuals"), unitless=True)

    @cached_property
    def log_evidence(self) -> float:
        """The log of the data's density under the model, summed over the frames that were solved.

        Tiles have none. Nor has the default prior's family, whose local variances are fitted to
        the data and not integrated out.
        """
        if any(prior and prior.adaptive for prior in np.array(self.prior, object).flat):
            raise ValueError(
                "under a Hierarchical prior, the default, log_evidence would rank PSFs and laws "
                "wrongly. To find a PSF, give a family such as psf.gaussian(None), or psf.near; to "
                "compare laws, pass prior=priors.Smoothness()"
            )
        return self.solved.log_evidence()

    @property
    def noise(self) -> NoiseLaw | NDArray[np.object_]:
        """The law as used. Where frames differ: one with a value for each, or an array of laws."""
        return self.solved.noise

    @property
    def prior(self) -> Prior | NDArray[np.object_] | None:
        """The prior as used. Where frames differ, an array of priors, which `deconvolve` takes."""
        return self.solved.prior

    @property
    def psf(self) -> Floats:
        """The PSF as used, centred on ``size // 2``; None if the forward map is no convolution.

        Where frames differ it has the data's axes, with one for each, as `deconvolve` takes it.
        """
        return self.solved.psf

    @property
    def axes(self) -> tuple[int, ...] | None:
        """The blurred axes, or None for a single frame that was solved whole."""
        return self.solved.axes

    @property
    def status(self) -> NDArray[np.str_]:
        """For each frame, "converged", "not converged" or "failed". One frame has shape ()."""
        return STATUSES[self.solved.outcomes.codes, ...]

    @property
    def errors(self) -> dict[tuple[int, ...], str]:
        """Why each frame that failed did so, by its index in `status`."""
        return self.solved.outcomes.failures()

    @property
    def converged(self) -> bool:
        """Whether every frame reached its tolerance."""
        return not self.solved.outcomes.codes.any()

    @property
    def iterations(self) -> int:
        """The most iterations that any frame or tile took."""
        return int(self.solved.outcomes.iterations.max())

    def record(self) -> dict[str, Any]:
        """The settings, the estimated parameters and the checks of the fit, fit for JSON.

        For a batch or tiles, "batch" holds the count of each status and the first few records.
        """
        return self.solved.record()

    def summary(self) -> str:
        """What was assumed, and how well it fits."""
        return summarise(self.record())

    def plot(self) -> Figure:
        """One page: data, estimate, sources, errors and residuals. If lazy, of the first tile."""
        shown = self.solved.preview()
        return report(self if shown is self.solved else Result(shown))

    def save(
        self, path: str | PathLike[str], overwrite: bool = False, uint16: bool = False
    ) -> list[Path]:
        """Write the estimate, its errors and `record`; and any `sources`, with `extended`.

        Parameters
        ----------
        path
            Its suffix names the format. A lazy result goes to ".zarr" tile by tile, and resumes
            a save that was cut short.
        overwrite
            Whether to replace files that exist.
        uint16
            Whether a TIFF is to hold 16-bit integers. Their scale is in the record.

        Returns
        -------
        The files that were written.
        """
        return self.solved.save(self, path, overwrite, uint16)

    def _labelled(self, values: Any, unitless: bool = False) -> Any:
        if not self.labels:
            return values
        if not isinstance(values, list):
            return self.labels[0].on(values, unitless)
        pairs = zip(self.labels, values, strict=True)
        return [labels.on(own, unitless) if labels else own for labels, own in pairs]

    def _aligned(self, values: Any, name: str) -> Any:
        if not (self.labels and is_labelled(values)):
            return values
        shape = self.solved.shape
        return np.broadcast_to(self.labels[0].finer(shape).aligned(values, name), shape)

    def __repr__(self) -> str:
        return f"<Result of shape {self.solved.shape}, {self.solved}; see summary()>"

    @property
    def posterior(self) -> Posterior:
        """The Gaussian approximation behind one frame. It is not part of the stable interface."""
        if not isinstance(self.solved, SolvedFrame):
            raise ValueError(
                "posterior needs one frame, solved whole; deconvolve a frame or a crop"
            )
        return self.solved.posterior
