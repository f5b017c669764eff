"""Warnings that point at the line which called lensolve, however deep they arise."""

import inspect
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

type Held = list[tuple[str, type[Warning]]]

_held: ContextVar[Held | None] = ContextVar("held", default=None)


class FitWarning(UserWarning):
    """The data are not what the PSF, the noise law and the bounds could have given."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    if (held := _held.get()) is not None:
        held.append((message, category))
        return
    packages, frame = [], inspect.currentframe()
    while frame:
        packages.append(frame.f_globals.get("__name__", "").partition(".")[0])
        frame = frame.f_back
    # From the outermost of our frames, since other libraries' may lie between them.
    caller = len(packages) - packages[::-1].index(__package__) if packages else 0
    if packages[caller : caller + 1] == ["functools"]:  # a cached property
        caller += 1
    warnings.warn(message, category, stacklevel=caller + 1)


def holding(held: Held, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` and add its warnings to `held`: a worker thread has no caller to point at."""
    token = _held.set(held)
    try:
        return function(*arguments)
    finally:
        _held.reset(token)
