"""What a cluster's pools cost."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from tidemill.adaptive.sizing.planner import Planner
from tidemill.cluster.core.job_table import JobTable
from tidemill.model.arguments import positive_number
from tidemill.model.tariffs import Tariff, parse_tariff

Totals: TypeAlias = dict[str, tuple[float, float]]  # Each pool's core-seconds, and their cost.


class Terms(NamedTuple):
    tariff: Tariff | None
    speed: float

    @classmethod
    def parse(cls, price: Any, speed: Any) -> Terms:
        speed = positive_number(speed, "speed")
        return cls(None if price is None else parse_tariff(price), speed)


class Bill:
    """One pool's, added up piece by piece."""

    def __init__(self) -> None:
        self.core_seconds = 0.0
        self.cost: float | None = None  # None for a pool that has no price.

    def update(self, core_seconds: float, tariff: Tariff | None, when: float) -> None:
        """What is new was used in the moments before ``when``, a Unix time."""
        if tariff is not None:
            hours = (core_seconds - self.core_seconds) / 3600
            self.cost = (self.cost or 0.0) + hours * tariff.mean(when, when)
        self.core_seconds = core_seconds


class Accounts:
    def __init__(self, planner: Planner, table: JobTable) -> None:
        self._pools, self._table = planner.pools, table
        self.bills: dict[str, Bill] = {}
        self._unix_offset = 0.0

    def set_calendar(self, unix_time: float, now: float) -> None:
        """Prices go by the wall clock, which may be set at any time."""
        self._unix_offset = unix_time - now

    def unix_time(self, now: float) -> float:
        return now + self._unix_offset

    def totals(self, now: float) -> Totals:
        for name, used in self._table.core_seconds(now).items():
            bill = self.bills.setdefault(name, Bill())
            bill.update(used, self._pools[name].tariff, self.unix_time(now))
        return {name: (bill.core_seconds, bill.cost or 0.0) for name, bill in self.bills.items()}
