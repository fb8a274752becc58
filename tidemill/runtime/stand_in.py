"""Whether ``tidemill.compat`` stands in for dask.distributed in this process.

Where dask and Tidemill behave differently, dask's behaviour then applies. Each such place reads
``is_installed``.
"""

VARIABLE = "_TIDEMILL_STAND_IN"  # Processes that inherit it install the stand-in with Tidemill.

is_installed = False
worker_setup = b""  # The pickled call that installs it in a worker.
shares_inputs = False
