"""Cluster-wide locks for the writes of dask and xarray.

Both take a scheduler that they do not know for threads, and neither has a way to say otherwise. So
the functions that choose their locks are wrapped, and behave as ever for any other scheduler.
"""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

from tidemill.client.client import Client
from tidemill.client.coordination.locks import Lock
from tidemill.client.current import get_client
from tidemill.runtime.imports import when_imported
from tidemill.runtime.patches import Patch

_ClientBehind = Callable[[Any], Client | None]


class WriteLock:
    """A ``Lock`` that never waits where that would stop its client."""

    # xarray takes its locks in the order of their ids, so a process must have one for each name.
    _known: ClassVar["weakref.WeakValueDictionary[str, WriteLock]"] = weakref.WeakValueDictionary()
    _making = threading.RLock()

    def __init__(self, name: str) -> None:
        self.name = name
        self._held: dict[int, list[Lock | None]] = {}  # By thread.

    @classmethod
    def named(cls, name: str) -> "WriteLock":
        with cls._making:
            return cls._known.setdefault(name, cls(name))

    def acquire(self, blocking: bool = True) -> bool:
        # Only a finaliser asks without blocking, to close its own handle, and in any thread.
        stack = self._held.setdefault(threading.get_ident(), [])
        lock = self._cluster_lock() if blocking and not any(stack) else None
        if lock is not None:
            lock.acquire()
        stack.append(lock)
        return True

    def release(self) -> None:
        stack = self._held[threading.get_ident()]
        lock = stack.pop()
        if not stack:
            del self._held[threading.get_ident()]
        if lock is not None:
            lock.release()

    def locked(self) -> bool:
        lock = self._cluster_lock()
        return lock is not None and bool(lock.locked())

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return WriteLock.named, (self.name,)

    def _cluster_lock(self) -> Lock | None:
        """None where the user's own process writes a file's header, before any task does."""
        try:
            client = get_client()
        except ValueError:
            return None
        return None if client.asynchronous else Lock(("write", self.name), client)


def install(client_behind: _ClientBehind) -> None:
    import dask  # Not above: a worker may load this module first, for a lock.

    def is_ours(scheduler: Any = None) -> bool:
        scheduler = scheduler or dask.config.get("scheduler", None)
        return isinstance(scheduler, Client) or client_behind(scheduler) is not None

    def lock_for_store(original: Any, collection: Any = None, scheduler: Any = None) -> Any:
        return (
            WriteLock.named(os.urandom(16).hex())
            if is_ours(scheduler)
            else original(collection, scheduler)
        )

    def name_of_scheduler(original: Any, *arguments: Any, **keywords: Any) -> Any:
        # Under this name xarray also closes a file after each write, as processes need.
        return "distributed" if is_ours() else original(*arguments, **keywords)

    def lock_for_file(original: Any, key: Any) -> Any:
        return WriteLock.named(str(key)) if is_ours() else original(key)

    def wrap_xarray() -> None:
        _wrap(Patch("xarray.backends.locks:get_dask_scheduler"), name_of_scheduler)
        _wrap(Patch("xarray.backends.locks:get_write_lock"), lock_for_file)

    _wrap(Patch("dask.utils:get_scheduler_lock"), lock_for_store)
    when_imported("xarray", wrap_xarray)


def _wrap(patch: Patch, wrapper: Callable[..., Any]) -> None:
    original = patch.current
    patch.replace_everywhere(functools.wraps(original)(functools.partial(wrapper, original)))
