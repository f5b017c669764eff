"""The table of sources and the extended light, as they are stored and read back."""

import csv
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal

import lensolve as ls
from lensolve import io
from lensolve.batches.tiles import lazy
from lensolve.io.positions import read_positions


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(name="a.sources.csv"):
    header, *rows = csv.reader(Path(name).read_text("utf-8").splitlines())
    return dict(zip(header, np.array(rows, float).T, strict=True))


@pytest.mark.parametrize("suffix", [".fits", ".tif", ".npy", ".txt", ".zarr"])
@pytest.mark.parametrize(
    ("shape", "axes"), [((9,), (0,)), ((5, 6, 3), (0, 1)), ((2, 5, 3, 6), (1, 3))]
)
def test_round_trip_and_removal_when_stale(make_result, suffix, shape, axes):
    result, path = make_result(shape, axes=axes, sources=3), f"a{suffix}"
    io.save_result(result, path)
    stored = io.load_result(path)
    assert_array_equal(stored.sources, result.sources, strict=True)
    assert_array_equal(stored.extended, result.extended, strict=True)

    io.save_result(make_result(shape, axes=axes), path, overwrite=True)
    assert not [*Path().glob("*sources*"), *Path().glob("*extended*")]
    stored = io.load_result(path)
    assert (len(stored.sources), stored.sources.dtype) == (0, result.sources.dtype)
    assert_array_equal(stored.extended, stored.estimate)


def test_namesakes_keep_their_own_tables(make_result):
    counts = {"a.fits": 2, "a.npy": 1, "a.tif": 0}
    for name, count in counts.items():
        io.save_result(make_result((5, 6), sources=count), name, overwrite=True)
    assert {name: len(io.load_result(name).sources) for name in counts} == counts


def saved_under(header, result):
    fits.writeto("in.fits", result.data, fits.Header(header))
    io.save_result(result, "a.fits", io.read("in.fits"))
    return table()


def test_sky_coordinates_follow_the_tangent_plane(make_result):
    result = make_result((2, 20, 30), axes=(1, 2), sources=4)
    header = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 0.0, "CRVAL2": 60.0}
    header |= {"CRPIX1": 15, "CRPIX2": 8, "CDELT1": -1e-4, "CDELT2": 2e-4, "BUNIT": "e, net"}
    header |= {"CTYPE3": "WAVE", "CUNIT3": "nm", "CRVAL3": 500, "CDELT3": 2, "CRPIX3": 1}
    found, sources = saved_under(header, result), result.sources
    y, x = sources["position"].T
    east, north, dec = np.radians(-1e-4 * (x - 14)), np.radians(2e-4 * (y - 7)), np.pi / 3
    depth = np.cos(dec) - north * np.sin(dec)
    declination = np.arctan2(np.sin(dec) + north * np.cos(dec), np.hypot(east, depth))
    assert_allclose(found["ra (deg)"], np.degrees(np.arctan2(east, depth)) % 360, 0, 1e-10)
    assert_allclose(found["dec (deg)"], np.degrees(declination), 0, 1e-10)
    errors = np.transpose([found["dec_std (deg)"], found["ra_std (deg)"]])
    assert_allclose(errors, sources["position_std"] * [2e-4, 1e-4], rtol=1e-4)
    assert_allclose(found["wave (nm)"], 500 + 2 * sources["frame"])
    assert_array_equal(found["x (0-based index)"], x)
    assert_array_equal(found["flux (e, net)"], sources["flux"])


def test_logarithmic_wavelengths_of_iraf(make_result):
    result = make_result((30,), sources=2)
    found = saved_under({"CRVAL1": 3.6, "CD1_1": 1e-4, "CRPIX1": 1, "DC-FLAG": 1}, result)
    assert_allclose(found["x"], 10 ** (3.6 + 1e-4 * result.sources["position"][:, 0]))


