"""What one tile costs on one core, and a large image from Zarr to Zarr on the command line."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc

import numpy as np
import zarr
from compare_tiles import PRIORS, PSF, photograph, timed
from timing import duration

import lensolve as ls


def zarr_to_zarr(size, workers):
    """The wall time and the peak resident memory in bytes, which is as Linux reports it."""
    with tempfile.TemporaryDirectory() as folder:
        shape, block = (size, size), np.uint16(photograph(1024))
        store = zarr.create_array(f"{folder}/in.zarr", shape=shape, chunks=block.shape, dtype="u2")
        for index in np.ndindex(store.cdata_shape):
            store.blocks[index] = block
        command = [sys.executable, "-m", "lensolve", "run", f"{folder}/in.zarr", "--no-std"]
        command += ["--psf", "gaussian:1.5", "--workers", str(workers), "-o", f"{folder}/out.zarr"]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        return time.perf_counter() - start, 1024 * usage.ru_maxrss


def table(quick):
    yield "Tile", "Prior", "Estimate", "Error bars", "Peak memory"
    size = 512 if quick else 1024
    tile = photograph(size)
    ls.deconvolve(tile[:200, :200], PSF)  # loads what the first solve needs
    for name, prior in PRIORS.items():
        tracemalloc.start()
        result, solving = timed(ls.deconvolve, tile, PSF, prior=prior, workers=1)
        _, errors = timed(getattr, result, "std")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield f"{size}²", name, duration(solving), duration(errors), f"{peak / 1e6:.0f} MB"
    size = 2048 if quick else 4096
    for workers, cores in (1, "one core"), (2, "two cores"):
        seconds, peak = zarr_to_zarr(size, workers)
        yield f"{size}² Zarr to Zarr on {cores}: {duration(seconds)}, {peak / 1e9:.2f} GB."
