"""A machine that other users' jobs compete for, in the order of EASY backfilling.

Jobs start first come, first served. One may pass those ahead of it if it is sure, by the time
limits that all have asked for, not to delay the first.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from tidemill.simulation.clock import Clock
from tidemill.workflows.swf import QueueLog

_MOST_TRIED = 500  # As a real scheduler, it looks only so far down the queue.


@dataclass(eq=False)
class Claim:
    cores: int
    limit: float
    runtime: float = math.inf  # Ours run until they are released.
    on_start: Callable[[], None] | None = None


class Machine:
    def __init__(self, log: QueueLog, start: float, clock: Clock) -> None:
        """The clock's zero is ``start`` seconds into the log."""
        self._clock, self._free = clock, log.cores
        self._arrivals = deque(
            (job.submitted - start, Claim(job.processors, job.limit, job.runtime))
            for job in log.jobs
        )
        self._queue: list[Claim] = []
        self._running: dict[Claim, float] = {}  # With when each reaches its limit.
        self._endings: list[tuple[float, int, Claim]] = []
        self._count = 0
        self._wake_at = math.inf

    def submit(self, claim: Claim) -> None:
        self._catch_up()
        self._queue.append(claim)
        self._review()

    def release(self, claim: Claim) -> None:
        self._catch_up()
        if self._running.pop(claim, None) is not None:
            self._free += claim.cores
        elif claim in self._queue:
            self._queue.remove(claim)
        self._review()

    def estimates(self) -> dict[Claim, float]:
        """In how many seconds each waiting job starts, if all go in turn and use up their time."""
        self._catch_up()
        ends = sorted((when, claim.cores) for claim, when in self._running.items())
        free, when, starts = self._free, self._clock.now, {}
        for claim in self._queue[:_MOST_TRIED]:
            while free < claim.cores:
                when, cores = heapq.heappop(ends)
                free += cores
            free, starts[claim] = free - claim.cores, when - self._clock.now
            heapq.heappush(ends, (when + claim.limit, claim.cores))
        return starts

    @property
    def _next_event(self) -> float:
        return min(
            (each[0][0] for each in (self._arrivals, self._endings) if each), default=math.inf
        )

    def _catch_up(self) -> None:
        """Others' jobs need the clock only while one of ours waits behind them."""
        while (when := self._next_event) <= self._clock.now:
            while self._endings and self._endings[0][0] <= when:
                claim = heapq.heappop(self._endings)[2]
                del self._running[claim]
                self._free += claim.cores
            while self._arrivals and self._arrivals[0][0] <= when:
                self._queue.append(self._arrivals.popleft()[1])
            self._schedule(when)

    def _review(self) -> None:
        self._schedule(self._clock.now)
        if self._next_event < self._wake_at and any(each.on_start for each in self._queue):
            self._wake_at = self._next_event
            self._clock.at(self._wake_at, self._wake)

    def _wake(self) -> None:
        self._wake_at = math.inf
        self._catch_up()
        self._review()

    def _schedule(self, now: float) -> None:
        queue = self._queue
        while queue and queue[0].cores <= self._free:
            self._start(queue.pop(0), now)
        if not queue or not self._free:
            return
        reserved_at, spare = now, self._free - queue[0].cores
        for claim, ends in sorted(self._running.items(), key=lambda item: item[1]):
            if spare >= 0 and ends > reserved_at:
                break
            reserved_at, spare = ends, spare + claim.cores
        for claim in queue[1:_MOST_TRIED]:
            is_done_in_time = now + claim.limit <= reserved_at < math.inf
            if claim.cores <= self._free and (is_done_in_time or claim.cores <= spare):
                spare -= 0 if is_done_in_time else claim.cores
                queue.remove(claim)
                self._start(claim, now)

    def _start(self, claim: Claim, now: float) -> None:
        self._running[claim] = now + claim.limit
        self._free -= claim.cores
        if claim.on_start is not None:
            self._clock.after(0, claim.on_start)
        else:
            self._count += 1
            heapq.heappush(self._endings, (now + claim.runtime, self._count, claim))
