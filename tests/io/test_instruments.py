"""Files from each format's own writer; or, where there is none, built from its specification."""

import pickle
import struct
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import mrc
import mrcfile
import nd2
import numpy as np
import ptufile
import pytest
import sdtfile
from numpy.testing import assert_allclose, assert_array_equal

from lensolve import io
from lensolve.io.dataset import Objective


def counts(*shape, mean=90):
    return np.random.default_rng(0).poisson(mean, shape).astype(np.uint16)


def assert_holds(image, labels, values, **steps):
    """Also after a trip to another process."""
    assert image.labels == labels
    assert_array_equal(np.asarray(pickle.loads(pickle.dumps(image.values))), values)
    assert {axis.label: axis.step for axis in image.axes if axis.step} == pytest.approx(steps)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_becker_hickl():
    sdtfile.sdtwrite("a.sdt", decays := counts(5, 6, 16), 12.8e-9)
    assert_holds(image := io.read("a.sdt"), "YXH", decays, H=0.8)
    assert (image.axes[2].unit, image.blurred_axes) == ("ns", (2,))


def test_picoquant_scans_are_frames_or_summed():
    decays = counts(3, 4, 5, 2, 8, mean=3)
    ptufile.imwrite("a.ptu", decays, 2e-9, 0.25e-9, 1e-6, pixel_resolution=0.5)
    steps = {"Y": 0.5, "X": 0.5, "H": 0.25}
    assert_holds(io.read("a.ptu"), "TYXCH", decays, T=20e-6, **steps)
    assert_holds(io.read("a.ptu", "sum"), "YXCH", decays.sum(0), **steps)
    with pytest.raises(ValueError, match=r"FILE\[sum\]"):
        io.read("a.ptu", 1)


def test_picoquant_without_its_first_detector():
    decays = counts(4, 5, 3, 8, mean=3)
    decays[:, :, 0] = 0
    ptufile.imwrite("a.ptu", decays, 2e-9, 0.25e-9)
    assert_array_equal(np.asarray(io.read("a.ptu").values), decays[:, :, 1:])


def test_picoquant_stack():
    decays = counts(3, 4, 5, 2, 8, mean=3)
    ptufile.imwrite("a.ptu", decays, 2e-9, 0.25e-9, dims="ZYXCH")
    assert (image := io.read("a.ptu")).labels == "ZYXCH"
    assert_array_equal(np.asarray(image.values), decays)


@pytest.mark.parametrize("is_stack", [False, True])
def test_mrc_volume_or_stack_of_images(is_stack):
    with mrcfile.new("a.mrc", values := counts(3, 4, 5).astype(">f4")) as file:
        file.voxel_size = 2, 3, 4  # ångströms along x, y and z
        if is_stack:
            file.set_image_stack()
    labels, depth = ("TYX", {}) if is_stack else ("ZYX", {"Z": 4e-4})
    assert_holds(io.read("a.mrc"), labels, values, X=2e-4, Y=3e-4, **depth)


def test_mrc_steps_follow_the_order_of_the_cell():
    with mrcfile.new("a.map", values := counts(3, 4, 5)) as file:
        file.voxel_size = 2, 3, 4
        file.header.mapc, file.header.mapr, file.header.maps = 3, 1, 2
    assert_holds(io.read("a.map"), "ZYX", values, X=4e-4, Y=2e-4, Z=3e-4)


def test_deltavision():
    facts = {"wave0": 525, "wave1": 632, "LensNum": 10003}  # Olympus 100X/1.35
    mrc.imsave("a.dv", values := counts(2, 3, 4, 5), (0.1, 0.2, 0.3), facts, zAxisOrder="wz")
    assert_holds(image := io.read("a.dv"), "CZYX", values, X=0.1, Y=0.2, Z=0.3)
    assert [channel.emission for channel in image.channels] == [525, 632]
    assert image.objective == Objective(1.35, 1.515, "widefield")


ZEISS = """<ImageDocument><Metadata><Information><Image><Dimensions><Channels>
<Channel Id="Channel:0" Name="EGFP"><ExcitationWavelength>488</ExcitationWavelength>
<EmissionWavelength>509</EmissionWavelength><PinholeSizeAiry>0.8</PinholeSizeAiry>
<AcquisitionMode>LaserScanningConfocalMicroscopy</AcquisitionMode><Color>#FF00FF5B</Color></Channel>
<Channel Id="Channel:1" Name="Bright"/></Channels></Dimensions></Image>
<Instrument><Objectives><Objective><LensNA>1.2</LensNA><Immersion>Water</Immersion></Objective>
</Objectives></Instrument></Information><Scaling><Items>
<Distance Id="X"><Value>1e-7</Value></Distance><Distance Id="Y"><Value>2e-7</Value></Distance>
<Distance Id="Z"><Value>3e-7</Value></Distance></Items></Scaling></Metadata></ImageDocument>"""


