"""Arrays whose type states a byte order, as readers of files return them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lensolve as ls

IMAGE = np.random.default_rng(3).poisson(80, (14, 17))
PSF = ls.psf.gaussian((1.0, 1.0))


def restored(image, psf):
    return ls.deconvolve(image, psf).estimate


def regularised(image, psf):
    return ls.tikhonov(ls.Convolution(psf, image.shape, boundary="zero"), image, 0.1).x


def blurred(image, psf):
    return ls.Convolution(psf, image.shape, boundary="zero") @ image.ravel()


@pytest.mark.parametrize("call", [restored, regularised, blurred])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_byte_order_changes_no_result(call, dtype):
    expected = call(IMAGE.astype(dtype), PSF.astype(dtype))
    for order in "<>":
        stated = np.dtype(dtype).newbyteorder(order)
        assert_allclose(call(IMAGE.astype(stated), PSF.astype(stated)), expected, rtol=1e-6)
