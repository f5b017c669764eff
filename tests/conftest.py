import pytest

from lensolve._kernels import dispatch


@pytest.fixture(params=dispatch.TARGETS)
def target(request):
    """Run a test once for each instruction set that this machine supports."""
    previous = dispatch.select(request.param)
    yield request.param
    dispatch.select(previous)
