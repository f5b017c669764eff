"""Arrays that are too large for one solve, in overlapping tiles: in memory, or through Dask."""
