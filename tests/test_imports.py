"""Start-up stays quick, and extras stay optional, because little is imported until it is used."""

import subprocess
import sys

import numpy as np
import pytest

EXTRAS = {"arviz", "astropy", "dask", "distributed", "pylops", "zarr"}
SLOW = {"matplotlib", "imageio", "tifffile", "scipy.stats", "scipy.signal", "scipy.interpolate"}
COMMAND = "from lensolve.cli import main; main()"


@pytest.mark.parametrize(
    ("code", "arguments", "unwanted"),
    [
        (COMMAND, "--help", {"numpy", "scipy"}),
        (COMMAND, "run data.npy --psf gaussian:1,1 -o out.npy", SLOW),
        (COMMAND, "demo", set()),
        (
            "import numpy, lensolve as ls; "
            "ls.deconvolve(numpy.load('data.npy'), ls.psf.disk(2), prior=ls.priors.Smoothness())",
            "",
            SLOW | {"click"},
        ),
    ],
    ids=["help", "run", "demo", "library"],
)
def test_only_what_is_needed_is_imported(code, arguments, unwanted, tmp_path):
    np.save(tmp_path / "data.npy", np.random.default_rng(0).poisson(50, (24, 24)))
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
    output = subprocess.check_output(
        [sys.executable, "-c", report + code, *arguments.split()], cwd=tmp_path
    )
    loaded = set(output.splitlines()[-1].decode().split())
    assert "lensolve" in loaded
    assert not loaded & (unwanted | EXTRAS)
