"""A cluster's part of the run's story: its changes of plan, its jobs and its bills."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tidemill.cluster.core.costs import Bill
from tidemill.cluster.fleet import Jobs
from tidemill.cluster.specs import pool_of, worker_names
from tidemill.scheduler.history.run_history import Standing

if TYPE_CHECKING:
    from tidemill.cluster.spec import SpecCluster


class Narrator:
    def __init__(self, cluster: SpecCluster, fleet: Jobs) -> None:
        self._cluster = cluster
        self._pools = cluster._planner.pools
        self._fleet = fleet
        self._bills: dict[str, Bill] = {}
        self._history = cluster._scheduler._history
        if self._history is not None:
            self._history.provider = self
        self._note_changes(Counter(), "The cluster started with this many.")

    @contextlib.contextmanager
    def deciding(self, reason: str) -> Iterator[None]:
        """Put whatever becomes of the plan meanwhile into the run's story."""
        before = self._planned()
        yield
        self._note_changes(before, reason)

    def spent(self) -> dict[str, tuple[float, float]]:
        """Each pool's core-seconds and cost, brought up to date."""
        used = self._fleet.core_seconds(time.monotonic())
        for name, pool in self._pools.items():
            bill = self._bills.setdefault(name, Bill())
            bill.update(used.get(name, 0.0), pool.tariff, time.time())
        return {name: (bill.core_seconds, bill.cost or 0.0) for name, bill in self._bills.items()}

    def standing(self) -> Standing:
        planned, wanted = self._planned(), 0
        for name, pool in self._pools.items():
            controller = self._cluster._controller_of(pool)
            wanted += controller._bounded_target if controller else planned[name]
        held = sum(core_seconds for core_seconds, _ in self.spent().values())
        return Standing(wanted, len(self._fleet.requested()), held)

    def summary(self) -> dict[str, Any]:
        cluster = self._cluster
        explanation = cluster._explain(afresh=False)
        pools = [
            {"name": name, "running": self._pools[name].live, **vars(bill)}
            for name, bill in self._bills.items()
        ]
        title = f"{type(cluster).__name__} {cluster.name}"
        return {"title": title, "explanation": explanation, "pools": pools}

    def jobs(self) -> list[dict[str, Any]]:
        return [row._asdict() for row in self._fleet.rows(time.monotonic())]

    def _planned(self) -> Counter[str]:
        planned = Counter[str]()
        for job, spec in self._cluster.worker_spec.items():
            planned[pool_of(spec)] += len(worker_names(job, spec))
        return planned

    def _note_changes(self, before: Counter[str], reason: str) -> None:
        after = self._planned()
        for pool in before | after:
            if self._history is not None and before[pool] != after[pool]:
                self._history.decided(pool, before[pool], after[pool], reason)