def write_czi(path, scenes):
    """Each scene has the axes CZYX, and lies 100 pixels to the right of the last."""

    def segment(kind, content):
        return struct.pack("<16sqq", kind, len(content), len(content)) + content

    start, body, entries = 32 + 512, b"", []
    for s, scene in enumerate(scenes):
        for c, z in np.ndindex(scene.shape[:2]):
            spans = {"X": (100 * s, scene.shape[3]), "Y": (0, scene.shape[2])}
            spans |= {"Z": (z, 1), "C": (c, 1), "S": (s, 1)}
            entry = struct.pack("<2siqii6xi", b"DV", 1, start + len(body), 0, 0, len(spans))
            for name, (first, size) in spans.items():
                entry += struct.pack("<4siifi", name.encode(), first, size, 0, size)
            head = struct.pack("<iiq", 0, 0, scene[c, z].nbytes) + entry
            body += segment(b"ZISRAWSUBBLOCK", head.ljust(256, b"\0") + scene[c, z].tobytes())
            entries.append(entry)
    directory = segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries))
    xml = segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(ZEISS)) + ZEISS.encode())
    end = start + len(body)
    header = struct.pack("<i48xqq444x", 1, end, end + len(directory))
    Path(path).write_bytes(segment(b"ZISRAWFILE", header) + body + directory + xml)


def test_zeiss_scenes_are_positions():
    write_czi("a.czi", values := counts(2, 2, 3, 4, 5))
    assert_holds(image := io.read("a.czi"), "PCZYX", values, X=0.1, Y=0.2, Z=0.3)
    assert image.channels == (io.Channel("EGFP", 0x00FF5B, 488, 509, 0.8), io.Channel("Bright"))
    assert image.objective == Objective(1.2, 1.333, "confocal")
    assert_allclose([place["X"] for place in image.stage], [0, 10])
    assert_array_equal(np.asarray(io.read("a.czi", 1).values), values[1])


def test_unlike_scenes_must_be_picked():
    write_czi("a.czi", [counts(2, 3, 4, 5), counts(2, 3, 6, 7)])
    for part in (None, 2):
        with pytest.raises(ValueError, match=r"2 scenes .* 0 \(2, 3, 4, 5\), 1 \(2, 3, 6, 7\)"):
            io.read("a.czi", part)


LEICA = """<Element Name="{name}" UniqueID="{name}"><Data><Image><ImageDescription><Channels>
<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" NameOfMeasuredQuantity="" Min="0"
Max="65535" Unit="" LUTName="Red" IsLUTInverted="0" BytesInc="{second}" BitInc="0"/>
<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" NameOfMeasuredQuantity="" Min="0"
Max="65535" Unit="" LUTName="Green" IsLUTInverted="0" BytesInc="0" BitInc="0"/>
</Channels><Dimensions>{dimensions}</Dimensions></ImageDescription>
<Attachment Name="HardwareSetting"><ATLConfocalSettingDefinition NumericalAperture="1.3"
RefractionIndex="1.46" StagePosX="0.002" StagePosY="0.001" PinholeAiry="1"
EmissionWavelengthForPinholeAiryCalculation="580">
<AotfList><Aotf><LaserLineSetting LaserLine="488" IntensityDev="5"/>
<LaserLineSetting LaserLine="514" IntensityDev="0"/>
<LaserLineSetting LaserLine="561" IntensityDev="5"/></Aotf></AotfList>
<Spectro><MultiBand Channel="1" LeftWorld="500" RightWorld="540"/>
<MultiBand Channel="2" LeftWorld="570" RightWorld="590"/></Spectro>
<DetectorList><Detector Channel="1" IsActive="1"/><Detector Channel="2" IsActive="1"/>
</DetectorList></ATLConfocalSettingDefinition></Attachment></Image></Data>
<Memory Size="{size}" MemoryBlockID="MemBlock_{name}"/></Element>"""


def write_lif(path, **images):
    """Each image is its axes, which start with two channels, and its values."""

    def text(words):
        return struct.pack("<BI", 42, len(words)) + words.encode("utf-16-le")

    elements, blocks = "", b""
    for name, (labels, values) in images.items():
        dimensions = ""
        for label, size, stride in zip(labels, values.shape, values.strides, strict=True):
            if number := "CXYZ".index(label):
                dimensions += (
                    f'<DimensionDescription DimID="{number}" NumberOfElements="{size}" Origin="0" '
                    f'Length="{number * (size - 1)}e-7" Unit="m" BytesInc="{stride}" BitInc="0"/>'
                )
        elements += LEICA.format(
            name=name, second=values.strides[0], dimensions=dimensions, size=values.nbytes
        )
        head = struct.pack("<BQ", 42, values.nbytes) + text(f"MemBlock_{name}")
        blocks += struct.pack("<II", 112, len(head)) + head + values.tobytes()
    xml = text(
        f'<LMSDataContainerHeader Version="2"><Element Name="all"><Children>{elements}</Children>'
        "</Element></LMSDataContainerHeader>"
    )
    Path(path).write_bytes(struct.pack("<II", 112, len(xml)) + xml + blocks)


