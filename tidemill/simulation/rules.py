"""The default policy and its baselines. Each gives a pool its scaler."""

import math
from dataclasses import dataclass

from tidemill.adaptive.pools import PoolView
from tidemill.adaptive.sizing.planner import Planner
from tidemill.adaptive.sizing.scaler import PoolScaler, ScalerSettings
from tidemill.model.resources import cores_of
from tidemill.scheduler.core.demand import DEFAULT_TARGET_SECONDS, round_up


@dataclass(frozen=True)
class Rule:
    name: str = "default"
    interval: float = 0.25
    prefer: str = "balanced"

    def scaler(self, planner: Planner, pool: PoolView, maximum: int) -> PoolScaler:
        settings = ScalerSettings(self.interval, 0, maximum, prefer=self.prefer)
        return PoolScaler(planner, pool, settings)


Default = Rule


@dataclass(frozen=True)
class _Baseline(Rule):
    interval: float = 1.0
    wait_count: int = 3

    def scaler(self, planner: Planner, pool: PoolView, maximum: int) -> PoolScaler:
        settings = ScalerSettings(self.interval, 0, maximum, self.wait_count)
        scaler = _BaselineScaler(planner, pool, settings)
        scaler.baseline = self
        return scaler

    def target(self, scaler: PoolScaler, now: float) -> int:
        raise NotImplementedError


class _BaselineScaler(PoolScaler):
    wakes = False
    baseline: _Baseline

    def work_target(self, now: float, by_base_rule: int | None = None) -> int:
        return self.baseline.target(self, now)


@dataclass(frozen=True)
class Base(_Baseline):
    """The base rule, by default with dask's settings."""

    name: str = "base"
    seconds: float = DEFAULT_TARGET_SECONDS

    def target(self, scaler: PoolScaler, now: float) -> int:
        return scaler.planner.view.base_target(now, self.seconds, scaler.pool.threads, scaler.owns)


@dataclass(frozen=True)
class TaskCount(_Baseline):
    """A slot for each runnable task, and two minutes of idling, as in Parsl."""

    name: str = "task-count"
    wait_count: int = 120

    def target(self, scaler: PoolScaler, now: float) -> int:
        runnable = scaler.planner.stages.sample()
        tasks = sum(
            n * cores_of(stage.needs) for stage, n in runnable.items() if scaler.owns(stage.needs)
        )
        return round_up(tasks / scaler.pool.threads)


@dataclass(frozen=True)
class Fixed(_Baseline):
    jobs: int = 1

    def target(self, scaler: PoolScaler, now: float) -> int:
        return self.jobs * scaler.pool.per_job


def fixed(jobs: int) -> Fixed:
    return Fixed(f"fixed-{jobs}", jobs=jobs)


def every_rule(most_jobs: int, prefer: str = "balanced") -> list[Rule]:
    sizes = [2**power for power in range(math.ceil(math.log2(most_jobs)))]
    return [Default(prefer=prefer), Base(), TaskCount(), *map(fixed, [*sizes, most_jobs])]
