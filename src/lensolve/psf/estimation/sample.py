"""The part of a frame from which its PSF is estimated."""

from dataclasses import dataclass

import numpy as np
import scipy

from ..._boxes import box_between
from ..._readings import PreparedData
from ..._typing import Array, Shape

_SPARSE = 0.75  # the share of known samples round a known one


@dataclass(frozen=True, eq=False)
class Sample:
    #: With all that is sharp, since stars may be. Their own fit tells them from defects.
    data: PreparedData
    #: Without the defects.
    sound: PreparedData
    #: Of each reading's noise, roughly; on a line only.
    deviations: Array

    def patch(self, most: Shape) -> Patch:
        """Its busiest part of at `most` this shape."""
        values, measured = self.sound.values, self.sound.measured
        box = busiest(np.where(measured, values, np.nan), most)
        return Patch.of(values[box], measured[box])


@dataclass(frozen=True, eq=False)
class Patch:
    """Values of mean 0 and deviation 1, in float32, which are a smooth guess where not `known`."""

    values: Array
    known: Array

    @classmethod
    def of(cls, values: Array, known: Array) -> Patch:
        good = values[known].astype(float) if known.any() else np.zeros(1)
        values = ((values - good.mean()) / (good.std() or 1) * known).astype(np.float32)
        filled = known
        for width in 3, 7, 21, 63:
            if filled.all():
                break
            count = scipy.ndimage.uniform_filter(np.float32(filled), width)
            reached = count > 0.1
            means = scipy.ndimage.uniform_filter(values, width) / count.clip(0.1)
            values, filled = np.where(filled, values, means * reached), filled | reached
        return cls(values, known)

    @property
    def is_usable(self) -> bool:
        """Whether it varies at all, and has few enough gaps that filling them fakes no blur."""
        known = scipy.ndimage.uniform_filter(np.float32(self.known), 5)[self.known]
        return bool(self.values.any() and known.mean() > _SPARSE)

    @property
    def shape(self) -> Shape:
        return self.values.shape


def busiest(values: Array, most: Shape) -> tuple[slice, ...]:
    """The box of at `most` this shape in which the values, but for NaNs, change the most."""
    size = np.minimum(values.shape, most)
    steps = np.maximum(size // 16, 1)
    if (size == values.shape).all():
        return (slice(None),) * values.ndim
    slopes = np.nan_to_num(
        np.abs(np.diff(values[*(slice(None, None, s) for s in steps)], append=np.nan))
    )
    busy = scipy.ndimage.uniform_filter(slopes, size // steps, mode="constant")
    centre = np.array(np.unravel_index(busy.argmax(), busy.shape)) * steps
    starts = np.clip(centre - size // 2, 0, values.shape - size)
    return box_between(starts, (starts + size))
