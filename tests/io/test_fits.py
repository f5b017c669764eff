import json
import os
import sys

import numpy as np
import pytest
from astropy import nddata
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal

import lensolve as ls
from lensolve import io
from lensolve._extras import require

RNG = np.random.default_rng(0)
PLANE = RNG.integers(0, 60000, (6, 7), dtype=np.uint16)
STACK = RNG.integers(0, 60000, (5, 6, 7), dtype=np.uint16)
SKY = fits.Header({"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CD1_2": 3e-5, "CD2_1": -3e-5})
SIGMA = np.linspace(2, 9, 40 * 50).reshape(40, 50)
FIELD = 300 + SIGMA * RNG.standard_normal(SIGMA.shape)
FLAGS = np.zeros(SIGMA.shape, np.int16)
FLAGS[5:8, 20:24] = 4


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


@pytest.mark.parametrize("name", ["a.fts.fz", "a.2.fz", "a.fit.bz2"])
def test_compressed_under_any_usual_name(tmp_path, name):
    kind = fits.CompImageHDU if name.endswith("fz") else fits.PrimaryHDU
    kind(PLANE).writeto(tmp_path / name)
    assert_array_equal(io.read(tmp_path / name).values, PLANE)


def write(path, **planes):
    hdus = [fits.ImageHDU(values, name=name) for name, values in planes.items()]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(path)
    return path


def test_name_with_a_space(tmp_path):
    path = write(tmp_path / "a.fits", **{"R BAND": PLANE, "RBAND": PLANE // 2})
    assert_array_equal(io.read(path, "r band, 1").values, PLANE)


def test_padding_may_be_missing_but_no_data(tmp_path):
    path = write(tmp_path / "a.fits", SCI=FIELD, ERR=SIGMA)
    end = path.stat().st_size - -SIGMA.nbytes % 2880
    os.truncate(path, end)
    assert_array_equal(io.read(path).sigma, SIGMA)
    for lost in (8, 9000):
        os.truncate(path, end - lost)
        with pytest.raises(ValueError, match="a.fits"):
            io.read(path)


def test_step_from_a_pc_matrix_alone(tmp_path):
    cards = {"PC1_1": 3e-5, "PC2_1": 4e-5, "PC1_2": -4e-5, "PC2_2": 3e-5, "CUNIT1": "degree"}
    fits.writeto(tmp_path / "a.fits", PLANE, fits.Header(cards))
    axis = io.read(tmp_path / "a.fits").axes[1]
    assert (axis.step, axis.unit) == (pytest.approx(5e-5), "deg")


@pytest.mark.parametrize(
    ("name", "power"),
    [("ERR", 1), ("UNCERT", 1), ("VAR", 2), ("STAT", 2), ("IVAR", -2), ("WHT", -2)],
)
def test_planes_of_errors(tmp_path, name, power):
    image = io.read(write(tmp_path / "a.fits", SCI=FIELD, **{name: SIGMA**power}))
    assert_allclose(image.sigma, SIGMA)
    assert (list(image.planes), image.mask) == ([name], None)


def test_relative_weights_are_scaled_to_the_noise_and_zero_is_missing(tmp_path):
    weights = np.where(FLAGS, 0, 5000 / SIGMA**2)
    image = io.read(write(tmp_path / "a.fits", SCI=FIELD, WEIGHT=weights))
    assert_allclose(image.sigma, np.where(FLAGS, np.nan, SIGMA), rtol=0.1)
    assert_array_equal(image.mask, FLAGS != 0)
    assert image.planes["WEIGHT"].startswith("relative weights")


def test_errors_that_say_nothing_are_not_used(tmp_path):
    counts = RNG.poisson(1.0, SIGMA.shape)
    for name, errors in (("roots.fits", np.sqrt(counts)), ("blank.fits", 0 * SIGMA)):
        image = io.read(write(tmp_path / name, SCI=counts, ERR=errors))
        assert (image.sigma, image.mask, image.planes) == (None, None, {})


def test_planes_as_ccddata_writes_them(tmp_path):
    errors = nddata.InverseVariance(SIGMA**-2)
    nddata.CCDData(FIELD, errors, FLAGS != 0, unit="adu").write(tmp_path / "a.fits")
    image = io.read(tmp_path / "a.fits")
    assert_allclose(image.sigma, SIGMA)
    assert_array_equal(image.mask, FLAGS != 0)


def test_each_chip_has_its_own_planes(tmp_path):
    hdus = [fits.PrimaryHDU()]
    for ver in (1, 2):
        for name, values in (("SCI", FIELD), ("ERR", ver * SIGMA)):
            hdus.append(fits.ImageHDU(values, name=name, ver=ver))
    hdus += [fits.ImageHDU(FIELD, name="DET3.SCI"), fits.ImageHDU(3 * SIGMA, name="DET3.ERR")]
    fits.HDUList(hdus).writeto(path := tmp_path / "a.fits")
    for factor, part in enumerate(("SCI,1", "SCI,2", "DET3.SCI"), 1):
        assert_allclose(io.read(path, part).sigma, factor * SIGMA)
    assert io.read(path, "ERR,1").sigma is None


@pytest.mark.parametrize(
    ("hdu", "cards", "bad"),
    [(0, {"TELESCOP": "JWST"}, 1), (2, {"HIERARCH MP_BAD": 3, "HIERARCH MP_DETECTED": 2}, 8)],
)
def test_bits_that_only_inform_mask_nothing(tmp_path, hdu, cards, bad):
    flags = FLAGS.copy()
    flags[0, :3] = bad, bad | 4, 4
    with fits.open(write(tmp_path / "a.fits", SCI=FIELD, DQ=flags), "update") as hdus:
        hdus[hdu].header.update(cards)
    assert np.argwhere(io.read(tmp_path / "a.fits").mask).tolist() == [[0, 0], [0, 1]]


def test_a_run_uses_the_planes_and_says_so(lensolve):
    write("a.fits", SCI=np.where(FLAGS, 5000, FIELD), VAR=SIGMA**2, DQ=FLAGS)
    line = "a.fits --psf gaussian:1 --prior smoothness:3"
    printed = lensolve(f"run {line} --no-std -o out.npy").out
    assert "DQ as bad pixels (12), VAR as variances" in printed
    noise, prior = ls.noise.Gaussian(SIGMA), ls.priors.Smoothness(3)
    expected = ls.deconvolve(FIELD, ls.psf.gaussian((1, 1)), noise=noise, prior=prior, mask=FLAGS)
    stored = io.load_result("out.npy")
    assert_allclose(stored.estimate, expected.estimate, rtol=1e-6)
    assert stored.record["planes"]["VAR"] == "variances"

    record = json.loads(lensolve(f"inspect {line} --noise poisson --json").out)
    assert record["planes"] == {"DQ": "bad pixels (12)", "VAR": "a mask only"}


def test_a_mask_of_good_pixels_is_not_taken_for_bad_ones(lensolve):
    write("a.fits", SCI=FIELD, MASK=np.uint8(FLAGS == 0))
    line = "inspect a.fits --psf gaussian:1"
    assert "--ignore-planes" in lensolve(line, 1).err
    assert "MASK" not in lensolve(f"{line} --ignore-planes").out
