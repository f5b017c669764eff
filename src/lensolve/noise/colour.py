"""How the power of noise falls with frequency, once a pipeline has correlated it."""

from typing import NamedTuple

import numpy as np

from .._typing import Array


class Colour(NamedTuple):
    """``floor + excess * exp(-(frequency / knee) ** order)``, in cycles a sample.

    That is relative to the variance in the law that has this colour, which is the noise's power
    where it takes over from the scene. A sample's own variance is less, by the `share`.
    """

    floor: float
    excess: float
    knee: float
    order: float

    def power(self, frequency: Array) -> Array:
        return self.floor + self.excess * np.exp(-((frequency / self.knee) ** self.order))

    def share(self, ndim: int) -> float:
        """The mean of the power over all frequencies."""
        return float(self.power(radii([np.fft.fftfreq(24)] * ndim)).mean())


def radii(waves: list[Array]) -> Array:
    """The size of each frequency on a grid, given those along each axis."""
    return np.sqrt(sum(np.ix_(*(f * f for f in waves))))
