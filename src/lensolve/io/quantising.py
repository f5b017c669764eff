"""A result's values as 16-bit integers, and back."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._typing import Array

#: The code of a missing value.
_MISSING = 2**16 - 1


@dataclass(frozen=True, eq=False)
class Quantised:
    """``offset + scale * codes``, where `scaling` is that pair. As an array, it is the codes."""

    codes: Array
    scaling: tuple[float, float]

    @classmethod
    def of(cls, values: Array) -> Quantised:
        """Nothing is clipped. The scale is a power of two, and zero has a code of its own."""
        known = np.isfinite(values)
        low, high = (float(end(values, where=known, initial=0)) for end in (np.min, np.max))
        scale = 2.0 ** float(np.ceil(np.log2((high - low) / (_MISSING - 2) or 1.0)))
        offset = scale * float(np.floor(low / scale))
        codes = np.where(known, np.rint((values - offset) / scale), _MISSING)
        return cls(codes.astype(np.uint16), (offset, scale))

    def values(self) -> Array:
        offset, scale = self.scaling
        return np.where(self.codes == _MISSING, np.nan, offset + scale * self.codes)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self.codes, dtype)
