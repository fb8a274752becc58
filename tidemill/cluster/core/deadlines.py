"""Plans the work that has deadlines again and again, and keeps its accounts."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from tidemill.adaptive.deadlines import wording
from tidemill.adaptive.deadlines.commitments import Commitments, commit
from tidemill.adaptive.pools import PoolView
from tidemill.scheduler.core.deadlines import Deadline
from tidemill.scheduler.core.stages import Stage
from tidemill.scheduler.driver.driver import SchedulerDriver

Bills: TypeAlias = Mapping[str, tuple[float, float]]  # Each pool's core-seconds, and their cost.

_PLAN_SECONDS = 0.25
_REST_PER_PLANNING = 20  # So planning takes a twentieth of the scheduler's time at most.
_MOST_REMEMBERED = 100


@dataclass
class _Account:
    opening: Bills
    closing: Bills | None = None  # When its work was last done.
    done_at: float | None = None
    tasks_gone: int = 0  # By then.
    was_reported: bool = False


class DeadlineController:
    def __init__(
        self,
        driver: SchedulerDriver,
        sizes: Callable[[], Mapping[PoolView, float]],
        bills: Callable[[], Bills],
        wake_controllers: Callable[[], None],
    ) -> None:
        """``sizes`` gives the most workers that each pool may have."""
        self._driver = driver
        self._sizes, self._bills, self._wake_controllers = sizes, bills, wake_controllers
        self._accounts: dict[Deadline, _Account] = {}
        self._commitments = Commitments()
        self._stirred = asyncio.Event()
        self._entered = 0
        driver.on_demand.append(self._on_demand)
        driver.on_membership.append(lambda _: self._stirred.set())
        driver.state.deadlines.on_count = self._on_count
        driver.on_deadline, driver.explain_deadline = self._open, self.explain

    async def plan_when_due(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PLAN_SECONDS if self._commitments.of else None):
                await self._stirred.wait()
        self._stirred.clear()
        began = time.thread_time()
        try:
            self._plan()
        except Exception:
            self._stirred.set()  # The plan is still due.
            raise
        await asyncio.sleep(_REST_PER_PLANNING * (time.thread_time() - began))

    def explain(self, deadline: Deadline) -> str:
        self._plan()
        return self._describe(deadline)

    def explain_all(self, number: float, afresh: bool) -> list[str]:
        """The deadline of this number, or with zero, all that have unfinished work."""
        if afresh:
            self._plan()
        only = self._driver.state.deadlines.of.get(number)
        return [self._describe(each) for each in self._commitments.of if only in (None, each)]

    def planned_stages(self) -> set[Stage]:
        quotas = (each for deadline in self._commitments.of for each in deadline.quotas.items())
        return {stage for stage, quota in quotas if quota is not None}

    def _describe(self, deadline: Deadline) -> str:
        account, now = self._accounts[deadline], time.monotonic()
        left, lines = deadline.ends - now, []
        if commitment := self._commitments.of.get(deadline):
            lines += wording.describe_plan(commitment, left, time.time())
        if deadline.handed_over:
            lines.append(wording.describe_handover(deadline.handed_over, left, not commitment))
        if not lines:
            if account.done_at is None:
                return "No task with this deadline has had to run."
            lines.append(wording.describe_outcome(deadline, deadline.ends - account.done_at))
        bills = {
            name: (seconds - before[0], cost - before[1])
            for name, (seconds, cost) in (account.closing or self._bills()).items()
            for before in [account.opening.get(name, (0.0, 0.0))]
        }
        return " ".join([*lines, wording.describe_bill(bills)])

    def _open(self, number: float, deadline: Deadline) -> None:
        known = self._driver.state.deadlines.of
        if len(known) > _MOST_REMEMBERED:
            self._plan()
            for old in [n for n, each in known.items() if not self._is_open(each)][:1]:
                del self._accounts[known.pop(old)]
        known[number], self._accounts[deadline] = deadline, _Account(self._bills())

    def _is_open(self, deadline: Deadline) -> bool:
        return deadline in self._commitments.of or deadline.handed_over > 0

    def _on_count(self) -> None:
        if not self._commitments.of:  # The task never queued, so no plan has seen it.
            self._stirred.set()

    def _on_demand(self) -> None:
        if self._driver.state.stages.entered != self._entered:
            self._stirred.set()

    def _plan(self) -> None:
        driver, before, now = self._driver, self._commitments, time.monotonic()
        sizes, self._entered = self._sizes(), driver.state.stages.entered
        self._commitments = plan = commit(driver.state, sizes, now, time.time())
        for deadline, account in self._accounts.items():
            gone = deadline.ended + deadline.cancelled
            if self._is_open(deadline):
                account.closing = None
            elif gone != account.tasks_gone:
                account.closing, account.done_at, account.tasks_gone = self._bills(), now, gone
        for deadline, commitment in plan.of.items():
            account = self._accounts[deadline]
            if commitment.soonest is not None and not account.was_reported:
                account.was_reported = True
                driver.notify(wording.describe_miss(deadline.ends - now, commitment.soonest))
        for pool in sizes:
            pool.promised = plan.workers[pool.name]
        driver.state.placement.look_afresh()
        driver.settle()
        if plan.workers != before.workers:
            self._wake_controllers()
