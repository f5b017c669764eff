"""Type aliases shared by the whole package."""

from typing import Any, TypeAlias

#: A NumPy array, or its CuPy counterpart on a GPU.
Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
