import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import lensolve as ls
from lensolve import io
from lensolve.cli import commands
from lensolve.cli.job import load_job
from lensolve.cli.messages import one_line

SKY = fits.Header({"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 83.0})
KERNEL = np.array([1, 4, 6, 4, 1]) / 16
PSF = np.outer(KERNEL, KERNEL)
RNG = np.random.default_rng(0)
Y, X = np.indices((24, 28))
SCENE = 50 + 900 * np.exp(-((Y - 10) ** 2 + (X - 15) ** 2) / 8)
IMAGE = RNG.poisson(ndimage.convolve(SCENE, PSF)).astype(np.uint16)
RECORD = RNG.poisson(ndimage.convolve(SCENE[10], KERNEL)).astype(float)
QUICK = "--noise poisson --prior smoothness:30"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fits.writeto("image.fits", IMAGE, SKY)
    np.save("psf.npy", PSF)
    table = np.column_stack([np.arange(28) / 2, RECORD, np.sqrt(RECORD)])
    np.savetxt("record.txt", table, header="energy counts error")
    np.savetxt("kernel.txt", np.column_stack([np.arange(-2, 3) / 2, KERNEL]))


def job_of(line):
    settings = commands.inspect.make_context("inspect", line.split()).params
    return load_job(settings.pop("data"), settings)


def python(code):
    root = str(Path(ls.__file__).parents[1])
    return subprocess.Popen(
        [sys.executable, "-c", code],
        env=os.environ | {"PYTHONPATH": root},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.mark.parametrize("args", [[], ["--help"], ["run", "--help"]])
def test_help_has_examples_and_needs_no_numpy(args):
    process = python(
        f"import runpy, sys; sys.modules['numpy'] = None; sys.argv[1:] = {args};"
        "runpy.run_module('lensolve', run_name='__main__')"
    )
    assert "Examples:" in process.communicate()[0]
    assert process.returncode == 0


def test_options_become_keywords():
    np.save("bad.npy", IMAGE > 700)
    job = job_of(
        "image.fits --psf psf.npy --origin 2,1 --boundary reflect --bounds 0,none --rtol 1e-2 "
        "--saturation 900 --sharpness -1 --background 3 --exposure image.fits[0] --mask bad.npy "
        "--valid 2:,:-1 --workers 1 --seed 5 --prior smoothness:2 --gain 4 --read-noise auto"
    )
    keywords = job.keywords
    assert_array_equal(keywords.pop("exposure"), IMAGE)
    assert_array_equal(keywords.pop("mask"), (IMAGE > 700) | (Y < 2) | (X == 27))
    assert keywords.pop("prior").scale == 2
    assert keywords.pop("noise").describe() == ls.noise.PoissonGaussian(None, gain=4).describe()
    assert keywords == {
        "origin": (2, 1),
        "boundary": "reflect",
        "bounds": (0, None),
        "rtol": 0.01,
        "saturation": 900,
        "sharpness": -1,
        "background": 3,
        "workers": 1,
        "rng": 5,
    }


def test_nothing_is_passed_unasked():
    assert job_of("image.fits --psf psf.npy").keywords == {}


@pytest.mark.parametrize(
    ("options", "law"),
    [
        ("--sigma 2", "Gaussian"),
        ("--offset 100", "Poisson"),
        ("--noise high-count", "HighCount"),
        ("--noise log-normal --sigma 0.1", "LogNormal"),
    ],
)
def test_noise_options_pick_the_law(options, law):
    assert type(job_of(f"record.txt --psf kernel.txt {options}").keywords["noise"]).__name__ == law


def test_column_of_errors_gives_gaussian_noise():
    noise = job_of("record.txt --psf kernel.txt").keywords["noise"]
    assert isinstance(noise, ls.noise.Gaussian)
    assert_array_equal(noise.sigma, np.sqrt(RECORD))


def test_psf_shapes_and_text_images():
    np.savetxt("psf.txt", PSF[:, 1:4])
    assert_array_equal(job_of("image.fits --psf psf.txt").psf, PSF[:, 1:4])
    for shape, expected in {
        "gaussian:2": ls.psf.gaussian((2, 2)),
        "gaussian:2,1": ls.psf.gaussian((2, 1)),
        "moffat:3,4": ls.psf.moffat(3, 4),
        "motion:5,30": ls.psf.motion(5, 30),
        "airy:2": ls.psf.airy(2),
        "disk:2": ls.psf.disk(2),
    }.items():
        assert_array_equal(job_of(f"image.fits --psf {shape}").psf, expected)


def test_advice_is_given_as_options():
    advice = one_line('pass axes=(1, 2),\n or origin="peak", or overwrite=True.')
    assert advice == "pass --axes 1,2, or --origin peak, or --overwrite."


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("absent.tif --psf psf.npy -o a.tif", 1, "absent.tif: no such file"),
        ("image.fits --psf psf.npy -o a.xyz", 1, ".fits"),
        ("image.fits --psf psf.npy -o a.png", 1, ".tif"),
        ("image.fits --psf lorentz:2 -o a.tif", 1, "moffat"),
        ("image.fits --psf gaussian:-2 -o a.tif", 1, "positive"),
        ("image.fits --psf psf.npy -o image.fits --overwrite", 1, "is an input"),
        ("image.fits --psf psf.npy -o a.tif --hdu 3", 1, "0 PRIMARY"),
        ("image.fits --psf psf.npy -o a.tif --axes 2", 1, "from 0 to 1"),
        ("image.fits --psf psf.npy -o a.tif --noise poisson --sigma 2", 1, "gaussian"),
        ("image.fits --psf psf.npy -o a.tif --gain high", 1, "neither a number nor a file"),
        ("image.fits --psf psf.npy -o a.tif --mask kernel.txt", 1, "shape"),
        ("image.fits --psf psf.npy -o a.tif --report image.fits", 1, ".png"),
        ("image.fits record.txt --psf psf.npy -o a.tif", 1, "folder"),
        ("record.txt --psf kernel.txt --columns 1,2,1 -o a.csv", 1, "must be positive"),
        ("image.fits --psf psf.npy -o a.tif --boundary wrap", 2, "periodic"),
        ("image.fits --psf psf.npy -o a.tif --bounds 1", 2, "LOW,HIGH"),
        ("image.fits -o a.tif", 2, "--psf"),
    ],
)
def test_refusal_is_one_line_and_writes_nothing(lensolve, line, status, cause):
    before = sorted(os.listdir())
    (message,) = lensolve(f"run {line}", status).err.splitlines()
    assert message.startswith("error: ")
    assert cause in message
    assert sorted(os.listdir()) == before


def test_a_learned_prior_comes_from_its_file(lensolve):
    prior = ls.priors.Learned.from_samples([SCENE], steps=2)
    prior.save("own.npz")
    for name, used in ("learned", ls.priors.Learned()), ("learned:own.npz", prior):
        lensolve(f"run image.fits --psf psf.npy -o out.fits --prior {name} --overwrite")
        stored = io.load_result("out.fits")
        assert_allclose(stored.estimate, ls.deconvolve(IMAGE, PSF, prior=used).estimate, rtol=1e-4)


def test_run_gives_what_the_library_gives(lensolve):
    printed = lensolve(f"run image.fits --psf psf.npy -o out.fits --report {QUICK}")
    expected = ls.deconvolve(IMAGE, PSF, noise=ls.noise.Poisson(), prior=ls.priors.Smoothness(30))
    stored = io.load_result("out.fits")
    assert_allclose(stored.estimate, expected.estimate, rtol=1e-6)
    assert_allclose(stored.std, expected.std, rtol=1e-5)
    assert stored.record["command"]["psf"] == "psf.npy"
    assert fits.getheader("out.fits")["CRVAL1"] == 83
    assert Path("out.report.png").exists()
    assert "Wrote out.fits" in printed.out


def test_bare_run_on_text_with_json(lensolve):
    account = json.loads(lensolve("run record.txt --psf kernel.txt -o out.csv --json").out)
    assert (account["status"], account["files"]) == ("done", ["out.csv", "out.json"])
    assert Path("out.csv").read_text().startswith("energy,estimate,std,")
    assert io.load_result("out.csv").estimate.max() > RECORD.max()


def test_existing_output_needs_overwrite(lensolve):
    line = f"run image.fits --psf psf.npy --no-std {QUICK} -o out"
    lensolve(f"{line}.tif")
    assert "--overwrite" in lensolve(f"{line}.tif", 1).err
    lensolve(f"{line}.tif --overwrite")
    lensolve(f"{line}.npy")
    assert not Path("out.std.tif").exists()


def test_a_folder_resumes_and_one_bad_file_stops_no_other(lensolve):
    for name in "abc":
        np.save(f"{name}.npy", IMAGE)
    Path("bad.npy").write_text("not an array")
    line = f"run a.npy bad.npy b.npy c.npy --psf psf.npy --no-std {QUICK} -o out/"
    assert "3 done, 1 failed:" in lensolve(f"{line} --workers 2", 1).out
    first, kept = np.load("out/b.npy"), Path("out/a.npy").stat().st_mtime_ns

    # As if killed between the arrays of b and its record, and before c.
    Path("out/.lensolve-b.npy/left").mkdir(parents=True)
    Path("out/b.json").rename("out/.lensolve-b.npy/left/b.json")
    for name in ("c.npy", "c.json"):
        Path("out", name).unlink()
    statuses = [one["status"] for one in json.loads(lensolve(f"{line} --json", 1).out)]
    assert statuses == ["already done", "failed", "done", "done"]
    assert Path("out/a.npy").stat().st_mtime_ns == kept
    assert_allclose(np.load("out/b.npy"), first, rtol=1e-3)
    assert not list(Path("out").glob(".*"))

    np.save("a.npy", 2 * IMAGE)
    assert "a.npy exists" in lensolve(line, 1).err


def test_zarr_stores_and_files_go_to_a_cluster(lensolve, cluster):
    import zarr

    stack = np.stack([IMAGE, 5 * IMAGE])
    zarr.create_array("stack.zarr", data=stack, chunks=(1, 12, 28), dimension_names=[*"tyx"])
    line = f"run stack.zarr image.fits --psf psf.npy {QUICK} -o out/"
    assert "2 done:" in lensolve(f"{line} --scheduler {cluster.scheduler_address}").out
    stored = zarr.open_array("out/stack.zarr")
    assert stored.metadata.dimension_names == tuple("tyx")
    assert_allclose(stored[0], fits.getdata("out/image.fits"), rtol=1e-3)
    assert (zarr.open_array("out/stack.std.zarr")[:] > 0).all()
    assert "2 already done:" in lensolve(line).out

    lensolve(f"run stack.zarr --psf psf.npy {QUICK} --no-std -o whole.tif")
    assert_allclose(tifffile.imread("whole.tif"), stored, rtol=1e-3)
    lensolve(f"run image.fits --psf psf.npy {QUICK} --no-std -o out/stack.zarr --overwrite")
    assert io.load_result("out/stack.zarr").std is None


def test_channels_come_from_the_file_and_keep_their_ratio(lensolve):
    channels = np.stack([IMAGE, 5 * IMAGE]).astype(np.float32)
    tifffile.imwrite("two.tif", channels, imagej=True, metadata={"axes": "CYX"})
    lensolve("run two.tif --psf psf.npy -o out.tif --no-std")
    faint, bright = tifffile.imread("out.tif")
    assert bright.sum() / faint.sum() == pytest.approx(5, rel=0.01)


def test_each_band_gets_its_own_psf(lensolve):
    psfs = np.stack([PSF, np.pad(np.ones((3, 3)) / 9, 1)])
    fits.writeto("bands.fits", np.stack([IMAGE, IMAGE]), SKY)
    fits.writeto("psfs.fits", psfs)
    lensolve(f"run bands.fits --psf psfs.fits -o out.fits --no-std {QUICK}")
    for band, psf in zip(fits.getdata("out.fits"), psfs, strict=True):
        alone = ls.deconvolve(IMAGE, psf, noise=ls.noise.Poisson(), prior=ls.priors.Smoothness(30))
        assert np.linalg.norm(band - alone.estimate) < 2e-3 * np.linalg.norm(band)


def test_library_advice_reaches_the_user_as_options(lensolve):
    np.save("stack.npy", np.stack([IMAGE] * 3))
    assert "--axes 1,2" in lensolve("run stack.npy --psf psf.npy -o out.npy", 1).err
    np.save("aside.npy", np.pad(PSF, (0, 12)))
    assert " --origin " in lensolve("run image.fits --psf aside.npy -o out.npy", 1).err


def test_one_bad_file_stops_no_other(lensolve):
    Path("broken.tif").write_text("not a TIFF")
    printed = lensolve(f"run broken.tif image.fits --psf psf.npy -o all --no-std {QUICK}", 1)
    assert sorted(os.listdir("all")) == ["image.fits", "image.json"]
    table = [line.split()[:2] for line in printed.out.splitlines()[-2:]]
    assert table == [["broken.tif", "failed"], ["image.fits", "done"]]


def test_inspect_writes_nothing(lensolve):
    before = sorted(os.listdir())
    assert "24 x 28 uint16" in lensolve("inspect image.fits --psf psf.npy").out
    record = json.loads(lensolve("inspect image.fits --psf psf.npy --json").out)
    assert record["command"]["data"] == "image.fits"
    assert sorted(os.listdir()) == before


def test_inspect_tells_of_every_channel(lensolve):
    channels = np.array([IMAGE, np.full(IMAGE.shape, np.nan), 5 * IMAGE], np.float32)
    tifffile.imwrite("three.tif", channels, imagej=True, metadata={"axes": "CYX"})
    text = lensolve("inspect three.tif --psf psf.npy").out
    for part in ("3 frames", "Frame at 0", "1: every sample is masked", "Frame at 2"):
        assert part in text
    record = json.loads(lensolve("inspect three.tif --psf psf.npy --json").out)
    first, last = record["batch"]["first"]
    assert record["noise"] == first["noise"]
    assert (first["frame"], last["frame"]) == ([0], [2])
    assert last["noise"]["gain"] == pytest.approx(first["noise"]["gain"] / 5)
    pooled = lensolve("inspect three.tif --psf psf.npy --noise poisson --pool").out
    assert pooled.count("pooled over the frames") == 2


def test_demo_needs_no_extra_and_spares_an_earlier_picture(lensolve, monkeypatch):
    Path("lensolve-demo.png").write_text("mine")
    for extra in ("astropy", "dask", "zarr"):
        monkeypatch.setitem(sys.modules, extra, None)
    output, messages = lensolve("demo --json")
    assert messages == ""
    errors = json.loads(output)["rms_error"]
    assert errors["estimate"] < 0.75 * errors["data"]
    assert Path("lensolve-demo.png").read_text() == "mine"
    assert Path("lensolve-demo-2.png").read_bytes().startswith(b"\x89PNG")


def test_ctrl_c_exits_quietly(lensolve, monkeypatch):
    monkeypatch.setitem(vars(ls), "deconvolve", lambda *_, **__: signal.raise_signal(signal.SIGINT))
    assert (
        lensolve("run image.fits --psf psf.npy -o a.tif", 130).err.strip() == "error: interrupted"
    )
    assert not Path("a.tif").exists()
