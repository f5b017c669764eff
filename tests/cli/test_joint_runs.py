"""Joint fits, finer grids, varying PSFs and uneven axes on the command line."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.wcs import WCS
from numpy.testing import assert_allclose

from lensolve import io

STARS = np.array([(12.3, 14.6), (30.1, 50.8), (52.7, 20.2), (50.4, 48.9), (33.5, 28.3)])
SHIFTS = [(0, 0), (0.5, -2.25), (3.2, 1.5)]


def sky(shift=(0, 0), turn=0.0, matrix="CD"):
    header = fits.Header({"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "BUNIT": "MJy/sr"})
    header.update(CRVAL1=150.0, CRVAL2=40.0, CRPIX1=30 - shift[1], CRPIX2=34 - shift[0])
    header.update(A_ORDER=2, B_ORDER=2, A_2_0=1e-5, B_1_1=-2e-5)
    c, s, scale = np.cos(0.3 + turn), np.sin(0.3 + turn), 1e-4 if matrix == "CD" else 1
    for name, value in {"1_1": -c, "1_2": s, "2_1": s, "2_2": c}.items():
        header[matrix + name] = value * scale
    if matrix == "PC":
        header.update(CDELT1=1e-4, CDELT2=1e-4)
    return header


def field(shift, seed, exposure=1.0, level=50):
    y, x = np.indices((64, 64)) + np.reshape(shift, (2, 1, 1))
    light = sum(np.exp(-((y - a) ** 2 + (x - b) ** 2) / 2.88) for a, b in STARS) / (2.88 * np.pi)
    return np.random.default_rng(seed).poisson(level + exposure * 1e5 * light).astype(np.float32)


@pytest.fixture
def dithers(lensolve):
    for n, shift in enumerate(SHIFTS):
        fits.writeto(f"d{n}.fits", field(shift, n, 1 - 0.2 * n, 50 + 30 * n), sky(shift))


def shifts_in(name):
    return [one["shift"] for one in json.loads(Path(name).read_text())["observations"]]


@pytest.mark.usefixtures("dithers")
def test_shifts_come_from_the_coordinates(lensolve):
    lensolve(
        "run d0.fits d1.fits d2.fits --joint --psf gaussian:1.2 --oversample 2 -o a.fits --report"
    )
    assert_allclose(shifts_in("a.json"), SHIFTS, atol=0.01)
    stored = io.load_result("a.fits")
    assert stored.std.shape == (128, 128)
    assert {"d0.fits", "d1.fits", "d2.fits"} == set(stored.record["inputs"])
    assert_allclose(stored.sources["flux"], [1e5] * 5, rtol=0.015)
    found = WCS(fits.getheader("a.fits")).array_index_to_world(*stored.sources["position"].T)
    wanted = WCS(sky()).array_index_to_world(*STARS.T)
    assert found[:, None].separation(wanted).deg.min(axis=1).max() < 2e-6
    assert fits.getval("a.fits", "BUNIT") == "4 MJy/sr"


@pytest.mark.usefixtures("dithers")
def test_files_without_coordinates_are_aligned(lensolve):
    for n in range(3):
        tifffile.imwrite(f"d{n}.tif", fits.getdata(f"d{n}.fits").astype(np.float32))
    lensolve("run d0.tif d1.tif d2.tif --joint -o a.tif" + " --psf gaussian:1.2" * 3)
    assert_allclose(shifts_in("a.json"), SHIFTS, atol=0.02)
    fits.setval("d1.fits", "CRPIX1", value=35)
    lensolve("run d0.fits d1.fits --joint --align --psf stars -o b.fits --no-std")
    assert_allclose(shifts_in("b.json"), SHIFTS[:2], atol=0.02)


@pytest.mark.usefixtures("dithers")
def test_what_is_more_than_a_shift_is_refused(lensolve):
    fits.writeto("turned.fits", field((0, 0), 5), sky(turn=0.01))
    assert "rotation" in lensolve("run d0.fits turned.fits --joint --psf disk:2 -o a.fits", 1).err
    assert (
        "is an input"
        in lensolve("run d0.fits d1.fits --joint --psf disk:2 -o d1.fits --overwrite", 1).err
    )
    assert not Path("a.fits").exists()


@pytest.mark.parametrize("matrix", ["CD", "PC"])
def test_a_finer_grid_keeps_its_place_on_the_sky(lensolve, matrix):
    fits.writeto("d.fits", field((0, 0), 0), sky(matrix=matrix))
    np.save("labels.npy", np.ones((64, 64), int))
    lensolve("run d.fits --psf gaussian:1.2 --oversample 2,3 --regions labels.npy -o a.fits")
    pixels = np.array([(0, 0), (191, 127), (40, 100)])
    found = WCS(fits.getheader("a.fits")).all_pix2world(pixels, 0)
    assert_allclose(
        found, WCS(sky(matrix=matrix)).all_pix2world((pixels + 0.5) / (3, 2) - 0.5, 0), 1e-11
    )
    total = np.loadtxt("a.regions.csv", delimiter=",", skiprows=1)[1]
    assert total == pytest.approx(fits.getdata("d.fits").sum(), rel=3e-3)


def write_line(name, x, y):
    np.savetxt(name, np.column_stack([x, y]), header="energy counts")


def test_an_uneven_axis_with_a_response_that_widens(lensolve):
    x, places = np.geomspace(100, 200, 900), np.array([110.3, 140.7, 185.2])
    widths = 0.4 + 0.04 * (places[:, None] - 100) / 100
    lines = np.exp(-(((x - places[:, None]) / widths) ** 2) / 2).sum(axis=0)
    write_line("line.txt", x, np.random.default_rng(0).poisson(100 + 2e4 * lines))
    offsets = np.linspace(-3, 3, 121)
    for name, width in ("low.txt", 0.4), ("high.txt", 0.44):
        write_line(name, offsets, np.exp(-((offsets / width) ** 2) / 2))
    lensolve(
        "run line.txt --psf low.txt --psf high.txt --psf-at 100 --psf-at 200 -o a.csv --report"
    )
    assert_allclose(np.loadtxt("a.csv", delimiter=",", skiprows=1)[:, 0], x)
    assert_allclose(
        np.sort(np.loadtxt("a.sources.csv", delimiter=",", skiprows=1)[:, 4]), places, atol=0.01
    )
    assert "uneven" in lensolve("run line.txt --psf gaussian:3 -o b.csv", 1).err
    lensolve("run line.txt --psf gaussian:3 --ignore-steps --no-sources -o b.csv")
    assert (
        "one --psf-at for each"
        in lensolve("run line.txt --psf low.txt --psf-at 100 --psf-at 200 -o c.csv", 1).err
    )


def test_spectra_are_joined_by_their_axes(lensolve):
    for n, start in enumerate((100.0, 103.25)):
        x = start + 0.5 * np.arange(200)
        write_line(
            f"s{n}.txt",
            x,
            np.random.default_rng(n).poisson(50 + 5e3 * np.exp(-((x - 150.1) ** 2) / 2)),
        )
    lensolve("run s0.txt s1.txt --joint --psf gaussian:2 --oversample 2 -o a.csv --report")
    assert_allclose(shifts_in("a.json"), [[0], [6.5]], atol=1e-6)
    assert_allclose(np.loadtxt("a.csv", delimiter=",", skiprows=1)[:2, 0], [99.875, 100.125])
    assert np.loadtxt("a.sources.csv", delimiter=",", skiprows=1)[4] == pytest.approx(
        150.1, abs=0.02
    )


def test_a_psf_that_varies_with_depth_or_over_the_field(lensolve):
    np.save("stack.npy", np.random.default_rng(0).poisson(80, (10, 20, 20)))
    optics = (
        "--na 1.3 --wavelength 0.5 --immersion oil --voxel 0.3,0.1,0.1 --axes 0,1,2 --psf-varies"
    )
    assert (
        "varying"
        in lensolve(
            f"run stack.npy --psf widefield {optics} --sample-index 1.33 -o a.npy --no-std"
        ).out
    )
    np.save("field.npy", np.block([[field((0, 0), 2 * i + j) for j in range(2)] for i in range(2)]))
    assert "varying" in lensolve("run field.npy --psf stars --psf-varies -o b.npy --no-std").out
    assert (
        "--psf-varies applies only"
        in lensolve("run field.npy --psf disk:2 --psf-varies -o c.npy", 1).err
    )
