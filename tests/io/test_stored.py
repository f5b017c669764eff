import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.wcs import WCS
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from lensolve import io

SUFFIXES = [".fits", ".fits.gz", ".tif", ".ome.tif", ".NPY", ".csv", ".txt"]
LAYOUTS = [
    ((9,), None),
    ((1,), None),
    ((4, 9), (1,)),
    ((5, 3), None),
    ((3, 5, 6), None),
    ((5, 6, 4), None),
    ((1, 5, 6), None),
    ((5, 6, 3), (0, 1)),
    ((5, 6, 4), (0, 1)),
    ((5, 6, 2), (0, 1)),
    ((2, 3, 5, 6), (1, 2, 3)),
    ((2, 2, 2, 3, 5, 6), (4, 5)),
]


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_round_trip(tmp_path, make_result, suffix, dtype):
    for number, (shape, axes) in enumerate(LAYOUTS):
        result, path = make_result(shape, dtype, axes), tmp_path / f"run.{number}{suffix}"
        io.save_result(result, path)
        stored = io.load_result(path)
        whole = suffix in (".fits", ".fits.gz", ".csv", ".txt")
        for name in ("estimate", "std", "data", "fitted", "residuals")[: 5 if whole else 2]:
            assert_array_equal(getattr(stored, name), getattr(result, name), strict=True)
        if suffix not in (".csv", ".txt"):
            assert_array_equal(io.read(path).values, result.estimate)
        assert stored.record["format_version"] == io.FORMAT_VERSION
        assert stored.record["noise"] == {"sigma": 2}
        assert stored.record["log_evidence"] is None


def test_format_version_1_opens_and_a_later_one_is_refused(tmp_path):
    stored = {"shape": [2], "dtype": "float32", "labels": "X", "blurred_axes": [0]}
    (tmp_path / "a.csv").write_text("t,estimate,std\n0,1.5,0.25\n1,2.5,0.5\n")
    (tmp_path / "a.json").write_text(json.dumps({"format_version": 1, "stored": stored}))
    assert_array_equal(io.load_result(tmp_path / "a.csv").std, [0.25, 0.5])
    (tmp_path / "a.json").write_text(json.dumps({"format_version": io.FORMAT_VERSION + 1}))
    with pytest.raises(ValueError, match="upgrade"):
        io.load_result(tmp_path / "a.csv")


