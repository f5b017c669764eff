"""Training a bank so that the posterior's mode restores blurred, noisy patches well.

The slope of the error with respect to the bank comes from equilibrium propagation (Scellier and
Bengio 2017): the mode is nudged toward the truth and away from it, and the cost's own slopes at the
two are subtracted. So training needs only the minimiser, and no derivatives of it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import log, prod

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from ..._typing import Array, Shape
from .bank import Bank

# The tuned numbers of training, chosen on scikit-image's photographs and on simulated scenes.
#: By the number of axes: the side of a filter, the number of filters, and the side of a patch.
FILTER_SIDES, _COUNTS, _PATCH_SIDES = (
    {1: 25, 2: 5, 3: 3},
    {1: 16, 2: 24, 3: 20},
    {1: 512, 2: 48, 3: 20},
)
_BATCH = 14_000  # samples in all the patches of a step
_NOISE = 0.015, 0.3  # its range, over a scene's deviation
_WIDTHS = 0.5, 3.0  # the range of a Gaussian blur's deviation
_FREE, _NUDGED = 30, 15  # iterations toward each mode
_NUDGE = 0.02  # over the mode's mean squared error
#: Adam's first rates: of the filters' shapes, their gains, their tails and the exponents.
_RATES = 0.03, 0.015, 0.015, 0.003
_FAINTEST = 0.2  # in squared contrasts, the variance below which a mode is not whitened further
_MOST_PILOT = 0.7


def train(scenes: Sequence[Array], steps: int, rng: np.random.Generator) -> Bank:
    """By Adam, on filters in the basis that whitens the scenes' windows."""
    ndim, problems = scenes[0].ndim, _problems(scenes, rng)
    window, count = (FILTER_SIDES[ndim],) * ndim, _COUNTS[ndim]
    basis = _whitening([next(problems) for _ in range(40)], window)
    shapes = np.eye(count, len(basis)) + 0.1 * rng.standard_normal((count, len(basis)))
    log_gains, log_tails = np.zeros((count, 1)), np.full(count, np.log(0.6 / count))
    exponents = np.array([0.4, 0.1])
    parameters = shapes, log_gains, log_tails, exponents
    # The more alike neighbouring differences are, the more of a scene is wider than a filter.
    likeness = np.mean([1 - (_contrast(one, 2) / _contrast(one)) ** 2 / 2 for one in scenes])
    share = float(min(max(likeness, 0.2) ** 2, _MOST_PILOT))

    def bank() -> Bank:
        filters = (np.exp(log_gains) * shapes @ basis).reshape(count, *window)
        return Bank(filters, np.exp(log_tails), exponents.copy(), share)

    means, squares = ([np.zeros_like(values) for values in parameters] for _ in range(2))
    for step in range(1, steps + 1):
        of_filters, of_tails, of_exponents = _error_slopes(bank(), next(problems))
        of_shapes = np.exp(log_gains) * of_filters @ basis.T
        of_gains = np.sum(of_shapes * shapes, axis=1, keepdims=True)
        slopes = of_shapes, of_gains, of_tails * np.exp(log_tails), of_exponents
        pace = min(step / 20, 1) * np.cos(np.pi / 2 * step / (steps + 1)) ** 2
        rows = zip(parameters, slopes, means, squares, _RATES, strict=True)
        for values, slope, mean, square, rate in rows:
            mean += (slope - mean) / min(step, 10)
            square += (slope**2 - square) / min(step, 100)
            values -= pace * rate * mean / (np.sqrt(square) + 1e-12)
    return bank()


def _contrast(scene: Array, order: int = 1) -> float:
    """The root mean square of the differences between neighbours."""
    return float(
        np.mean([np.mean(np.diff(scene, order, a) ** 2) for a in range(scene.ndim)]) ** 0.5
    )


@dataclass(frozen=True)
class _Problems:
    """A stack of patches and the half spectra of their blurs and data, each over its noise."""

    truth: Array
    transfer: Array
    data: Array
    contrast: Array


def _problems(scenes: Sequence[Array], rng: np.random.Generator) -> Iterator[_Problems]:
    ndim = scenes[0].ndim
    shape = tuple(np.min([[_PATCH_SIDES[ndim]] * ndim, *(s.shape for s in scenes)], axis=0))
    sizes = np.array([scene.size for scene in scenes], float)
    facts = np.array([(scene.std(), _contrast(scene)) for scene in scenes])
    count = round(_BATCH / prod(shape))
    while True:
        numbers = rng.choice(len(scenes), count, p=sizes / sizes.sum()).tolist()
        views = [sliding_window_view(scenes[n], shape) for n in numbers]
        patches = np.array([view[*rng.integers(view.shape[:ndim])] for view in views], float)
        spread, contrast = facts[numbers].T.reshape(2, count, *[1] * ndim)
        noise = spread * np.exp(rng.uniform(log(_NOISE[0]), log(_NOISE[1]), spread.shape))
        truth = (patches - patches.mean(_axes(patches), keepdims=True)) / noise
        transfer = np.array([_random_transfer(shape, rng) for _ in numbers], np.complex64)
        data = transfer * _forward(truth) + _forward(rng.standard_normal(truth.shape))
        yield _Problems(
            np.float32(truth), transfer, data.astype(np.complex64), np.float32(contrast / noise)
        )


