"""A PSF of any shape, such as camera shake, from a scene's edges.

From coarse to fine, the scene is made a cartoon by counting its gradients (an L0 penalty), and the
PSF is that which blurs the cartoon into the data. That finds the trail but misjudges its
brightness, which `refined` then fits with the scene integrated out.
"""

import numpy as np
import scipy

from ..._typing import Array
from ..core import centroid
from ..shapes import gaussian
from .edges import EdgeModel
from .power import Noise, PowerSpectrum
from .sample import Patch
from .torus import Torus, gradient, gradient_adjoint

# The tuned numbers, chosen on simulated shake of photographs that no benchmark here reports.
_SHRINKING, _SMALLEST = 2**0.5, 7  # from level to level; the PSF's side at the coarsest
_CONTRAST_LAG = 8  # the distance over which the scene's unit of contrast is taken
#: The price of a gradient, in contrast squared: at the coarsest level, at the finest, at the end.
_FIRST_PRICE, _FINE_PRICE, _LAST_PRICE = 1.3, 0.07, 0.006
_NOISE_PRICE = 3.7  # added to that, in variances of the noise
_ALTERNATIONS, _SPLITS, _PROJECTIONS = 16, 8, 25
_START, _LOOSEST, _TIGHTEST = 0.16, 0.6, 1.0  # of the splitting's weight; the first two in prices
_MEMORY, _MOMENTUM = 0.43, 0.43  # of the splitting's dual; of the PSF between alternations
_RIDGE, _SMOOTHING = 0.024, 0.027  # on the PSF, in prices
_EMPHASIS = 0.76  # the power of the roughness by which frequencies are weighed
_FAINT, _STRAY = 0.1, 0.023  # of its height; the share of the light in a piece that is dropped

# Those of the refinement.
_ROUNDS, _WARM_UP, _MOST_UNKNOWNS = 16, 3, 700
_STRONG, _SOFTNESS = 1.3, 0.32  # an edge's squared gradient, over the mean; and its deviation
_NOISE_MARGIN, _RESTRAINT = 1.8, 1.3  # factors on the noise's variance and on the information
_EVENNESS, _TIE = 1e-4, 2.3  # the weights of the PSF's bending and of its sum, in that information
_SPARSITY, _FLANK = 2.0, 0.37  # the L1 penalty, in deviations; the height that halves it
_EDGE = 0.05  # of the height: the samples beside any that are higher may change


def find_trail(patch: Patch, power: PowerSpectrum, side: int) -> Array:
    """A centred PSF with this `side` on each axis."""
    values, ndim, noise = patch.values, patch.values.ndim, power.noise
    lines = (values.swapaxes(0, axis) for axis in range(ndim))
    steps = [np.mean((line[_CONTRAST_LAG:] - line[:-_CONTRAST_LAG]) ** 2) for line in lines]
    contrast = float(2 * np.mean(steps)) + noise
    cosines = scipy.fft.dctn(values / contrast**0.5, norm="ortho")
    levels = max(int(np.ceil(np.log(side / _SMALLEST) / np.log(_SHRINKING))), 1)
    psf = gaussian(0.9, _SMALLEST, ndim=ndim)
    for level in range(levels, -1, -1):
        shrink = _SHRINKING**level
        shape = np.rint(np.divide(values.shape, shrink)).astype(int)
        coarse = scipy.fft.idctn(cosines[*map(slice, shape)], norm="ortho") / shrink ** (ndim / 2)
        known = _coarsened(patch.known, shape)
        psf = _enlarged(
            psf, max(int(side / shrink) | 1, _SMALLEST), _SHRINKING if level < levels else 1
        )
        price = _FINE_PRICE * (_FIRST_PRICE / _FINE_PRICE) ** (level / levels)
        prices = np.geomspace(price, price if level else _LAST_PRICE, _ALTERNATIONS)
        prices += _NOISE_PRICE * noise / contrast / shrink**ndim
        psf = _without_strays(_alternated(Patch(coarse, known), psf, prices))
    return refined(patch, power, _enlarged(psf, side, 1))


