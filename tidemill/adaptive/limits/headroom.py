"""How far a cluster on one machine may grow when the user has set no maximum."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tidemill.scheduler.port import WorkerState

_THREADS_PER_CORE = 8
_FULL = 0.85
# How long a large demand may wait for a first measurement, so that one step can answer it.
_MEASURING_SECONDS = 0.7


@dataclass(frozen=True)
class Load:
    """What the cluster's own workers were last measured to use."""

    workers: int
    busy_slots: int
    cpu: float
    memory: int


class Headroom:
    def __init__(self, cores: int, memory: int, threads_each: int) -> None:
        """``memory`` is zero if the workers are threads, whose own use cannot be told."""
        self._cores = cores
        self._memory = memory
        self._threads_each = threads_each
        self._unmeasured_since: float | None = None

    def load_of(self, workers: Iterable[WorkerState]) -> Load:
        workers = list(workers)
        processes = {worker.pid: worker for worker in workers}.values()
        return Load(
            workers=len(workers),
            busy_slots=sum(worker.busy_slots for worker in workers),
            cpu=sum(worker.cpu for worker in processes),
            memory=sum(worker.memory for worker in processes) if self._memory else 0,
        )

    def limit(self, wanted: int, planned: int, load: Load, now: float, *, cautious: bool) -> int:
        """``wanted``, or fewer. If cautious, cores are shared only once seen to be idle."""
        wanted = min(wanted, max(1, _THREADS_PER_CORE * self._cores // self._threads_each))
        one_per_core = math.ceil(self._cores / self._threads_each)
        since, self._unmeasured_since = self._unmeasured_since, None
        if wanted <= planned:
            return wanted
        room: float = wanted
        if load.memory:
            room = min(room, _FULL * self._memory / (load.memory / load.workers))
        if load.cpu >= _FULL * self._cores:
            room = 0
        elif cautious and load.busy_slots:
            slots = load.busy_slots * self._cores / max(load.cpu, 1e-3)
            room = min(room, max(one_per_core, slots / self._threads_each))
        elif cautious and wanted > one_per_core:
            self._unmeasured_since = since = now if since is None else since
            measuring = load.workers and now - since < _MEASURING_SECONDS
            room = 0 if measuring else min(room, one_per_core)
        return max(planned, int(room))
