"""Errors, weights and flags as pipelines write them, and as options give them."""

import json
from pathlib import Path

import numpy as np
import pytest
import zarr
from astropy import nddata
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import lensolve as ls
from lensolve import io
from lensolve.cli.commands import inspect
from lensolve.cli.job import load_job

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

RNG = np.random.default_rng(5)
Y, X = np.indices((96, 96))
SIGMA = 2 + X / 20
FIELD = 80 + SIGMA * RNG.standard_normal(X.shape)
HOLE = (abs(Y - 12) < 3) & (abs(X - 70) < 2)
#: A bright galaxy under a sky of 25 counts that was subtracted, with more exposure on the right.
PSF = ls.psf.gaussian((1.5, 1.5))
GALAXY = 2500 * np.exp(-np.hypot(Y - 50, X - 58) / 8)
MEAN = ndimage.convolve(GALAXY, PSF, mode="nearest")
EXPOSURE = np.where(X < 40, 1.0, 4.0) * RNG.uniform(0.85, 1.15, X.shape)
SHOT = np.sqrt((MEAN + 25) / EXPOSURE)
WHITE = RNG.standard_normal(X.shape)
COADD = MEAN + SHOT * WHITE


def write(path, *planes, kind=fits.ImageHDU):
    """Each plane is its name or None, its values, and perhaps some cards."""
    hdus = [kind(values, fits.Header(*cards), name=name) for name, values, *cards in planes]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(path)
    return path


def job(line):
    settings = inspect.make_context("inspect", line.split()).params
    return load_job(settings["data"], settings)


@pytest.mark.parametrize(
    ("kind", "power"), [("MSE", 2), ("RMSE", 1), ("INVMSE", -2), ("INVRMSE", -1)]
)
def test_eso_cards_overrule_the_names(tmp_path, kind, power):
    errors = "ERRS", SIGMA**power, {"HDUCLAS3": kind}
    good = "QUAL", np.uint8(~HOLE), {"HDUCLAS3": "MASKONE"}
    image = io.read(write(tmp_path / "a.fits", ("FLUX", FIELD), errors, good))
    assert_allclose(image.sigma, SIGMA)
    assert_array_equal(image.mask, HOLE)


@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
def test_a_subaru_exposure_with_only_exttype(tmp_path, kind):
    bits = {"EXTTYPE": "MASK", "HIERARCH MP_DETECTED": 5, "HIERARCH MP_NO_DATA": 15}
    flags = np.where(HOLE, -(2**15), 32).astype(np.int16)
    planes = (FIELD, {"EXTTYPE": "IMAGE"}), (flags, bits), (SIGMA**2, {"EXTTYPE": "VARIANCE"})
    image = io.read(write(tmp_path / "a.fits", *((None, *one) for one in planes), kind=kind))
    assert_allclose(image.sigma, SIGMA, rtol=1e-2)  # compression rounds
    assert_array_equal(image.mask, HOLE)


@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
def test_an_unnamed_image_beside_its_planes(tmp_path, kind):
    path = write(tmp_path / "a.fits", (None, FIELD), ("MASK", np.uint8(HOLE)), kind=kind)
    assert_array_equal(io.read(path).mask, HOLE)


def test_ccddata_gives_the_same_from_its_file(tmp_path):
    frame = nddata.CCDData(FIELD, nddata.VarianceUncertainty(SIGMA**2), HOLE, unit="adu")
    frame.write(tmp_path / "a.fits", as_image_hdu=True)
    image = io.read(tmp_path / "a.fits")
    assert_allclose(image.sigma, SIGMA)
    assert_array_equal(image.mask, HOLE)


def test_only_the_flags_listed_as_serious_count(tmp_path):
    science, flags = ("SCI", FIELD, {"SDQFLAGS": 31743}), np.where(HOLE, 16, 1024).astype(np.uint16)
    assert_array_equal(io.read(write(tmp_path / "a.fits", science, ("DQ", flags))).mask, HOLE)


def test_weights_beside_errors_only_mask(tmp_path):
    image = io.read(
        write(tmp_path / "a.fits", ("SCI", FIELD), ("ERR", SIGMA), ("WHT", 9.0 * ~HOLE))
    )
    assert_array_equal(image.sigma, SIGMA)
    assert_array_equal(image.mask, HOLE)


def test_uniform_weights_leave_the_law_to_the_data(lensolve):
    write("a.fits", ("SCI", RNG.poisson(MEAN + 5)), ("WHT", 600.0 * (X > 55)))
    record = json.loads(lensolve("inspect a.fits --psf gaussian:1.5 --json").out)
    assert record["planes"]["WHT"].startswith("a mask only")
    assert (record["noise"]["law"], record["data"]["masked"]) == ("Poisson", (X <= 55).sum())


