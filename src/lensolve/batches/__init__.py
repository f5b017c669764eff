"""Many frames, and arrays in tiles, in memory or through Dask."""
