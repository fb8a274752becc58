"""A stand-in for ``distributed`` and ``dask_jobqueue``, for code that imports them itself.

Call ``install()`` before anything imports them, or run ``python -m tidemill.compat script.py``.
"""

from tidemill.compat.installing import install

__all__ = ["install"]
