import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from lensolve._readings import prepare_data

CHANNELS = np.arange(1000)
PEAK = np.exp(-(((CHANNELS - 400) / 30) ** 2))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        *[(name, np.float32) for name in ("?", "u1", "i2", ">u2", "f2", "f4", ">f4")],
        *[(name, np.float64) for name in ("i4", "u8", "f8", ">f8", "g")],
    ],
)
def test_any_layout_becomes_a_private_float_copy(given, expected):
    data = np.arange(24).reshape(4, 6).astype(given)[::-1, ::2].T
    data.flags.writeable = False
    prepared = prepare_data(data)
    assert prepared.dtype == expected
    assert prepared.values.flags.c_contiguous
    assert not np.shares_memory(prepared.values, data)
    assert_array_equal(prepared.values, data)


def test_masks_of_every_kind_add_up():
    data = np.ma.array([1, np.nan, np.inf, -np.inf, 5], mask=[0, 0, 1, 0, 0])
    prepared = prepare_data(data, mask=[0, 0, 0, 2, 0])
    assert_array_equal(prepared.values, [1, 0, 0, 0, 5])
    assert json.loads(json.dumps(prepared.record()))["masked"] == 3


@pytest.mark.parametrize(
    ("data", "keywords", "message"),
    [
        ([1, np.inf], {}, "infinite"),
        ([1j], {}, "real"),
        (["1"], {}, "real"),
        ([], {}, "empty"),
        (3.0, {}, "array"),
        ([1, np.nan], {"mask": [True, False]}, "every sample"),
        ([1, 2], {"mask": [True] * 3}, r"\(3,\).*\(2,\)"),
        ([1, 2], {"saturation": 1}, "above some"),
        ([1, 2], {"saturation": np.nan}, "above some"),
    ],
)
def test_mistakes_are_named(data, keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        prepare_data(data, **keywords)


@pytest.mark.parametrize("unit", [1, 1e-30])
def test_a_clipped_peak_is_found(unit):
    counts = np.random.default_rng(0).poisson(20 + 300 * PEAK)
    for data in counts, 20 + 300 * PEAK:
        clipped = np.minimum(data, 255) * unit
        assert prepare_data(clipped).saturation == 255 * unit
        assert prepare_data(clipped, saturation=np.inf).saturation is None
        single = prepare_data(clipped.astype(np.float32), saturation=255 * unit)
        assert single.record()["saturated"] == np.sum(data >= 255)


def test_low_counts_constants_and_plateaus_are_not_saturation():
    rng = np.random.default_rng(1)
    plateau = ndimage.gaussian_filter(np.pad(np.ones((30, 30)), 12), 2)
    for data in np.full(50, 7), plateau, *(rng.poisson(mean, 5000) for mean in (0.01, 0.2, 2, 30)):
        assert prepare_data(data).saturation is None
