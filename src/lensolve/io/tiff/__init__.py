"""TIFF, with the axes, voxel size and channels of ImageJ, OME and Zeiss LSM."""

from .ome import members
from .reading import read
from .writing import companions, read_layers, write

__all__ = ["companions", "members", "read", "read_layers", "write"]
