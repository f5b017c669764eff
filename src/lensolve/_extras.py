"""Imports of optional packages."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say in one line which extra brings it."""
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise  # installed but broken: the extra is not the cure
        raise ModuleNotFoundError(
            f'{purpose} needs {package}: pip install "lensolve[{extra}]"', name=package
        ) from None
