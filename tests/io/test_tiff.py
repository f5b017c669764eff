from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from lensolve import io

RNG = np.random.default_rng(0)
PLANE = RNG.integers(0, 60000, (6, 7), dtype=np.uint16)
STACK = RNG.integers(0, 60000, (5, 6, 7), dtype=np.uint16)
RGB = RNG.integers(0, 255, (6, 7, 3), dtype=np.uint8)


def test_imagej_axes_and_voxel_size(tmp_path):
    values = RNG.integers(0, 255, (2, 4, 3, 6, 7), dtype=np.uint8)
    metadata = {"axes": "TZCYX", "unit": r"\u00B5m", "spacing": 0.5, "finterval": 2}
    tifffile.imwrite(tmp_path / "a.tif", values, imagej=True, resolution=(10, 5), metadata=metadata)
    dataset = io.read(tmp_path / "a.tif")
    assert_array_equal(dataset.values, values)
    assert dataset.blurred_axes == (1, 3, 4)
    assert [axis.step for axis in dataset.axes] == [2, 0.5, None, 0.2, 0.1]
    assert [axis.unit for axis in dataset.axes] == ["s", "µm", "", "µm", "µm"]


def test_ome_axes_units_and_series(tmp_path):
    path = tmp_path / "a.ome.tif"
    metadata = {"axes": "CYX", "PhysicalSizeX": 80, "PhysicalSizeXUnit": "nm"}
    with tifffile.TiffWriter(path) as file:
        file.write(STACK // 2, metadata={"axes": "CYX"})
        file.write(STACK, metadata=metadata)
    dataset = io.read(path, 1)
    assert_array_equal(dataset.values, STACK)
    assert (dataset.labels, dataset.axes[2].step) == ("CYX", 0.08)
    with pytest.raises(ValueError, match="2 series"):
        io.read(path)


def test_tiff_written_plane_by_plane(tmp_path):
    for plane in STACK:
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True)
    assert_array_equal(io.read(tmp_path / "a.tif").values, STACK)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_lzw_stack(tmp_path, dtype):
    first, *rest = map(Image.fromarray, STACK.astype(dtype))
    first.save(tmp_path / "a.tif", compression="tiff_lzw", save_all=True, append_images=rest)
    dataset = io.read(tmp_path / "a.tif")
    assert_array_equal(dataset.values, STACK.astype(dtype), strict=True)
    assert dataset.blurred_axes == (0, 1, 2)


@pytest.mark.parametrize("compression", ["lzw", "packbits", "zstd", "jpeg2000", "lzma", "png"])
def test_codecs_give_the_stored_values(tmp_path, compression):
    flipped = (274, "H", 1, 4, False)
    options = {"photometric": "miniswhite", "extratags": [flipped], "compression": compression}
    tifffile.imwrite(tmp_path / "a.tif", STACK, **options)
    assert_array_equal(io.read(tmp_path / "a.tif").values, STACK, strict=True)


