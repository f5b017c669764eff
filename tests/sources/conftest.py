import numpy as np
import pytest


def gaussian(shape, centre, sigma):
    """The light of a point of unit flux, anywhere between samples."""
    offsets = np.moveaxis(np.indices(shape), 0, -1) - np.asarray(centre)
    sigma = np.broadcast_to(sigma, len(shape))
    return np.exp(-np.sum((offsets / sigma) ** 2, axis=-1) / 2) / np.prod(
        sigma * np.sqrt(2 * np.pi)
    )


def moffat(shape, centre, core, beta=3.0, squash=1.0):
    y, x = np.indices(shape) - np.reshape(centre, (2, 1, 1))
    squares = (y * squash) ** 2 + (x / squash) ** 2
    return (beta - 1) / (np.pi * core**2) * (1 + squares / core**2) ** -beta


@pytest.fixture(scope="session", name="gaussian")
def gaussian_light():
    return gaussian


@pytest.fixture(scope="session", name="moffat")
def moffat_light():
    return moffat
