"""What is read from a file, and what is asked of a result to write or draw it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from .._typing import Array
from .units import MICROMETRE

#: Labels of the axes along which frames are independent: position, time, channel, colour.
BATCH_LABELS = frozenset("PTCS")
#: That of the bins of a lifetime image, whose decays are independent of each other.
DECAY = "H"
UNKNOWN = "Q"
#: How `Dataset.planes` starts to describe one that holds flags, and not errors.
BAD_PIXELS = "bad pixels"
#: And one of errors or weights that only shows which samples are missing.
MASK_ONLY = "a mask only"


@dataclass(frozen=True, eq=False)
class Axis:
    """One axis of an array, as its file describes it."""

    #: X, Y or Z in space, one of `BATCH_LABELS`, `DECAY` or `UNKNOWN`.
    label: str = UNKNOWN
    step: float | None = None
    unit: str = ""
    #: The heading and the values of an axis column.
    name: str = ""
    positions: Array | None = None

    @classmethod
    def timed(cls, label: str, moments: Any, unit: str = "s") -> Axis:
        """With their mean step, and the moments themselves unless that gives them."""
        moments = np.asarray(() if moments is None else moments, float)
        if (
            len(moments) < 2
            or not (step := float(moments[-1] - moments[0]) / (len(moments) - 1)) > 0
        ):
            return cls(label)
        is_plain = np.allclose(moments, step * np.arange(len(moments)), 0, 1e-6 * step)
        return cls(label, step, unit, positions=None if is_plain else moments)

    @property
    def is_uneven(self) -> bool:
        return self.step is None and self.positions is not None and len(self.positions) > 1

    def finer(self, factor: int) -> Axis:
        """With so many samples to each of its own."""
        if factor == 1:
            return self
        positions = self.positions
        if positions is not None:
            positions = self.at((np.arange(factor * len(positions)) + 0.5) / factor - 0.5)
        return replace(self, step=self.step and self.step / factor, positions=positions)

    def at(self, index: Array) -> Array:
        """The coordinates at these indices, which need not be whole."""
        step: Array = self.step or 1
        if self.positions is None:
            return index * step
        nearest = np.rint(index).astype(int).clip(0, len(self.positions) - 1)
        if self.is_uneven:
            step = np.gradient(self.positions)[nearest]
        return self.positions[nearest] + (index - nearest) * step


@dataclass(frozen=True)
class Channel:
    """One channel of a microscope's image."""

    name: str | None = None
    #: For display, as 0xRRGGBB.
    colour: int | None = None
    #: Wavelengths, in nanometres.
    excitation: float | None = None
    emission: float | None = None
    #: The diameter of a confocal pinhole, in Airy units.
    pinhole: float | None = None


@dataclass(frozen=True)
class Objective:
    """A microscope's numerical aperture, the refractive index of its immersion, and its kind."""

    na: float | None = None
    immersion: float | None = None
    #: "widefield", "confocal" or "light-sheet".
    modality: str | None = None

    @classmethod
    def of(cls, na: Any, immersion: Any, modality: str | None) -> Objective:
        """Files hold 0 or less for an unknown aperture, and often 1 for an unknown index."""
        na = float(na) if na and float(na) > 0 else None
        is_possible = immersion and float(immersion) > max(na or 0, 0.99)
        return cls(na, float(immersion) if is_possible else None, modality)


def modality_of(mode: str | None) -> str | None:
    """From an acquisition mode as OME and Zeiss name it."""
    words = {
        "confocal": "confocal",
        "widefield": "widefield",
        "spim": "light-sheet",
        "lightsheet": "light-sheet",
    }
    return next((kind for word, kind in words.items() if word in (mode or "").lower()), None)


#: The refractive index of each immersion medium.
IMMERSIONS = {"air": 1.0, "water": 1.333, "silicone": 1.406, "glycerol": 1.47, "oil": 1.515}


