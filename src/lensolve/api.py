"""`deconvolve`, and the choice between one frame, a batch and tiles."""

from inspect import signature
from typing import Any

from .batches.batch import solve_batch
from .batches.frames import Frames
from .batches.inspection import Inspection
from .batches.memory import fits_whole
from .batches.tiled import solve_tiles
from .batches.tiling import Tiling
from .deconvolution.frame import solve_frame
from .deconvolution.request import Request
from .noise import NoiseLaw
from .priors import Prior


def deconvolve(
    data: Any,
    psf: Any,
    *,
    noise: NoiseLaw | None = None,
    prior: Prior | None = None,
    boundary: str = "open",
    origin: Any = None,
    bounds: Any = "auto",
    background: Any = 0.0,
    exposure: Any = 1.0,
    mask: Any = None,
    saturation: Any = None,
    axes: Any = None,
    pool: bool | None = None,
    memory: float | str | None = None,
    sharpness: float = 0.0,
    rtol: float | None = None,
    workers: int | None = None,
    progress: bool = False,
    rng: Any = None,
) -> Any:
    """The scene x behind ``data ~ noise(exposure * (psf convolved with x) + background)``.

    The PSF is scaled to sum to one, so x keeps the data's units and flux. A Dask or Zarr array
    gives a lazy result, whose arrays are Dask's.

    Parameters
    ----------
    noise, prior
        From `lensolve.noise` and `lensolve.priors`; a parameter that is None is estimated. By
        default the law is inferred from the values, and the prior is `Hierarchical`.
    boundary
        "open" (the scene runs on past the frame), "zero", "periodic" or "reflect".
    origin
        The PSF sample that means no shift: "center", "peak", "centroid" or an index. By default
        the centre, unless the PSF's core is clearly elsewhere, which is an error.
    bounds
        ``(low, high)``, either may be None; or None for no bounds. By default x is non-negative,
        unless the noise is additive and the data go clearly negative.
    background, exposure
        Numbers or arrays.
    mask
        True where a sample is bad. NaNs and the mask of a masked array count too.
    saturation
        Readings at or above it mean "at least this". By default it is detected; inf turns it off.
    axes
        The blurred axes; the others index independent frames. The PSF may have one entry for each.
    pool
        Whether the frames share one estimate of the unknown parameters. By default each has its
        own, except that among 64 or more small frames, those that are alike share one.
    memory
        What the solve may use, in bytes or as in "2 GB"; by default what is free. A frame that
        needs more is solved in overlapping tiles.
    sharpness
        Each unit doubles the prior's scale: positive is sharper, negative smoother.
    rtol
        The relative error allowed in x; by default 1e-4 if all is Gaussian, else 1e-3.
    workers, progress, rng
        Threads (by default all that are allowed), a progress bar, and the seed of any draws.
    """
    request = Request(**locals()).checked()
    if request.lazy:
        from .batches.lazy import LazyResult  # Dask is an extra

        return LazyResult(Tiling(request), _solve_in_memory)
    return _solve_in_memory(request)


def _solve_in_memory(request: Request) -> Any:
    if not fits_whole(request):
        return solve_tiles(Tiling(request)).vetted()
    if request.batch_axes:
        return solve_batch(Frames(request)).vetted()
    return solve_frame(request)


def inspect(data: Any, psf: Any, **keywords: Any) -> Inspection:
    """What `deconvolve` would assume, given the same arguments.

    Of a batch it tells of the first eight frames that can be solved; of a huge frame, of a patch.
    """
    arguments = signature(deconvolve).bind(data, psf, **keywords)
    arguments.apply_defaults()
    return Inspection(Request(**arguments.arguments).checked())
