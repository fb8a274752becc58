"""Keeps a cluster's planner up to date, holds it to its budget, and speaks for it."""

from __future__ import annotations

import asyncio
import itertools
import math
import time
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from tidemill.adaptive import explanations
from tidemill.adaptive.pools import MAIN, PoolView
from tidemill.cluster.fleet import Jobs
from tidemill.cluster.narrator import Narrator
from tidemill.cluster.specs import pool_of, worker_names
from tidemill.model.resources import Needs, deadline_of
from tidemill.scheduler.core.deadlines import Deadline
from tidemill.scheduler.core.entities import Constraint, WorkerState
from tidemill.scheduler.core.state import Membership
from tidemill.scheduler.core.supply import reason_to_wait
from tidemill.scheduler.driver.driver import SchedulerDriver

if TYPE_CHECKING:
    from tidemill.cluster.core.deadlines import DeadlineController
    from tidemill.cluster.spec import SpecCluster

_BUDGET_SECONDS = 0.1
_STRANDED_SECONDS = 5.0
_MOST_LINES = 5
_MOST_WORKERS = 10_000  # That a deadline counts on in a pool with no maximum.


class Oversight:
    def __init__(self, cluster: SpecCluster, driver: SchedulerDriver, fleet: Jobs) -> None:
        self._cluster = cluster
        self._planner = planner = cluster._planner
        self._driver = driver
        self._fleet = fleet
        self._plans: dict[str, set[Hashable]] = {}
        self._stranded_rounds = 0
        self.has_budget = asyncio.Event()
        planner.stages, planner.unknown_seconds = (
            driver.state.stages,
            driver.state.durations.unknown,
        )
        driver.on_membership.append(self._on_membership)
        driver.on_imports.append(self._on_imports)
        driver.explain_supply, driver.on_deadline = self.explain, self._on_first_deadline
        driver.count_planned = lambda names: len(cluster.plan.intersection(names))
        driver.place_worker = self._place
        self._timekeeper: DeadlineController | None = None
        self.narrator = Narrator(cluster, fleet)

    def survey(self) -> None:
        """Tell the planner how each pool stands."""
        cluster, roster, now = self._cluster, self._driver.state.roster, time.monotonic()
        self._plans = plans = {name: set[Hashable]() for name in self._planner.pools}
        for job, spec in cluster.worker_spec.items():
            plans[spec.get("pool", MAIN)].update(worker_names(job, spec))
        for template in cluster._templates():
            self._fleet.describe(template, self._planner.pools[pool_of(template)])
        for name, pool in self._planner.pools.items():
            plan = plans[name]
            live = plan & roster.by_name.keys()
            awaited = plan - live
            pool.follow(plan, awaited and awaited & self._fleet.requested(), live, now)
            if pool.offer is None and roster.workers:
                pool.threads = pool.cores = roster.threads / len(roster.workers)
            controller = cluster._controller_of(pool)
            pool.ceiling = controller.maximum if controller else len(plan)
            pool.floor = controller.minimum if controller else len(plan)
        self._planner.review_reach()
        self._planner.review_starvation(now)
        if self._planner.budget is not None:
            self._planner.budget.update(self._fleet.spending(now))
            self.has_budget.set()

    def explain(self, needs: Needs | None = None, afresh: bool = True) -> str:
        """A paragraph for each pool, or for those that are to run tasks with these needs."""
        self.survey()
        planner, now, paragraphs = self._planner, time.monotonic(), []
        if self._timekeeper is not None:
            paragraphs += self._timekeeper.explain_all(deadline_of(needs or ()), afresh)
        paragraphs += self._lack_of_room(needs)
        every = list(planner.pools.values())
        for pool in every if needs is None else planner.owners(needs) or every:
            lines = explanations.describe_size(pool, now, named=len(every) > 1)
            if controller := self._cluster._controller_of(pool):
                lines += controller._reasons(afresh)
            else:
                lines.append("Its size is fixed. Call cluster.scale(n) or cluster.adapt().")
            lines += explanations.describe_fallback(planner, pool)
            paragraphs.append(" ".join([*lines, *self._fleet.remarks(pool.name, now)]))
        return "\n".join(paragraphs)

    async def check_budget(self) -> None:
        """On a clock of its own, since a controller's interval may be long."""
        planner = self._planner
        await self.has_budget.wait()
        await asyncio.sleep(_BUDGET_SECONDS)
        if planner.budget is None:
            self.has_budget.clear()
            return
        now = time.monotonic()
        if planner.budget.update(self._fleet.spending(now)):
            self._stop_everything()
        if any(planner.affordable(pool, now) < pool.planned for pool in planner.pools.values()):
            self._cluster._wake_controllers()

    async def speak_up_for_stranded_tasks(self) -> None:
        driver = self._driver
        await asyncio.sleep(_STRANDED_SECONDS / 2)
        no_workers = not self._cluster.worker_spec and not driver.state.roster.workers
        planned = self._timekeeper.planned_stages() if self._timekeeper and no_workers else ()
        is_stranded = no_workers and any(s not in planned for s in driver.state.stages.sample())
        self._stranded_rounds = self._stranded_rounds + 1 if is_stranded else 0
        if self._stranded_rounds == 2:
            driver.notify(f"Tasks are waiting, but no worker is planned. {self.explain()}")
        elif not is_stranded and len(self._planner.pools) > 1:
            self.survey()
            for line in self._lack_of_room(None):
                driver.notify_once(f"Tasks are waiting. {line}")

    def _lack_of_room(self, needs: Needs | None) -> list[str]:
        """For the first tasks that neither a pool nor a worker that is here can run."""
        state = self._driver.state
        shapes = [stage.needs for stage in state.stages.sample()] if needs is None else [needs]
        lines = (
            line
            for shape in dict.fromkeys(shapes)
            for line in explanations.describe_lack_of_room(self._planner, shape)
            if reason_to_wait(Constraint(shape), state.roster)
        )
        return list(itertools.islice(lines, _MOST_LINES))

    def _on_first_deadline(self, number: float, deadline: Deadline) -> None:
        from tidemill.cluster.core.deadlines import (
            DeadlineController,  # Most clusters never need it.
        )

        cluster = self._cluster
        cluster._scheduler._is_main_pools = self._planner.is_main_pools
        self._timekeeper = DeadlineController(
            self._driver, self._sizes, self.narrator.spent, cluster._wake_controllers
        )
        cluster._background.repeat(self._timekeeper.plan_when_due, self._driver.break_down)
        self._driver.on_deadline(number, deadline)

    def _sizes(self) -> dict[PoolView, float]:
        """The most workers that each pool can be counted on for."""
        self.survey()
        sizes, now = dict[PoolView, float](), time.monotonic()
        for pool in self._planner.pools.values():
            most = pool.live if pool.has_stopped else pool.ceiling
            if most == math.inf:
                most = max(1, self._cluster._within_machine(pool, _MOST_WORKERS, cautious=True))
            sizes[pool] = min(most, self._planner.affordable(pool, now))
        return sizes

    def _place(self, worker: WorkerState) -> None:
        for pool in self._pools_of(worker.name):
            worker.pool, worker.speed = pool.name, pool.speed

    def _stop_everything(self) -> None:
        state = self._driver.state
        with self.narrator.deciding("The budget is spent, so every job stops."):
            self._cluster.worker_spec.clear()
        for node in state.nodes.values():
            ours = [w for w in node.workers if node.job or w.name in self._cluster._instances]
            state.retire(ours, force=True, wait=False, grace=0)
        self._fleet.reconcile()
        self._driver.settle()

    def _pools_of(self, name: Any) -> list[PoolView]:
        return [self._planner.pools[pool] for pool, plan in self._plans.items() if name in plan]

    def _on_membership(self, change: Membership) -> None:
        if change.change == "joined":
            for pool in self._pools_of(change.worker.name):
                pool.arrivals.arrived(change.worker.name, time.monotonic())

    def _on_imports(self, worker: WorkerState) -> None:
        for pool in self._pools_of(worker.name):
            pool.arrivals.import_seconds = worker.import_seconds
