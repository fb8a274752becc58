"""Lets only one thread of a process into the netCDF and HDF5 libraries, which are not thread-safe.

xarray has locks for this, with two gaps that crash workers of several threads. Each process names
them at random, so a dataset that was opened in another brings locks of its own. And a file's
metadata is read without them.
"""

import functools
import threading
from typing import Any

from tidemill.runtime.imports import when_imported
from tidemill.runtime.patches import Patch


class _Reentrant:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.acquire, self.release = self._lock.acquire, self._lock.release

    def locked(self) -> bool:
        if is_free := self.acquire(blocking=False):
            self.release()
        return not is_free

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()


_LIBRARIES = _Reentrant()
_HDF5, _NETCDF = "tidemill-HDF5_LOCK", "tidemill-NETCDFC_LOCK"  # The same in every process.


def guard() -> None:
    when_imported("xarray", _share_locks)
    when_imported("xarray", _lock_while_opening)


def _share_locks() -> None:
    by_token = Patch("xarray.backends.locks:SerializableLock._locks").current
    by_token[_HDF5] = by_token[_NETCDF] = _LIBRARIES
    Patch("xarray.backends.locks:HDF5_LOCK.token").replace(_HDF5)
    Patch("xarray.backends.locks:HDF5_LOCK.lock").replace(_LIBRARIES)
    Patch("xarray.backends.locks:NETCDFC_LOCK.token").replace(_NETCDF)
    Patch("xarray.backends.locks:NETCDFC_LOCK.lock").replace(_LIBRARIES)


def _lock_while_opening() -> None:
    patch = Patch("xarray.backends.netCDF4_:NetCDF4BackendEntrypoint.open_dataset")
    original = patch.current

    @functools.wraps(original)
    def open_dataset(*arguments: Any, **keywords: Any) -> Any:
        with _LIBRARIES:
            return original(*arguments, **keywords)

    patch.replace(open_dataset)
