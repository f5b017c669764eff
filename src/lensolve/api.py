"""`deconvolve`, and the choice between one frame, a batch and tiles."""

from collections.abc import Sequence
from inspect import signature
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arrays import Seed
from ._errors import DataError
from ._warnings import warn
from .batches.batch import Batch
from .batches.inspection import Inspection
from .batches.joint.arguments import is_joint, listed
from .batches.joint.result import solve_survey
from .batches.joint.survey import Survey
from .batches.memory import fits_whole
from .batches.psfs import psf_records, used_psf, with_known_psf
from .batches.tiles.tiled import solve_in_tiles
from .batches.tiles.tiling import Tiling
from .deconvolution.defaults import solve_frame
from .deconvolution.observation import Observation
from .deconvolution.request import Request
from .io.labelled import Labels
from .io.nddata import NDDataLike
from .noise import NoiseLaw
from .posterior import Result
from .priors import Prior
from .psf.fields import OnAxis, Varying
from .psf.resampling import Oversampled
from .psf.unknown import UnknownPsf
from .solvers import ConvergenceWarning
lazy from .batches.tiles.lazy import Lazy  # Dask is an extra

type OnePsf = ArrayLike | Oversampled | Varying | OnAxis | UnknownPsf | None
type Psf = OnePsf | Sequence[OnePsf]
type Data = ArrayLike | NDDataLike | Observation | Sequence[Observation]


def deconvolve(
    data: Data,
    psf: Psf = None,
    *,
    oversample: int | Sequence[int] = 1,
    noise: NoiseLaw | Sequence[NoiseLaw] | NDArray[np.object_] | None = None,
    prior: Prior | Sequence[Prior] | NDArray[np.object_] | None = None,
    sources: Literal["auto", False] | ArrayLike = "auto",
    boundary: str = "open",
    origin: str | int | Sequence[int] | None = None,
    bounds: Literal["auto"] | tuple[ArrayLike | None, ArrayLike | None] | None = "auto",
    background: ArrayLike = 0.0,
    exposure: ArrayLike = 1.0,
    mask: ArrayLike | None = None,
    saturation: ArrayLike | None = None,
    axes: int | str | Sequence[int | str] | None = None,
    pool: bool | None = None,
    memory: float | str | None = None,
    sharpness: float = 0.0,
    rtol: float | None = None,
    workers: int | None = None,
    progress: bool = False,
    rng: Seed = None,
) -> Result:
    """The scene x behind ``data ~ noise(exposure * (psf convolved with x) + background)``.

    The PSF is scaled to sum to one, so x keeps the data's units and flux. A Dask or Zarr array
    gives a lazy result, whose arrays are Dask's.

    Parameters
    ----------
    data
        An array with one to three blurred axes. An Astropy `NDData` or `CCDData` brings its mask.
        Unless `noise` is given, its uncertainty gives Gaussian noise, and samples where that is
        not positive and finite are left out. Or a list of `Observation`s of one scene.
    psf
        An array, or `psf.oversampled` of one. To have it estimated: a family such as
        ``psf.moffat(None)``, `psf.near` of an array, or None for any shape on one or two axes.
        A list has one for each frame. `psf.varying` changes over the frame, and `psf.on_axis`
        suits an uneven axis.
    oversample
        The samples of x to each of the data's, along every blurred axis or each. They add up to
        that one's flux, and the positions of sources count them.
    noise, prior
        From `lensolve.noise` and `lensolve.priors`; a parameter that is None is estimated. By
        default the law is inferred from the values, and the prior is `Hierarchical`.
    sources
        "auto" looks for point sources under the default prior's family, and False for none. An
        ``(n, d)`` array gives their starting positions, as indices, which hold for every frame.
        Sources need independent noise, and room under any upper bound.
    boundary
        "open" (the scene runs on past the frame), "zero", "periodic" or "reflect".
    origin
        The PSF sample that means no shift: "center", "peak", "centroid" or an index. By default
        the centre, unless the PSF's core is clearly elsewhere, which is an error.
    bounds
        ``(low, high)``, either may be None; or None for no bounds. By default x is non-negative,
        unless the noise is additive and the data go clearly negative or, under the default
        prior, have an empty sky, to which a bound would add flux.
    background, exposure
        Numbers or arrays.
    mask
        True where a sample is bad. NaNs and the mask of a masked array count too. The data
        and the noise law's maps may hold anything at such samples.
    saturation
        Readings at or above it mean "at least this". By default it is detected; inf turns it off.
    axes
        The blurred axes, which a `DataArray` may name; the others index independent frames. The
        PSF may have one entry for each.
    pool
        Whether the frames share one estimate of the unknown parameters. By default each has its
        own, as if it were solved alone.
    memory
        What the solve may use, in bytes or as in "2 GB"; by default what is free. A frame that
        needs more is solved in overlapping tiles.
    sharpness
        Each unit doubles the prior's scale: positive is sharper, negative smoother.
    rtol
        The relative error allowed in x; by default about a tenth of the error bars under a
        `Hierarchical` prior, and otherwise 1e-4 if all is Gaussian, else 1e-3.
    workers, progress, rng
        Threads (by default all that are allowed), a progress bar, and the seed of any draws.

    Returns
    -------
    Result
        The estimate, with its errors and all that was assumed.

    Raises
    ------
    DataError
        If the data cannot be solved. In a batch such a frame is NaN, unless all of them fail.

    Examples
    --------
    >>> result = deconvolve(image, lensolve.psf.gaussian(2.0))
    >>> result.estimate, result.std, result.sources
    """
    request = _prepared(dict(locals()))
    if isinstance(request, Survey):
        result = _checked(Result(solve_survey(request)))
    elif request.lazy:
        result = Result(Lazy(Tiling(request.snapshot()), _solve_in_memory))
    else:
        result = _solve_in_memory(request)
    labels = [Labels.of(one.data) for one in listed(data)] or [Labels.of(data)]
    result.labels = labels if labels[0] else []
    return result


