"""Plans the work that has deadlines again and again, and keeps its accounts."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from tidemill.adaptive import deadline_wording as wording
from tidemill.adaptive.commitments import Commitments, commit
from tidemill.adaptive.pools import PoolView
from tidemill.scheduler.deadlines import Deadline
from tidemill.scheduler.hub import Hub
from tidemill.scheduler.stages import Stage

Bills: TypeAlias = Mapping[str, tuple[float, float]]  # Each pool's core-seconds, and their cost.

_PLAN_SECONDS = 0.25
_REST_PER_PLANNING = 20  # So planning takes a twentieth of the scheduler's time at most.
_MOST_REMEMBERED = 100


@dataclass
class _Account:
    opening: Bills
    closing: Bills | None = None  # When its work was last done.
    done_at: float | None = None
    was_reported: bool = False


class Timekeeper:
    def __init__(
        self,
        hub: Hub,
        sizes: Callable[[], Mapping[PoolView, float]],
        bills: Callable[[], Bills],
        wake_controllers: Callable[[], None],
    ) -> None:
        """``sizes`` gives the most workers that each pool may have."""
        self._hub = hub
        self._sizes, self._bills, self._wake_controllers = sizes, bills, wake_controllers
        self._accounts: dict[Deadline, _Account] = {}
        self._commitments = Commitments()
        self._stirred = asyncio.Event()
        self._entered = 0
        hub.on_demand.append(self._on_demand)
        hub.on_membership.append(lambda _: self._stirred.set())
        hub.on_deadline, hub.explain_deadline = self._open, self.explain

    async def keep_planning(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PLAN_SECONDS if self._commitments.of else None):
                    await self._stirred.wait()
            self._stirred.clear()
            began = time.thread_time()
            self._plan()
            await asyncio.sleep(_REST_PER_PLANNING * (time.thread_time() - began))

    def explain(self, deadline: Deadline) -> str:
        self._plan()
        return self._describe(deadline)

    def explain_all(self, number: float, afresh: bool) -> list[str]:
        """The deadline of this number, or with zero, all that have unfinished work."""
        if afresh:
            self._plan()
        only = self._hub.state.deadlines.of.get(number)
        return [self._describe(each) for each in self._commitments.of if only in (None, each)]

    def planned_stages(self) -> set[Stage]:
        quotas = (each for deadline in self._commitments.of for each in deadline.quotas.items())
        return {stage for stage, quota in quotas if quota is not None}

    def _describe(self, deadline: Deadline) -> str:
        account, now = self._accounts[deadline], time.monotonic()
        if commitment := self._commitments.of.get(deadline):
            lines = wording.describe_plan(commitment, deadline.ends - now, time.time())
        elif account.done_at is not None:
            lines = [wording.describe_outcome(deadline.ends - account.done_at)]
        else:
            return "No task with this deadline has had to run."
        bills = {
            name: (seconds - before[0], cost - before[1])
            for name, (seconds, cost) in (account.closing or self._bills()).items()
            for before in [account.opening.get(name, (0.0, 0.0))]
        }
        return " ".join([*lines, wording.describe_bill(bills)])

    def _open(self, number: float, deadline: Deadline) -> None:
        known = self._hub.state.deadlines.of
        if len(known) > _MOST_REMEMBERED:
            self._plan()
            for old in [n for n, each in known.items() if each not in self._commitments.of][:1]:
                del self._accounts[known.pop(old)]
        known[number], self._accounts[deadline] = deadline, _Account(self._bills())

    def _on_demand(self) -> None:
        if self._hub.state.stages.entered != self._entered:
            self._stirred.set()

    def _plan(self) -> None:
        hub, before, now = self._hub, self._commitments, time.monotonic()
        sizes, self._entered = self._sizes(), hub.state.stages.entered
        self._commitments = plan = commit(hub.state, sizes, now, time.time())
        for deadline in before.of.keys() - plan.of.keys():
            account = self._accounts[deadline]
            account.closing, account.done_at = self._bills(), now
        for deadline, commitment in plan.of.items():
            account = self._accounts[deadline]
            account.closing = None
            if commitment.soonest is not None and not account.was_reported:
                account.was_reported = True
                hub.notify(wording.describe_miss(deadline.ends - now, commitment.soonest))
        for pool in sizes:
            pool.promised = plan.workers[pool.name]
        for queue in hub.state.placement.queues.values():
            queue.blocked = False
        hub.settle()
        if plan.workers != before.workers:
            self._wake_controllers()
