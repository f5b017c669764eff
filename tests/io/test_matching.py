import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lensolve.io import Axis, Dataset, match_map, match_psf


def array(shape, labels=""):
    return Dataset.plain(np.arange(np.prod(shape)).reshape(shape), labels)


def record(step, name="time", size=9):
    positions = np.round(step * np.arange(size), 2)
    return Dataset(np.arange(size), (Axis("X", step, name=name, positions=positions),))


@pytest.mark.parametrize("labels", ["", "CYX", "ZYX"])
def test_psf_slices_follow_the_channels(labels):
    psf = array((3, 5, 3), labels)
    assert_array_equal(match_psf(psf, array((3, 8, 9), "CYX"), (1, 2)), psf.values)
    if labels == "CYX":
        matched = match_psf(psf, array((8, 9, 3), "YXS"), (0, 1))
        assert_array_equal(matched, psf.values.transpose(1, 2, 0))


def test_unnamed_psf_slices_find_colours_that_come_last():
    psf = array((3, 5, 7))
    matched = match_psf(psf, array((8, 9, 3), "YXS"), (0, 1))
    assert_array_equal(matched, psf.values.transpose(1, 2, 0))


def test_channel_psfs_serve_every_time_point():
    psf = array((3, 2, 5, 5), "ZCYX")
    matched = match_psf(psf, array((2, 6, 2, 8, 9), "TZCYX"), (1, 3, 4))
    assert_array_equal(matched, [psf.values] * 2)


def test_wrong_number_of_slices():
    with pytest.raises(ValueError, match=r"\(4, 5, 5\).*\(3, 8, 9\).*axes=\(0, 1, 2\)"):
        match_psf(array((4, 5, 5)), array((3, 8, 9), "CYX"), (1, 2))


def test_grey_and_padded_psfs_are_one_plane():
    plane = array((5, 5)).values
    for psf in (Dataset.plain(np.dstack([plane] * 3), "YXS"), Dataset.plain(plane[None, None])):
        assert_array_equal(match_psf(psf, array((8, 9)), (0, 1)), plane)


def test_steps_give_the_oversampling():
    assert match_psf(record(0.25), record(0.5), (0,)).factor == (2,)
    assert match_psf(record(0.25), record(0.5), (0,), factor=(1,)).size == 9
    for step, message in (5, "step of 5, too coarse for the data's 0.5"), (0.02, "smaller than"):
        with pytest.raises(ValueError, match=message):
            match_psf(record(step), record(0.5), (0,))
    assert match_psf(record(1, "Chan"), record(0.5), (0,)).size == 9
    assert match_psf(record(0.028), record(0.0274, size=500), (0,)).size == 9


@pytest.mark.parametrize(
    ("own", "other"),
    [
        ((1e-4, "degree"), (1e-4, "deg")),
        ((0.36, "arcsec"), (1e-4, "DEGREES")),
        ((130, "nm"), (0.13, "microns")),
        ((25, "ps"), (0.025, "ns")),
    ],
)
def test_steps_are_compared_across_spellings_and_prefixes(own, other):
    def signal(step, unit):
        return Dataset(np.ones(5), (Axis("X", step, unit),))

    assert match_psf(signal(*own), signal(*other), (0,)).size == 5
    assert match_psf(signal(*own), signal(2 * other[0], other[1]), (0,)).factor == pytest.approx(
        [2]
    )


@pytest.mark.parametrize(
    ("own", "other", "factor"),
    [
        ({"OVERSAMP": 4}, {}, 4),
        ({"OVERSAMP": 4, "DET_SAMP": 2}, {}, 2),
        ({"OVERSAMP": 4, "PIXELSCL": 0.01}, {"PIXSCALE": 0.03}, 3),
        ({"OVERSAMP": 4, "SECPIX": 0.03}, {"SECPIX": 0.03}, 4),
        ({"OVERSAMP": "yes", "SECPIX": 0.3}, {"SECPIX": 0.75}, 2.5),
    ],
)
def test_fits_cards_give_the_oversampling(own, other, factor):
    psf, data = (Dataset.plain(np.ones((20, 20)), header=cards) for cards in (own, other))
    assert match_psf(psf, data, (0, 1)).factor == pytest.approx([factor] * 2)


def test_psf_that_runs_the_other_way_is_turned():
    assert_array_equal(match_psf(record(-0.5), record(0.5), (0,)), np.arange(9)[::-1])


def test_map_of_one_frame_serves_all():
    plane = array((8, 9))
    assert_array_equal(match_map(plane, array((8, 9, 3), "YXS"), (0, 1))[..., 2], plane.values)
    assert_array_equal(match_map(plane, array((4, 8, 9), "ZYX"), (0, 1, 2))[3], plane.values)
    assert_array_equal(match_map(plane, array((1, 8, 9)), (1, 2))[0], plane.values)
    with pytest.raises(ValueError, match=r"\(8, 9\).*\(9, 8\)"):
        match_map(plane, array((9, 8)), (0, 1))
