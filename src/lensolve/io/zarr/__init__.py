"""Zarr arrays and OME-Zarr images. They are read lazily, and can be written tile by tile."""

from .arrays import check_layout, companions, read, read_layers, write

__all__ = ["check_layout", "companions", "read", "read_layers", "write"]
