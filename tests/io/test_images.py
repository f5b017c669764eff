import struct
import zlib

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from lensolve import io

RNG = np.random.default_rng(0)
PLANE = RNG.integers(0, 60000, (6, 7), dtype=np.uint16)
RGB = RNG.integers(0, 255, (6, 7, 3), dtype=np.uint8)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.bmp"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_pictures(tmp_path, name, mode):
    picture = Image.fromarray(RGB).convert(mode)
    picture.save(tmp_path / name)
    dataset = io.read(tmp_path / name)
    assert_array_equal(dataset.values, picture if mode == "L" else RGB)
    assert dataset.blurred_axes == (0, 1)


def test_png_of_16_bits_of_a_palette_and_with_holes(tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(PLANE).save(path)
    assert_array_equal(io.read(path).values, PLANE)
    indexed = Image.frombytes("P", (7, 6), bytes(range(42)))
    indexed.putpalette(RGB.tobytes())
    indexed.save(path)
    assert_array_equal(io.read(path).values, RGB)
    Image.fromarray(np.array([[[9, 255], [9, 0]]], np.uint8)).save(path)
    assert_array_equal(io.read(path).values, [[9, np.nan]])


@pytest.mark.parametrize("values", [PLANE, RGB[..., 0], RGB], ids=["16-bit", "grey", "colour"])
def test_png_with_one_transparent_value(tmp_path, values):
    clear = values[2, 3].tolist()
    Image.fromarray(values).save(tmp_path / "a.png", transparency=clear)
    expected = values.astype(float)
    expected[(np.atleast_3d(values) == clear).all(-1)] = np.nan
    assert_array_equal(io.read(tmp_path / "a.png").values, expected)


def test_png_with_a_transparent_entry_in_its_palette(tmp_path):
    picture = Image.fromarray(RGB).quantize()
    picture.save(tmp_path / "a.png", transparency=5)
    missing = np.isnan(io.read(tmp_path / "a.png").values)
    assert_array_equal(missing, np.dstack([np.array(picture) == 5] * 3))


def test_picture_past_pillows_limit_on_pixels(tmp_path, monkeypatch):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert_array_equal(io.read(tmp_path / "a.png").values, RGB)
    assert Image.MAX_IMAGE_PIXELS == 10


def test_colour_png_of_16_bits_is_not_cut_to_8(tmp_path):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
    chunks = (header, b"IDAT" + zlib.compress(bytes(range(7))), b"IEND")
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
    with pytest.raises(ValueError, match="16-bit"):
        io.read(tmp_path / "a.png")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photograph_is_upright(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(RGB).save(tmp_path / "a.jpg", exif=exif)
    with Image.open(tmp_path / "a.jpg") as picture:
        assert_array_equal(io.read(tmp_path / "a.jpg").values, ImageOps.exif_transpose(picture))


WRITERS = {
    "a.fits": fits.writeto,
    "a.fits.gz": fits.writeto,
    "a.npy": np.save,
    "a.tif": lambda path, values: tifffile.imwrite(path, values, imagej=True),
    "a.ome.tif": tifffile.imwrite,
    "plain.tif": lambda path, values: tifffile.imwrite(path, values, metadata=None),
    "a.png": lambda path, values: Image.fromarray(values[0]).save(path),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kept", [0.001, 0.6])
@pytest.mark.parametrize("name", WRITERS)
def test_file_cut_short(tmp_path, name, kept):
    path = tmp_path / name
    WRITERS[name](path, RNG.integers(0, 60000, (5, 60, 70), dtype=np.uint16))
    whole = path.read_bytes()
    path.write_bytes(whole[: int(kept * len(whole))])
    with pytest.raises(ValueError, match=name):
        io.read(path)


@pytest.mark.parametrize("values", [np.array([{}]), np.array([1j]), np.array(["1"])])
def test_npy_holds_only_real_numbers(tmp_path, values):
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(ValueError, match="a.npy"):
        io.read(tmp_path / "a.npy")
