"""The default policy and its baselines, in the form in which a simulated site steps them."""

import math
from dataclasses import dataclass
from typing import Protocol

from tidemill.adaptive.sizing.scaler import PoolScaler
from tidemill.scheduler.core.demand import DEFAULT_TARGET_SECONDS, round_up, workers_wanted
from tidemill.scheduler.core.state import SchedulerState


class Rule(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def interval(self) -> float: ...

    @property
    def wakes(self) -> bool:
        """Whether new demand makes it step at once, rather than at its next tick."""

    def target(self, scaler: PoolScaler, state: SchedulerState, now: float) -> int: ...

    def wait_counts(self, scaler: PoolScaler, now: float) -> tuple[int, int]: ...


@dataclass(frozen=True)
class Default:
    name: str = "default"
    interval: float = 0.25
    wakes: bool = True

    def target(self, scaler: PoolScaler, state: SchedulerState, now: float) -> int:
        return scaler.target(now)

    def wait_counts(self, scaler: PoolScaler, now: float) -> tuple[int, int]:
        return scaler.wait_counts(self.interval, now)


@dataclass(frozen=True)
class _Baseline:
    name: str
    interval: float = 1.0
    wait_count: int = 3
    wakes: bool = False

    def wait_counts(self, scaler: PoolScaler, now: float) -> tuple[int, int]:
        return self.wait_count, self.wait_count


@dataclass(frozen=True)
class Base(_Baseline):
    """The base rule, by default with dask's settings."""

    name: str = "base"
    seconds: float = DEFAULT_TARGET_SECONDS

    def target(self, scaler: PoolScaler, state: SchedulerState, now: float) -> int:
        return workers_wanted(state, now, self.seconds, scaler.pool.threads, scaler.owns)


@dataclass(frozen=True)
class TaskCount(_Baseline):
    """A slot for each runnable task, and two minutes of idling, as in Parsl."""

    name: str = "task-count"
    wait_count: int = 120

    def target(self, scaler: PoolScaler, state: SchedulerState, now: float) -> int:
        counts = (n for stage, n in state.stages.sample().items() if scaler.owns(stage.needs))
        return round_up(sum(counts) / scaler.pool.threads)


@dataclass(frozen=True)
class Fixed(_Baseline):
    jobs: int = 1

    def target(self, scaler: PoolScaler, state: SchedulerState, now: float) -> int:
        return self.jobs * scaler.pool.per_job


def fixed(jobs: int) -> Fixed:
    return Fixed(f"fixed-{jobs}", jobs=jobs)


def every_rule(most_jobs: int) -> list[Rule]:
    sizes = [2**power for power in range(math.ceil(math.log2(most_jobs)))]
    return [Default(), Base(), TaskCount(), *map(fixed, [*sizes, most_jobs])]
