"""Readings of one observation that the others deny.

A cosmic ray can have the shape of an undersampled star, and a satellite's trail that of a filament.
Only another look at the same place tells them apart.
"""

import numpy as np
import scipy

from .._typing import Array
from .registration import Picture, blurred, in_common, matching_kernels

_WITNESSES = 3  # other observations. Most of those that saw its place must deny a reading
_CLEAR = 5.0  # deviations of the difference
#: The shares of a feature's height, and of its rise across a sample's neighbours, by which errors
#: of the PSF or the shift, or aliasing, may set two views apart.
_TOLERANCES = 0.3, 0.05
_SKY = 15  # samples across, over which a difference is one of the background


def outvoted(pictures: list[Picture], corners: Array) -> list[Array]:
    """For each of the `pictures`, whose first samples lie at these `corners` of one grid."""
    found = []
    for number, own in enumerate(pictures):
        votes = np.zeros(own.known.shape, np.int8)
        for other in np.roll(range(len(pictures)), -number)[1 : 1 + _WITNESSES]:
            shift = corners[number] - corners[other]
            if boxes := in_common(pictures[other], own, shift):
                witness, part = pictures[other].cut(boxes[0]), own.cut(boxes[1])
                excess, seen = _excess(witness, part, shift - np.rint(shift))
                votes[boxes[1]] += np.where(excess, 1, -1) * seen
        found.append((votes > 0) & own.known)
    return found


def _excess(witness: Picture, own: Picture, shift: Array) -> tuple[Array, Array]:
    """Where `own` has light that the `witness` lacks, and where the witness could tell."""
    kernels = matching_kernels(witness, own, shift)
    expected, found = (
        blurred(one.values, k) for one, k in zip((witness, own), kernels, strict=True)
    )
    seen = witness.known if witness.known.all() else scipy.ndimage.minimum_filter(witness.known, 3)
    noise = np.sqrt(sum(
        float(np.sum(k**2)) * one.variances for one, k in zip((witness, own), kernels, strict=True)
    ))  # fmt: skip
    difference = found - expected
    difference -= np.median(difference[(slice(None, None, 3),) * difference.ndim])
    if not (difference > _CLEAR * noise).any():
        return np.zeros_like(seen), seen
    difference -= scipy.ndimage.grey_opening(difference, _SKY).clip(0)
    height = expected - scipy.ndimage.minimum_filter(expected, 7)
    allowed = _TOLERANCES[0] * height + _TOLERANCES[1] * scipy.ndimage.morphological_gradient(
        expected, 3
    )
    if not (difference > _CLEAR * noise + allowed).any():
        return np.zeros_like(seen), seen
    # The blur draws on what lies past the edges and in the gaps, which each has guessed apart.
    unknown = [
        kernel.sum() - blurred(one.known.astype(found.dtype), kernel, "zero")
        for one, kernel in zip((witness, own), map(abs, kernels), strict=True)
    ]
    allowed += sum(unknown) * scipy.ndimage.morphological_gradient(expected, 7)
    # A wider PSF also brings in light from there, of which the witness knows nothing.
    smooth = scipy.ndimage.grey_opening(own.values, 3)
    reach = scipy.ndimage.maximum_filter(unknown[0] - unknown[1], 7) > _TOLERANCES[1]
    allowed += 2 * reach * scipy.ndimage.morphological_gradient(smooth, _SKY)
    stands_out = scipy.ndimage.maximum_filter(difference > _CLEAR * noise + allowed, 3)
    # The blur has spread the difference over innocent readings too.
    most = scipy.ndimage.maximum_filter(witness.values, 3)
    return stands_out & (own.values - most > 2 * np.sqrt(own.variances)), seen