def test_fits_keeps_the_sky_and_drops_the_scaling(tmp_path, make_result):
    header = WCS({"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 83, "CDELT1": -1e-4})
    header = header.to_header()
    header.update(BUNIT="adu", OBJECT="M1")
    fits.writeto(tmp_path / "in.fits", np.ones((5, 6), np.uint16), header, checksum=True)
    result = make_result((5, 6))
    io.save_result(result, tmp_path / "out.fits", io.read(tmp_path / "in.fits"))
    with fits.open(tmp_path / "out.fits") as hdus:
        hdus.verify("exception")
        assert_array_equal(hdus[0].data, result.estimate)
        assert hdus[0].header["OBJECT"] == "M1"
        assert "CHECKSUM" not in hdus[0].header
        for hdu in (hdus[0], hdus["STD"]):
            assert hdu.header["BUNIT"] == "adu"
            assert_allclose(
                WCS(hdu.header).all_pix2world(2, 3, 0), WCS(header).all_pix2world(2, 3, 0)
            )


@pytest.mark.parametrize("name", ["out.tif", "out.ome.tif", "out.fits"])
def test_hyperstack_keeps_axes_and_voxel_size(tmp_path, make_result, name):
    shape = (2, 4, 3, 6, 7)
    metadata = {"axes": "TZCYX", "unit": "micron", "spacing": 0.5, "finterval": 2}
    values = np.zeros(shape, np.uint8)
    tifffile.imwrite(
        tmp_path / "in.tif", values, imagej=True, resolution=(10, 5), metadata=metadata
    )
    source = io.read(tmp_path / "in.tif")
    io.save_result(make_result(shape, axes=(1, 3, 4)), tmp_path / name, source)
    output = io.read(tmp_path / name)
    assert output.labels == "TZCYX"
    assert [(a.step, a.unit) for a in output.axes] == [(a.step, a.unit) for a in source.axes]
    if name == "out.tif":
        with tifffile.TiffFile(tmp_path / "out.std.tif") as file:
            assert (file.is_imagej, file.series[0].axes) == (True, "TZCYX")


@pytest.mark.parametrize(("name", "written"), [('t, "µs"', 't, "µs"'), ("=1+1", "'=1+1")])
def test_csv_starts_with_the_axis_column(tmp_path, make_result, name, written):
    axis = io.Axis("X", 0.1, name=name, positions=np.array([0.1, 0.2, 0.3]))
    result = make_result((3,))
    io.save_result(result, tmp_path / "a.csv", io.Dataset(result.data, (axis,)))
    header, *rows = csv.reader((tmp_path / "a.csv").read_text("utf-8").splitlines())
    assert header == [written, "estimate", "std", "data", "fitted", "residuals"]
    assert [row[0] for row in rows] == ["0.1", "0.2", "0.3"]
    assert_allclose(io.read(tmp_path / "a.csv").values, result.estimate, rtol=1e-7)


def test_axis_column_survives_fits(tmp_path, make_result):
    axis = io.Axis("X", -0.5, name="shift", positions=np.array([9, 8.5, 8]))
    io.save_result(make_result((3,)), tmp_path / "a.fits", io.Dataset(np.ones(3), (axis,)))
    assert_array_equal(io.read(tmp_path / "a.fits").axes[0].positions, axis.positions)


def test_png_has_the_exact_values_beside_it(tmp_path, make_result):
    Image.new("RGB", (6, 5)).save(tmp_path / "in.png")
    result = make_result((5, 6, 3), axes=(0, 1))
    result.estimate[0, 0] = 300
    with pytest.warns(UserWarning, match="clipped"):
        io.save_result(result, tmp_path / "a.png", io.read(tmp_path / "in.png"))
    assert_array_equal(io.read(tmp_path / "a.png").values, result.estimate.round().clip(0, 255))
    assert_array_equal(io.load_result(tmp_path / "a.png").estimate, result.estimate)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a"])
def test_formats_that_would_lose_data_are_refused(tmp_path, make_result, name):
    with pytest.raises(ValueError, match=r"\.tif"):
        io.save_result(make_result((5, 6)), tmp_path / name)
    assert names(tmp_path) == []


@pytest.mark.parametrize("existing", ["a.tif", "a.std.tif", "a.json"])
def test_nothing_is_overwritten_unasked(tmp_path, make_result, existing):
    (tmp_path / existing).write_text("mine")
    with pytest.raises(FileExistsError, match=existing):
        io.save_result(make_result((5, 6)), tmp_path / "a.tif")
    assert names(tmp_path) == [existing]
    assert (tmp_path / existing).read_text() == "mine"


@pytest.mark.parametrize("overwrite", [False, True])
def test_results_with_one_stem_keep_their_own_records(tmp_path, make_result, overwrite):
    shapes = {"a.fits": (5, 6), "a.npy": (7,), "a.tif.csv": (3,), "a.ome.tif": (4, 4)}
    for name, shape in shapes.items():
        io.save_result(make_result(shape), tmp_path / name, overwrite=overwrite)
    shapes |= {"a.npy": (2, 9), "a.fits": (8,)}
    for name in ("a.npy", "a.fits"):
        io.save_result(make_result(shapes[name]), tmp_path / name, overwrite=True)
    assert {name: io.load_result(tmp_path / name).estimate.shape for name in shapes} == shapes
    records = [name for name in names(tmp_path) if name.endswith(".json")]
    assert records == ["a.json", "a.npy.json", "a.ome.tif.json", "a.tif.json"]

    (tmp_path / "a.npy.json").unlink()
    with pytest.raises(FileNotFoundError, match="a.npy has no record"):
        io.load_result(tmp_path / "a.npy")


def test_a_later_result_is_not_taken_for_an_error_map(tmp_path, make_result):
    for name in ("a.npy", "a.std.npy"):
        io.save_result(make_result((5, 6)), tmp_path / name, with_std=False)
    assert io.load_result(tmp_path / "a.npy").std is None


@pytest.fixture
def format_1(tmp_path):
    """Results that release 0.1.0 wrote. Those called shared have one record between them."""
    shutil.unpack_archive(Path(__file__).with_name("format1.zip"), tmp_path)
    return np.arange(24, dtype=np.float32).reshape(2, 4, 3) + 0.5


@pytest.mark.parametrize(
    "name",
    [f"shared{suffix}" for suffix in (".fits.gz", ".tif", ".npy", ".csv", ".zarr")]
    + ["picture.png", "image.ome.zarr", "image.ome.tif"],
)
def test_results_of_format_1_open_whole(tmp_path, format_1, name):
    stored = io.load_result(tmp_path / name)
    assert stored.record["format_version"] == 1
    layers = {"estimate": format_1, "std": format_1 / 8}
    if name.endswith((".gz", ".csv")):
        layers |= {"data": format_1 + 1, "fitted": format_1 + 2, "residuals": format_1 - 3}
    for layer, expected in layers.items():
        assert_array_equal(getattr(stored, layer), expected, strict=True)


@pytest.mark.parametrize(
    "suffix", [".fits.gz", ".tif", ".ome.tif", ".npy", ".csv", ".zarr", ".ome.zarr"]
)
def test_results_of_format_2_open_whole(tmp_path, suffix):
    shutil.unpack_archive(Path(__file__).with_name("format2.zip"), tmp_path)
    stored = io.load_result(tmp_path / f"a{suffix}")
    assert stored.record["format_version"] == 2
    estimate = np.arange(24, dtype=np.float32).reshape(2, 4, 3) + 0.5
    layers = {"estimate": estimate, "std": estimate / 8, "extended": estimate / 2}
    if suffix in (".fits.gz", ".csv"):
        layers |= {"data": estimate + 1, "fitted": estimate + 2, "residuals": estimate - 3}
    for layer, expected in layers.items():
        assert_array_equal(getattr(stored, layer), expected, strict=True)
    assert_array_equal(stored.sources["flux"], [20, 10])


def test_replacing_one_result_of_format_1_spares_those_that_share_its_record(
    tmp_path, format_1, make_result
):
    io.save_result(make_result((7,)), tmp_path / "shared.npy", overwrite=True)
    assert io.load_result(tmp_path / "shared.npy").estimate.shape == (7,)
    assert_array_equal(io.load_result(tmp_path / "shared.tif").estimate, format_1)


def test_skipped_errors_are_neither_computed_nor_left_stale(tmp_path, make_result):
    io.save_result(make_result((5, 6)), tmp_path / "a.tif")
    result = make_result((5, 6), seed=1)
    io.save_result(result, tmp_path / "a.tif", overwrite=True, with_std=False)
    assert result.std_reads == 0
    assert names(tmp_path) == ["a.json", "a.tif"]


def test_interrupted_write_leaves_the_old_result(tmp_path, make_result, monkeypatch):
    old = make_result((5, 6))
    io.save_result(old, tmp_path / "a.npy")

    def interrupted(file, values):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        io.save_result(make_result((5, 6), seed=1), tmp_path / "a.npy", overwrite=True)
    assert names(tmp_path) == ["a.json", "a.npy", "a.std.npy"]
    assert_array_equal(io.load_result(tmp_path / "a.npy").estimate, old.estimate)
