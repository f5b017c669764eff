"""Type aliases shared by the whole package."""

from typing import Any

#: An array of whichever device holds it; see `_kernels.device_of`.
type Array = Any
type Shape = tuple[int, ...]
