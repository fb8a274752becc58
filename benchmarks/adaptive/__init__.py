"""How well clusters grow and shrink: for real, beside dask, and in simulation."""
