"""The arguments of the one call, and its defaults and checks for one frame."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..api import inspect as inspect


def __getattr__(name: str) -> Any:
    # `inspect` is published here, but covers batches too, so it is defined above them.
    if name == "inspect":
        return import_module("..api", __name__).inspect
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
