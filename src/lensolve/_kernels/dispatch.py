"""Loads each kernel as compiled for the best instruction set that this processor has."""

import os
from functools import cache
from importlib import import_module
from types import ModuleType


def _load_machine() -> ModuleType:
    """Load OpenMP, with idle threads that soon sleep unless the user has chosen otherwise.

    By default GCC's spin for milliseconds, on the cores that the FFT's threads need next.
    """
    if "GOMP_SPINCOUNT" in os.environ or "OMP_WAIT_POLICY" in os.environ:
        return import_module(f"{__package__}.machine")
    os.environ["GOMP_SPINCOUNT"] = "2000"
    try:
        return import_module(f"{__package__}.machine")
    finally:
        del os.environ["GOMP_SPINCOUNT"]


machine = _load_machine()
TARGETS = machine.targets()
_target = TARGETS[-1]


@cache
def compiled(topic: str) -> ModuleType:
    """The extension module built from ``topic.pyx``."""
    return import_module(f"{__package__}.{topic}_{_target}")


def select(target: str) -> str:
    """Use the kernels of one of `TARGETS` from now on, and return the previous choice."""
    global _target
    if target not in TARGETS:
        raise ValueError(f"this machine runs the instruction sets {TARGETS}, not {target!r}")
    previous, _target = _target, target
    compiled.cache_clear()
    return previous


select(os.environ.get("LENSOLVE_TARGET") or _target)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=machine.release_threads)
