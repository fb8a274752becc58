"""What a new worker of a pool costs, learned from those that have come."""

import math
import statistics
from collections import deque
from collections.abc import Hashable, Set

_REMEMBERED = 9
# Workers that were asked for together and arrive this close together are one measurement.
_TOGETHER_SECONDS = 1.0
# A batch system's estimate assumes that all jobs ahead use up their walltime, and few do.
_TRUST = 0.5
_DUE, _DUE_SECONDS = 0.7, 2.0  # A request is due this long before this share of the usual wait.


class Arrivals:
    def __init__(self, assumed_wait: float = 0.0) -> None:
        self.pending: dict[Hashable, float] = {}  # When each was asked for, oldest first.
        self.usual_wait = assumed_wait  # From request to arrival: the queue, and the launch.
        self.usual_launch = math.inf  # The part of that which is billed, if it is not all.
        self.import_seconds = 0.0
        self.estimated_start: float | None = None  # The batch system's, for the next of its jobs.
        self.last_arrival = 0.0
        # The longest that a request has waited in vain since then. Without it, withdrawing a
        # request would make the next one look cheap.
        self.waited_in_vain = 0.0
        self._waits: deque[float] = deque(maxlen=_REMEMBERED)
        self._last = (0.0, 0.0)
        self._seen: Set[Hashable] = frozenset()
        self._returning: set[Hashable] = set()

    @property
    def is_measured(self) -> bool:
        return bool(self._waits)

    def follow(self, awaited: Set[Hashable], live: Set[Hashable], now: float) -> None:
        for name in [name for name in self.pending if name not in awaited]:
            if name in live:
                self.arrived(name, now)
            else:
                waited = now - self.pending.pop(name)
                if name not in self._returning:
                    self.waited_in_vain = max(self.waited_in_vain, waited)
        for name in awaited - self.pending.keys():
            self.pending[name] = now
            if name in self._seen:  # A successor is queued ahead, so its gap is not its wait.
                self._returning.add(name)
        self._returning &= self.pending.keys()
        self._seen = live

    def resume(self, name: Hashable, asked: float, is_returning: bool) -> None:
        """Take over a request of an earlier scheduler."""
        self.pending[name] = asked
        if is_returning:
            self._returning.add(name)

    def arrived(self, name: Hashable, now: float) -> None:
        asked = self.pending.pop(name, None)
        self.last_arrival, self.waited_in_vain = now, 0.0
        if asked is None or name in self._returning:
            return
        if not self._waits or asked != self._last[0] or now - self._last[1] > _TOGETHER_SECONDS:
            self._last = (asked, now)
            self._waits.append(now - asked)
            self.usual_wait = statistics.median_high(self._waits)

    def longest_pending(self, now: float) -> float:
        return now - next(iter(self.pending.values()), now)

    def wait(self, now: float) -> float:
        """A new request cannot be expected sooner than an older one that is still waiting."""
        waited = self.longest_pending(now)
        if self.pending and self.estimated_start is not None:
            waited += _TRUST * max(0.0, self.estimated_start - now)
        return max(self.usual_wait, waited, self.waited_in_vain)

    def launch(self, now: float) -> float:
        """How long a job is paid for before it works."""
        return min(self.usual_launch, self.wait(now)) + self.import_seconds

    def overdue(self, now: float) -> float:
        return max(0.0, self.longest_pending(now) - self.usual_wait)

    def is_due(self, now: float) -> bool:
        """Whether a request may well be granted at any moment, to judge by those before it."""
        return self.longest_pending(now) + _DUE_SECONDS >= _DUE * self.usual_wait

    def cost(self, now: float) -> float:
        return self.wait(now) + self.import_seconds
