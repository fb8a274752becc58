"""What earlier runs of a project on a site have measured. No I/O."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tidemill.scheduler.core.durations import Kind

MOST_KINDS, MOST_POOLS = 500, 20
# A run with this many tasks of a kind counts as much as all the runs before it.
_TASKS_FOR_HALF = 2


class KindHistory(NamedTuple):
    seconds: float
    deviation: float  # The standard deviation of those.
    peak_memory: float  # Bytes. Zero if it was never measured.
    version: str  # Changes when its function is edited.

    def is_current(self, kind: Kind) -> bool:
        return self.version == kind.version.hex()


class PoolHistory(NamedTuple):
    wait: float  # From a request until its workers connect.
    launch: float  # The part of that which is billed.
    busy_seconds: float  # From its first task to its last.


@dataclass
class History:
    """In each table, the latest entry comes last."""

    kinds: dict[str, KindHistory] = field(default_factory=dict)
    pools: dict[str, PoolHistory] = field(default_factory=dict)

    def of_kind(self, kind: Kind) -> KindHistory:
        """What the next run should believe of a kind that has been timed in this one."""
        mean, version = kind.seconds / kind.finished, kind.version.hex()
        before = self.kinds.get(kind.name)
        if before is None or not before.is_current(kind):
            return KindHistory(mean, kind.deviation, kind.peak_memory, version)
        share = kind.finished / (kind.finished + _TASKS_FOR_HALF)
        gap = mean - before.seconds
        within = share * kind.deviation**2 + (1 - share) * before.deviation**2
        deviation = math.sqrt(within + share * (1 - share) * gap**2)
        peak = kind.peak_memory or before.peak_memory
        return KindHistory(before.seconds + share * gap, deviation, peak, version)

    def learned_from(self, kinds: Iterable[Kind]) -> dict[str, KindHistory]:
        """Where there are too many to keep, those that took the most time come last."""
        timed = sorted((kind for kind in kinds if kind.finished), key=lambda kind: kind.seconds)
        return {kind.name: self.of_kind(kind) for kind in timed[-MOST_KINDS:]}

    def updated(self, news: "History") -> "History":
        kinds = [item for item in self.kinds.items() if item[0] not in news.kinds]
        pools = [item for item in self.pools.items() if item[0] not in news.pools]
        return History(
            dict([*kinds, *news.kinds.items()][-MOST_KINDS:]),
            dict([*pools, *news.pools.items()][-MOST_POOLS:]),
        )
