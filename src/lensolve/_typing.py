"""Type aliases shared by the whole package."""

from typing import Any, TypeAlias

#: An array of whichever device holds it; see `_kernels.device_of`.
Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
