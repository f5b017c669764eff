"""From file names and options to the arguments of `deconvolve`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import lensolve as ls

from .. import io
from .._typing import Array
from ..io.dataset import DECAY
from ..io.matching import match_labels
from ..io.regridding import finer
from .data import read_beside, read_data
from .inputs import split_part
from .noise import noise_law, with_errors
from .options import NOISE_OPTIONS, PRIORS, flag
from .psf_argument import psf_argument
lazy from ..io.positions import read_positions  # the reader of text is slow to load

#: Options that are keywords of `deconvolve` as they stand.
_KEYWORDS = (
    "origin",
    "boundary",
    "bounds",
    "saturation",
    "sharpness",
    "rtol",
    "workers",
    "rng",
    "pool",
    "memory",
)


@dataclass(frozen=True, eq=False)
class Job:
    data: io.Dataset
    #: The blurred axes.
    axes: tuple[int, ...]
    psf: Any
    keywords: dict[str, Any]
    #: The labels of the regions to sum, in the estimate's shape.
    regions: Array | None
    #: In a joint fit, which `data` and `psf` are the first of: all of them, and the others' jobs.
    observations: list[Any] | None = None
    others: tuple[Job, ...] = ()

    @property
    def arguments(self) -> tuple[Any, ...]:
        """Those of `deconvolve` before its keywords."""
        return (self.observations,) if self.observations else (self.data.values, self.psf)

    def describe(self) -> str:
        data = self.data
        parts = [f"{' x '.join(map(str, data.values.shape))} {data.values.dtype.name}"]
        if data.values.ndim > 1 and "Q" not in data.labels:
            parts.append(f"axes {data.labels}")
        if len(self.axes) < data.values.ndim:
            parts.append(f"blurred along {','.join(map(str, self.axes))}")
        if steps := [f"{a.step:.4g} {a.unit}".strip() for a in data.axes if a.step]:
            parts.append(f"step {' x '.join(steps)}")
        if data.planes:
            parts += [f"{name} as {meaning}" for name, meaning in data.planes.items()]
        elif data.sigma is not None:
            parts.append("with a column of errors")
        return "\n".join([f"{data.path}: {', '.join(parts)}", *map(Job.describe, self.others)])

    def notes(self) -> dict[str, Any]:
        """What the record should say of how the file was read."""
        return {"planes": self.data.planes} if self.data.planes else {}


def load_job(spec: str, settings: dict[str, Any]) -> Job:
    if settings["no_sources"] and settings["sources"] is not None:
        raise ValueError("give either --sources or --no-sources, not both")
    data = read_data(spec, settings)
    data = replace(data, ome_version=settings.get("ome_version") or data.ome_version)
    axes = _axes(settings["axes"], data)
    psf = psf_argument(settings, data, axes)

    keywords = {name: settings[name] for name in _KEYWORDS if settings[name] is not None}
    # Left out, `axes` lets `deconvolve` notice a stack of frames that the file does not label.
    if len(axes) < data.values.ndim or settings["axes"] is not None:
        keywords["axes"] = axes
    if data.labels[axes[0]] == DECAY and data.values.ndim > 2 and not settings.get("joint"):
        keywords.setdefault("pool", True)  # one pixel has too few counts to show its own prior
    for name in ("background", "exposure"):
        if settings[name] is not None:
            keywords[name] = _value(name, settings[name], data, axes)
    if settings["mask"] is not None:
        data = data.without(_map(settings["mask"], data, axes) != 0)
    if settings["valid"] is not None:
        data = data.without(_outside(settings["valid"], data, axes))
    given = {
        name: None if spec.lower() == "auto" else _value(name, spec, data, axes)
        for name in NOISE_OPTIONS
        if (spec := settings[name]) is not None
    }
    data, given = with_errors(data, given, settings["noise"], axes, psf)
    found = {"noise": noise_law(data, given, settings["noise"]), "mask": data.mask}
    keywords |= {name: value for name, value in found.items() if value is not None}
    if settings["prior"] is not None:
        name, arguments = settings["prior"]
        kind = getattr(ls.priors, PRIORS[name])
        keywords["prior"] = (kind.load if name == "learned" and arguments else kind)(*arguments)
    step = _step(settings["oversample"], axes)
    scene = finer(data, axes, step)
    if scene is not data:
        keywords["oversample"] = step
    if settings["no_sources"]:
        keywords["sources"] = False
    elif settings["sources"] is not None:
        keywords["sources"] = read_positions(Path(settings["sources"]), scene, axes)
    regions = settings.get("regions")
    if regions is not None:
        regions = match_labels(read_beside(regions, len(axes)), data, axes)
        for axis, factor in zip(axes, step, strict=True):
            regions = regions.repeat(factor, axis) if factor > 1 else regions
    return Job(data, axes, psf, keywords, regions)


def _step(given: tuple[int, ...] | None, axes: tuple[int, ...]) -> tuple[int, ...]:
    step = (given or (1,)) * (len(axes) if len(given or (1,)) == 1 else 1)
    if len(step) != len(axes) or min(step) < 1:
        raise ValueError(
            f"--oversample takes one positive number, or one for each of {len(axes)} axes"
        )
    return step


def _axes(given: str | tuple[int, ...] | None, data: io.Dataset) -> tuple[int, ...]:
    ndim = data.values.ndim
    if given is None:
        axes = list(data.blurred_axes)
        while len(axes) > 2 and data.values.shape[axes[0]] == 1:  # an image stored as a cube
            del axes[0]
        return tuple(axes) or (ndim - 1,)
    if isinstance(given, str):
        axes = [data.labels.find(label) if label in data.labels else ndim for label in given]
    else:
        axes = [i + ndim if i < 0 else i for i in given]
    if not set(axes) <= set(range(ndim)) or len(set(axes)) < len(axes):
        raise ValueError(
            f"--axes takes different axes from 0 to {ndim - 1}; {data.path} has shape "
            f"{data.values.shape} and axes {data.labels}, where Q is unnamed"
        )
    return tuple(sorted(axes))


def _map(spec: str, data: io.Dataset, axes: tuple[int, ...]) -> Array:
    return io.match_map(read_beside(spec, len(axes)), data, axes)


def _outside(ranges: tuple[Any, ...], data: io.Dataset, axes: tuple[int, ...]) -> Array:
    if len(ranges) != len(axes):
        raise ValueError(f"--valid takes {len(axes)} range(s), one for each blurred axis")
    inside = dict(zip(axes, ranges, strict=True))
    mask = np.ones(data.values.shape, bool)
    mask[tuple(slice(*inside.get(i, (None,))) for i in range(mask.ndim))] = False
    return mask


def _value(name: str, spec: str, data: io.Dataset, axes: tuple[int, ...]) -> float | Array:
    try:
        return float(spec)
    except ValueError:
        if not split_part(spec)[0].exists():
            raise ValueError(f"{flag(name)} {spec} is neither a number nor a file") from None
    return _map(spec, data, axes)
