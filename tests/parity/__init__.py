"""Tests of dask's API that run on ``distributed`` too, so that dask checks what they expect.

``make test-parity`` runs them on dask and on Tidemill, and then once more under the stand-in.
"""
