"""Start-up stays quick, and extras stay optional, because little is imported until it is used."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import numpy as np
import pytest

import lensolve

EXTRAS = {"arviz", "astropy", "dask", "distributed", "pylops", "zarr"}
SLOW = {"matplotlib", "PIL", "tifffile", "scipy.stats", "scipy.signal", "scipy.interpolate"}
SLOW |= {"scipy.ndimage", "scipy.optimize", "tqdm"}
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


LAYERS = (
    "_kernels operators solvers psf noise priors defects sources io plots model posterior "
    "deconvolution batches api examples cli"
)


def imported(node, package):
    """The names that run-time imports under this node ask for, lazy ones too."""
    if isinstance(node, ast.ImportFrom) and node.level:
        base = resolve_name("." * node.level + (node.module or ""), package)
        yield from ((base, f"{base}.{alias.name}") for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child, package)


def test_imports_point_one_way():
    root, asked = Path(lensolve.__file__).parents[1], {}
    for path in root.glob("lensolve/**/*.py"):
        *package, stem = path.relative_to(root).with_suffix("").parts
        name = ".".join([*package, stem]).removesuffix(".__init__")
        asked[name] = list(imported(ast.parse(path.read_bytes()), ".".join(package)))
    graph = {
        name: {full if full in asked else base for base, full in pairs} - {name}
        for name, pairs in asked.items()
    }
    del graph["lensolve"]  # which only publishes names, lazily
    TopologicalSorter(graph).prepare()  # raises on a cycle
    rank = {f"lensolve.{layer}": place for place, layer in enumerate(LAYERS.split())}
    for name, targets in graph.items():
        own, *others = (rank.get(".".join(n.split(".")[:2])) for n in (name, *targets))
        assert own is None or all(other is None or other <= own for other in others), name
