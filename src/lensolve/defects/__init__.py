"""Readings that no scene could have given through the PSF."""

from .plateaus import filled_regions, may_hold_fill, smeared_saturation
from .prediction import Predictors
from .spikes import find_spikes

__all__ = ["Predictors", "filled_regions", "find_spikes", "may_hold_fill", "smeared_saturation"]
