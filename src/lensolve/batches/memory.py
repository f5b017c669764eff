"""How much memory a solve needs, and how much there is."""

import re
from math import prod
from typing import Any

lazy import proclimits  # small problems never ask, and so start without these
lazy import psutil

from .._typing import Shape
from ..deconvolution.margin import most_room
from ..deconvolution.request import Request
from ..operators.convolution import OPEN_MARGIN

#: Arrays of the padded grid at the peak of a solve and its error bars, some of them in float64.
_ARRAYS = {4: 50, 8: 36}
#: More of them for each observation of a joint fit: of the scene's size, and of its own.
_SPECTRA, _OF_THE_DATA = 2, 20
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def workspace(request: Request, shape: Shape) -> int:
    """The bytes that solving a frame of this shape takes."""
    room = map(min, request.psf_shape, most_room(request.psf_core, shape), strict=True)
    grid = prod(n + int(more) + OPEN_MARGIN for n, more in zip(shape, room, strict=True))
    grid = max(grid, prod(request.psf_shape))
    arrays: float = _ARRAYS[request.dtype.itemsize]
    arrays += sum(_SPECTRA + _OF_THE_DATA / prod(one.step) for one in request.observations)
    return int(grid * request.dtype.itemsize * arrays)


def budget(request: Request) -> float:
    """The bytes that the solves of a request in memory may take, beside its estimate."""
    if request.memory is not None:
        return in_bytes(request.memory)
    return free_memory() - request.data.size * request.dtype.itemsize


def retained(request: Request, shape: Shape) -> float:
    """The bytes that a solved frame of this shape holds, once its workspace is freed."""
    return workspace(request, shape) / 4 + 30_000


def fits_whole(request: Request) -> bool:
    """Whether frames can be solved without tiles. Raises if even the estimate cannot be held."""
    size = request.data.size * request.dtype.itemsize
    needed = workspace(request, request.frame_shape)
    if request.memory is None and size + needed < 2**26:
        return True  # too small to be worth asking the system
    check_room(
        size + request.data.size * request.data.dtype.itemsize,
        f"the estimate of shape {request.data.shape}, with a copy of the data,",
        "Give the data as a Dask or Zarr array and save the result to a .zarr store, which goes "
        "tile by tile",
    )
    return needed <= budget(request)


def check_room(size: float, subject: str, advice: str) -> None:
    if size > (free := free_memory()):
        raise MemoryError(
            f"{subject} takes {in_words(size)}, but only {in_words(free)} is free. {advice}"
        )


def free_memory() -> float:
    """The least of what the machine, any container or job, and this process's limits leave."""
    process = psutil.Process()
    used = process.memory_info()
    left = [psutil.virtual_memory().available]
    if group := proclimits.get_memory_budget():
        left.append(group.available)
    if hasattr(process, "rlimit"):
        # Where Slurm does not use cgroups, it states a job's memory as the limit on RSS.
        for kind, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_RSS, used.rss)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                left.append(limit - size)
    return min(left)


def in_bytes(memory: Any) -> float:
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?)\s*([kmgt]?)(i?)b?", str(memory).strip().lower())
    if match is None or not float(match[1]):
        raise ValueError(f'memory must be a number of bytes or a size like "2GB", not {memory!r}')
    return float(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2]]


def in_words(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{max(size, 0):.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"
