"""Dense algebra and SciPy's optimisers, to which the fast paths are compared."""

import numpy as np
import scipy.ndimage
import scipy.optimize

MODES = {"zero": "constant", "periodic": "wrap", "reflect": "reflect"}
BOUNDARIES = ["open", *MODES]


def blur_matrix(kernel, shape, boundary):
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    mode = MODES[boundary]
    return np.array([scipy.ndimage.convolve(u, kernel, mode=mode).ravel() for u in units]).T


def stencil_matrix(shape, boundary):
    neighbours = scipy.ndimage.generate_binary_structure(len(shape), 1) / (-2 * len(shape))
    neighbours[(1,) * len(shape)] = 1
    return blur_matrix(neighbours, shape, "periodic" if boundary == "open" else boundary)


def matrices(blur):
    """A, L and the flat indices of the frame, for a `Convolution`."""
    shape = blur.domain_shape
    frame = np.arange(blur.shape[1]).reshape(shape)[blur.frame].ravel()
    if blur.boundary == "open":
        A = blur_matrix(blur.weights, shape, "zero")[frame]
    else:
        A = blur_matrix(blur.weights, shape, blur.boundary)
    return A, stencil_matrix(shape, blur.boundary), frame


def tikhonov(A, R, y, sigma, scale):
    stacked = np.vstack([A / sigma, R / scale])
    return np.linalg.lstsq(stacked, np.append(y / sigma, np.zeros(len(R))), rcond=1e-15)[0]


def log_evidence(A, R, y, sigma, scale):
    """That of a Gaussian problem, with density 1 along the modes that R leaves free."""
    (m, n), delta = A.shape, sigma / scale
    H = A.T @ A + delta**2 * R.T @ R
    x = np.linalg.solve(H, A.T @ y)
    misfit = np.sum((y - A @ x) ** 2) + delta**2 * np.sum((R @ x) ** 2)
    values = np.linalg.svd(R, compute_uv=False)
    values = values[values > 1e-10 * values.max()]
    return (
        (n - values.size - m) / 2 * np.log(2 * np.pi * sigma**2)
        + np.log(delta * values).sum()
        - np.linalg.slogdet(H)[1] / 2
        - misfit / (2 * sigma**2)
    )


def minimum(cost, start, low=None):
    """Where `cost`, whose gradient is found by differences, is least."""
    options = {"ftol": 1e-14, "gtol": 1e-9, "maxfun": 10**6}
    bounds = [(low, None)] * len(start)
    return scipy.optimize.minimize(cost, start, method="L-BFGS-B", bounds=bounds, options=options).x


def error(found, expected):
    return np.linalg.norm(np.ravel(found) - np.ravel(expected)) / np.linalg.norm(expected)
