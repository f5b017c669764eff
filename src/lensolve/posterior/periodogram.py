"""The evidence of a stationary model, from the spectrum of the data alone."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
import scipy.fft

from .._boxes import box_between
from .._typing import Array, Shape
from ..noise.colour import Colour, radii
from ..operators import Convolution, Operator
from ..operators.boundaries import wrap
from ..solvers.scoring import scoring_minimum

_PATCH = {1: 16384, 2: 256, 3: 64}  # samples along each axis
_PATCHES = {1: 16, 2: 3, 3: 2}  # along each axis
_BLOCK = 8  # samples along each axis, over which features are looked for
_OUTSTANDING = 300.0  # the power of such detail over that of most
_NEARLY_WHITE = 0.006  # in twice the log-evidence, for each coefficient that the data determine
_FEWEST = 1.0  # coefficients that the data must determine, to show a spectrum
_BY_CHANCE = 2.0  # in twice the log-evidence: what a fit to pure noise may gain
LEAST_NOISE = 0.05  # of coloured noise, as the tail of its spectrum is only roughly known
_STIFFEST = 1e7  # precision of an innovation, relative to the noise's


def patch_windows(frame: Array, taps: Shape, step: Any = 1) -> list[tuple[slice, ...]]:
    """A few patches of one size, spread evenly over a frame.

    One more is put on any feature that far outshines what they hold, and one on any broad one.
    They are smaller if the scene has `step` samples to each of the frame's.
    """
    shape, rows, sides = frame.shape, [], []
    for size, reach, finer in np.broadcast(shape, taps, step):
        sides.append(side := int(min(size, max(_PATCH[len(shape)] // min(finer, 4), 2 * reach))))
        starts = np.linspace(0, size - side, min(round(size / side), _PATCHES[len(shape)]))
        rows.append([slice(start, start + side) for start in starts.astype(int).tolist()])
    windows = list(product(*rows))
    if min(shape) < _BLOCK or all(
        len(row) * side >= n for row, side, n in zip(rows, sides, shape, strict=True)
    ):
        return windows
    excess = np.abs(np.nan_to_num((means := _block_means(frame)) - np.nanmedian(means)))
    # The brightest may be a point, which says nothing of the extended light.
    for heights in (excess, scipy.ndimage.minimum_filter(excess, 3)):
        blocks = [tuple(slice(s.start // _BLOCK, s.stop // _BLOCK) for s in w) for w in windows]
        if heights.max() > 2 * max(heights[block].max() for block in blocks):
            peak = _BLOCK * np.array(np.unravel_index(heights.argmax(), heights.shape))
            corner = np.clip(peak - np.array(sides) // 2, 0, np.subtract(shape, sides)).tolist()
            windows.append(tuple(slice(c, c + side) for c, side in zip(corner, sides, strict=True)))
    return windows


def typical_parts(patches: list[Array], core: Array) -> list[tuple[int, tuple[slice, ...]]]:
    """Halves of the `patches` without the rare, bright detail that would set their spectrum.

    Each is the number of a patch, and a window on it. There are none if the patches have no such
    detail, or too little besides. `core` is the variance of the blur's core along each axis.
    """
    shape, ndim = np.array(patches[0].shape), patches[0].ndim
    block = np.rint(2 * core**0.5).clip(1).astype(int)
    if ndim == 1 or (shape < 16 * block).any():  # on a line, such detail is the subject
        return []
    detail = np.array([scipy.ndimage.laplace(_block_means(p, block)) ** 2 for p in patches])
    outstanding = detail > _OUTSTANDING * np.quantile(detail, 0.85)
    if not outstanding.any():
        return []
    corners = list(product(*(np.linspace(0, n - n // 2, 5).astype(int) for n in shape)))
    kept = [
        (number, box_between(corner, corner + shape // 2))
        for number, marks in enumerate(outstanding)
        for corner in np.array(corners)
        if not marks[
            *box_between((corner // block - 2).clip(0), (corner + shape // 2) // block + 2)
        ].any()
    ]
    enough = 4 * len(kept) >= len(patches) * len(corners)
    return kept[:: len(kept) // (4 * 2**ndim) + 1] if enough else []


def _block_means(frame: Array, block: Any = _BLOCK) -> Array:
    """Of a NumPy or a Dask array. A block with a missing sample is NaN."""
    sides = list(zip(frame.shape, np.broadcast_to(block, frame.ndim).tolist(), strict=True))
    whole = frame[tuple(slice(n - n % side) for n, side in sides)]
    split = [length for n, side in sides for length in (n // side, side)]
    means = whole.reshape(split).mean(axis=tuple(range(1, len(split), 2)), dtype=float)
    return np.ma.filled(means.compute() if hasattr(means, "dask") else means, np.nan)


class Coefficients(NamedTuple):
    """At each of some frequencies: the data's mean square, the blur's power, the Laplacian's
    eigenvalue, and the number of independent values behind the first."""

    observed: Array
    power: Array
    roughness: Array
    repeats: Array


def cosine_coefficients(
    patches: list[Array], blur: Operator, colour: Colour | None
) -> Coefficients:
    """`patches` are of one shape, and hold the signal with any gaps filled smoothly."""
    size = patches[0].shape
    # A scene that is zero outside its frame is made of sines.
    sines = blur.typical.boundary == "zero"
    transform = scipy.fft.dstn if sines else scipy.fft.dctn
    observed: Array = sum(transform(patch, norm="ortho").astype(float) ** 2 for patch in patches)
    waves = [np.arange(sines, m + sines) / (2 * m) for m in size]
    roughness: Array = sum(np.ix_(*[np.sin(np.pi * f) ** 2 * 2 / len(size) for f in waves]))
    power: Array = sum(
        share * _mirrored_power(one, size, int(sines)) for share, one in blur.members
    )
    if colour:  # then the coefficients are scaled to make their noise white
        tint = colour.power(radii(waves)).clip(LEAST_NOISE)
        observed, power = observed / tint, power / tint
    kept, count = roughness > 0, len(patches)
    return Coefficients(
        observed[kept] / count, power[kept], roughness[kept], np.full(kept.sum(), count)
    )


class Periodogram:
    """The power of ``signal = blur(x) + noise``, with like frequencies pooled.

    Under a prior whose spectrum of precisions is P, each coefficient has variance
    ``|a|² / P + noise``, nearly independently of the others. That gives Whittle's form of the
    evidence, at the cost of one transform of some patches.
    """

    def __init__(self, coefficients: Coefficients) -> None:
        observed, power, roughness, repeats = coefficients
        bins = (8 * -np.log(roughness / 2.01)).astype(int) * 128
        bins += (3 * -np.log((power / power.max(initial=1e-300)).clip(1e-18))).astype(int)
        counts = np.bincount(bins, repeats)
        used = counts > 0
        self.observed, self.power, self.roughness = (
            np.bincount(bins, values * repeats)[used] / counts[used]
            for values in (observed, power, roughness)
        )
        self.counts = counts[used]

    def determined(self, orders: tuple[int, ...], precisions: Array, noise: float) -> float:
        """The share of the coefficients that the data determine."""
        spectrum = precisions @ self.roughness ** np.array(orders)[:, None]
        return float(np.average(self.power / (self.power + noise * spectrum), weights=self.counts))

    def fit(
        self, orders: tuple[int, ...], noise: float, leeway: tuple[float, float], known: Array
    ) -> tuple[Array, float]:
        """The likeliest c in ``P = sum(c[k] * L ** orders[k])``, and variance of the noise.

        The logarithm of that variance stays within `leeway` of the one given, and c stays
        `known` unless that is None.
        """
        if not self.counts.size:
            return np.full(len(orders), 1 / noise) if known is None else known, noise
        basis = self.roughness ** np.array(orders)[:, None]
        observed, weights = self.observed / noise, self.counts / self.counts.sum() ** 0.5

        def misfit(logs: Array) -> tuple[float, Array, Array]:
            precisions, floor = np.exp(logs[:-1]), np.exp(logs[-1])
            spectrum = precisions @ basis
            signal = self.power / spectrum
            total = signal + floor
            # How the logarithm of each total changes with each parameter.
            slopes = np.empty((len(logs), total.size))
            slopes[:-1], slopes[-1] = precisions[:, None] * basis * (-signal / spectrum), floor
            slopes /= total
            weighted, ratio = slopes * weights, observed / total
            return weights @ (np.log(total) + ratio), weighted @ (1 - ratio), weighted @ slopes.T

        # Each order starts from its best fit alone, on a coarse scan: the misfit has plateaus.
        scan = np.arange(-40, np.log(_STIFFEST), 2.0)
        totals = self.power / (np.exp(scan)[:, None, None] * basis) + 1
        start = scan[np.argmin((np.log(totals) + observed / totals) @ weights, axis=0)] - 1
        limits = [(-60.0, np.log(_STIFFEST))] * len(orders)
        if known is not None:
            start = np.log(known * noise)
            limits = [(value, value) for value in start]
        best = scoring_minimum(misfit, np.append(start, 0), np.array([*limits, leeway]))
        precisions = np.exp(best[:-1])
        # An order that adds next to nothing, wherever the data say anything, is dropped.
        spectrum = precisions @ basis
        telling = self.power / spectrum > 1e-3
        determined = self.counts @ (self.power / (self.power + np.exp(best[-1]) * spectrum))
        silence = np.append([np.log(_STIFFEST)] * len(orders), best[-1])
        gain = (misfit(silence)[0] - misfit(best)[0]) * self.counts.sum() ** 0.5
        if len(orders) > 1 and (determined < _FEWEST or gain < _BY_CHANCE):
            # The data show no structure, so allow the broadest that the noise could hide.
            precisions = (self.power / basis).max(axis=1) * (np.array(orders) == 2)
            return precisions / noise, noise * float(np.exp(best[-1]))
        if len(orders) > 1 and orders[0] == 0:
            # A few bright stars make a periodogram ragged, which other orders would follow.
            white, floor = self.fit((0,), noise, leeway, None)
            alone = np.append(np.log(white * noise), [-60.0] * (len(orders) - 1))
            loss = misfit(np.append(alone, np.log(floor / noise)))[0] - misfit(best)[0]
            if loss * self.counts.sum() ** 0.5 < _NEARLY_WHITE * determined:
                return np.pad(white, (0, len(orders) - 1)), floor
        if len(orders) > 1 and telling.any():
            precisions[(precisions[:, None] * basis / spectrum)[:, telling].max(axis=1) < 0.01] = 0
        return precisions / noise, noise * float(np.exp(best[-1]))


def _mirrored_power(blur: Convolution, size: Shape, first: int) -> Array:
    """The blur's power at the frequencies of a cosine transform, averaged over its mirrors."""
    doubled = tuple(2 * m for m in size)
    weights = blur.device.to_host(blur.weights)
    power = np.abs(scipy.fft.rfftn(wrap(weights, blur.origin, doubled, np))) ** 2
    for axis, m in enumerate(size):
        index = np.arange(first, m + first)
        mirror = -index if axis < len(size) - 1 else index
        power = (power.take(index, axis) + power.take(mirror, axis)) / 2
    return power.astype(float)
