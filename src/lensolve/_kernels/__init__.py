"""Arrays in, arrays out: the only layer that knows instruction sets, threads and devices."""

from .._typing import Array
from .cpu import Cpu

__all__ = ["Cpu", "device_of"]


def device_of(array: Array, workers: int | None = None) -> Cpu:
    """The device that holds `array`, set to use `workers` threads (by default, all allowed)."""
    return Cpu(workers)