@pytest.mark.parametrize("scale", [1 / 25, 500], ids=["of the sky", "exposure times"])
def test_weights_gain_the_shot_noise_that_they_lack(lensolve, scale):
    write("a.fits", ("SCI", np.where(HOLE, 1e30, COADD)), ("WHT", scale * EXPOSURE * ~HOLE))
    found = job("a.fits --psf gaussian:1.5")
    assert "WHT as relative weights" in found.describe()
    ratio = found.keywords["noise"].sigma / SHOT
    for part in (X < 30, X > 85, MEAN > 800):
        assert np.median(ratio[part]) == pytest.approx(1, abs=0.15)
    assert_array_equal(found.keywords["mask"], HOLE)


def test_weights_that_hold_the_shot_noise_stand(lensolve):
    write("a.fits", ("SCI", COADD), ("WHT", SHOT**-2))
    assert_allclose(job("a.fits --psf gaussian:1.5").keywords["noise"].sigma, SHOT)


def test_a_drizzled_image_is_restored_about_as_well_as_with_its_true_noise(lensolve):
    data = MEAN + SHOT * ndimage.convolve(WHITE, np.outer(*[[0.12, 0.76, 0.12]] * 2))
    write("a.fits", ("SCI", data), ("WHT", 500 * EXPOSURE))
    lensolve("run a.fits --psf gaussian:1.5 --no-std -o out.npy")
    told = ls.deconvolve(data, PSF, noise=ls.noise.Gaussian(SHOT)).estimate
    assert np.linalg.norm(np.load("out.npy") - GALAXY) < 1.3 * np.linalg.norm(told - GALAXY)


def test_each_band_has_its_own_level(lensolve):
    np.save("a.npy", np.dstack([FIELD, 10 * FIELD]))
    np.save("w.npy", 7 / SIGMA**2)
    np.save("psf.npy", np.dstack([PSF, PSF**2]))
    law = job("a.npy --psf psf.npy --axes 0,1 --relative-weight w.npy").keywords["noise"]
    assert_allclose(law.sigma, np.dstack([SIGMA, 10 * SIGMA]), rtol=0.1)


def test_rows_of_spectra_share_a_level(lensolve):
    write("a.fits", ("FLUX", FIELD), ("WEIGHT", 7 / SIGMA**2))
    law = job("a.fits --psf gaussian:2 --axes 1").keywords["noise"]
    assert_allclose(law.sigma, SIGMA, rtol=0.1)


@pytest.mark.parametrize(("option", "power"), [("sigma", 1), ("variance", 2), ("weight", -2)])
def test_a_map_in_an_option_wins_and_its_gaps_are_left_out(lensolve, option, power):
    write("a.fits", ("SCI", FIELD + 1e4 * HOLE), ("ERR", 50 * SIGMA))
    errors = SIGMA**power
    errors[HOLE] = np.resize([0, np.nan, np.inf, -1], HOLE.sum())
    np.save("map.npy", errors)
    line = f"run a.fits --psf gaussian:1.5 --prior smoothness:3 --no-std --{option} map.npy"
    assert f"--{option} as " in lensolve(f"{line} -o out.npy").out
    noise, prior = ls.noise.Gaussian(SIGMA), ls.priors.Smoothness(3)
    stored = io.load_result("out.npy")
    expected = ls.deconvolve(FIELD, PSF, noise=noise, prior=prior, mask=HOLE)
    assert_allclose(stored.estimate, expected.estimate, rtol=1e-6)
    assert "map.npy" in stored.record["inputs"]
    assert job(f"a.fits --psf gaussian:1 --{option} {2.0**power}").keywords["noise"].sigma == 2


def test_a_store_takes_a_weight_map(lensolve):
    zarr.save_array("a.zarr", FIELD)
    np.save("w.npy", ~HOLE / SIGMA**2)
    lensolve("run a.zarr --psf gaussian:1.5 --weight w.npy --no-std -o out.zarr")
    record = json.loads(Path("out.json").read_text())
    assert record["batch"]["first"][0]["data"]["masked"] == HOLE.sum()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--variance 4 --sigma 2", "leave out --sigma"),
        ("--variance 4 --weight 2", "leave out --weight"),
        ("--weight 2 --noise poisson", "gaussian does"),
        ("--variance auto", "--sigma auto"),
        ("--relative-weight 3", "takes a file"),
        ("--weight 0", "must be positive"),
        ("--variance a.npy", "--noise poisson"),
    ],
)
def test_options_that_cannot_be_met(lensolve, options, cause):
    np.save("a.npy", np.random.default_rng(0).poisson(2, (20, 20)))
    assert cause in lensolve(f"inspect a.npy --psf gaussian:1 {options}", 1).err
