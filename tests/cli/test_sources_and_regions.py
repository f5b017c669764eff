from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from astropy.io import fits
from numpy.testing import assert_allclose
from PIL import Image

import lensolve as ls
from lensolve import io

PLACES = [(12.3, 30.6), (25.8, 10.2)]
RUN = "run --psf gaussian:1.5 --noise poisson"
QUICK = f"{RUN} --prior smoothness:30"
LABELS = np.zeros((40, 44), np.float32)
LABELS[8:17, 26:35], LABELS[30:], LABELS[0] = 70000, 3, np.nan


@pytest.fixture(autouse=True)
def image(tmp_path, monkeypatch, stars):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", image := stars(LABELS.shape, PLACES))
    fits.writeto("labels.fits", LABELS)
    return image


def test_sources_are_listed_taken_back_and_turned_off(lensolve):
    assert "a.extended.tif, a.sources.csv" in lensolve(f"{RUN} in.npy -o a.tif").out
    assert_allclose(tifffile.imread("a.extended.tif"), 50, rtol=0.1)
    lensolve(f"{QUICK} in.npy --sources a.sources.csv -o b.fits --no-std")
    for name in ("a.tif", "b.fits"):
        assert_allclose(io.load_result(name).sources["position"], PLACES, atol=0.1)

    refusal = lensolve(f"{RUN} in.npy --sources a.sources.csv -o a.tif --overwrite", 1)
    assert "a.sources.csv is an input" in refusal.err
    assert (
        "not both" in lensolve(f"{RUN} in.npy --sources a.sources.csv --no-sources -o c.tif", 1).err
    )
    lensolve(f"{RUN} in.npy --no-sources --no-std -o a.tif --overwrite")
    assert sorted(map(str, Path().glob("a.*"))) == ["a.json", "a.tif"]


@pytest.mark.parametrize("suffix", [".npy", ".zarr"])
def test_regions_have_a_row_for_each_frame_and_label(lensolve, image, suffix):
    frames = np.stack([image, 2 * image])
    np.save("frames.npy", frames)
    zarr.create_array("frames.zarr", data=frames)
    lensolve(f"{QUICK} frames{suffix} --axes 1,2 --regions labels.fits --no-std -o a{suffix}")
    header, *rows = Path("a.regions.csv").read_text().splitlines()
    assert header == "frame (0-based index),label,value,std"
    given = {"noise": ls.noise.Poisson(), "prior": ls.priors.Smoothness(30)}
    alone = [ls.deconvolve(frame, ls.psf.gaussian((1.5, 1.5)), **given) for frame in frames]
    expected = [(i, n, *alone[i].sum(n == LABELS)) for i in (0, 1) for n in (3, 70000)]
    found = np.loadtxt(rows, delimiter=",")
    assert_allclose(found[:, :3], np.array(expected)[:, :3], rtol=1e-3)
    assert_allclose(found[:, 3], np.array(expected)[:, 3], rtol=0.15)


def test_regions_decide_whether_a_result_is_done(lensolve):
    line = f"{QUICK} in.npy --regions labels.fits --no-std -o out/"
    lensolve(line)
    assert "already done" in lensolve(line).out
    Path("out/in.regions.csv").unlink()
    assert "Wrote out/in.npy, out/in.regions.csv" in lensolve(line).out.replace("\\", "/")
    fits.writeto("labels.fits", LABELS[::-1], overwrite=True)
    assert "--overwrite" in lensolve(line, 1).err


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (LABELS.T, "shape"),
        (LABELS / 2, "1.5"),
        (-LABELS, "whole"),
        (0 * LABELS, "every label is 0"),
    ],
)
def test_bad_labels_are_refused_before_the_solve(lensolve, monkeypatch, labels, cause):
    monkeypatch.setattr(ls, "deconvolve", None)
    np.save("bad.npy", labels)
    assert cause in lensolve(f"{QUICK} in.npy --regions bad.npy -o a.npy", 1).err


def test_labels_in_colour_are_refused(lensolve):
    Image.new("RGB", (44, 40), "red").save("labels.png")
    assert "in colour" in lensolve(f"{QUICK} in.npy --regions labels.png -o a.npy", 1).err


@pytest.mark.parametrize("name", ["labels.png", "labels.tif"])
def test_the_indices_of_a_palette_are_the_labels(lensolve, name):
    picture = Image.fromarray(np.nan_to_num(LABELS).clip(0, 9).astype(np.uint8))
    picture.putpalette(np.random.default_rng(0).bytes(768))
    picture.save(name)
    lensolve(f"{QUICK} in.npy --regions {name} --no-std -o a.npy")
    assert np.loadtxt("a.regions.csv", delimiter=",", skiprows=1)[:, 0].tolist() == [3, 9]
