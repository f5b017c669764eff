"""What the outputs keep of a microscope's image, and 16-bit output."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
import yaozarrs
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from lensolve import io
from lensolve.io.dataset import Objective

TIMES = [0.5, 2.0, 4.5]
STEPS = {"Z": 0.3, "Y": 0.2, "X": 0.1}
CELLS = io.Dataset(
    np.zeros((3, 2, 2, 4, 5, 6)),
    (
        io.Axis.timed("T", TIMES),
        *map(io.Axis, "PC"),
        *(io.Axis(label, step, "µm") for label, step in STEPS.items()),
    ),
    channels=(io.Channel("α-tubulin", 0x00FF00, 488, 509), io.Channel("DNA", 0xFF00FF, 405, 461)),
    objective=Objective(1.2, 1.333, "confocal"),
    stage=({"X": 0.0, "Y": 0.0, "Z": 0.0}, {"X": 100.0, "Y": -50.0, "Z": 7.0}),
)


@pytest.fixture
def save(tmp_path, make_result):
    def call(name, source=CELLS, **options):
        result = make_result(source.values.shape, axes=source.blurred_axes)
        io.save_result(result, tmp_path / name, source, **options)
        return tmp_path / name, result

    return call


def test_ome_tiff_has_an_image_for_each_position(save):
    path, result = save("a.ome.tif")
    with tifffile.TiffFile(path) as file:
        assert_array_equal(np.stack([one.asarray() for one in file.series], 1), result.estimate)
        root = tifffile.xml2dict(file.ome_metadata)["OME"]
    assert root["Instrument"]["Objective"]["LensNA"] == 1.2
    for image, place in zip(root["Image"], CELLS.stage, strict=True):
        assert image["ObjectiveSettings"]["RefractiveIndex"] == 1.333
        pixels = image["Pixels"]
        assert {label: pixels[f"PhysicalSize{label}"] for label in "ZYX"} == STEPS
        keys = "Name", "Color", "ExcitationWavelength", "EmissionWavelength"
        assert [[channel[key] for key in keys] for channel in pixels["Channel"]] == [
            ["α-tubulin", 0x00FF00FF, 488, 509],
            ["DNA", 0xFF00FFFF - 2**32, 405, 461],
        ]
        assert len(pixels["Plane"]) == 24
        for plane in pixels["Plane"]:
            assert plane["DeltaT"] == TIMES[plane["TheT"]]
            expected = place | {"Z": place["Z"] + 0.3 * plane["TheZ"]}
            assert {label: plane[f"Position{label}"] for label in "XYZ"} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "version"), [("a.ome.tif", "0.5"), ("a.ome.zarr", "0.4"), ("a.ome.zarr", "0.5")]
)
def test_positions_and_their_metadata_come_back(save, name, version):
    path, result = save(name, replace(CELLS, ome_version=version))
    image = io.read(path)
    assert (image.labels, image.ome_version) == ("PTCZYX", version)
    assert_array_equal(np.asarray(image.values), result.estimate.swapaxes(0, 1))
    assert (image.channels, image.objective) == (CELLS.channels, CELLS.objective)
    assert image.stage == CELLS.stage
    assert_array_equal(image.axes[1].positions, TIMES)
    assert [axis.step for axis in image.axes[3:]] == [*STEPS.values()]
    assert io.read(path, 1).stage == CELLS.stage[1:]
    assert_array_equal(io.load_result(path).std, result.std, strict=True)


@pytest.mark.parametrize("name", ["a.ome.tif", "a.ome.zarr"])
def test_many_positions_keep_their_order_and_need_no_channels(save, name):
    source = io.Dataset.plain(np.zeros((11, 4, 5)), "PYX", objective=CELLS.objective)
    path, result = save(name, source, with_std=False)
    assert_array_equal(np.asarray((image := io.read(path)).values), result.estimate)
    assert (image.objective, image.stage) == (CELLS.objective, ())


def test_unlike_series_must_be_picked(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as file:
        for step in (0.1, 0.2):
            file.write(np.ones((5, 6), "u2"), metadata={"PhysicalSizeX": step})
    with pytest.raises(ValueError, match="pick one of its 2 series"):
        io.read(path)


@pytest.mark.parametrize(("version", "zarr_format"), [("0.4", 2), ("0.5", 3)])
def test_ome_zarr_positions_lie_where_the_stage_was(save, version, zarr_format):
    path, _ = save("a.ome.zarr", replace(CELLS, ome_version=version), with_std=False)
    for store in (path, path / "1"):
        yaozarrs.validate_zarr_store(str(store))
    group = zarr.open_group(path / "1")
    assert group.metadata.zarr_format == zarr_format
    about = group.attrs.get("ome", group.attrs)
    scale, shift = about["multiscales"][0]["datasets"][0]["coordinateTransformations"]
    assert scale["scale"] == [2, 1, 0.3, 0.2, 0.1]
    assert shift["translation"] == [0.5, 0, 7, -50, 100]
    shown = [(one["label"], one["color"]) for one in about["omero"]["channels"]]
    assert shown == [("α-tubulin", "00FF00"), ("DNA", "FF00FF")]
    for number in "01":  # as another program would have written it
        del zarr.open_group(path / number).attrs["lensolve"]
    assert io.read(path).stage == CELLS.stage


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_has_a_pyramid_of_means(save, version):
    source = io.Dataset(np.zeros((9, 1030)), CELLS.axes[-2:], ome_version=version)
    path, result = save("a.ome.zarr", source, with_std=False)
    yaozarrs.validate_zarr_store(str(path))
    assert sorted(zarr.open_group(path).array_keys()) == ["0", "1", "2"]
    level = io.read(path, "2")
    means = result.estimate[:8, :1028].reshape(2, 4, 257, 4).mean((1, 3))
    assert_allclose(level.values, means, 1e-6)
    assert_allclose(level.axes[1].positions[:2], [0.15, 0.55])


def test_imagej_has_the_channels_names_and_colours(save):
    path, _ = save(
        "a.tif", io.Dataset.plain(np.zeros((4, 2, 5, 6)), "ZCYX", channels=CELLS.channels)
    )
    with tifffile.TiffFile(path) as file:
        about = file.imagej_metadata
    assert about["Labels"] == ["α-tubulin", "DNA"] * 4
    assert_array_equal(about["LUTs"][1], np.outer([1, 0, 1], np.arange(256)))
    assert io.read(path).channels == tuple(io.Channel(c.name, c.colour) for c in CELLS.channels)


def test_decays_go_to_a_plain_tiff_and_keep_their_bins(save):
    source = io.Dataset(np.zeros((5, 6, 8)), (*CELLS.axes[-2:], io.Axis("H", 0.05, "ns")))
    image = io.read(save("a.tif", source)[0])
    assert [vars(axis) for axis in image.axes] == [vars(axis) for axis in source.axes]
    for name in ("b.ome.tif", "b.ome.zarr"):
        with pytest.raises(ValueError, match=r"use .*\.zarr"):
            save(name, source)


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
@pytest.mark.parametrize(("shape", "size"), [((40,), 1e-9), ((5, 6), 1), ((3, 5, 6), 1e7)])
def test_16_bits_come_back_within_half_a_step(tmp_path, make_result, name, shape, size):
    result, path = make_result(shape, sources=1), tmp_path / name
    result.estimate = (result.estimate - 40) * size
    result.estimate.flat[:2] = np.nan, 0
    io.save_result(result, path, uint16=True)
    stored, codes = io.load_result(path), tifffile.imread(path)
    assert codes.dtype == np.uint16
    assert codes.flat[0] == 65535
    assert np.ptp(codes.flat[1:]) > 2**15 - 2
    offset, scale = (scaling := stored.record["stored"]["scaling"])["estimate"]
    assert_allclose(offset + scale * codes.flat[1:], result.estimate.flat[1:], 0, scale / 2)
    for layer in ("estimate", "std", "extended"):
        assert_allclose(getattr(stored, layer), getattr(result, layer), 0, scaling[layer][1] / 2)
    assert stored.estimate.flat[1] == 0


def test_16_bit_files_state_their_scale(save):
    for name in ("a.tif", "b.ome.tif"):
        path, _ = save(name, io.Dataset.plain(np.zeros((5, 6))), uint16=True)
        offset, scale = io.load_result(path).record["stored"]["scaling"]["estimate"]
        with tifffile.TiffFile(path) as file:
            if file.is_imagej:
                assert [file.imagej_metadata[key] for key in ("cf", "c0", "c1")] == [
                    0,
                    offset,
                    scale,
                ]
            else:
                assert f"value = {offset} + {scale} * pixel" in file.ome_metadata
    with pytest.raises(ValueError, match="only .tif and .ome.tif"):
        save("c.ome.zarr", uint16=True)
