"""What a scene's edges say of a PSF, with the scene integrated out.

A few strong edges predict each Fourier coefficient of the scene from all the others. Given that
prediction m, a coefficient of the data is normal, with mean ``H m`` and variance
``|H|² rest + noise``. This is the cavity distribution of expectation propagation. Unlike the joint
mode of scene and PSF, it does not favour the PSF that blurs least.
"""

import numpy as np
import scipy

from ..._typing import Array, Shape
from .parametric import Parametric
from .power import Noise
from .sample import Patch
from .torus import Torus, gradient, gradient_adjoint

# Chosen on simulated blurs of photographs that no benchmark here reports.
_STRONG = 12.0  # the squared gradient of an edge that shows a width, over the mean
_FEWEST = 0.015  # the share of the samples that always count as edges
_SOFTNESS = 0.45  # the deviation of an edge in a sharp scene
_RIM = 6  # samples of a patch where a restoration rings, which would pass for sharp edges
_ROUNDS = {1: 8, 2: 4, 3: 8}  # by the number of axes; in an image the spectrum starts it well
_DAMPING = 0.65
_COARSEST = 0.04  # the roughness below which shading outweighs edges
_SPECTRUM_BINS = 6000
_LONGEST_STEP = 0.25


class EdgeModel:
    """For PSFs of about this `shape`. An edge's squared gradient is `strong` times the mean."""

    def __init__(
        self, patch: Patch, noise: Noise, shape: Shape, strong: float = _STRONG, rim: int = _RIM
    ) -> None:
        self._patch, self._strong = patch, strong
        self.torus = torus = Torus.round(patch.shape, shape)
        self._noise = noise.on(torus)
        self._inside, self._count = tuple(map(slice, patch.shape)), max(int(patch.known.sum()), 1)
        self._interior = np.zeros(torus.shape, np.float32)
        self._interior[*(slice(min(rim, n // 8), n - min(rim, n // 8)) for n in patch.shape)] = 1
        if not patch.known.all():  # and so does what is filled in, such as a saturated peak
            self._interior[self._inside] *= scipy.ndimage.minimum_filter(patch.known, rim + 1)
        self._data = torus.forward(torus.extended(patch))
        self._prediction = np.zeros_like(self._data)
        self._trust = torus.roughness / (torus.roughness + _COARSEST)
        level, turns = torus.logarithm, torus.harmonics(3)
        terms = [np.ones_like(level), level, level**2, *turns, *(level * turn for turn in turns)]
        self._terms = np.reshape(terms, (len(terms), -1))
        self._firmness = np.diag([0.01, 10, 40] + [1] * len(turns) + [10] * len(turns))
        self._coefficients = np.log(0.03) * np.eye(len(terms))[0]
        self._rest: Array = None
        #: How many samples the edges took up when they were last found.
        self.edge_area = 0.0

    def predict(self, transfer: Array, tilted: bool = False) -> None:
        """Restore the scene under this `transfer` function, and predict it anew from its edges.

        If `tilted`, the prediction may differ from the scene by any smooth function of frequency.
        """
        torus, first = self.torus, self._rest is None
        variance = self._variance(transfer, self._data - transfer * self._prediction)
        scene = self._data - transfer * self._prediction
        scene *= transfer.conj() * (self._rest / variance)
        scene += self._prediction
        self._data = torus.completed(self._patch, transfer * scene)

        slopes = gradient(torus.inverse(scene))
        squares = np.einsum("i...,i...->...", slopes, slopes) * self._interior
        inside = squares[self._inside].ravel()[:: self._count >> 13 | 1]
        # Where all edges are alike, none stands far above the mean.
        least = min(self._strong * inside.mean(), np.quantile(inside, 1 - _FEWEST))
        ratio = np.square(squares / np.float32(least + 1e-12))
        kept = ratio / (1 + ratio)
        self.edge_area = float(kept[self._inside].sum())
        # Onsager's term: the share of each coefficient that went into its own prediction.
        echo = float(
            np.sum(kept * (1 + 4 / len(slopes) / (1 + ratio))) / max(self._interior.sum(), 1)
        )
        slopes *= kept - echo * self._interior
        fresh = torus.forward(gradient_adjoint(slopes)) / torus.roughness

        seen, weight = transfer * fresh, self._trust / variance
        terms = self._terms[: 3 if tilted else 1]
        matrix = (terms * (weight * abs(seen) ** 2).ravel()) @ terms.T + 1e-9 * np.eye(len(terms))
        pulls = terms @ (weight * (seen.conj() * self._data).real).ravel()
        fresh *= (np.linalg.solve(matrix, pulls).astype(np.float32) @ terms).reshape(fresh.shape)
        fresh.flat[0] = self._data.flat[0]
        self._prediction += (1 if first else _DAMPING) * (fresh - self._prediction)

    def scores(self, transfer: Array, with_power: bool) -> tuple[Array, Array]:
        """The log-likelihood's slope and Fisher's information, by each coefficient of `transfer`.

        Those of the variance count only `with_power`, since a scene's own spectrum sways them.
        """
        error = self._data - transfer * self._prediction
        variance = self._variance(transfer, error)
        slope = self._prediction.conj() * error / self._count
        information = abs(self._prediction) ** 2 / self._count
        if with_power:
            excess = (abs(error) ** 2 / (self._count * variance) - 1).clip(None, 5)
            slope += transfer * (self._rest * excess)
            information += abs(transfer) ** 2 * self._rest**2 / variance
        weight = self._trust / variance
        return slope * weight, information * weight

    def _variance(self, transfer: Array, error: Array) -> Array:
        """Of the data about their prediction. The spectrum of the rest is fitted to the `error`."""
        passed, roughness = abs(transfer) ** 2, self.torus.roughness
        some = slice(1, None, passed.size // _SPECTRUM_BINS | 1)
        terms, scale = self._terms[:, some], (passed / roughness).ravel()[some]
        squares, noise = abs(error.ravel()[some]) ** 2 / self._count, self._noise.ravel()[some]
        for _ in range(6 if self._rest is None else 1):  # Fisher's scoring
            signal = scale * np.exp(self._coefficients.astype(np.float32) @ terms)
            rows = terms * (signal / (signal + noise))
            pulls = rows @ (squares / (signal + noise) - 1).clip(None, 8)
            step = np.linalg.solve(
                rows @ rows.T + self._firmness, pulls - self._firmness @ self._coefficients
            )
            self._coefficients += step / max(1, abs(step @ terms).max() / 2)
        logs = (self._coefficients.astype(np.float32) @ self._terms).clip(-30, 10)
        self._rest = np.exp(logs).reshape(passed.shape) / roughness
        return passed * self._rest + self._noise


def fit_edges(
    patch: Patch, noise: Noise, model: Parametric, start: Array
) -> tuple[Array, Array, float]:
    """The parameters, their formal covariance, and how many separate pieces of edge show them."""
    parameters, firmness = start, np.diag(model.deviations**-2.0)
    edges = EdgeModel(patch, noise, model.psf(start).shape)

    softness = np.exp(-(_SOFTNESS**2) / 2 * edges.torus.roughness)

    def transfer_of(parameters: Array) -> Array:
        return edges.torus.transfer(model.psf(parameters)) * softness

    for _ in range(_ROUNDS[len(patch.shape)]):
        edges.predict(transfer := transfer_of(parameters))
        slope, information = edges.scores(transfer, with_power=False)
        # The prediction's scale is not known, so it is the last unknown.
        changes = [
            (transfer_of(above) - transfer) * (2 / gap)
            for above, _, gap in model.nudged(parameters)
        ]
        rows = np.reshape([*changes, transfer], (len(changes) + 1, -1))
        matrix = 2 * ((rows * information.ravel()) @ rows.conj().T).real + np.pad(firmness, (0, 1))
        pulls = 2 * (rows.conj() @ slope.ravel()).real
        pulls[:-1] -= firmness @ (parameters - model.centre)
        covariance = np.linalg.pinv(matrix)
        step = (covariance @ pulls)[:-1]
        parameters = model.clipped(parameters + step / max(1, abs(step).max() / _LONGEST_STEP))
    psf = model.psf(parameters)
    pieces = edges.edge_area * np.sum(psf**2) * 2**psf.ndim
    return parameters, covariance[:-1, :-1], float(pieces) + 1e-3
