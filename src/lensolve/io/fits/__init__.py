"""FITS images, with their planes of errors and quality."""

from .images import companions, read, read_layers, write

__all__ = ["companions", "read", "read_layers", "write"]
