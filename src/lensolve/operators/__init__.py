"""Linear maps between grids, with exact adjoints."""

from .base import Operator
from .boundaries import BOUNDARIES
from .convolution import Convolution
from .laplacian import Laplacian
from .stacked import Stacked
from .varying import VaryingConvolution
from .wrapped import Identity, as_operator

__all__ = [
    "BOUNDARIES",
    "Convolution",
    "Identity",
    "Laplacian",
    "Operator",
    "Stacked",
    "VaryingConvolution",
    "as_operator",
]
