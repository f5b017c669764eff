"""PNG, JPEG and BMP. Values are taken as stored, with no gamma curve undone."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from .._typing import Array
from .._warnings import warn
from . import tiff
from .dataset import Dataset
from .paths import beside, layer_files


def read(path: Path, part: str | None) -> Dataset:
    if part is not None:
        raise ValueError(f"a picture holds one array, so there is no part {part!r} to pick")
    if _is_deep_colour_png(path):
        raise ValueError("a 16-bit PNG with colour or alpha would be read as 8-bit; use TIFF")
    with _opened(path) as picture:
        mode = {"P": "RGBA", "PA": "RGBA", "CMYK": "RGB"}.get(picture.mode)
        values = np.array(picture.convert(mode) if mode else picture)
        # Without a palette or an alpha channel, a PNG may name one value as transparent.
        clear_value = None if mode else picture.info.get("transparency")
        orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
        values = _upright(values, orientation)
        indices = _upright(np.array(picture), orientation) if picture.mode == "P" else None
    depth = 8 * values.itemsize
    values, clear = np.atleast_3d(values), np.False_
    if values.shape[-1] in (2, 4):
        values, clear = values[..., :-1], values[..., -1:] == 0
    elif clear_value is not None:
        clear = (values == np.array(clear_value).astype(values.dtype)).all(-1, keepdims=True)
    if clear.any():
        values = np.where(clear, np.float32("nan"), values)
    if values.shape[-1] == 1:
        values = values[..., 0]
    return Dataset.plain(values, "YXS"[: values.ndim], depth=depth, indices=indices)


def title_of(path: Path) -> str | None:
    try:
        with _opened(path) as picture:
            return picture.info.get("Title")
    except OSError:
        return None


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """Without Pillow's limit on pixels, which guards servers and which a mosaic may pass."""
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with Image.open(path) as picture:
            yield picture
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def _is_deep_colour_png(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(26)
    return start[12:16] == b"IHDR" and start[24] == 16 and start[25] != 0


def _upright(values: Array, orientation: int) -> Array:
    """Turn a photograph as its EXIF orientation tells viewers to."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    mirrored = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
    return np.flip(values, mirrored.get(orientation, ()))


def _floats(path: Path) -> Path:
    return beside(path, ".float", ".tif")


def check_layout(path: Path, layout: Dataset) -> None:
    if (layout.labels, layout.depth) not in (("YX", 8), ("YX", 16), ("YXS", 8)):
        raise ValueError(
            f"{path}: PNG holds only whole numbers, so it is written only for data read from a "
            "PNG, JPEG or BMP picture; use .tif"
        )


def companions(path: Path) -> list[Path]:
    return list(layer_files(_floats(path)).values())


def write(path: Path, layers: dict[str, Array], layout: Dataset) -> None:
    """A picture to look at, in the input's units and depth, and the exact values beside it."""
    tiff.write(_floats(path), layers, layout)
    dtype = np.dtype(f"uint{layout.depth}")
    rounded = np.rint(np.nan_to_num(layers["estimate"]))
    shown = rounded.clip(0, np.iinfo(dtype).max)
    if clipped := np.count_nonzero(shown != rounded):
        warn(
            f"{clipped} values lie outside the range of {path.name} and are clipped there; "
            f"{_floats(path).name} has them all",
        )
    Image.fromarray(shown.astype(dtype)).save(path, "PNG")


def read_layers(path: Path, labels: str) -> dict[str, Array]:
    return tiff.read_layers(_floats(path), labels)
