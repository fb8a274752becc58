"""What code that runs in a worker can find out about where it is."""

import threading
from collections.abc import Callable
from typing import Any

from tidemill.protocol.handshake import Credentials
from tidemill.protocol.messages import WorkerInfo


class WorkerContext:
    """What ``get_worker`` returns. Attributes set on it last as long as the worker."""

    def __init__(
        self, info: WorkerInfo, folder: str, scheduler: str, credentials: Credentials
    ) -> None:
        self.name = self.id = info.name
        self.address = info.address
        self.nthreads = info.nthreads
        self.memory_limit = info.memory_limit
        self.local_directory = folder
        self._scheduler_address = scheduler
        self._credentials = credentials
        self._client: Any = None  # Shared by the tasks that call ``get_client``.
        self._client_lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<Worker {self.name!r} at {self.address}>"


class _Current(threading.local):
    worker: WorkerContext | None = None
    # Gives the running task's slot to a new thread. Called before the task waits for others.
    secede: Callable[[], None] | None = None


current = _Current()


def get_worker() -> WorkerContext:
    """The worker that runs the calling task."""
    if current.worker is None:
        raise ValueError("No worker found: get_worker() only works inside a task.")
    return current.worker
