from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lensolve.io import Axis, Dataset
from lensolve.plots import report


def images(figure):
    return [panel.images[0].get_array().filled(np.nan) for panel in figure.axes]


def test_curve_is_drawn_on_its_axis_with_names_as_text(make_result):
    result = make_result((20,))
    axis = Axis("X", 0.5, name=r"$\oops$", positions=np.arange(20) / 2)
    figure = report(result, Dataset(result.data, (axis,), unit="$^$", path=Path("$_$.txt")))
    assert_array_equal(figure.axes[1].lines[0].get_data(), [axis.positions, result.estimate])
    assert len(figure.axes[1].collections) == 1
    figure.savefig(BytesIO(), dpi=20)


def test_image_page(make_result):
    result = make_result((6, 7))
    assert_array_equal(
        images(report(result)), [result.data, result.estimate, result.std, result.residuals]
    )


def test_slices_pass_through_the_peak(make_result):
    result = make_result((5, 6, 7))
    result.estimate[1, 2, 3] = 1e4
    expected = result.estimate[1], result.estimate[:, 2], result.estimate[:, :, 3]
    for shown, wanted in zip(images(report(result))[1::4], expected, strict=True):
        assert_array_equal(shown, wanted)


def test_batch_shows_its_first_frames_and_says_so(make_result):
    result = make_result((6, 7, 9), axes=(0, 1))
    figure = report(result, with_std=False)
    assert result.std_reads == 0
    assert_array_equal(images(figure)[1::3], np.moveaxis(result.estimate, 2, 0)[:5])
    assert figure.get_suptitle() == "first 5 of 9 frames"


@pytest.mark.parametrize("shape", [(1,), (8,), (1, 8)])
@pytest.mark.parametrize("level", [0, 5, np.nan])
def test_featureless_results_draw(make_result, shape, level):
    result = make_result(shape)
    result.estimate[:] = result.data[:] = level
    report(result).savefig(BytesIO(), dpi=20)


def test_rectangular_problem(make_result):
    result = make_result((12,))
    result.estimate = result.estimate[:5]
    assert [len(panel.lines[0].get_xdata()) for panel in report(result).axes] == [12, 5, 12]


def test_each_frame_rings_its_own_sources_beside_the_extended_light(make_result):
    result = make_result((2, 6, 7), axes=(1, 2), sources=8)
    figure = report(result, with_std=False)
    assert_array_equal(images(figure)[2::4], result.extended)
    for frame, panel in enumerate(figure.axes[1::4]):
        own = result.sources["position"][result.sources["frame"] == frame]
        assert_array_equal(panel.lines[0].get_xydata(), own[:, ::-1])


def test_a_slice_rings_the_sources_near_it(make_result):
    result = make_result((9, 9, 9), sources=2)
    result.estimate[1, 2, 3] = 1e4
    result.sources["position"] = (1.2, 2, 3), (7, 2.5, 8)
    rings = [panel.lines[0].get_xydata().tolist() for panel in report(result).axes[1::5]]
    assert rings == [[[3, 2]], [[3, 1.2], [8, 7]], [[2, 1.2]]]


def test_a_crowded_curve_marks_its_brightest_sources_and_says_so(make_result):
    result = make_result((20,), sources=250)
    marks = report(result, Dataset(result.data, (Axis("X", 0.5),))).axes[1].lines[1]
    assert marks.get_xdata() == pytest.approx(result.sources["position"][:200, 0] / 2)
    assert marks.get_label() == "brightest 200 of 250 sources"
