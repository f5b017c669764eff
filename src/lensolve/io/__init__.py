"""Files in and out. Each format's library is imported when a file first needs it."""

from .dataset import Axis, Channel, Dataset, Restoration
from .formats import read
from .matching import match_map, match_psf
from .results import FORMAT_VERSION, StoredResult, load_result, save_result

__all__ = [
    "FORMAT_VERSION",
    "Axis",
    "Channel",
    "Dataset",
    "Restoration",
    "StoredResult",
    "load_result",
    "match_map",
    "match_psf",
    "read",
    "save_result",
]
