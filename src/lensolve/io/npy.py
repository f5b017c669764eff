"""NumPy's .npy files: the estimate in NAME.npy, its errors in NAME.std.npy, and so on."""

from pathlib import Path

import numpy as np

from .._typing import Array
from .dataset import Dataset
from .paths import layer_files


def read(path: Path, part: str | None) -> Dataset:
    if part is not None:
        raise ValueError(f"a .npy file holds one array, so there is no part {part!r} to pick")
    with path.open("rb") as file:
        return Dataset.plain(np.lib.format.read_array(file, allow_pickle=False))


def companions(path: Path) -> list[Path]:
    return list(layer_files(path).values())[1:]


def write(path: Path, layers: dict[str, Array], layout: Dataset) -> None:
    for name, target in layer_files(path).items():
        if name in layers:
            with target.open("wb") as file:  # given a name, NumPy would add .npy to .NPY
                np.save(file, layers[name])


def read_layers(path: Path, labels: str) -> dict[str, Array]:
    return {name: np.load(file) for name, file in layer_files(path).items() if file.exists()}
