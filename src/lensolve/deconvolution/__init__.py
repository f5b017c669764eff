"""The one call: its defaults and its checks."""

from .frame import deconvolve, inspect

__all__ = ["deconvolve", "inspect"]
