import pytest

from lensolve._kernels import dispatch


@pytest.fixture(params=dispatch.TARGETS)
def target(request):
    """Run a test once for each instruction set that this machine supports."""
    previous = dispatch.select(request.param)
    yield request.param
    dispatch.select(previous)


@pytest.fixture(scope="module")
def cluster():
    """Two worker processes on loopback, stopped early so as not to upset tests of memory."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as running:
        yield running
