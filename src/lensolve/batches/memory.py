"""How much memory a solve needs, and how much there is."""

import os
import re
from contextlib import suppress
from math import inf, prod
from pathlib import Path
from typing import Any

from .._typing import Shape
from ..deconvolution.request import Request
from ..operators.convolution import OPEN_MARGIN

#: Arrays of the padded grid at the peak of a solve and its error bars, some of them in float64.
_ARRAYS = {4: 50, 8: 36}
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def workspace(request: Request, shape: Shape) -> int:
    """The bytes that solving a frame of this shape takes."""
    grid = prod(n + taps + OPEN_MARGIN for n, taps in zip(shape, request.psf_shape, strict=True))
    return grid * request.dtype.itemsize * _ARRAYS[request.dtype.itemsize]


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
    if size + request.data.size * request.data.dtype.itemsize > (free := free_memory()):
        raise MemoryError(
            f"the estimate of shape {request.data.shape} takes {in_words(size)}, but only "
            f"{in_words(free)} is free for it and a copy of the data. Give the data as a Dask or "
            "Zarr array and save the result to a .zarr store, which goes tile by tile"
        )
    return needed <= budget(request)


def free_memory() -> float:
    """The least of what the machine, any container and any limit on this process leave."""
    limits, page = [inf], 4096
    with suppress(AttributeError, ValueError, OSError):
        page = os.sysconf("SC_PAGE_SIZE")
        limits.append(page * os.sysconf("SC_PHYS_PAGES"))
    for available in _numbers("/proc/meminfo", r"MemAvailable:\s+(\d+)"):
        limits.append(1024 * available)
    for limit in _numbers("/sys/fs/cgroup/memory.max", r"(\d+)"):
        limits.append(limit - sum(_numbers("/sys/fs/cgroup/memory.stat", r"\Aanon (\d+)")))
    for limit in _numbers("/proc/self/limits", r"Max address space\s+(\d+)"):
        limits.append(limit - page * sum(_numbers("/proc/self/statm", r"\A(\d+)")))
    return min(limits)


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


def _numbers(path: str, pattern: str) -> list[int]:
    try:
        return [int(number) for number in re.findall(pattern, Path(path).read_text())]
    except OSError:
        return []
