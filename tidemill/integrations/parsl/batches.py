"""Sends together the tasks that Parsl has ready together.

Parsl launches tasks one by one from a queue. Sending each at once would wake the client's threads
each time, and passing the GIL among them costs more than the task. No timer is involved: a batch
goes when Parsl has worked off what was in that queue, or when it is full.
"""

import threading
from collections.abc import Callable

import parsl

_MOST_HELD = 64
_LAUNCHER = "Task-Launch"  # Parsl's name for the thread that works off the queue.


class Batches:
    def __init__(self) -> None:
        self._held: list[Callable[[], None]] = []
        self._lock = threading.Lock()
        self._is_queued = False

    def add(self, send: Callable[[], None]) -> None:
        with self._lock:
            self._held.append(send)
        is_parsls = threading.current_thread().name.startswith(_LAUNCHER)
        if len(self._held) >= _MOST_HELD or not (is_parsls and self._queue_flush()):
            self.flush()

    def flush(self) -> None:
        with self._lock:
            held, self._held = self._held, []
        for send in held:
            send()

    def _queue_flush(self) -> bool:
        if self._is_queued:
            return True
        try:
            parsl.dfk()._task_launch_pool.submit(self._take_turn)
        except Exception:  # This Parsl has no such queue, or is closing.
            return False
        self._is_queued = True
        return True

    def _take_turn(self) -> None:
        self._is_queued = False
        self.flush()
