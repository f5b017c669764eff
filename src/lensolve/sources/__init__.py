"""Compact sources at continuous positions: finding them, fitting them and drawing them."""

from .catalogue import Catalogue, source_table
from .response import PointResponse
from .search import Readings, find_sources

__all__ = ["Catalogue", "PointResponse", "Readings", "find_sources", "source_table"]
