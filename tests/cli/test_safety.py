"""A run destroys nothing, and leaves nothing behind, however it ends."""

import os
import signal
import subprocess
import sys
from concurrent.futures import Future
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import zarr
from PIL import Image

from lensolve.cli import dispatch

SPOTS = np.random.default_rng(2).poisson(60, (12, 14)).astype(np.uint8)
RUN = "run --psf gaussian:1 --noise poisson --prior smoothness:10"


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.npy a.std.npy -o out/", "both be written to out/a.std.npy"),
        ("a.npy a.png -o out/", "both be written to out/a.sources.csv"),
        ("a.npy in/A.npy -o out/", "both be written"),
        ("a.png a.report.png -o out/ --format png --report", "written to out/a.report.png"),
        ("a.std.npy -o a.npy", "a.std.npy is an input"),
        ("a.png --mask a.std.npy -o a.npy", "a.std.npy is an input"),
        ("a.png in/A.npy -o in/../in/", "is an input"),
        ("a.png -o b.png --report b.png", "both the report and the result"),
        ("-o out/ --report a.png a.report.png", "not a report"),
        ("g.zarr/raw.zarr -o g.zarr", "holds the input"),
        ("a.npy --background g.zarr/raw.zarr -o g.zarr", "holds the input"),
        ("g.zarr -o g.zarr/raw.zarr", "inside the input"),
    ],
)
def test_a_clash_is_refused_before_any_work(lensolve, line, cause):
    os.mkdir("in")
    for name in ("a.npy", "a.std.npy", "in/A.npy"):
        np.save(name, SPOTS)
    for name in ("a.png", "a.report.png"):
        Image.fromarray(SPOTS).save(name)
    zarr.open_group("g.zarr", mode="w").create_array("raw.zarr", data=SPOTS)
    before = contents()
    assert cause in lensolve(f"{RUN} --overwrite {line}", 1).err.replace(os.sep, "/")
    assert contents() == before


def test_a_report_may_replace_a_report(lensolve):
    np.save("a.npy", SPOTS[0])
    line = f"{RUN} a.npy --no-std --overwrite --report page.png -o b.npy"
    lensolve(line)
    first = Path("page.png").read_bytes()
    lensolve(f"{line} --background 30")
    assert Path("page.png").read_bytes() != first


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process without a signal")
@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL"])
def test_a_killed_run_leaves_no_drafts_for_long(lensolve, ending):
    np.save("a.npy", SPOTS)
    line = f"{RUN} a.npy --no-std -o out/b.npy"
    dying = f"import os, signal; os.fsync = lambda _: signal.raise_signal(signal.{ending})"
    code = f"{dying}; from lensolve.cli import main; main()"
    status = subprocess.run([sys.executable, "-c", code, *line.split()]).returncode
    left = (128 + signal.SIGTERM, []) if ending == "SIGTERM" else (-9, [".lensolve-b.npy"])
    assert (status, os.listdir("out")) == left
    lensolve(line)
    assert sorted(os.listdir("out")) == ["b.json", "b.npy"]


@pytest.mark.parametrize("output", ["b.npy", "out/"])
@pytest.mark.parametrize("is_retried", [True, False])
def test_a_file_is_done_though_its_worker_then_dies(lensolve, monkeypatch, output, is_retried):
    def submit(function, task):
        function(task)
        future = Future()
        if is_retried:
            future.set_result(function(task))
        else:
            future.set_exception(ConnectionError("the worker is gone"))
        return future

    client = SimpleNamespace(get_executor=lambda pure: SimpleNamespace(submit=submit))
    monkeypatch.setattr(dispatch, "_client", lambda address: nullcontext(client))
    np.save("a.npy", SPOTS)
    line = f"{RUN} a.npy --no-std --scheduler mock -o {output}"
    assert lensolve(line).out.startswith("1 done")
    if output == "b.npy":  # but a result from before the run is still in the way
        assert "exists" in lensolve(line, 1).err