def test_faulty_coordinates_lose_no_result(make_result):
    header = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--XXX", "CDELT1": 1e-4}
    with pytest.warns(UserWarning, match="no world coordinates"):
        assert len(saved_under(header, make_result((5, 6), sources=1))) == 6


def test_voxel_sizes_and_axis_columns(make_result):
    result = make_result((5, 6), sources=2)
    axes = io.Axis("Y", 0.2, "µm"), io.Axis("X", -2, name="=A1,B", positions=9 - 2.0 * np.arange(6))
    io.save_result(result, "a.npy", io.Dataset(result.data, axes))
    found, (y, x) = table(), result.sources["position"].T
    assert_allclose([found["y (µm)"], found["'=A1,B"]], [0.2 * y, 9 - 2 * x])
    assert_allclose(found["'=A1,B_std"], 2 * result.sources["position_std"][:, 1])


def test_a_resumed_save_by_tiles_keeps_the_sources_of_its_first_attempt(stars, monkeypatch):
    places = [(12.3, 30.6), (10.8, 470.2), (14.1, 850.4)]
    data = da.from_array(stars((24, 900), places), (24, 100))
    given = {"noise": ls.noise.Poisson(), "prior": ls.priors.Smoothness(2.0), "sources": places}
    result, again = (ls.deconvolve(data, ls.psf.gaussian((1.5, 1.5)), **given) for _ in range(2))
    solve, solved, count = lazy.solve_tile, [], len(result.solved.parts)

    def failing_once(request, keep):
        solved.append(request)
        if len(solved) == count:
            raise KeyboardInterrupt
        return solve(request, keep)

    monkeypatch.setattr(lazy, "solve_tile", failing_once)
    with dask.config.set(scheduler="synchronous"):
        with pytest.raises(KeyboardInterrupt):
            result.save("a.zarr")
        again.save("a.zarr")
    assert len(solved) == count + 1 > 2
    stored = io.load_result("a.zarr")
    assert_allclose(stored.sources["position"], places, atol=0.1)
    assert_array_equal(stored.sources, result.sources)
    assert_array_equal(stored.extended, result.extended.compute())


def test_a_scene_given_flat_keeps_the_axes_of_its_operator(stars):
    blur = ls.Convolution(ls.psf.gaussian((1.5, 1.5)), (20, 24), boundary="periodic")
    problem = ls.Problem(blur, ls.noise.Poisson(), ls.priors.Smoothness(2.0), sources=[(9, 12)])
    result = problem.solve(stars((20, 24), [(9.3, 12.4)]).ravel())
    result.save("a.npy")
    assert_allclose(io.load_result("a.npy").sources["position"], [(9.3, 12.4)], atol=0.1)


def positions(text, shape=(20, 30), axes=(0, 1)):
    Path("p.csv").write_text(text)
    return read_positions(Path("p.csv"), io.Dataset.plain(np.zeros(shape)), axes)


@pytest.mark.parametrize("text", ["3.5 25\n", "X,Y,mag\n25,3.5,17\n", "name;y;x\nVega;3,5;25\n"])
def test_positions_go_by_heading_or_else_slowest_axis_first(text):
    assert_array_equal(positions(text), [[3.5, 25]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [("ra,dec\n3,4\n", "lack y and x"), ("3 4 5\n", "3 column"), ("25 3\n", "not within")],
)
def test_doubtful_positions_are_refused(text, cause):
    with pytest.raises(ValueError, match=f"p.csv.*{cause}.*y, x as array indices"):
        positions(text)


def test_a_source_in_several_frames_is_one_position(make_result):
    result = make_result((2, 20, 30), axes=(1, 2), sources=3)
    result.sources["position"] = (4, 5), (9, 9), (4.1, 5.2)
    io.save_result(result, "a.npy")
    text = Path("a.sources.csv").read_text()
    assert_array_equal(positions(text, (2, 20, 30), (1, 2)), [(4, 5), (9, 9)])
