"""The main thread of a one-thread worker, which runs its tasks since only it can handle signals."""

import queue
import threading
from collections.abc import Callable


class MainThread:
    def __init__(self) -> None:
        self.is_free = False
        self._ident: int | None = None
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def lend(self) -> None:
        """The calling thread will do the jobs that it gets from ``next_job``."""
        self._ident, self.is_free = threading.get_ident(), True

    def offer(self, job: Callable[[], None]) -> bool:
        if not self.is_free:
            return False
        self.is_free = False
        self._jobs.put(job)
        return True

    def next_job(self) -> Callable[[], None]:
        return self._jobs.get()

    def release(self) -> None:
        """Any thread may say that its job is about to end."""
        if threading.get_ident() == self._ident:
            self.is_free = True
