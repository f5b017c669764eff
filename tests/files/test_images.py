import struct
import sys
import zlib

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from lensolve import io
from lensolve._extras import require

RNG = np.random.default_rng(0)
PLANE = RNG.integers(0, 60000, (6, 7), dtype=np.uint16)
STACK = RNG.integers(0, 60000, (5, 6, 7), dtype=np.uint16)
RGB = RNG.integers(0, 255, (6, 7, 3), dtype=np.uint8)
SKY = fits.Header({"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CD1_2": 3e-5, "CD2_1": -3e-5})


@pytest.mark.parametrize("name", ["a.fits", "a.FIT", "a.b.fits.gz"])
def test_fits_primary(tmp_path, name):
    fits.writeto(tmp_path / name, PLANE, SKY)
    dataset = io.read(tmp_path / name)
    assert_array_equal(dataset.values, PLANE)
    assert [(axis.step, axis.unit) for axis in dataset.axes] == [(3e-5, "deg")] * 2


def test_fits_extensions(tmp_path):
    path = tmp_path / "a.fits"
    primary = fits.PrimaryHDU(header=fits.Header({"OBJECT": "M1"}))
    images = [fits.ImageHDU(PLANE // 2, name="ERR"), fits.CompImageHDU(PLANE, name="SCI")]
    fits.HDUList([primary, *images]).writeto(path)
    assert_array_equal(io.read(path).values, PLANE)
    assert io.read(path).header["OBJECT"] == "M1"
    for part in (1, "err", "ERR,1"):
        assert_array_equal(io.read(path, part).values, PLANE // 2)
    with pytest.raises(ValueError, match=r"1 ERR \(6, 7\), 2 SCI"):
        io.read(path, 0)


def test_fits_mosaic_is_ambiguous(tmp_path):
    chips = [fits.ImageHDU(PLANE, name="SCI", ver=ver) for ver in (1, 2)]
    fits.HDUList([fits.PrimaryHDU(), *chips]).writeto(tmp_path / "a.fits")
    with pytest.raises(ValueError, match="--hdu"):
        io.read(tmp_path / "a.fits")


@pytest.mark.parametrize(("dtype", "stored"), [(np.int16, 7), (np.uint16, 7 - 32768)])
def test_fits_blank_is_missing(tmp_path, dtype, stored):
    hdu = fits.PrimaryHDU(np.array([[1, 7, 3]], dtype))
    hdu.header["BLANK"] = stored
    hdu.writeto(tmp_path / "a.fits")
    assert_array_equal(io.read(tmp_path / "a.fits").values, [[1, np.nan, 3]])


@pytest.mark.parametrize(("header", "blurred"), [(SKY, (1, 2)), (None, (0, 1, 2))])
def test_fits_cube_of_the_sky_is_a_batch(tmp_path, header, blurred):
    fits.writeto(tmp_path / "a.fits", STACK, header)
    assert io.read(tmp_path / "a.fits").blurred_axes == blurred


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "astropy.io.fits", None)
    with pytest.raises(ModuleNotFoundError, match=r'^FITS needs astropy: .* "lensolve\[fits\]"$'):
        require("astropy.io.fits", "fits", "FITS")


def test_imagej_axes_and_voxel_size(tmp_path):
    values = RNG.integers(0, 255, (2, 4, 3, 6, 7), dtype=np.uint8)
    metadata = {"axes": "TZCYX", "unit": r"\u00B5m", "spacing": 0.5, "finterval": 2}
    tifffile.imwrite(tmp_path / "a.tif", values, imagej=True, resolution=(10, 5), metadata=metadata)
    dataset = io.read(tmp_path / "a.tif")
    assert_array_equal(dataset.values, values)
    assert dataset.blurred_axes == (1, 3, 4)
    assert [axis.step for axis in dataset.axes] == [2, 0.5, None, 0.2, 0.1]
    assert [axis.unit for axis in dataset.axes] == ["s", "µm", "", "µm", "µm"]


def test_ome_axes_units_and_series(tmp_path):
    path = tmp_path / "a.ome.tif"
    metadata = {"axes": "CYX", "PhysicalSizeX": 80, "PhysicalSizeXUnit": "nm"}
    with tifffile.TiffWriter(path) as file:
        file.write(STACK // 2, metadata={"axes": "CYX"})
        file.write(STACK, metadata=metadata)
    dataset = io.read(path, 1)
    assert_array_equal(dataset.values, STACK)
    assert (dataset.labels, dataset.axes[2].step) == ("CYX", 0.08)
    with pytest.raises(ValueError, match="2 series"):
        io.read(path)


def test_tiff_written_plane_by_plane(tmp_path):
    for plane in STACK:
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True)
    assert_array_equal(io.read(tmp_path / "a.tif").values, STACK)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_lzw_stack(tmp_path, dtype):
    first, *rest = map(Image.fromarray, STACK.astype(dtype))
    first.save(tmp_path / "a.tif", compression="tiff_lzw", save_all=True, append_images=rest)
    dataset = io.read(tmp_path / "a.tif")
    assert_array_equal(dataset.values, STACK.astype(dtype), strict=True)
    assert dataset.blurred_axes == (0, 1, 2)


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
    Image.fromarray(RGB).quantize().save(path)
    assert_array_equal(io.read(path).values, RGB)
    Image.fromarray(np.array([[[9, 255], [9, 0]]], np.uint8)).save(path)
    assert_array_equal(io.read(path).values, [[9, np.nan]])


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
