"""The images of one file as one array, with an axis of positions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .dataset import Axis, Dataset


def as_positions(images: Sequence[Dataset]) -> Dataset | None:
    """None unless they are alike. All take the times of the first, and lazy values stay lazy."""
    first = images[0]
    if "P" in first.labels or len(set(map(_likeness, images))) > 1:
        return None
    stage = tuple(place for image in images for place in image.stage)
    return replace(
        first, values=np.stack([image.values for image in images]), axes=(Axis("P"), *first.axes),
        stage=stage if len(stage) == len(images) else (), indices=None,
    )  # fmt: skip


def _likeness(image: Dataset) -> tuple[Any, ...]:
    steps = tuple(f"{axis.step or 0:.4g}" for axis in image.axes if axis.label != "T")
    values = image.values
    return values.shape, values.dtype, image.labels, steps, image.channels, image.objective
