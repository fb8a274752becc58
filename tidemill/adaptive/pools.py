"""What the policy knows of each pool, and which pool is to run what."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from tidemill.adaptive.arrivals import Arrivals
from tidemill.adaptive.effort import Effort
from tidemill.model.resources import (
    NODE_MEMORY,
    NOT_USED_UP,
    PER_RANK,
    SLACK,
    Needs,
    Offer,
    fits,
    per_rank,
    ranks_of,
    ranks_per_job,
)

if TYPE_CHECKING:
    from tidemill.model.tariffs import Tariff

MAIN = "default"
_LEAST_PATIENCE_SECONDS = 60.0
_PATIENCE_IN_WAITS = 2.0


@dataclass(eq=False)
class PoolView:
    name: str
    arrivals: Arrivals
    offer: Offer | None = None  # Of one worker; None if that is not known.
    threads: float = 1
    cores: float = 1  # What a worker is billed for.
    label: str = ""  # What its waits are remembered under. If it is empty, they are not.
    per_job: int = 1  # The workers of a whole job.
    fewest_in_job: int | None = None  # Unless its jobs are always whole.
    sizes: Counter[int] = field(default_factory=Counter)  # How many jobs of each it plans.
    next_sizes: Sequence[int] = ()  # Of the jobs that its scaler has just decided to add.
    walltime_needed: float = math.inf  # By the jobs that are submitted now.
    planned: int = 0
    live: int = 0
    leaving: int = 0  # No longer planned, but still at their tasks.
    most_used: float = 0  # The most workers that it has had tasks for.
    # Since when each untimed stage has had tasks waiting while the pool has had workers.
    on_trial_since: dict[Hashable, float] = field(default_factory=dict)
    effort: Effort = field(default_factory=Effort)
    ceiling: float = math.inf  # The most workers that it will have, as things are set.
    floor: int = 0  # The fewest.
    reach: Offer = field(default_factory=dict)  # The limits that these put on a wide task.
    patience: float | None = None
    tariff: "Tariff | None" = None
    speed: float = 1.0
    promised: int = 0  # The workers that it is to have for tasks with deadlines.
    has_stopped: bool = False
    is_starved: bool = False  # Its work is offered to the next pool, too.

    def follow(
        self, plan: Set[Hashable], awaited: Set[Hashable], live: Set[Hashable], now: float
    ) -> None:
        self.planned, self.live = len(plan), len(live)
        self.arrivals.follow(awaited, live, now)

    @property
    def least_job(self) -> int:
        return min(self.fewest_in_job or self.per_job, self.per_job)

    def takes(self, needs: Needs) -> bool:
        if self.offer is None or not needs:
            return True
        is_cramped = self.fewest_in_job and 0 < self.ceiling < self.per_job
        return fits(needs, {**self.offer, **self.reach}) and not (
            is_cramped and self.share(needs) > self.ceiling
        )

    def share(self, needs: Needs) -> float:
        """How many workers, or how much of one, such a task keeps from others like it."""
        if not needs or self.offer is None:
            return 1 / self.threads
        ranks = ranks_of(needs) or 1
        share = ranks * per_rank(needs)["cores"] / self.threads
        has_whole_nodes = self.offer["cores"] < math.inf
        if self.least_job < self.per_job:  # It can have a job that is just large enough.
            memory = ranks * per_rank(needs).get("memory", 0) / self.offer[NODE_MEMORY]
            share = max(share, memory * self.per_job)
            share = math.ceil(share - SLACK) if share > 1 else share
        elif has_whole_nodes:
            in_a_job = ranks_per_job(needs, self.offer) // ranks
            share = max(share, self.per_job / max(1, in_a_job))
        for name, amount in needs:
            if name not in NOT_USED_UP:
                in_a_worker = max(1.0, min(1e9, self.offer.get(name, 0) / amount + SLACK) // 1)
                times = ranks if name in PER_RANK and not has_whole_nodes else 1
                share = max(share, times / in_a_worker)
        return share

    def capacity(self, now: float) -> list[tuple[float, float]]:
        """In how many seconds it has how many more workers at work."""
        cost, coming = self.arrivals.cost(now), dict[float, float]()
        for asked in self.arrivals.pending.values():
            coming[asked] = coming.get(asked, 0) + 1
        unasked = self.planned - self.live - len(self.arrivals.pending)
        later = [(max(0.0, asked + cost - now), count) for asked, count in coming.items()]
        return [(0.0, self.live), *later, (cost, max(0, unasked))]

    @property
    def seconds_of_patience(self) -> float:
        learned = max(_LEAST_PATIENCE_SECONDS, _PATIENCE_IN_WAITS * self.arrivals.usual_wait)
        return learned if self.patience is None else self.patience


class Sharers(NamedTuple):
    """The workers of other pools that share one's work, counted as workers of that one."""

    before: float  # Of starved pools that fall back on it.
    after: float  # Of the pools that it falls back on.

    def leave_to(self, pool: PoolView, target: int) -> int:
        """A starved pool withdraws as many requests as the pools after it have made good."""
        if not self.after:
            return target
        return max(min(target, pool.live), math.floor(min(target, pool.ceiling) - self.after))


def candidates(pools: Iterable[PoolView], needs: Needs) -> list[PoolView]:
    """The pools that could run such tasks, best first. GPUs are spent on others only if need be."""
    fitting = [pool for pool in pools if pool.ceiling and pool.takes(needs)]
    if _has_gpus(needs):
        return fitting
    plain = [pool for pool in fitting if not _has_gpus((pool.offer or {}).items())]
    if all(pool.has_stopped for pool in plain):
        return plain + [pool for pool in fitting if pool not in plain]
    return plain


def owners(pools: Iterable[PoolView], needs: Needs) -> list[PoolView]:
    """The best pool, and after each that is starved, the next."""
    chosen = []
    for pool in candidates(pools, needs):
        chosen.append(pool)
        if not pool.is_starved:
            break
    return chosen


def _has_gpus(amounts: Iterable[tuple[str, float]]) -> bool:
    return any(amount and name.lower() in ("gpu", "gpus") for name, amount in amounts)
