import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import lensolve as ls
from lensolve import io

PSF = ls.psf.gaussian((0.8, 1.2))
QUICK = {"noise": ls.noise.Gaussian(9), "prior": ls.priors.Smoothness(10), "sources": False}
CELLS = xr.DataArray(
    np.random.default_rng(0).poisson(90, (12, 2, 14)).astype(np.float32),
    {
        "y": ("y", 5 + 0.2 * np.arange(12), {"units": "um"}),
        "channel": ["actin", "DNA"],
        "x": ("x", 0.1 * np.arange(14), {"units": "um"}),
        "well": "A1",
    },
    ("y", "channel", "x"),
    "cells",
    {"units": "photons"},
)


@pytest.fixture(scope="module")
def plain():
    return ls.deconvolve(CELLS.values, PSF, axes=(0, 2), **QUICK)


def test_the_result_has_the_coordinates(plain):
    result = ls.deconvolve(CELLS, PSF, axes=("y", "x"), **QUICK)
    for name in ("estimate", "std", "fitted"):
        xr.testing.assert_identical(getattr(result, name), CELLS.copy(data=getattr(plain, name)))
    assert "units" not in result.residuals.attrs
    assert result.sample(3).dims == ("draw", *CELLS.dims)
    assert result.interval()[0].dims == CELLS.dims


def test_a_psf_and_maps_are_matched_by_name():
    mask = np.random.default_rng(1).random((12, 14)) < 0.05
    expected = ls.deconvolve(
        CELLS.values, PSF, axes=(0, 2), mask=mask[:, None], background=[[10], [20]], **QUICK
    )
    named = {
        "mask": xr.DataArray(mask.T, dims=("x", "y")),
        "background": xr.DataArray([10, 20], {"channel": CELLS.channel.values}),
    }
    result = ls.deconvolve(CELLS, xr.DataArray(PSF.T, dims=("x", "y")), **named, **QUICK)
    assert_array_equal(result.estimate, expected.estimate)
    region = CELLS.channel == "DNA"
    assert_allclose(result.sum(region).value, expected.estimate[:, 1].sum(), 1e-6)


def test_names_that_do_not_match_are_refused():
    with pytest.raises(ValueError, match="axes has 'z'"):
        ls.deconvolve(CELLS, PSF, axes=("z", "x"))
    with pytest.raises(ValueError, match="background is not on the data's 'channel'"):
        ls.deconvolve(CELLS, PSF, axes=("y", "x"), background=CELLS[:, ::-1])


def test_a_finer_grid_has_finer_coordinates():
    estimate = ls.deconvolve(CELLS[:, 0], PSF, oversample=2, **QUICK).estimate
    assert_allclose(estimate.y, 4.95 + 0.1 * np.arange(24))
    assert (estimate.y.units, estimate.channel) == ("um", "actin")


@pytest.mark.parametrize("chunks", [None, {"channel": 1}])
def test_a_saved_result_has_the_steps_and_the_channels(tmp_path, plain, chunks):
    result = ls.deconvolve(CELLS.chunk(chunks) if chunks else CELLS, PSF, axes=["y", "x"], **QUICK)
    assert (result.estimate.chunks is None) == (chunks is None)
    assert_allclose(result.estimate.sel(channel="DNA"), plain.estimate[:, 1], 1e-4)
    result.save(path := tmp_path / "a.ome.zarr")
    image = io.read(path)
    assert [channel.name for channel in image.channels] == ["actin", "DNA"]
    assert_allclose(image.axes[1].positions, CELLS.y)
    assert_array_equal(io.load_result(path).estimate, result.estimate)


def test_an_ome_tiff_has_them_too(tmp_path):
    result = ls.deconvolve(CELLS.transpose("channel", ...), PSF, axes=["y", "x"], **QUICK)
    result.save(path := tmp_path / "a.ome.tif", uint16=True)
    image = io.read(path)
    assert [channel.name for channel in image.channels] == ["actin", "DNA"]
    assert [axis.step for axis in image.axes[1:]] == pytest.approx([0.2, 0.1])
    assert image.stage == ({"X": 0, "Y": 5},)
