"""Errors and warnings as single lines, in the command line's own terms."""

import logging
import re
from typing import Any

import click

#: The exceptions by which the library turns down an input. Any other is a bug, and shows as one.
REFUSALS = (ValueError, OSError, MemoryError, ModuleNotFoundError, NotImplementedError)

_KEYWORD = re.compile(
    r"`?\b(axes|origin|boundary|bounds|saturation|sharpness|rtol|background|exposure|offset)"
    r"""=(\([-\w., ]*\)|"\w+"|'\w+'|[-+\w]+(?:\.\d+)?)`?"""
)
_LAW = re.compile(r"\b(PoissonGaussian|HighCount|LogNormal)(?= )")
_PHRASES = {
    "overwrite=True": "--overwrite",
    "sources=False": "--no-sources",
    "lensolve.psf.from_sources": "`lensolve psf stars FILE` (from_sources)",
    "psf.widefield, psf.from_sources or psf.gaussian(None)": "--psf widefield, beads or gaussian",
    "let deconvolve estimate a shape such as psf.moffat(None)": "estimate a shape, as --psf moffat",
    "leave origin out": "leave --origin out",
    "origin may be": "--origin may be",
    " in axes": " in --axes",
    "with memory=": "with --memory",
}


def one_line(message: object) -> str:
    """`message` on one line, with advice such as axes=(1, 2) spelled --axes 1,2."""

    def option(keyword: re.Match[str]) -> str:
        value = re.sub(r"""[()"' ]""", "", keyword[2]).rstrip(",").replace("None", "none")
        return f"--{keyword[1]} {value}"

    def law(name: re.Match[str]) -> str:
        return f"{name[1]} (--noise {re.sub(r'(?<=.)(?=[A-Z])', '-', name[1]).lower()})"

    text = " ".join((str(message) or type(message).__name__).split())
    for phrase, spelling in _PHRASES.items():
        text = text.replace(phrase, spelling)
    return _LAW.sub(law, _KEYWORD.sub(option, text))


def complain(message: object) -> None:
    click.echo(f"error: {one_line(message)}", err=True)


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"warning: {one_line(message)}", err=True)


def silence_decoders() -> None:
    """tifffile logs each odd tag, often hundreds. Whatever harms the samples is an error here."""
    logging.getLogger("tifffile").disabled = True
