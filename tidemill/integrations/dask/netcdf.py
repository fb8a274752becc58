"""Lets only one thread of a process into the netCDF and HDF5 libraries, which are not thread-safe.

xarray has locks for this, with two gaps that crash workers of several threads. Each process names
them at random, so a dataset that was opened in another brings locks of its own. And a file's
metadata is read without them.
"""

import functools
import sys
import threading
from typing import Any

from tidemill.runtime.imports import when_imported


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


def guard() -> None:
    when_imported("xarray.backends.locks", _share_locks)
    when_imported("xarray.backends.netCDF4_", _lock_while_opening)


def _share_locks() -> None:
    for name in ("HDF5_LOCK", "NETCDFC_LOCK"):
        lock = getattr(sys.modules["xarray.backends.locks"], name, None)
        if lock is not None and hasattr(lock, "_locks"):
            lock.token = f"tidemill-{name}"
            lock.lock = lock._locks[lock.token] = _LIBRARIES


def _lock_while_opening() -> None:
    entry = getattr(sys.modules["xarray.backends.netCDF4_"], "NetCDF4BackendEntrypoint", None)
    if entry is None:
        return
    original = entry.open_dataset

    @functools.wraps(original)
    def open_dataset(*arguments: Any, **keywords: Any) -> Any:
        with _LIBRARIES:
            return original(*arguments, **keywords)

    entry.open_dataset = open_dataset
