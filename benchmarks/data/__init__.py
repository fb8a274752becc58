"""Work that moves data, on Tidemill, dask.distributed, Frisky and dask's threads."""
