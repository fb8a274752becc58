"""What a supervisor does by the clock: it watches its workers' slots, and reports their usage."""

import asyncio
import itertools
from collections.abc import Callable, Collection

from tidemill.protocol.connections.node import Usage, UsageSample
from tidemill.protocol.wire.channel import Channel
from tidemill.worker.shared.cells import CHILD, PEAK, THREAD
from tidemill.worker.supervisor.usage import ContentionMeter, UsageMeter
from tidemill.worker.supervisor.worker_handle import WorkerHandle

_LOOK_SECONDS = 0.02
_REVOKE_SECONDS = 0.002
_IDLE_LOOKS_BEFORE_DOZING = 5
_BRISK_USAGE_SECONDS = 0.2
# Between two heartbeats, it reports only if its tasks take notably more memory than they did.
_PEAK_SECONDS, _NOTABLE_GROWTH = 0.5, 1.25


class Monitor:
    def __init__(self, workers: Collection[WorkerHandle], on_look: Callable[[], None]) -> None:
        self._on_look = on_look
        self._workers = workers
        self._awake = asyncio.Event()
        self._idle_looks = 0
        self._silent = 0.0  # Seconds since the last report.
        self._reported_peak = 0
        self._meters: dict[int, UsageMeter] = {}
        self._contention = ContentionMeter()

    def is_awake(self) -> bool:
        return self._awake.is_set()

    def wake(self) -> None:
        self._idle_looks = 0
        self._awake.set()

    async def look_at_slots(self, scheduler: Channel) -> None:
        await self._awake.wait()
        await asyncio.sleep(_LOOK_SECONDS)
        watches = [watch for worker in self._workers for watch in worker.watches]
        self._idle_looks = 0 if any(each.busy for each in watches) else self._idle_looks + 1
        self._on_look()
        if overdue := [watch for watch in watches if watch.look()]:
            await asyncio.sleep(_REVOKE_SECONDS)
            scheduler.send(*(message for watch in overdue for message in watch.report()))
        elif self._idle_looks == _IDLE_LOOKS_BEFORE_DOZING:
            for watch in watches:
                watch.ask_to_be_woken()
        elif self._idle_looks > _IDLE_LOOKS_BEFORE_DOZING:
            self._awake.clear()  # One look later, for a batch that began as we asked.

    async def report_usage(self, scheduler: Channel, heartbeat: float, brisk: bool) -> None:
        """The reports are also the heartbeat. A local cluster grows by them, so it is ``brisk``."""
        pause = min(_BRISK_USAGE_SECONDS if brisk else _PEAK_SECONDS, heartbeat - self._silent)
        await asyncio.sleep(pause)
        self._silent += pause
        is_at_work = self._awake.is_set() or any(worker.was_busy for worker in self._workers)
        peak = max(map(_task_memory, self._workers), default=0)
        is_news = is_at_work if brisk else peak > _NOTABLE_GROWTH * self._reported_peak
        if self._silent >= heartbeat - 1e-6 or is_news:
            self._silent, self._reported_peak = 0.0, peak
            scheduler.send(Usage(self._samples()))

    def _samples(self) -> list[UsageSample]:
        pids = {worker.launched.pid: worker.launched.is_a_process for worker in self._workers}
        readings = {pid: meter.read() for pid, meter in self._meters.items() if pid in pids}
        self._meters = {
            pid: self._meters.get(pid) or UsageMeter(pid, with_descendants=is_a_process)
            for pid, is_a_process in pids.items()
            if pid
        }
        threads = {worker: _rival_threads(worker) for worker in self._workers}
        contending = self._contention.read(itertools.chain.from_iterable(threads.values()))
        samples: list[UsageSample] = []
        for worker in self._workers:
            before, worker.was_busy = worker.was_busy, sum(each.busy for each in worker.watches)
            if reading := readings.get(worker.launched.pid or 0):
                busy = min(before, worker.was_busy)
                cpu, resident = reading
                memory = max(resident, worker.memory) + worker.stored
                peak, rivals = max(memory, worker.peak_memory), len(threads[worker] & contending)
                facts = (cpu, memory, peak, busy, rivals, _task_memory(worker))
                samples.append(UsageSample(worker.info.address, *facts))
        return samples


def _rival_threads(worker: WorkerHandle) -> set[tuple[int, int]]:
    """Those that run tasks in the worker's own process, if there are several."""
    cells = (watch.cell.words for watch in worker.watches if watch.busy)
    threads = {(worker.launched.pid or 0, words[THREAD]) for words in cells if not words[CHILD]}
    return threads if len(threads) > 1 else set()


def _task_memory(worker: WorkerHandle) -> int:
    """A command is measured by itself. Functions share what their worker takes."""
    cells = [watch.cell.words for watch in worker.watches if watch.busy]
    each = (words[PEAK] if words[CHILD] else worker.memory // len(cells) for words in cells)
    return max(each, default=0)
