"""Plans the work that has deadlines again and again, and keeps its accounts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tidemill.adaptive.deadlines import wording
from tidemill.adaptive.deadlines.commitments import Commitments, commit
from tidemill.adaptive.pools import PoolView
from tidemill.adaptive.sizing.planner import Planner
from tidemill.cluster.core.costs import Accounts, Totals
from tidemill.scheduler.port import Command, Deadline, ForgetDeadline, Notify, SetQuotas, Stage

_PLAN_SECONDS = 0.25
_REST_PER_PLANNING = 20  # So planning takes a twentieth of the scheduler's time at most.
_MOST_REMEMBERED = 100
_MOST_WORKERS = 10_000  # That a deadline counts on in a pool with no maximum.


@dataclass
class _Account:
    opening: Totals
    closing: Totals | None = None  # When its work was last done.
    done_at: float | None = None
    tasks_gone: int = 0  # By then.
    was_reported: bool = False


class DeadlineController:
    def __init__(self, planner: Planner, accounts: Accounts) -> None:
        self._planner, self._view, self._bills = planner, planner.view, accounts
        self._accounts: dict[Deadline, _Account] = {}
        self._commitments = Commitments()
        self._is_outdated = self._has_just_planned = False
        self._planned_at = self._rests_until = -math.inf
        self._entered = 0

    @property
    def has_any(self) -> bool:
        return bool(self._accounts)

    @property
    def due_at(self) -> float:
        if self._is_outdated:
            return self._rests_until
        return self._rests_until + _PLAN_SECONDS if self._commitments.of else math.inf

    def open(self, deadline: Deadline, now: float) -> Iterator[Command]:
        if len(self._accounts) > _MOST_REMEMBERED:
            yield from self.plan(now)
            for old in [each for each in self._accounts if not self._is_open(each)][:1]:
                del self._accounts[old]
                yield ForgetDeadline(old)
        self._accounts[deadline] = _Account(self._bills.totals(now))

    def on_demand(self) -> None:
        self._is_outdated |= self.has_any and self._view.stages.entered != self._entered

    def on_membership(self) -> None:
        self._is_outdated |= self.has_any

    def on_progress(self) -> None:
        self._is_outdated |= not self._commitments.of  # No plan saw the task: it never queued.

    def rest_after(self, seconds: float) -> None:
        """The last tick took this long."""
        if self._has_just_planned:
            self._rests_until = self._planned_at + _REST_PER_PLANNING * seconds
            self._has_just_planned = False

    def plan(self, now: float) -> Iterator[Command]:
        sizes = {pool: self._most_workers(pool, now) for pool in self._planner.pools.values()}
        self._entered, unix_now = self._view.stages.entered, self._bills.unix_time(now)
        self._commitments = plan = commit(self._view, sizes, self._commitments, now, unix_now)
        self._is_outdated, self._has_just_planned = False, True
        self._planned_at = self._rests_until = now
        for deadline, account in self._accounts.items():
            gone = deadline.ended + deadline.cancelled
            if self._is_open(deadline):
                account.closing = None
            elif gone != account.tasks_gone:
                account.closing, account.done_at = self._bills.totals(now), now
                account.tasks_gone = gone
        for pool in sizes:
            pool.promised = plan.workers[pool.name]
        for deadline, commitment in plan.of.items():
            account = self._accounts[deadline]
            if commitment.soonest is not None and not account.was_reported:
                account.was_reported = True
                text = wording.describe_miss(deadline.ends - now, commitment.soonest)
                yield Notify(text, once=False)
        yield SetQuotas({deadline: each.quotas for deadline, each in plan.of.items()})

    def booked_stages(self) -> set[Stage]:
        quotas = (each for plan in self._commitments.of.values() for each in plan.quotas.items())
        return {stage for stage, quota in quotas if quota is not None}

    def describe_all(self, number: float, now: float) -> list[str]:
        """The deadline of this number, or with zero, all that have unfinished work."""
        only = self._view.deadlines.get(number)
        return [self.describe(each, now) for each in self._commitments.of if only in (None, each)]

    def describe(self, deadline: Deadline, now: float) -> str:
        account, left, lines = self._accounts[deadline], deadline.ends - now, []
        if commitment := self._commitments.of.get(deadline):
            lines += wording.describe_plan(commitment, left, self._bills.unix_time(now))
        if deadline.handed_over:
            lines.append(wording.describe_handover(deadline.handed_over, left, not commitment))
        if not lines:
            if account.done_at is None:
                return "No task with this deadline has had to run."
            lines.append(wording.describe_outcome(deadline, deadline.ends - account.done_at))
        bills = {
            name: (seconds - before[0], cost - before[1])
            for name, (seconds, cost) in (account.closing or self._bills.totals(now)).items()
            for before in [account.opening.get(name, (0.0, 0.0))]
        }
        return " ".join(lines + wording.describe_bill(bills))

    def _is_open(self, deadline: Deadline) -> bool:
        return deadline in self._commitments.of or deadline.handed_over > 0

    def _most_workers(self, pool: PoolView, now: float) -> float:
        """That the pool can be counted on for."""
        most = pool.live if pool.has_stopped else pool.ceiling
        if most == math.inf:
            most = max(1, self._planner.within_machine(pool, _MOST_WORKERS, now, cautious=True))
        return min(most, self._planner.affordable(pool, now))
