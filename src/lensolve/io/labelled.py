"""Xarray's `DataArray`: its names in the arguments of a call, and its coordinates on the result."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._typing import Array
from .dataset import UNKNOWN, Axis, Channel, Dataset
lazy from .text import even_step

_MAPS = "background", "exposure", "mask", "saturation"
_LABELS = {label.lower(): label for label in "XYZTCP"} | {"time": "T", "channel": "C"}


def is_labelled(array: Any) -> bool:
    xarray = sys.modules.get("xarray")  # if it is not loaded, nothing is a DataArray
    return xarray is not None and isinstance(array, xarray.DataArray)


@dataclass(frozen=True, eq=False)
class Labels:
    """All of a `DataArray` but its values."""

    dims: tuple[Any, ...]
    shape: tuple[int, ...]
    coords: dict[Any, Any]
    name: Any
    attrs: dict[Any, Any]

    @classmethod
    def of(cls, array: Any) -> Labels | None:
        if not is_labelled(array):
            return None
        coords = {name: one.variable.copy() for name, one in array.coords.items()}
        return cls(array.dims, array.shape, coords, array.name, dict(array.attrs))

    def plain(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments of a call on such data, with whatever has names put in their order.

        A PSF whose dimensions the data have too says which are blurred.
        """
        found = {name: self.aligned(arguments[name], name) for name in _MAPS if name in arguments}
        axes, psf = arguments.get("axes"), arguments["psf"]
        if is_labelled(psf) and set(psf.dims) <= set(self.dims):
            psf = psf.transpose(*(dim for dim in self.dims if dim in psf.dims))
            axes = psf.dims if axes is None and psf.ndim < len(self.dims) else axes
        if axes is not None:
            given = [axes] if isinstance(axes, str) or not np.iterable(axes) else list(axes)
            if unknown := [a for a in given if isinstance(a, str) and a not in self.dims]:
                raise ValueError(f"axes has {unknown[0]!r}, but the data have {self.dims}")
            found["axes"] = tuple(self.dims.index(a) if isinstance(a, str) else a for a in given)
        psf = psf.values if is_labelled(psf) else psf
        return arguments | found | {"data": arguments["data"].data, "psf": psf}

    def aligned(self, values: Any, name: str) -> Any:
        """So that they broadcast against the data, if they have names."""
        if not is_labelled(values):
            return values
        if not set(values.dims) <= set(self.dims):
            raise ValueError(f"{name} has the dimensions {values.dims}, but the data {self.dims}")
        for dim in set(values.dims) & set(values.coords) & set(self.coords):
            if not values[dim].variable.equals(self.coords[dim]):
                raise ValueError(f"{name} is not on the data's {dim!r}; reindex it like them")
        missing = [dim for dim in self.dims if dim not in values.dims]
        return values.expand_dims(missing).transpose(*self.dims).data

    def on(self, values: Array, unitless: bool = False) -> Any:
        """A DataArray of values on the data's grid or a finer one, after any axis of draws."""
        labels = self.finer(values.shape[-len(self.dims) :])
        dims = ("draw",) * (values.ndim - len(self.dims)) + self.dims
        attrs = {k: v for k, v in self.attrs.items() if not (unitless and k == "units")}
        return sys.modules["xarray"].DataArray(values, labels.coords, dims, self.name, attrs)

    def finer(self, shape: tuple[int, ...]) -> Labels:
        """Numbers along one dimension are interpolated. Others on a finer one are dropped."""
        factors = {
            d: n // m for d, n, m in zip(self.dims, shape, self.shape, strict=True) if n != m
        }
        coords = {k: v for k, v in self.coords.items() if factors.keys().isdisjoint(v.dims)}
        for name, line in self.coords.items():
            if name not in coords and line.ndim == 1 and line.dtype.kind in "iuf":
                positions = _axis(line, name).finer(factors[line.dims[0]]).positions
                coords[name] = sys.modules["xarray"].Variable(line.dims, positions, line.attrs)
        return Labels(self.dims, shape, coords, self.name, self.attrs)

    def layout(self) -> Dataset:
        """For a file or a picture."""
        axes = tuple(_axis(self.coords.get(dim), dim) for dim in self.dims)
        lines = (self.coords.get(d) for d in self.dims if _LABELS.get(str(d).lower()) == "C")
        names = [name for line in lines if line is not None for name in line.values]
        return Dataset(
            np.broadcast_to(0.0, self.shape), axes, unit=str(self.attrs.get("units", ""))
        ).with_channels([Channel(str(name) if isinstance(name, str) else None) for name in names])


def _axis(line: Any, name: Any) -> Axis:
    label = _LABELS.get(str(name).lower(), UNKNOWN)
    if line is None or line.dtype.kind not in "iuf" or label in "CP":
        return Axis(label)
    positions = line.values.astype(float)
    return Axis(label, even_step(positions), str(line.attrs.get("units", "")), str(name), positions)
