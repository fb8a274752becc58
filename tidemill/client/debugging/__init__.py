"""Seeing why a run is slow or has failed, under dask's names."""