def _solve_in_memory(request: Request) -> Result:
    if not fits_whole(request):
        return _checked(Result(solve_in_tiles(Tiling(request.snapshot()))))
    if request.batch_axes:
        return _checked(Result(Batch(request.snapshot())))
    return Result(solve_frame(request))


def _checked(result: Result) -> Result:
    if errors := result.errors:
        index, error = next(iter(errors.items()))
        if np.isnan(result.estimate).all():
            raise DataError(error)
        warn(
            f"{len(errors)} of {result.status.size} frames could not be solved and are NaN; "
            f"at {', '.join(map(str, index)) or 'a tile'}: {error}",
            ConvergenceWarning,
        )
    return result


def inspect(data: Data, psf: Psf = None, **keywords: Any) -> Inspection:
    """What `deconvolve` would assume, given the same arguments.

    Of a batch it tells of the first eight frames that can be solved; of a huge frame, of a patch.
    """
    return Inspection(_request(data, psf, keywords))


def find_psf(
    data: ArrayLike | NDDataLike, psf: Psf = None, **keywords: Any
) -> tuple[NDArray[np.floating], list[dict[str, Any]]]:
    """The `psf` that `deconvolve` would return, and the records of the first few that it holds."""
    request = _request(data, psf, keywords)
    request = request.requests[0] if isinstance(request, Survey) else request
    return used_psf(request), psf_records(request)


def _request(data: Any, psf: Psf, keywords: dict[str, Any]) -> Request | Survey:
    arguments = signature(deconvolve).bind(data, psf, **keywords)
    arguments.apply_defaults()
    return _prepared(dict(arguments.arguments))


def _prepared(arguments: dict[str, Any]) -> Request | Survey:
    if labels := Labels.of(arguments["data"]):
        arguments = labels.plain(arguments)
    if is_joint(arguments["data"], oversample := arguments.pop("oversample")):
        return Survey.of(arguments, oversample)
    return with_known_psf(Request(**arguments).checked())
