"""A sampling profiler of tasks. It has a thread only while someone wants a profile."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from tidemill.protocol.stacks import SAMPLE_SECONDS, Sample, Stack
from tidemill.worker.task.context import TaskThread
from tidemill.worker.task.stacks import stacks_of

_SEND_SECONDS, _SEND_WHEN_IDLE_SECONDS = 0.5, 0.05


class Sampler:
    def __init__(
        self,
        runs: Callable[[], Iterable[tuple[int, TaskThread]]],
        send: Callable[[Sequence[Sample]], object],
    ) -> None:
        self._runs = runs
        self._send = send
        self._seconds = defaultdict[tuple[int, Stack], float](float)
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self.sampled_elsewhere: set[int] = set()  # Runs whose own process has a sampler.

    def run(self) -> None:
        """Until ``stop``. A task may hold the GIL for long, so a sample counts for its delay."""
        sampled = sent = time.monotonic()
        while not self._stopping.wait(SAMPLE_SECONDS):
            runs = [each for each in self._runs() if each[0] not in self.sampled_elsewhere]
            before, sampled = sampled, time.monotonic()
            with self._lock:
                for each in stacks_of(runs) if runs else ():
                    self._seconds[each] += sampled - before
            if sampled - sent > (_SEND_SECONDS if runs else _SEND_WHEN_IDLE_SECONDS):
                sent = sampled
                self.flush()

    def flush(self) -> None:
        with self._lock:
            if self._seconds:
                self._send([(*each, seconds) for each, seconds in self._seconds.items()])
                self._seconds.clear()

    def stop(self) -> None:
        self._stopping.set()
        self.flush()
