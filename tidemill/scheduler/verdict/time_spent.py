"""Divides the time in which a cluster had tasks by what its threads were doing.

Each moment is shared out equally among the threads that were connected, and those that had been
asked for, had a task waiting for them, and had not come. So the parts add up to wall-clock time.
"""

from typing import NamedTuple

from tidemill.scheduler.port import JobWaits

_MOST_SECONDS_TO_HAND_OUT_A_TASK = 60e-6


class Totals(NamedTuple):
    """Since the scheduler started. All seconds but the first two are summed over threads."""

    elapsed: float = 0.0
    with_tasks: float = 0.0
    connected: float = 0.0
    running: float = 0.0
    loading: float = 0.0
    storing: float = 0.0
    preparing: float = 0.0  # Imports and plugins.
    finished: float = 0.0  # Tasks.


class Parts(NamedTuple):
    queue: float
    start_up: float
    loading: float
    running: float
    storing: float
    idle: float


class TimeSpent:
    def __init__(self) -> None:
        self.totals = Totals()
        self.handing_out = 0.0  # The idle seconds that the number of tasks can account for.
        self._missing = 0.0
        self._awaiting = self._running = self._loading = self._storing = self._preparing = 0.0

    def advance(self, totals: Totals, missing: float) -> float:
        """``missing`` threads are awaited now. Returns the new seconds with tasks."""
        step = Totals(*(now - before for now, before in zip(totals, self.totals, strict=True)))
        if step.elapsed <= 0:
            return 0.0
        present = step.connected / step.elapsed
        awaited = self._missing if present else max(self._missing, missing)
        self.totals, self._missing = totals, missing
        if threads := present + awaited:
            self._awaiting += step.with_tasks * awaited / threads
            self._running += step.running / threads
            self._loading += step.loading / threads
            self._storing += step.storing / threads
            self._preparing += step.preparing / threads
            busy = step.running + step.loading + step.storing + step.preparing
            idle = max(0.0, step.with_tasks * present - busy) / threads
            self.handing_out += min(idle, step.finished * _MOST_SECONDS_TO_HAND_OUT_A_TASK)
        return step.with_tasks

    def parts(self, waits: JobWaits) -> Parts:
        """Only the jobs know, and only afterwards, how much of the wait for them was the queue."""
        queue = self._awaiting * waits.queued / ((waits.queued + waits.starting) or 1)
        at_hand = self.totals.with_tasks - self._awaiting
        busy = [max(0.0, e) for e in (self._preparing, self._loading, self._running, self._storing)]
        # Tasks that wait for others overlap with them.
        scale = min(1.0, at_hand / sum(busy)) if sum(busy) else 0.0
        preparing, loading, running, storing = (each * scale for each in busy)
        idle = max(0.0, at_hand - sum(busy))
        return Parts(queue, self._awaiting - queue + preparing, loading, running, storing, idle)
