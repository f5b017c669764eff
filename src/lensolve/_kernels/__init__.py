"""Arrays in, arrays out: the only layer that knows instruction sets, threads and devices."""

from typing import TYPE_CHECKING, Any

from .._typing import Array
from . import dispatch

if TYPE_CHECKING:
    from .cpu import Cpu

__all__ = ["Cpu", "device_of", "dispatch"]


def device_of(array: Array, workers: int | None = None) -> "Cpu":
    """The device that holds `array`, set to use `workers` threads (by default, all allowed)."""
    from .cpu import Cpu

    return Cpu(workers)


def __getattr__(name: str) -> Any:
    """`Cpu` loads on first use, so that `import lensolve` does not wait for SciPy."""
    if name != "Cpu":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return type(device_of(None))