def refined(patch: Patch, power: PowerSpectrum, psf: Array) -> Array:
    """Fisher's scoring on the samples along the trail, which stay non-negative and few."""
    variance, fall = power.noise_under(psf)
    edges = EdgeModel(patch, Noise(_NOISE_MARGIN * variance, fall), psf.shape, _STRONG, rim=0)
    torus = edges.torus
    softness = np.exp(-(_SOFTNESS**2) / 2 * torus.roughness)
    for done in range(_WARM_UP + _ROUNDS):
        edges.predict(transfer := torus.transfer(psf) * softness, tilted=True)
        if done < _WARM_UP:
            continue
        slope, information = edges.scores(transfer, with_power=True)
        bending = _EVENNESS * float(information.mean()) * torus.roughness**2
        slope -= bending * transfer
        products = torus.inverse((information + bending) * softness**2 * _RESTRAINT)
        nearby = scipy.ndimage.gaussian_filter(psf, 0.7) / _height(psf)
        free = scipy.ndimage.maximum_filter(psf, 3) > _EDGE * _height(psf)
        free &= nearby >= np.sort(nearby, axis=None)[-min(_MOST_UNKNOWNS, psf.size)]
        places = np.nonzero(free)
        matrix = products[*(index[:, None] - index for index in places)].astype(float)
        pulls = torus.lags(slope * softness, psf.shape)[free] + matrix @ psf[free]
        # A reweighted L1 penalty, which spares the trail itself.
        pulls -= _SPARSITY * (matrix[0, 0] / torus.size) ** 0.5 / (1 + nearby[free] / _FLANK)
        tie = _TIE * matrix[0, 0]  # of the sum to one
        root = scipy.linalg.cholesky(matrix + tie + 1e-3 * tie * np.eye(len(matrix)))
        found = scipy.optimize.nnls(
            root, scipy.linalg.solve_triangular(root, pulls + tie, trans="T")
        )[0]
        if not found.any():
            break
        psf = np.zeros(psf.shape)
        psf[free] = found / found.sum()
    return psf


def _alternated(patch: Patch, psf: Array, prices: Array) -> Array:
    torus, before = Torus.round(patch.shape, psf.shape), psf
    data, roughness = torus.forward(torus.extended(patch)), torus.roughness
    emphasis = roughness**_EMPHASIS
    for price in prices.tolist():
        transfer = torus.transfer(psf)
        scene = _cartoon(torus, data, transfer, price)
        data = torus.completed(patch, transfer * scene)
        penalty = price * torus.size * (_RIDGE + _SMOOTHING * roughness)
        slope = scene.conj() * emphasis * (data - transfer * scene) - penalty * transfer
        found = _projected(torus, psf, slope, abs(scene) ** 2 * emphasis + penalty) + 1e-20
        found /= found.sum()
        psf, before = (found + _MOMENTUM * (found - before)).clip(0), found
        psf /= psf.sum()
    return before


def _cartoon(torus: Torus, data: Array, transfer: Array, price: float) -> Array:
    """The spectrum of a scene with few gradients, by splitting with a rising weight."""
    pull, power = transfer.conj() * data, abs(transfer) ** 2
    scene = pull * (1 / (power + _START * price * torus.roughness))
    dual: Array = 0.0
    for weight in np.geomspace(_LOOSEST * price, _TIGHTEST, _SPLITS).tolist():
        slopes = gradient(torus.inverse(scene))
        slopes += dual
        dropped = slopes * (np.einsum("i...,i...->...", slopes, slopes) <= price / weight)
        slopes -= dropped
        dual = np.multiply(dropped, _MEMORY, out=dropped)
        slopes -= dual
        scene = torus.forward(gradient_adjoint(slopes))
        scene *= weight
        scene += pull
        scene *= 1 / (power + weight * torus.roughness)
    return scene


def _projected(torus: Torus, psf: Array, slope: Array, curvature: Array) -> Array:
    """Accelerated steps toward the non-negative optimum of a quadratic that is given by spectra."""
    lags = tuple(2 * n - 1 for n in psf.shape)
    small = Torus(tuple(scipy.fft.next_fast_len(n, True) for n in lags))
    spectrum = small.transfer(torus.lags(curvature, lags)).real
    scale, inside = float(abs(spectrum).max()), tuple(map(slice, psf.shape))
    start = psf = ahead = psf.astype(np.float32)
    pull, spectrum = torus.lags(slope, psf.shape) / scale, spectrum / scale
    for step in range(_PROJECTIONS):
        bent = small.inverse(spectrum * scipy.fft.rfftn(ahead - start, small.shape))[inside]
        before, psf = psf, np.maximum(ahead + pull - bent, 0)
        ahead = psf + step / (step + 3) * (psf - before)
    return psf


def _height(psf: Array) -> float:
    """The typical one along the trail. Where the camera lingered, the peak is far higher."""
    return float(np.sum(psf**2) / psf.sum())


def _without_strays(psf: Array) -> Array:
    labels, _ = scipy.ndimage.label(psf > _FAINT * _height(psf), np.ones((3,) * psf.ndim))
    shares = np.bincount(labels.ravel(), psf.ravel()) * (np.arange(labels.max() + 1) > 0)
    kept = scipy.ndimage.maximum_filter((shares >= min(_STRAY, shares.max()))[labels], 3)
    return psf * kept * (psf > _FAINT / 1.5 * _height(psf))


def _enlarged(psf: Array, side: int, factor: float) -> Array:
    """About its centroid, which becomes the centre."""
    places = (np.indices((side,) * psf.ndim).T - side // 2) / factor + centroid(psf)
    psf = scipy.ndimage.map_coordinates(psf, places.T, mode="grid-constant").clip(0)
    return psf / psf.sum()


def _coarsened(known: Array, shape: Array) -> Array:
    sizes = zip(shape, known.shape, strict=True)
    return known[np.ix_(*((2 * np.arange(new) + 1) * old // (2 * new) for new, old in sizes))]
