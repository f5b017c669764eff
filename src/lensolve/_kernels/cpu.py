"""The processor as a device: NumPy, SciPy's FFT and the compiled kernels."""

from numbers import Integral
from typing import Any

import numpy as np
import scipy.fft

from .._typing import Array, Shape
from . import machine
from .dispatch import compiled


class Cpu:
    """Array work on the processor. Kernels take C-contiguous arrays of one float type."""

    xp: Any = np

    def __init__(self, workers: int | None = None) -> None:
        if workers is not None and (not isinstance(workers, Integral) or workers < 1):
            raise ValueError(f"workers must be a positive integer or None, not {workers!r}")
        self._workers = workers

    @property
    def workers(self) -> int:
        """Threads to use: as asked for, or else all that threadpoolctl allows just now."""
        return self._workers or machine.max_threads()

    def rfftn(self, x: Array, shape: Shape | None = None) -> Array:
        """The half spectrum of `x`, padded with zeros to `shape`."""
        return scipy.fft.rfftn(x, shape, workers=self.workers)

    def irfftn(self, spectrum: Array, shape: Shape) -> Array:
        """The array of `shape` that has this half spectrum."""
        return scipy.fft.irfftn(spectrum, shape, workers=self.workers)

    def dot(self, a: Array, b: Array) -> float:
        """``sum(a * b)``, in float64 whatever the arrays' precision."""
        return compiled("vectors").dot(a, b, self.workers)

    def axpby(self, a: float, x: Array, b: float, y: Array) -> Array:
        """Set ``y = a x + b y`` and return it. With ``b = 0``, `y` may be uninitialised."""
        compiled("vectors").axpby(a, x, b, y, self.workers)
        return y
