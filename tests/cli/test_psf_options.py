import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from scipy import ndimage

import lensolve as ls
from lensolve import io

PLACES = [(12, 14), (30, 50), (52, 20), (50, 48)]
OME = """<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">
<Instrument ID="Instrument:0"><Objective ID="Objective:0" LensNA="0.3" Immersion="Air"/>
<Objective ID="Objective:1" LensNA="1.3" Immersion="Oil"/></Instrument>
<Image ID="Image:0"><ObjectiveSettings ID="Objective:1"/>
<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="24" SizeY="24" SizeZ="6" SizeC="2"
SizeT="1" PhysicalSizeX="0.1" PhysicalSizeY="0.1" PhysicalSizeZ="0.3">
<Channel ID="Channel:0:0" EmissionWavelength="460"/>
<Channel ID="Channel:0:1" EmissionWavelength="610"/>
<TiffData/></Pixels></Image></OME>"""


def psf_record(name):
    return json.loads(Path(name).read_text())["psf"]


def test_the_optics_come_from_the_file_for_each_channel(lensolve):
    cells = np.random.default_rng(0).poisson(80, (12, 24, 24)).astype(np.uint16)
    tifffile.imwrite("cells.ome.tif", cells, description=OME, metadata=None)
    lensolve("psf widefield cells.ome.tif -o psf.tif")
    made = io.read("psf.tif")
    assert (made.labels, [axis.step for axis in made.axes[1:]]) == (
        "CZYX",
        pytest.approx([0.3, 0.1, 0.1]),
    )
    for found, wavelength in zip(made.values, (0.46, 0.61), strict=True):
        assert_allclose(
            found, ls.psf.widefield(1.3, wavelength, 1.515, (0.3, 0.1, 0.1), found.shape), 1e-5
        )
    lensolve("run cells.ome.tif --psf confocal --pinhole 0.5 --na 1.2 -o a.tif --no-std --report")
    lensolve("run cells.ome.tif --psf psf.tif -o b.tif --no-std")
    np.save("bare.npy", cells)
    assert (
        "needs --wavelength, --immersion, --voxel"
        in lensolve("run bare.npy --psf widefield --na 1 -o c.npy", 1).err
    )


def test_a_psf_is_made_without_data(lensolve):
    optics = "--na 1.1 --wavelength 0.52 --immersion water --voxel 0.4,0.1,0.1"
    printed = lensolve(f"psf light-sheet {optics} --sheet 2 -o psf.npy --json")
    assert json.loads(printed.out)["files"] == ["psf.npy", "psf.report.png"]
    assert_allclose(
        np.load("psf.npy"), ls.psf.light_sheet(1.1, 0.52, 1.333, (0.4, 0.1, 0.1), sheet=2), 1e-5
    )
    assert "--overwrite" in lensolve("psf disk:3 -o psf.npy", 1).err
    assert "is an input" in lensolve("psf psf.npy -o psf.npy --overwrite", 1).err
    lensolve("psf psf.npy -o look.svg")
    assert Path("look.svg").stat().st_size > 1e4


@pytest.mark.parametrize(
    "words", ["stars", "gaussian", "moffat:auto,20", "blind", "gaussian:1.8 --refine"]
)
def test_a_psf_is_found_in_the_data(words, lensolve, stars):
    np.save("field.npy", stars((64, 64), PLACES))
    lensolve(f"run field.npy --psf {words} -o out.npy")
    assert "point sources" in psf_record("out.json")["estimate"]["from"]
    lensolve(f"psf field.npy --psf {words} -o psf.npy")
    assert np.load("psf.npy").max() == pytest.approx(ls.psf.gaussian(1.5).max(), rel=0.08)


def test_a_cleaned_psf_keeps_its_oversampling(lensolve):
    fits = pytest.importorskip("astropy.io.fits")
    fits.writeto("fine.fits", 5 + 1e3 * ls.psf.gaussian(4, 45), fits.Header({"OVERSAMP": 3}))
    lensolve("psf fine.fits -o clean.fits")
    assert fits.getval("clean.fits", "OVERSAMP") == 3
    assert_allclose(fits.getdata("clean.fits"), ls.psf.gaussian(4, 45), atol=2e-5)


def test_psfs_on_other_steps_and_for_each_channel(lensolve):
    rng, tags = np.random.default_rng(0), {"imagej": True, "metadata": {"axes": "YX", "unit": "um"}}
    truth = 100 + 900 * (ndimage.gaussian_filter(rng.normal(size=(48, 48)), 3) > 0)
    data = rng.poisson([ndimage.gaussian_filter(1.0 * truth, s) for s in (1.2, 2)]).astype(
        np.uint16
    )
    tifffile.imwrite(
        "data.tif", data, imagej=True, resolution=(5, 5), metadata={"axes": "CYX", "unit": "um"}
    )
    tifffile.imwrite(
        "fine.tif", np.float32(ls.psf.gaussian(2.5 * 1.95)), resolution=(12.5, 12.5), **tags
    )
    lensolve("run data.tif --psf gaussian:1.2 --psf fine.tif -o out.tif --report")
    second = json.loads(Path("out.json").read_text())["batch"]["first"][1]["psf"]
    assert second["oversampling"] == pytest.approx([2.5, 2.5])
    errors = [np.std(x - truth, axis=(1, 2)) for x in (tifffile.imread("out.tif"), data)]
    assert (errors[0] < 0.8 * errors[1]).all()
    assert "fine.tif" in json.loads(Path("out.json").read_text())["inputs"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("run a.npy -o b.npy", 2, "stars or blind"),
        ("run a.npy --psf disk:2 --psf disk:3 -o b.npy", 1, "no 2 channels"),
        ("run a.npy --psf disk:2 --na 1.4 -o b.npy", 1, "--na applies only"),
        ("run a.npy --psf disk --refine -o b.npy", 1, "leave out --refine"),
        ("run a.npy --psf stars -o b.npy", 1, "--psf moffat"),
        ("run a.npy --psf beads --bead-size 0.1 -o b.npy", 1, "--voxel"),
        ("psf disk:2 -o b.csv", 1, "only a line"),
        ("psf moffat -o b.npy", 1, "name their file"),
        ("psf widefield --immersion milk -o b.npy", 1, "water"),
    ],
)
def test_mistakes_are_named(line, status, message, lensolve):
    np.save("a.npy", np.random.default_rng(0).poisson(50, (32, 32)))
    assert message in lensolve(line, status).err
    assert not list(Path().glob("b*"))
