"""Whether a PSF is meant to blur every axis of the data."""

from typing import Any

import numpy as np

from .._typing import Array, Shape
from .checks import checked_psf


def check_all_axes_blurred(psf: Any, data_shape: Shape) -> None:
    """Refuse a PSF that cannot, or seems not meant to, blur every axis of the data."""
    psf, ndim = checked_psf(psf), len(data_shape)
    shapes = f"the data have shape {data_shape} and the PSF {psf.shape}"
    if psf.ndim > ndim:
        raise ValueError(f"{shapes}, which has more axes; give the PSF of one frame or plane")
    if psf.ndim < ndim:
        first = 0 if data_shape[-1] <= 4 < data_shape[0] else ndim - psf.ndim
        raise ValueError(
            f"{shapes}. Name the blurred axes, and the others will index independent frames: "
            f"probably axes={tuple(range(first, first + psf.ndim))}"
        )
    for axis, size in enumerate(data_shape):
        if ndim > 1 and psf.shape[axis] == size > 1 and _one_per_frame(np.moveaxis(psf, axis, 0)):
            raise ValueError(
                f"{shapes}, which looks like one PSF for each frame along axis {axis}. "
                f"If so, pass axes={tuple(a for a in range(ndim) if a != axis)}; "
                f"to blur along that axis too, axes={tuple(range(ndim))}"
            )
    if ndim > 3:
        raise ValueError(f"{shapes}, but at most three axes can be blurred; name them in axes")


def check_one_frame(data_shape: Shape) -> None:
    """The same for a PSF that has no axes yet."""
    short = [axis for axis, size in enumerate(data_shape) if size <= 4 < max(data_shape)]
    if short or len(data_shape) > 3:
        axes = [axis for axis in range(len(data_shape)) if axis not in short][-3:]
        raise ValueError(
            f"the data have shape {data_shape}. Name the blurred axes, and the others will index "
            f"independent frames: probably axes={tuple(axes)}"
        )


def _one_per_frame(slices: Array) -> bool:
    slices = slices.reshape(len(slices), -1)
    sums, peaks = slices.sum(axis=1), slices.max(axis=1)
    if np.ptp(sums) > 0.2 * sums.mean() or not np.ptp(slices, axis=1).all():
        return False
    # Through a common focus the peaks rise and fall again, steadily or by far.
    steady = np.abs(np.diff(peaks)).sum() < 1.2 * (2 * peaks.max() - peaks[0] - peaks[-1])
    focus = len(peaks) >= 5 and steady and max(peaks[0], peaks[-1]) < 0.6 * peaks.max()
    return not focus and peaks.max() < 10 * peaks.min()
