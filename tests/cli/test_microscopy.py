import mrc
import numpy as np
import ptufile
import pytest
import sdtfile
import tifffile
import yaozarrs
from numpy.testing import assert_allclose

import lensolve as ls
from lensolve import io

QUICK = "--noise poisson --prior smoothness:10 --no-sources --no-std"


@pytest.fixture
def cells(lensolve):
    """Two channels from a DeltaVision with a 100X/1.35 oil objective."""
    values = np.random.default_rng(0).poisson(90, (2, 3, 12, 14)).astype(np.uint16)
    facts = {"wave0": 525, "wave1": 632, "LensNum": 10003}
    mrc.imsave("cells.dv", values, (0.1, 0.1, 0.3), facts, zAxisOrder="wz")
    return values


def test_optics_is_the_microscope_that_the_file_names(lensolve, cells):
    lensolve("psf optics cells.dv -o psf.npy")
    for found, wavelength in zip(np.load("psf.npy"), (0.525, 0.632), strict=True):
        expected = ls.psf.widefield(1.35, wavelength, 1.515, (0.3, 0.1, 0.1), found.shape)
        assert_allclose(found, expected, 1e-5)
    np.save("bare.npy", cells[0])
    assert "names its microscope" in lensolve("run bare.npy --psf optics -o a.npy", 1).err


def test_from_an_instrument_to_16_bit_ome_tiff(lensolve, cells):
    lensolve(f"run cells.dv --psf optics {QUICK} --uint16 -o out/")
    source, image = io.read("cells.dv"), io.read("out/cells.ome.tif")
    assert (image.values.dtype, image.values.shape) == (np.uint16, cells.shape)
    assert (image.channels, image.objective) == (source.channels, source.objective)
    assert "16-bit" in lensolve("run cells.dv --psf optics --uint16 -o a.zarr", 1).err


def test_tiles_to_the_chosen_ome_version_agree_with_a_tiff(lensolve, cells):
    for output in ("a.ome.zarr --ome-version 0.4", "b.ome.tif"):
        lensolve(f"run cells.dv --psf gaussian:1 {QUICK} -o {output}")
    yaozarrs.validate_zarr_store("a.ome.zarr")
    image = io.read("a.ome.zarr")
    assert (image.ome_version, image.objective.na) == ("0.4", 1.35)
    assert_allclose(image.values, tifffile.imread("b.ome.tif"), 1e-3)


def test_positions_go_from_store_to_store(lensolve, make_result):
    stage = ({"X": 1.0, "Y": 2.0}, {"X": 30.0, "Y": 40.0})
    result = make_result((2, 12, 14), axes=(1, 2))
    io.save_result(result, "a.ome.zarr", io.Dataset.plain(result.data, "PYX", stage=stage))
    lensolve(f"run a.ome.zarr --psf gaussian:1 {QUICK} -o b.ome.zarr")
    lensolve(f"run a.ome.zarr[1] --psf gaussian:1 {QUICK} -o c.ome.tif")
    assert (image := io.read("b.ome.zarr")).stage == stage
    assert_allclose(np.asarray(image.values[1]), tifffile.imread("c.ome.tif"), 1e-3)


def test_decays_with_a_response_that_was_recorded_as_an_image(lensolve):
    rng, bins = np.random.default_rng(0), np.arange(32)
    response = np.exp(-((bins - 8) ** 2) / 4)
    decay = np.convolve(200 * np.exp(-bins / 6), response)[:32]
    sdtfile.sdtwrite("a.sdt", rng.poisson(decay + 1, (2, 3, 32)).astype("u2"), 8e-9)
    recorded = rng.poisson(50 * response + 0.1, (2, 4, 5, 1, 32)).astype("u2")
    ptufile.imwrite("irf.ptu", recorded, 8e-9, 0.25e-9)
    np.save("irf.npy", recorded.sum((0, 1, 2, 3)))
    for name in ("irf.ptu", "irf.npy"):
        lensolve(f"run a.sdt --psf {name} --origin peak {QUICK} -o {name}.tif")
    assert io.read("irf.ptu.tif").labels == "YXH"
    assert_allclose(tifffile.imread("irf.ptu.tif"), tifffile.imread("irf.npy.tif"), 1e-5)
    assert "no axis for a decay" in lensolve("run a.sdt --psf irf.ptu -o a.ome.tif", 1).err
