"""Whether ``tidemill.compat`` stands in for dask.distributed in this process.

Where dask and Tidemill behave differently, dask's behaviour then applies. Each such place reads
``is_installed``.
"""

VARIABLE = "_TIDEMILL_STAND_IN"  # Processes that inherit it install the stand-in with Tidemill.

is_installed = False
worker_setup = b""  # The pickled call that installs it in a worker.
shares_inputs = False

_REASONS = {
    "cancel() was called": "unknown",
    "it was released": "unknown",
    "its input ": "lost dependencies",
    "the cluster was restarted": "scheduler-restart",
    "the connection with the scheduler": "scheduler-connection-lost",
    "its scheduler has closed": "scheduler-connection-lost",
}


def dasks_reason(reason: str) -> str:
    """For a cancellation. Programs compare these with the error's ``reason``."""
    return next((dasks for ours, dasks in _REASONS.items() if reason.startswith(ours)), reason)
