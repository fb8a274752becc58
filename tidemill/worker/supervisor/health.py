"""A supervisor's watch on its worker processes: their memory, and whether they still work."""

import asyncio
import time
from collections.abc import Callable, Collection

from tidemill.config.units import format_size
from tidemill.protocol.connections.launch import WorkerSettings
from tidemill.protocol.connections.node import Paused
from tidemill.worker.shared.cells import CHILD, EPOCH, PEAK, RUN, SIGNAL, THREAD
from tidemill.worker.supervisor.pressure import Measure, Remedy, remedies
from tidemill.worker.supervisor.usage import has_lost_thread, is_stopped, own_memory
from tidemill.worker.supervisor.worker_handle import WorkerHandle

_LOOK_SECONDS = 0.1
_IDLE_LOOK_SECONDS = 0.5
_THREADS_LOOK_SECONDS = 1.0


class HealthCheck:
    def __init__(
        self,
        workers: Collection[WorkerHandle],
        worker_settings: WorkerSettings,
        frozen_seconds: float,
        tell: Callable[[Paused], None],
    ) -> None:
        self._workers = workers
        self._worker_settings = worker_settings
        self._frozen_seconds = frozen_seconds
        self._tell = tell
        self._frozen_since: dict[WorkerHandle, float] = {}
        self._looked = time.monotonic()
        self._resting: set[WorkerHandle] = set()
        self._threads_seen = 0.0
        self._lost_threads: set[tuple[WorkerHandle, int]] = set()

    async def look(self, is_awake: Callable[[], bool]) -> None:
        await asyncio.sleep(_LOOK_SECONDS)
        now, workers = time.monotonic(), [each for each in self._workers if each.is_measurable]
        if is_awake() or now - self._looked > _IDLE_LOOK_SECONDS or self._resting:
            self._looked = now
            self._end_frozen(workers, now)
            self._relieve(workers)
            for worker in workers:
                _note_peaks(worker)
            if now - self._threads_seen > _THREADS_LOOK_SECONDS:
                self._threads_seen = now
                self._end_maimed(workers)

    def _end_maimed(self, workers: list[WorkerHandle]) -> None:
        """Compiled code can end a thread without a word. A process that is dying gets one look."""
        threads = (
            (worker, thread)
            for worker in workers
            for watch in worker.watches
            if worker.control.is_open and (thread := watch.cell.words[THREAD])
        )
        lost = {each for each in threads if has_lost_thread(each[0].launched.pid or 0, each[1])}
        for worker, _ in lost & self._lost_threads:
            worker.kill("lost a thread that runs its tasks")
        self._lost_threads = lost

    def _end_frozen(self, workers: list[WorkerHandle], now: float) -> None:
        frozen = (each for each in workers if is_stopped(each.launched.pid or 0))
        self._frozen_since = {each: self._frozen_since.get(each, now) for each in frozen}
        for worker, since in self._frozen_since.items():
            if now - since >= self._frozen_seconds:
                worker.kill(
                    f"was stopped by a signal for {self._frozen_seconds:g} s, and so given up"
                )

    def _relieve(self, workers: list[WorkerHandle]) -> None:
        shares = self._worker_settings.pause_at, self._worker_settings.terminate_at
        chosen = remedies([self._measure(each, exact=False) for each in workers], *shares)
        if set(chosen) - {Remedy.NONE}:  # A forked child shares pages with its worker.
            chosen = remedies([self._measure(each, exact=True) for each in workers], *shares)
        self._resting.clear()
        for worker, remedy in zip(workers, chosen, strict=True):
            used = format_size(worker.memory)
            if remedy is Remedy.KILL:
                worker.kill(f"was killed for using too much memory ({used})", for_memory=True)
            elif remedy is Remedy.RECYCLE:
                worker.kill(f"was replaced, since it still used {used} when idle", for_memory=True)
            elif worker.is_paused != (remedy is Remedy.PAUSE):
                worker.is_paused = not worker.is_paused
                self._tell(worker.pause_report())
            elif worker.is_paused and not worker.is_busy:
                self._resting.add(worker)

    def _measure(self, worker: WorkerHandle, *, exact: bool) -> Measure:
        cells, info = [watch.cell.words for watch in worker.watches], worker.info
        worker.memory = own_memory(worker.launched.pid or 0, exact=exact)
        has_worked, has_rested = any(words[EPOCH] for words in cells), worker in self._resting
        node_limit = info.offer["memory"] if info.offer["memory"] > info.memory_limit else 0
        return Measure(
            worker.memory, info.memory_limit, node_limit, worker.is_busy, has_worked, has_rested
        )


def _note_peaks(worker: WorkerHandle) -> None:
    """A command is measured by itself. A function cannot be told from its worker."""
    worker.peak_memory = max(worker.peak_memory, worker.memory)
    for words in (watch.cell.words for watch in worker.watches):
        if run := words[RUN]:
            child, memory = words[CHILD], 0 if words[SIGNAL] else worker.memory
            memory = own_memory(child, exact=False) if child else memory
            if words[RUN] == run:
                words[PEAK] = max(words[PEAK], memory)
