"""Timing and formatting that the tables share."""

import time
from statistics import geometric_mean


def best_time(call, budget=0.2, clock=time.process_time):
    """The least time of one call, repeating it for `budget` seconds."""
    best, spent, batch = float("inf"), 0.0, 1
    while spent < budget:
        start = clock()
        for _ in range(batch):
            call()
        elapsed = clock() - start
        spent += elapsed
        if elapsed < 2e-4:  # too short for the clock
            batch *= 4
        else:
            best = min(best, elapsed / batch)
    return best


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def dimensions(shape):
    return "×".join(map(str, shape))


def summary(name, ratios):
    return (
        f"{name}: {geometric_mean(ratios):.1f}× in geometric mean, and {min(ratios):.1f}× at least."
    )
