"""TIFF, with the axes, voxel size and channels of ImageJ, OME and Zeiss LSM."""

from .ome import members
from .reading import read
from .writing import check_layout, companions, read_layers, write

__all__ = ["check_layout", "companions", "members", "read", "read_layers", "write"]