def test_leica_images_by_name_or_number():
    stack, sections = counts(2, 3, 4, 5), counts(2, 6, 4, 5)
    write_lif("a.lif", stack=("CZYX", stack), sections=("CYZX", sections))
    steps = {"X": 0.1, "Y": 0.2, "Z": 0.3}
    assert_holds(image := io.read("a.lif", "stack"), "CZYX", stack, **steps)
    assert_holds(io.read("a.lif", 1), "CZYX", sections.swapaxes(1, 2), **steps)
    assert [(one.colour, one.excitation, one.emission, one.pinhole) for one in image.channels] == [
        (0x00FF00, 488, 520, pytest.approx(580 / 520, abs=5e-4)),
        (0xFF0000, 561, 580, 1),
    ]
    assert image.objective == Objective(1.3, 1.46, "confocal")
    assert image.stage == (pytest.approx({"X": 2000, "Y": 1000}),)
    with pytest.raises(ValueError, match="0 stack .*, 1 sections"):
        io.read("a.lif")


class NikonFile:
    """Stands in for `nd2.ND2File`, and notes which planes are read."""

    sizes = {"T": 3, "P": 2, "Z": 4, "C": 2, "Y": 5, "X": 6}
    values, dtype, is_legacy = counts(*sizes.values()), np.dtype("u2"), False
    planes, read = list(product(range(3), range(2), range(4))), []

    def __init__(self, path):
        microscope = SimpleNamespace(
            objectiveNumericalAperture=0.75,
            immersionRefractiveIndex=1.0,
            modalityFlags=["fluorescence", "camera"],
        )
        volume = SimpleNamespace(axesCalibrated=(True, True, False))
        channels = [
            nd2.structures.ChannelMeta("GFP", 0, nd2.structures.Color(7, 255, 0), 512.0, 488.0),
            nd2.structures.ChannelMeta("DIC", 1, nd2.structures.Color(255, 255, 255), None, None),
        ]
        rows = [SimpleNamespace(channel=c, microscope=microscope, volume=volume) for c in channels]
        self.metadata = SimpleNamespace(channels=rows)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def voxel_size(self):
        return 0.1, 0.2, 1.0

    def read_frame(self, number):
        self.read.append(self.planes[number])
        return self.values[self.planes[number]]

    def frame_metadata(self, number):
        t, p, z = self.planes[number]
        time = SimpleNamespace(relativeTimeMs=1000 * t**2 + 100 * p + z)
        position = SimpleNamespace(stagePositionUm=nd2.structures.StagePosition(50 * p, 7, z))
        return SimpleNamespace(channels=[SimpleNamespace(time=time, position=position)])


@pytest.fixture
def nikon(monkeypatch):
    Path("a.nd2").write_bytes(b"\xda\xce\xbe\x0a")
    monkeypatch.setattr(nd2, "ND2File", NikonFile)
    NikonFile.read.clear()
    return NikonFile


def test_nikon(nikon):
    assert_holds(image := io.read("a.nd2"), "TPZCYX", nikon.values, T=2, X=0.1, Y=0.2)
    assert image.channels == (io.Channel("GFP", 0x07FF00, 488, 512), io.Channel("DIC", 0xFFFFFF))
    assert image.objective == Objective(0.75, 1, "widefield")
    assert_array_equal(image.axes[0].positions, [0, 1, 4])
    assert image.stage == ({"X": 0, "Y": 7, "Z": 0}, {"X": 50, "Y": 7, "Z": 0})
    assert_holds(one := io.read("a.nd2", 1), "TZCYX", nikon.values[:, 1], T=2, X=0.1, Y=0.2)
    assert one.stage == image.stage[1:]


def test_only_the_frames_that_are_used_are_read(nikon):
    image = io.read("a.nd2")
    assert nikon.read == []
    assert_array_equal(np.asarray(image.values[2, 1]), nikon.values[2, 1])
    assert nikon.read == [(2, 1, z) for z in range(4)]


def test_a_file_cut_short_is_named_when_its_frame_is_read():
    write_lif("a.lif", stack=("CZYX", counts(2, 3, 4, 5)))
    image = io.read("a.lif")
    Path("a.lif").write_bytes(Path("a.lif").read_bytes()[:-50])
    with pytest.raises(ValueError, match="a.lif: .* cut short"):
        np.asarray(image.values)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # mrcfile's, on each field of the header
@pytest.mark.parametrize("suffix", ["nd2", "czi", "lif", "dv", "mrc", "sdt", "ptu"])
def test_a_file_of_another_kind_is_refused_by_name(suffix):
    Path(f"a.{suffix}").write_bytes(np.random.default_rng(0).bytes(3000))
    with pytest.raises(ValueError, match=rf"^a\.{suffix}: "):
        io.read(f"a.{suffix}")


def test_an_unknown_binary_file_gets_the_list_of_formats():
    Path("a.oib").write_bytes(np.random.default_rng(0).bytes(3000))
    with pytest.raises(ValueError, match="FITS, TIFF.*nd2.*czi.*lif.*dv.*mrc.*sdt.*ptu"):
        io.read("a.oib")
