"""What point sources, and the sums over many regions, add to the time of a bare call."""

import time
from functools import partial

import numpy as np
from scenes import cells, kernel, with_points
from timing import best_time, duration

import lensolve as ls

CASES = [(512, 1000), (1024, 250), (1024, 1000), (1024, 4000), (2048, 1000)]


def observed(side, count):
    rng = np.random.default_rng(3)
    positions, fluxes = rng.uniform(0, side - 1, (count, 2)), 10 ** rng.uniform(3.5, 5.5, count)
    mean = with_points(100 * cells(rng, side, 3.0), "moffat", positions, fluxes)[1]
    return rng.poisson(mean.clip(0)).astype(np.float32)


def table(quick):
    yield "Size", "Stars", "Listed", "No stars, no search", "No stars", "With them", "Ratio"
    psf = kernel("moffat", 2)
    for side, count in CASES[: 1 if quick else None]:
        empty, starry = observed(side, 0), observed(side, count)
        unsearched = best_time(partial(ls.deconvolve, empty, psf, sources=False), 1)
        plain, full = (best_time(partial(ls.deconvolve, data, psf), 1) for data in (empty, starry))
        listed = len(ls.deconvolve(starry, psf).sources)
        times = map(duration, (unsearched, plain, full))
        yield f"{side}²", count, listed, *times, f"{full / plain:.2f}"

    data, (y, x) = observed(512, 300), np.indices((512, 512))
    times = []
    for ask in (lambda r: r.std), (lambda r: r.sums(1 + y // 16 * 32 + x // 16)):
        result, start = ls.deconvolve(data, psf), time.process_time()
        ask(result)
        times.append(duration(time.process_time() - start))
    yield f"On 512² with 300 stars, `std` takes {times[0]}, and `sums` of 1,024 regions {times[1]}."
