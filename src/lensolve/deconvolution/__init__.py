"""The one call: its defaults and its checks, for a frame, a batch or an array in tiles."""

from .call import deconvolve, inspect

__all__ = ["deconvolve", "inspect"]
