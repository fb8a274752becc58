"""A pool's jobs: which to start or stop so that they match the plan. No I/O and no clock."""

import enum
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field

_FIRST_BACKOFF_SECONDS = 0.05
_LONGEST_BACKOFF_SECONDS = 60.0
_FAILURES_BEFORE_BREAKDOWN = 3


class JobState(enum.Enum):
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"


@dataclass
class Orders:
    start: list[Hashable] = field(default_factory=list)
    stop: list[Hashable] = field(default_factory=list)
    wake_at: float | None = None


class Pool:
    """A job's state changes only when its back end says so."""

    def __init__(self) -> None:
        self.jobs: dict[Hashable, JobState] = {}
        self.last_error: BaseException | None = None
        self._failures = 0  # Starts in a row that failed.
        self._resume_at = 0.0

    @property
    def broken(self) -> bool:
        """Whether starts keep failing. They are still tried, ever less often."""
        return self._failures >= _FAILURES_BEFORE_BREAKDOWN

    def matches(self, plan: Collection[Hashable]) -> bool:
        running = (self.jobs.get(name) is JobState.RUNNING for name in plan)
        return len(self.jobs) == len(plan) and all(running)

    def reconcile(self, plan: Collection[Hashable], now: float) -> Orders:
        orders = Orders()
        for name, state in self.jobs.items():
            if name not in plan and state is not JobState.STOPPING:
                self.jobs[name] = JobState.STOPPING
                orders.stop.append(name)
        missing = [name for name in plan if name not in self.jobs]
        if missing and now < self._resume_at:
            orders.wake_at = self._resume_at
        else:
            self.jobs.update(dict.fromkeys(missing, JobState.STARTING))
            orders.start = missing
        return orders

    def started(self, name: Hashable) -> None:
        self._failures, self._resume_at, self.last_error = 0, 0.0, None
        if self.jobs[name] is JobState.STARTING:
            self.jobs[name] = JobState.RUNNING

    def stays(self, name: Hashable) -> None:
        """A job that was told to stop holds results that have nowhere to go."""
        self.jobs[name] = JobState.RUNNING

    def ended(self, name: Hashable, error: BaseException | None, now: float) -> None:
        if self.jobs.pop(name) is JobState.STARTING and error is not None:
            self.last_error = error
            if now >= self._resume_at:  # Jobs that fail side by side are one failure.
                self._failures += 1
                backoff = _FIRST_BACKOFF_SECONDS * 2 ** min(self._failures, 20)
                self._resume_at = now + min(backoff, _LONGEST_BACKOFF_SECONDS)

    def validate(self) -> None:
        assert (self._failures > 0) == (self.last_error is not None)
        assert self._failures or not self._resume_at