def _random_transfer(shape: Shape, rng: np.random.Generator) -> Array:
    """That of a Gaussian; or in an image, as often, that of a camera's shake."""
    waves = np.ix_(*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1]))
    is_shake = len(shape) == 2 and rng.random() < 0.5
    widths = np.exp(rng.uniform(*np.log(_WIDTHS)) + 0.2 * rng.standard_normal(len(shape)))
    widths = np.full(2, 0.5) if is_shake else widths
    transfer = np.exp(-2 * np.pi**2 * sum((f * w) ** 2 for f, w in zip(waves, widths, strict=True)))
    if is_shake:
        path = np.cumsum(np.cumsum(rng.standard_normal((40, 2)), 0) + rng.normal(0, 2, (40, 2)), 0)
        path *= rng.uniform(4, 20) / np.ptp(path, axis=0).max()
        down, across = (
            np.exp(-2j * np.pi * np.outer(f, x)) for f, x in zip(waves, path.T, strict=True)
        )
        return transfer * (down @ across.T) / len(path)
    return transfer


def _whitening(problems: list[_Problems], window: Shape) -> Array:
    """Rows that sum to zero, whose responses are uncorrelated and of like size, largest first."""
    rows = np.concatenate([
        sliding_window_view(p.truth / p.contrast, window, _axes(p.truth)).reshape(-1, prod(window))
        for p in problems
    ])[::7].astype(float)  # fmt: skip
    level_free = scipy.linalg.null_space(np.ones((1, prod(window))))
    variances, modes = np.linalg.eigh(np.cov((rows @ level_free).T))
    return (2 * level_free @ modes / np.sqrt(variances + _FAINTEST)).T[::-1]


def _error_slopes(bank: Bank, problems: _Problems) -> list[Array]:
    """Those of the modes' error, with respect to the filters, the tails and the exponents."""
    truth, axes = problems.truth, _axes(problems.truth)
    unit, factor = map(np.float32, bank.units(problems.contrast, 1.0))
    whole = np.zeros(truth.shape, np.float32)  # at the first sample of each window that fits
    whole[:, *(slice(1 - side) for side in bank.window)] = 1
    judged = np.zeros(truth.shape, np.float32)
    judged[:, *(slice(side // 2, -(side // 2)) for side in bank.window)] = 1
    power, pull = abs(problems.transfer) ** 2, problems.transfer.conj() * problems.data
    stiffest = np.float32(bank.spectrum(truth.shape[1:])) * (factor / unit**2)

    waves = np.ix_(*map(np.fft.fftfreq, truth.shape[1:-1]), np.fft.rfftfreq(truth.shape[-1]))
    roughness = np.float32(sum(4 * np.sin(np.pi * f) ** 2 for f in waves))

    def descend(x: Array, steps: int, force: Array = 0.0) -> Array:
        """Nesterov's method, in the metric of the greatest curvature."""
        ahead, metric = x, power + stiffest
        for step in range(steps):
            slope = bank.slope(ahead / unit, whole * factor) / unit + force
            move = _back((_forward(slope) + power * _forward(ahead) - pull) / metric, x.shape)
            x, before = ahead - move, x
            ahead = x + step / (step + 3) * (x - before)
        return x

    mode = descend(_back(pull / (power + 3 * roughness / problems.contrast**2), truth.shape), _FREE)
    errors = np.mean(judged * (mode - truth) ** 2, axes, keepdims=True) + 0.01
    # Between the sum of squared errors, which busy patches rule, and that of their logarithms.
    importance = (errors / problems.contrast) ** 0.8
    force, weights = _NUDGE / errors * judged * (mode - truth), importance * factor * whole
    toward, away = (
        _cost_slopes(bank, descend(mode, _NUDGED, sign * force) / unit, weights, problems.contrast)
        for sign in (1, -1)
    )
    return list(map(np.subtract, toward, away, strict=True))


def _cost_slopes(bank: Bank, scene: Array, weights: Array, contrast: Array) -> list[Array]:
    """Those of the weighted cost of a `scene` whose noise is one."""
    of_filters, of_tails = np.zeros((len(bank.tails), prod(bank.window))), np.zeros(len(bank.tails))
    for where, samples, responses, energies in bank.windows(scene):
        own = weights.reshape(-1)[where]
        of_filters += (responses * own / energies) @ samples.T
        of_tails += np.log(energies) @ own
    costs = np.zeros_like(scene)
    growth = scene * bank.slope(scene, weights, costs)
    of_exponents = np.sum(np.log(contrast) * [growth, -weights * costs], _axes(scene[None]), float)
    return [2 * bank.tails[:, None] * of_filters, of_tails, of_exponents]


def _axes(stack: Array) -> tuple[int, ...]:
    return tuple(range(1, stack.ndim))


def _forward(stack: Array) -> Array:
    return scipy.fft.rfftn(stack, axes=_axes(stack))


def _back(spectra: Array, shape: Shape) -> Array:
    return scipy.fft.irfftn(spectra, shape[1:], _axes(spectra))
