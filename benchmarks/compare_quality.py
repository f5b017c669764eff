"""The bare call against Richardson-Lucy and Wiener tuned on the truth, and its intervals' coverage.

It runs on the `report` half of `scenes.py` and its mixed scenes, on which no constant of lensolve
was chosen.
"""

from itertools import groupby

import numpy as np
from scenes import PEAKS, cases, mixed_cases
from tuned_peers import psnr, richardson_lucy, wiener

import lensolve as ls


def scores(case):
    """The gain in dB over the better peer, and the coverage of all and of the brightest 1%."""
    peer = max(tuned(case.data, case.psf, case.truth) for tuned in (richardson_lucy, wiener))
    result = ls.deconvolve(case.data, case.psf)
    low, high = result.interval(0.95)
    inside = (low <= case.truth) & (case.truth <= high)
    bright = case.truth >= np.percentile(case.truth, 99)
    return psnr(result.estimate, case.truth) - peer, inside.mean(), inside[bright].mean()


def table(quick):
    peaks = (f"Gain at {peak}" for peak in PEAKS)
    yield "Scene", *peaks, "PSF 8% too wide", "Coverage", "Least", "Of brightest 1%"
    side, remarks = 96 if quick else 192, []
    for title, group in ("Of one kind", cases("report", side)), ("Mixed", mixed_cases(side)):
        everything = []
        for scene, runs in groupby(group, lambda case: case.scene):
            everything += (found := [scores(case) for case in runs])
            gains, covered, bright = np.transpose(found)
            shares = (covered.mean(), covered.min(), bright.mean())
            yield scene, *(f"{gain:+.1f}" for gain in gains), *(f"{share:.0%}" for share in shares)
        gains, covered, bright = np.transpose(everything)
        remarks.append(
            f"{title}: mean gain {gains.mean():+.2f} dB, median {np.median(gains):+.2f}, worst "
            f"{gains.min():+.2f}. Mean coverage {covered.mean():.1%}, and {bright.mean():.1%} of "
            "the brightest 1%."
        )
    yield from remarks
