"""The command line. Nothing numerical is imported until a command runs, so that help is quick."""

import atexit
import gc
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import click

from .commands import lensolve
from .messages import REFUSALS, complain, show_warning, silence_decoders

__all__ = ["main"]


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Run a command, and exit with 0, 1 for a failure, 2 for bad usage or 130 for Ctrl-C."""
    if args is None:  # the process is ours
        # Searching SciPy's modules for garbage, as they load and at exit, takes a tenth of a run.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        # A batch system ends a job with SIGTERM, which by default would leave drafts behind.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        silence_decoders()
    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            status = lensolve.main(args, prog_name="lensolve", standalone_mode=False)
        except click.ClickException as error:
            complain(error.format_message())
            status = error.exit_code
        except click.Abort:
            complain("interrupted")
            status = 130
        except REFUSALS as error:
            complain(error)
            status = 1
    sys.exit(status or 0)
