"""The bare call on widefield stacks, beside 50 steps of accelerated Richardson-Lucy.

deconwolf's 50 iterations are added if its `dw` is on the PATH. Its time includes reading and
writing TIFF files. Errors are relative to the truth's norm. Memory is the peak of `tracemalloc`,
and for deconwolf that of its process.
"""

import re
import shutil
import subprocess
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import tifffile
from microscope import (
    filaments,
    nuclei,
    richardson_lucy_with_momentum,
    stack,
    tissue,
    vesicles,
    widefield_psf,
)
from timing import dimensions, duration, summary

import lensolve as ls

#: The specimen, the frame, the PSF's shape and the peak count.
CASES = [
    (nuclei, (24, 80, 80), (47, 159, 159), 1000),
    (tissue, (32, 128, 128), (63, 127, 127), 1000),
    (filaments, (32, 128, 128), (63, 127, 127), 300),
    (vesicles, (24, 96, 96), (47, 191, 191), 3000),
    (nuclei, (48, 192, 192), (63, 127, 127), 200),
]


def timed(call, *arguments):
    start = time.perf_counter()
    return call(*arguments), time.perf_counter() - start


def deconwolf(data, psf):
    """Its estimate, and its peak memory in bytes."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, array in ("data.tif", data), ("psf.tif", psf):
            tifffile.imwrite(folder / file, array, photometric="minisblack")
        command = ["dw", "--iter", "50", "--threads", "1", "--float", "data.tif", "psf.tif"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        peak = re.search(r"VmHWM: (\d+)", (folder / "dw_data.tif.log.txt").read_text())
        return tifffile.imread(folder / "dw_data.tif"), 1024 * int(peak[1])


def table(quick):
    peers = ["Richardson-Lucy", *["deconwolf"] * bool(shutil.which("dw"))]
    yield "Specimen", "Frame", "PSF", "lensolve: time, error, memory", *peers
    ratios = {peer: [] for peer in peers}
    for specimen, shape, taps, peak in CASES[:1] if quick else CASES:
        psf = widefield_psf(taps, (0.25, 0.12, 0.12), na=1.3)
        data, truth = stack(specimen, shape, psf, peak, seed=100)

        def cell(estimate, seconds, memory=None, truth=truth):
            error = np.linalg.norm(estimate - truth) / np.linalg.norm(truth)
            return f"{duration(seconds)}, {error:.3f}" + (
                f", {memory / 1e6:.0f} MB" if memory else ""
            )

        tracemalloc.start()
        ls.deconvolve(data, psf)
        memory = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        result, ours = timed(ls.deconvolve, data, psf)
        estimate, theirs = timed(richardson_lucy_with_momentum, data, psf)
        cells = [cell(result.estimate, ours, memory), cell(estimate, theirs)]
        ratios[peers[0]].append(theirs / ours)
        if len(peers) > 1:
            (estimate, memory), theirs = timed(deconwolf, data, psf)
            cells.append(cell(estimate, theirs, memory))
            ratios[peers[1]].append(theirs / ours)
        yield specimen.__name__, dimensions(shape), dimensions(taps), *cells
    for peer in peers:
        yield summary(f"Beside {peer}", ratios[peer])
