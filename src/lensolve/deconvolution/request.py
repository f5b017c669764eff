"""The arguments of the one call, as an object that can be cut into frames and tiles."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .._arrays import as_real
from .._errors import DataError
from .._extras import require
from .._readings import result_dtype
from .._typing import Array, Shape
from ..io.nddata import joined, unpack
from ..model.setting import checked_sources
from ..noise import NoiseLaw
from ..noise.estimation.choice import Kind
from ..posterior.problem import check_parts
from ..posterior.solving import check_options
from ..priors import Hierarchical
from ..psf.axes import check_all_axes_blurred, check_one_frame
from ..psf.fields import OnAxis, Varying
from ..psf.resampling import Oversampled
from ..psf.unknown import Blind, UnknownPsf
from .margin import core_extents

_PER_SAMPLE = ("background", "exposure", "mask", "saturation")
_SPECIAL = UnknownPsf | Oversampled | Varying | OnAxis


@dataclass(frozen=True, eq=False)
class Request:
    """The fields are the keywords of `deconvolve`."""

    data: Array
    psf: Array
    noise: Any
    prior: Any
    boundary: str
    origin: Any
    bounds: Any
    background: Any
    exposure: Any
    mask: Any
    saturation: Any
    sources: Any
    axes: Any
    pool: bool | None
    memory: Any
    sharpness: float
    rtol: float | None
    workers: int | None
    progress: bool
    rng: Any
    #: How the noise and the prior came to be known, where it was not from the user.
    chosen: dict[str, str] = field(default_factory=dict)
    #: What `chosen` says of the noise, unless it says otherwise: that the data brought it.
    noise_origin: str | None = None
    #: The kind of law that most frames of the same recording have, if it is to be inferred.
    usual_noise: Kind | None = None
    #: Where `psf` was given as other than one array: at first what was given, for which `psf` only
    #: stands in, and then the `PreparedPsf` of that. An array of objects has one for each frame.
    special_psf: Any = None
    #: In a joint fit, each `Placed` observation. `data` and `psf` then only give the scene's sizes.
    observations: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        if self.noise_origin:
            object.__setattr__(self, "chosen", {"noise": self.noise_origin} | self.chosen)

    def checked(self) -> Request:
        """With sorted axes, and every array on all the data's axes. No lazy sample is read.

        The PSF and the other small arguments are copied; `snapshot` copies the rest.
        """
        check_options(self.sharpness, self.rtol)
        data, flags, noise, origin = unpack(self.data, self.noise)
        data = data if is_lazy(data) else as_real(data, "data")
        as_real(np.empty([min(n, 1) for n in data.shape], data.dtype), "data")
        special = _special_psf(self.psf)
        if self.axes is None and special is None:
            check_all_axes_blurred(self.psf, data.shape)
        elif self.axes is None:
            check_one_frame(data.shape)
        axes = range(data.ndim) if self.axes is None else self.axes
        axes = _checked_axes(axes, data.shape)
        request = replace(self, data=data, noise=noise, noise_origin=origin, axes=axes)
        if self.pool not in (None, True, False):
            raise ValueError(f"pool must be True, False or None, not {self.pool!r}")
        noise, prior = (request._each_frame(name) for name in ("noise", "prior"))
        for parts in np.broadcast(np.array(noise, object), np.array(prior, object)):
            check_parts(*parts)
        if special is not None:
            stand_in, special = np.ones((1,) * len(axes)), request._each_frames_psf(special)
            request = replace(request, psf=stand_in, special_psf=special)
        request = replace(
            request, noise=noise, prior=prior, psf=request._checked_psf(),
            sources=checked_sources(self.sources, len(request.axes)),
            bounds=copy.deepcopy(self.bounds), origin=copy.deepcopy(self.origin),
        )  # fmt: skip
        arrays = request.arrays()
        spread = {name: request._spread(name, array) for name, array in arrays.items()}
        request = request.with_arrays({k: v for k, v in spread.items() if v is not arrays[k]})
        if flags is not None:
            flags = request._spread("mask", flags if is_lazy(flags) else np.atleast_1d(flags))
            request = replace(request, mask=joined(request.mask, flags))
        return request._with_usable_maps()

    def snapshot(self) -> Request:
        """With its own copy of the data and the maps, for a result that reads them later."""
        return self.cut(lambda array: array if is_lazy(array) else _compact_copy(array))

    def moved(self, offset: Array) -> Request:
        """For frames whose indices are greater by `offset`, as a varying PSF needs to know."""
        if self.special_psf is None:
            return self
        moved = np.vectorize(lambda psf: psf.moved(offset), otypes=[object])(self.special_psf)
        return replace(self, special_psf=moved[()])

    @property
    def has_positions(self) -> bool:
        """Whether the starting positions of sources are given."""
        return isinstance(self.sources, np.ndarray)

    @property
    def lazy(self) -> bool:
        return is_lazy(self.data)

    @property
    def dtype(self) -> np.dtype:
        """Of the result."""
        return result_dtype(self.data.dtype)

    @property
    def wanted_prior(self) -> Any:
        """Of one frame: as given, or else the default."""
        return self.prior or Hierarchical()

    @property
    def adaptive(self) -> bool:
        """Whether the prior of every frame has local variances."""
        return all(prior is None or prior.adaptive for prior in np.ravel(self.prior))

    @property
    def batch_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(self.data.ndim) if axis not in self.axes)

    @property
    def batch_shape(self) -> Shape:
        return tuple(self.data.shape[axis] for axis in self.batch_axes)

    @property
    def frame_shape(self) -> Shape:
        return tuple(self.data.shape[axis] for axis in self.axes)

    @property
    def psf_shape(self) -> Shape:
        """Of one frame's PSF."""
        return self.psf.shape[-len(self.axes) :]

    @cached_property
    def psf_core(self) -> Shape:
        """The extent of the bright part of any frame's PSF, along each blurred axis."""
        psf = np.asarray(self.psf, float)
        return core_extents(psf, tuple(n // 2 for n in psf.shape))[-len(self.axes) :]

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(0 if self.rng is None else self.rng)

    def layout(self) -> dict[str, list[int]]:
        """How the data divide into frames, fit for JSON."""
        shapes = {"shape": self.data.shape, "axes": self.axes, "frames": self.batch_shape}
        return {name: list(sizes) for name, sizes in shapes.items()}

    def arrays(self) -> dict[str, Array]:
        """Whatever has a value for each sample: the data, and maps such as "noise.gain"."""
        values = {name: getattr(self, name) for name in ("data", *_PER_SAMPLE)}
        if isinstance(self.noise, NoiseLaw):
            values |= {f"noise.{name}": value for name, value in self.noise.maps().items()}
        return {name: value for name, value in values.items() if np.ndim(value)}

    def with_arrays(self, arrays: dict[str, Array], **changes: Any) -> Request:
        """The same with these in place of its `arrays`, and with other fields changed."""
        maps = {k.removeprefix("noise."): v for k, v in arrays.items() if k.startswith("noise.")}
        own = {name: value for name, value in arrays.items() if "." not in name}
        request = replace(self, **{"noise": with_parameters(self.noise, maps), **own, **changes})
        if isinstance(self.data, np.ndarray):
            return request
        try:  # the missing samples of lazy data show only now, as a part of them is read
            return request._with_usable_maps()
        except DataError as error:
            raise DataError(f"counting within one tile, {error}") from None

    def cut(self, select: Callable[[Array], Array], **changes: Any) -> Request:
        """The same for the samples that `select` takes from an array of the data's shape."""
        return self.with_arrays({k: select(v) for k, v in self.arrays().items()}, **changes)

    def for_frames(self, index: Any) -> dict[str, Any]:
        """The fields, other than maps, that differ by frame, at an index of frames."""
        parts = {"noise": self.noise, "prior": self.prior, "sources": self.sources}
        parts["special_psf"] = self.special_psf
        parts = {k: v for k, v in parts.items() if isinstance(v, np.ndarray) and v.dtype == object}
        if self.psf.ndim > len(self.axes):
            parts["psf"] = self.psf
        return {name: part[index] for name, part in parts.items()}

    def _with_usable_maps(self) -> Request:
        """With the noise's maps checked where the data count, and made harmless elsewhere."""
        laws = np.array(self.noise, object)
        if not isinstance(self.data, np.ndarray) or not any(
            law and law.maps() for law in laws.flat
        ):
            return self
        used = used_samples(self.data, self.mask)
        if not laws.ndim:
            return replace(self, noise=self.noise.over(used, self.axes))
        used = used.transpose(self.batch_axes + self.axes)
        for frame, law in np.ndenumerate(laws):
            laws[frame] = law and law.over(used[frame])
        return replace(self, noise=laws)

    def _each_frame(self, name: str) -> Any:
        given = getattr(self, name)
        if not (self.batch_axes and isinstance(given, list | tuple | np.ndarray)):
            return given
        if np.shape(given) != self.batch_shape:
            raise ValueError(
                f"{name} must be one object, or one for each frame in shape {self.batch_shape}"
            )
        return np.array(given, object)

    def _each_frames_psf(self, special: Any) -> Any:
        """A list of PSFs lies along the first of the frames' axes that is as long."""
        if not isinstance(special, np.ndarray):
            return special
        fitting = [axis for axis, size in enumerate(self.batch_shape) if (size,) == special.shape]
        if fitting:
            special = special.reshape(
                [-1 if a == fitting[0] else 1 for a in range(len(self.batch_shape))]
            )
        sizes = zip(special.shape, self.batch_shape, strict=False)
        if special.ndim != len(self.batch_shape) or any(n not in (1, m) for n, m in sizes):
            raise ValueError(
                f"there are {special.size} PSFs, but with axes={self.axes} the frames have shape "
                f"{self.batch_shape}; give one PSF, or one for each"
            )
        return np.broadcast_to(special, self.batch_shape)

    def _checked_psf(self) -> Array:
        """One PSF for each frame has the frames' axes moved to the front."""
        psf, shape = as_real(self.psf, "the PSF"), self.data.shape
        if psf.ndim == len(self.axes):
            return psf.copy()
        if psf.ndim == len(shape) and all(psf.shape[i] in (1, shape[i]) for i in self.batch_axes):
            psf = psf.transpose(self.batch_axes + self.axes)
            taps = psf.shape[-len(self.axes) :]
            each = np.broadcast_to(np.ma.filled(psf.astype(float), np.nan), self.batch_shape + taps)
            return each[(0,) * len(self.batch_axes)] if psf.size == np.prod(taps) else each
        layout = ", ".join("any" if i in self.axes else str(n) for i, n in enumerate(shape))
        raise ValueError(
            f"the data have shape {shape} and the PSF {psf.shape}. With axes={self.axes} it needs "
            f"{len(self.axes)} axes, or shape ({layout}) to give one for each frame"
        )

    def _spread(self, name: str, array: Array) -> Array:
        """A view in the data's shape, of an array that broadcasts to that or is like one frame."""
        shape = self.data.shape
        if is_lazy(array):
            array = _as_dask(array) if self.lazy else np.asarray(array)
        elif name != "data":
            array = as_real(array, name)
            if np.ma.isMaskedArray(array):
                array = np.ma.filled(array.astype(float), 1 if name == "mask" else np.nan)
        if array.shape == shape:
            return array
        if array.shape == self.frame_shape:
            array = np.expand_dims(array, self.batch_axes)
        try:
            return np.broadcast_to(array, shape)
        except ValueError:
            raise ValueError(f"{name} has shape {array.shape}, but the data have {shape}") from None


def _special_psf(psf: Any) -> Any:
    """None for a plain array; else the one PSF to be made, or an array of objects."""
    if psf is None or isinstance(psf, _SPECIAL):
        return psf or Blind()
    if isinstance(psf, list | tuple) and (
        any(one is None or isinstance(one, _SPECIAL) for one in psf)
        or len({np.shape(one) for one in psf}) > 1
    ):
        return np.fromiter((Blind() if one is None else one for one in psf), object)
    return psf if isinstance(psf, np.ndarray) and psf.dtype == object else None


def is_lazy(array: Any) -> bool:
    return type(array).__module__.partition(".")[0] in ("dask", "zarr")


def used_samples(data: Array, mask: Array) -> Array:
    """True where a sample is neither NaN nor masked."""
    bad = np.isnan(np.ma.getdata(data)) | np.ma.getmask(data)
    return ~joined(bad, mask)


def with_parameters(law: Any, parameters: dict[str, Any]) -> Any:
    """A copy of a law with other values, which must be valid already, for these parameters."""
    if parameters:
        law = copy.copy(law)
        vars(law).update(parameters)
    return law


def _compact_copy(array: Array) -> Array:
    """A copy that stays broadcast along any axes on which `array` is."""
    if all(array.strides) or np.ma.isMaskedArray(array):
        return np.array(array, subok=np.ma.isMaskedArray(array))
    distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    return np.broadcast_to(distinct.copy(), array.shape)


def _as_dask(array: Any) -> Any:
    dask_array = require("dask.array", "dask", "a Zarr array")
    return array if isinstance(array, dask_array.Array) else dask_array.from_zarr(array)


def _checked_axes(axes: Any, shape: Shape) -> tuple[int, ...]:
    try:
        found = normalize_axis_tuple(axes, len(shape))
    except TypeError, ValueError:
        found = ()
    if not 1 <= len(found) <= 3:
        raise ValueError(
            f"axes must be one to three different axes of data of shape {shape}, not {axes!r}"
        )
    return tuple(sorted(found))