@dataclass(frozen=True, eq=False)
class Dataset:
    """An array, with what its file says about it."""

    values: Array
    axes: tuple[Axis, ...]
    #: The standard deviation of each value, from a column or a plane of errors.
    sigma: Array | None = None
    unit: str = ""
    #: For a picture, the bits in a sample.
    depth: int | None = None
    #: Where `values` are the colours of a palette, the indices into it.
    indices: Array | None = None
    #: For FITS, the header, and the extensions that its coordinates refer to.
    header: Any = None
    extensions: tuple[Any, ...] = ()
    path: Path | None = None
    #: True where the file marks a sample as bad.
    mask: Array | None = None
    #: The extensions or maps behind `sigma` and `mask`: what each was taken for, by its name.
    planes: dict[str, str] = field(default_factory=dict)
    #: One for each index of the axis C, or one if there is no such axis; or none.
    channels: tuple[Channel, ...] = ()
    objective: Objective = Objective()
    #: Where `sigma` had to be calibrated on the data: the name in `planes`, and the weights.
    weights: tuple[str, Array] | None = None
    #: The stage's X, Y or Z in micrometres: for each index of the axis P, or once; or not at all.
    stage: tuple[dict[str, float], ...] = ()
    #: That of OME-Zarr which it was read from, and is to be written in.
    ome_version: str = "0.5"

    @classmethod
    def plain(cls, values: Array, labels: str = "", **facts: Any) -> Dataset:
        """An array of whose axes nothing is known, save perhaps their labels."""
        return cls(values, tuple(map(Axis, labels or UNKNOWN * values.ndim)), **facts)

    def with_channels(self, channels: Sequence[Channel]) -> Dataset:
        """The same with these channels, if they say something and its axes agree with them."""
        sizes = [n for n, label in zip(self.values.shape, self.labels, strict=True) if label == "C"]
        fit = (sizes or [1]) == [len(channels)] and set(channels) != {Channel()}
        return replace(self, channels=tuple(channels)) if fit else self

    def position(self, number: int) -> Dataset:
        """What it holds at this index of the axis P, if it has that axis."""
        if (axis := self.labels.find("P")) < 0:
            return self
        values, axes = (
            self.values[*[slice(None)] * axis, number],
            self.axes[:axis] + self.axes[axis + 1 :],
        )
        return replace(self, values=values, axes=axes, stage=self.stage[number : number + 1])

    def origin(self, label: str) -> float | None:
        """Of its first position: where the stage was, or else where that axis starts."""
        axis = self.axes[self.labels.index(label)] if label in self.labels else Axis()
        if self.stage and label in self.stage[0] and axis.unit in ("", MICROMETRE):
            return self.stage[0][label]
        return None if axis.positions is None else float(axis.positions[0])

    def without(self, bad: Array) -> Dataset:
        """The same with these samples in its `mask` too."""
        mask = bad if self.mask is None else self.mask | bad
        return replace(self, mask=mask if mask.any() else None)

    def with_plane(self, name: str, meaning: str, bad: Array) -> Dataset:
        """The same with one more of `planes`, and with the samples that it shows to be `bad`."""
        return replace(self.without(bad), planes=self.planes | {name: meaning})

    def with_errors(self, name: str, meaning: str, sigma: Array) -> Dataset:
        """The same for a plane of errors, whose deviations are NaN where a sample is missing."""
        missing = np.isnan(sigma)
        meaning += f" ({missing.sum()} missing)" if missing.any() else ""
        return replace(self.with_plane(name, meaning, missing), sigma=sigma)

    @property
    def labels(self) -> str:
        return "".join(axis.label for axis in self.axes)

    @property
    def blurred_axes(self) -> tuple[int, ...]:
        """Every axis that the file does not name as frames; or the bins of its decays."""
        if DECAY in self.labels:
            return (self.labels.index(DECAY),)
        return tuple(i for i, label in enumerate(self.labels) if label not in BATCH_LABELS)


class Restoration(Protocol):
    """The part of a result that is saved and drawn."""

    @property
    def estimate(self) -> Array: ...
    @property
    def extended(self) -> Array: ...
    @property
    def sources(self) -> Array: ...
    @property
    def std(self) -> Array: ...
    @property
    def data(self) -> Array: ...
    @property
    def fitted(self) -> Array: ...
    @property
    def residuals(self) -> Array: ...
    @property
    def axes(self) -> tuple[int, ...] | None: ...
    def interval(self, level: float) -> tuple[Array, Array]: ...
    def sums(self, labels: Array) -> Array: ...
    def record(self) -> dict[str, Any]: ...


def blurred_axes(result: Restoration) -> tuple[int, ...]:
    ndim = result.estimate.ndim
    return tuple(range(ndim)) if result.axes is None else tuple(i % ndim for i in result.axes)


def with_labels(source: Dataset, blurred: tuple[int, ...]) -> Dataset:
    """`source`, with its unknown axes labelled as space if blurred, and else as frames."""
    shape = source.values.shape
    space, frames = (
        [label for label in labels if label not in source.labels] for labels in ("ZYX", "CT")
    )
    axes = list(source.axes)
    for i in reversed(range(len(shape))):
        if axes[i].label != UNKNOWN:
            continue
        if i in blurred:
            free = space
        else:
            free = ["S"] if i == len(shape) - 1 and shape[i] in (3, 4) else frames
        if free:
            axes[i] = replace(axes[i], label=free.pop())
    return replace(source, axes=tuple(axes), channels=()).with_channels(source.channels)
