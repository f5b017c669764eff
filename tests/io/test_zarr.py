import numpy as np
import pytest
import yaozarrs
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from lensolve import io
from lensolve.batches import memory

CELLS = np.random.default_rng(1).poisson(90, (2, 12, 14)).astype(np.uint16)
QUICK = "--psf gaussian:1 --noise poisson --prior smoothness:10"
CHANNELS = (io.Channel("actin", 0x00FF00), io.Channel("DNA", 0x0000FF))


def fill(group, values=CELLS):
    """An image of two levels, in the version that goes with the group's Zarr format."""
    axes = [{"name": name, "type": "space", "unit": "nanometer"} for name in "yx"]
    levels = []
    for level in (0, 1):
        group.create_array(f"s{level}", data=values[:, :: 1 + level, :: 1 + level])
        scale = {"type": "scale", "scale": [1, 125 * 2**level, 100 * 2**level]}
        shift = {"type": "translation", "translation": [0, 0, 4000]}
        levels.append({"path": f"s{level}", "coordinateTransformations": [scale, shift]})
    image = {"axes": [{"name": "stain", "type": "channel"}, *axes], "datasets": levels}
    image["coordinateTransformations"] = [{"type": "scale", "scale": [1, 2, 2]}]
    shown = [{"label": one.name, "color": f"{one.colour:06x}"} for one in CHANNELS]
    about = {"multiscales": [image], "omero": {"channels": shown}}
    group.attrs.update(about if group.metadata.zarr_format == 2 else {"ome": about})


def assert_described(image):
    assert (image.labels, image.channels) == ("CYX", CHANNELS)
    assert [(axis.step, axis.unit) for axis in image.axes[1:]] == [(0.25, "µm"), (0.2, "µm")]
    assert image.axes[2].positions[0] == 8


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_image_is_read_with_its_scale_and_channels(tmp_path, zarr_format):
    fill(zarr.open_group(path := tmp_path / "a.ome.zarr", mode="w", zarr_format=zarr_format))
    assert_described(image := io.read(path))
    assert_array_equal(image.values, CELLS)
    assert io.read(path, "s1").axes[1].step == 0.5


def test_images_in_groups_of_their_own(tmp_path):
    root = zarr.open_group(path := tmp_path / "a.zarr", mode="w")
    fill(root.create_group("0"))
    fill(root.create_group("0/labels/nuclei"))
    assert_described(io.read(path))
    fill(root.create_group("1"), 2 * CELLS)
    with pytest.raises(ValueError, match="STORE.NAME.: 0, 1$"):
        io.read(path)
    assert_array_equal(io.read(path, 1).values, 2 * CELLS)


def test_a_run_from_image_to_image(lensolve):
    fill(zarr.open_group("a.ome.zarr", mode="w"))
    lensolve(f"run a.ome.zarr {QUICK} -o out/")
    for name in ("out/a.ome.zarr", "out/a.std.ome.zarr"):
        yaozarrs.validate_zarr_store(name)
        assert_described(io.read(name))
    lensolve(f"run a.ome.zarr {QUICK} --no-std -o a.ome.tif")
    assert io.read("a.ome.tif").channels == CHANNELS
    assert_allclose(io.read("a.ome.tif").values, io.read("out/a.ome.zarr").values, rtol=1e-3)


@pytest.mark.parametrize(("labels", "stored"), [("TZCYX", "TCZYX"), ("YXS", "CYX"), ("YX", "YX")])
def test_axes_go_in_the_order_of_the_format_and_come_back(tmp_path, make_result, labels, stored):
    result, path = make_result((2, 4, 5, 6, 3)[-len(labels) :]), tmp_path / "a.ome.zarr"
    io.save_result(result, path, io.Dataset.plain(result.data, labels))
    yaozarrs.validate_zarr_store(str(path))
    image = io.read(path)
    assert image.labels == stored
    order = [labels.replace("S", "C").index(label) for label in stored]
    assert_array_equal(image.values, result.estimate.transpose(order))
    assert_array_equal(io.load_result(path).std, result.std)


def test_tiles_go_in_that_order_too(lensolve):
    colours = np.moveaxis(CELLS, 0, -1).astype("<f4")
    zarr.create_array("a.zarr", data=colours, chunks=(12, 14, 1), dimension_names=[*"yxc"])
    for output in ("plain.zarr", "image.ome.zarr"):
        lensolve(f"run a.zarr {QUICK} --no-std -o {output}")
    assert_array_equal(zarr.open("image.ome.zarr/0"), np.moveaxis(zarr.open("plain.zarr"), -1, 0))


def test_a_spectrum_is_no_image(lensolve):
    np.save("a.npy", CELLS.ravel())
    assert "use .zarr" in lensolve(f"run a.npy {QUICK} -o a.ome.zarr", 1).err


def test_a_store_with_a_rewritten_chunk_is_not_done(lensolve):
    store = zarr.create_array("a.zarr", data=CELLS, chunks=(1, 12, 14), compressors=None)
    line = f"run a.zarr {QUICK} --axes 1,2 --no-std -o out/"
    lensolve(line)
    assert "already done" in lensolve(line).out
    store[1] = CELLS[0]
    assert "--overwrite" in lensolve(line, 1).err


@pytest.mark.parametrize(
    ("options", "cause"), [("-o a.tif", "to a .zarr store"), ("-o b.zarr --report", "--report")]
)
def test_what_cannot_be_held_is_refused_before_reading(lensolve, monkeypatch, options, cause):
    zarr.create_array("a.zarr", shape=(4000, 4000), dtype="u2")
    monkeypatch.setattr(memory, "free_memory", lambda: 2e8)
    monkeypatch.setattr(zarr.Array, "__getitem__", lambda *_: pytest.fail("it was read"))
    assert cause in lensolve(f"run a.zarr {QUICK} {options}", 1).err