@pytest.mark.parametrize("shape", [(3, 6, 7), (4, 6, 7), (2, 4, 6, 7)])
def test_planes_that_were_stored_as_colours_are_a_stack(tmp_path, shape):
    values = RNG.integers(0, 999, shape, np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", planarconfig="separate")
    dataset = io.read(tmp_path / "a.tif")
    assert_array_equal(dataset.values, values)
    assert len(dataset.blurred_axes) == len(shape)


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
def test_fourth_sample_is_alpha_only_if_it_looks_it(tmp_path, name):
    values = np.dstack([RGB, RGB[..., 0]])
    tifffile.imwrite(tmp_path / name, values, photometric="rgb")
    assert_array_equal(io.read(tmp_path / name).values, values)
    values[..., 3], values[0, 0, 3] = 255, 0
    tifffile.imwrite(tmp_path / name, values, photometric="rgb")
    assert_array_equal(io.read(tmp_path / name).values, np.where(values[..., 3:], RGB, np.nan))


@pytest.mark.parametrize("imagej", [False, True])
def test_palette_of_a_picture_is_looked_up(tmp_path, imagej):
    palette, indices = RNG.integers(0, 256, (256, 3), np.uint16), RGB[..., 0]
    tifffile.imwrite(tmp_path / "a.tif", indices, colormap=257 * palette.T, imagej=imagej)
    assert_array_equal(io.read(tmp_path / "a.tif").values, palette[indices])


@pytest.mark.parametrize(("gamma", "options"), [(1, {"metadata": None}), (2, {"imagej": True})])
def test_look_up_table_of_a_measurement_is_not(tmp_path, gamma, options):
    green = np.outer([0, 65535, 0], np.linspace(0, 1, 256) ** gamma).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", RGB[..., 0], colormap=green, **options)
    assert_array_equal(io.read(tmp_path / "a.tif").values, RGB[..., 0])


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize(("planar", "labels"), [("contig", "TZYXS"), ("separate", "TZCYX")])
def test_samples_that_bio_formats_declares_as_channels(tmp_path, planar, labels, compression):
    sizes = {"T": 2, "Z": 4, "C": 3, "S": 3, "Y": 6, "X": 7}
    values = RNG.integers(0, 999, [sizes[label] for label in labels], np.uint16)
    header = "ImageJ=\nhyperstack=true\nimages=24\nchannels=3\nslices=4\nframes=2"
    options = {"photometric": "rgb", "planarconfig": planar, "compression": compression}
    tifffile.imwrite(tmp_path / "a.tif", values, description=header, metadata=None, **options)
    dataset = io.read(tmp_path / "a.tif")
    assert_array_equal(dataset.values, values)
    assert dataset.labels == labels


def test_planar_samples_keep_their_pixel_size(tmp_path, make_result):
    metadata = {"axes": "SYX", "PhysicalSizeX": 0.2, "PhysicalSizeY": 0.3}
    options = {"photometric": "rgb", "planarconfig": "separate", "metadata": metadata}
    tifffile.imwrite(tmp_path / "a.ome.tif", STACK[:3], **options)
    result = make_result((3, 6, 7), axes=(1, 2))
    io.save_result(result, tmp_path / "out.tif", io.read(tmp_path / "a.ome.tif"))
    output = io.read(tmp_path / "out.tif")
    assert_array_equal(output.values, result.estimate)
    assert (output.labels, [axis.step for axis in output.axes]) == ("SYX", [None, 0.3, 0.2])


def test_lsm_voxel_size(tmp_path):
    info = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    fields = {"MagicNumber": 0x0400494C, "StructureSize": info.nbytes}
    fields |= {f"Dimension{k}": n for k, n in zip("ZYX", STACK.shape, strict=True)}
    fields |= {"DimensionChannels": 1, "DimensionTime": 1}
    for name, value in (
        fields | {"VoxelSizeX": 1e-7, "VoxelSizeY": 2e-7, "VoxelSizeZ": 5e-7}
    ).items():
        info[name] = value
    tag = (34412, "B", info.nbytes, info.tobytes(), True)
    with tifffile.TiffWriter(tmp_path / "a.lsm", byteorder="<") as file:
        for i, plane in enumerate(STACK):
            file.write(plane, metadata=None, extratags=[] if i else [tag])
            file.write(RGB, metadata=None, subfiletype=1)  # a thumbnail follows each plane
    dataset = io.read(tmp_path / "a.lsm")
    assert_array_equal(dataset.values, STACK)
    assert [axis.step for axis in dataset.axes] == pytest.approx([0.5, 0.2, 0.1])
    assert dataset.axes[0].unit == "µm"


@pytest.mark.parametrize("count", [1, 2])
def test_ome_channels_survive_as_text(tmp_path, make_result, count):
    channels = (io.Channel('α-tubulin <"&">', 0xFF8000, 488.0, 525.5), io.Channel("DNA"))[:count]
    result = make_result((count, 6, 7), axes=(1, 2))
    source = replace(io.Dataset.plain(result.data, "CYX"), channels=channels)
    io.save_result(result, tmp_path / "a.ome.tif", source)
    for name in ("a.ome.tif", "a.std.ome.tif"):
        assert io.read(tmp_path / name).channels == channels


def write_set(folder, holder):
    """A stack with one plane to a file, of which only `holder` has the description."""
    opening = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{}">'
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="z{z}.ome.tif">urn:uuid:z{z}.ome.tif</UUID></TiffData>'
        for z in range(5)
    )
    whole = (
        f'{opening.format(holder)}<Image ID="Image:0"><Pixels ID="Pixels:0" Type="uint16" '
        'DimensionOrder="XYZCT" SizeX="7" SizeY="6" SizeZ="5" SizeC="1" SizeT="1" '
        f'PhysicalSizeZ="0.4">{planes}</Pixels></Image></OME>'
    )
    (folder / holder).write_text(whole)
    for z, plane in enumerate(STACK):
        name = f"z{z}.ome.tif"
        pointer = f'{opening.format(name)}<BinaryOnly MetadataFile="{holder}"/></OME>'
        text = whole if name == holder else pointer
        tifffile.imwrite(folder / name, plane, description=text, metadata=None, ome=False)


@pytest.mark.parametrize("holder", ["z0.ome.tif", "set.companion.ome"])
def test_any_member_opens_its_set_and_none_may_be_missing(tmp_path, holder):
    write_set(tmp_path, holder)
    for name in ("z0.ome.tif", "z3.ome.tif"):
        dataset = io.read(tmp_path / name)
        assert_array_equal(dataset.values, STACK)
        assert dataset.axes[0].step == 0.4
    for lost in ("z2.ome.tif", holder):
        (tmp_path / lost).unlink()
        with pytest.raises(ValueError, match=f"set.*{lost}"):
            io.read(tmp_path / "z3.ome.tif")


def test_every_member_of_a_set_is_an_input(lensolve):
    write_set(Path(), "z0.ome.tif")
    refusal = lensolve("run z1.ome.tif --psf gaussian:1 -o z4.ome.tif --overwrite", 1).err
    assert "z4.ome.tif is an input" in refusal
