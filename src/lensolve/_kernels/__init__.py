"""Arrays in, arrays out: the only layer that knows instruction sets, threads and devices."""

from .._typing import Array
from . import dispatch
lazy from .cpu import Cpu  # so that `import lensolve` does not wait for SciPy

__all__ = ["Cpu", "device_of", "dispatch"]


def device_of(array: Array, workers: int | None = None) -> Cpu:
    """The device that holds `array`, set to use `workers` threads (by default, all allowed)."""
    return Cpu(workers)
