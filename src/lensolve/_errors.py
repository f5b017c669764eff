"""The exception for data that cannot be solved."""


class DataError(ValueError):
    """A frame cannot be solved because of its values, or those of its maps or its PSF.

    For instance, every sample is masked, one is infinite, or a count is negative. A batch catches
    this exception alone, and reports the frame in `Result.errors`.
    """
