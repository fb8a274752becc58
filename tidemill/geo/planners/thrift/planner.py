"""Whenever work arrives, plan it afresh together with what has not started.

Tasks of all workflows take their turn as they become ready, so a short task that is due later
cannot cut up a cheap VM that a long one could use now.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tidemill.geo.drafts import Problem
from tidemill.geo.planners.thrift.gaps import Gaps
from tidemill.geo.planners.thrift.placing import Placer
from tidemill.geo.plans import TOLERANCE, Plan
from tidemill.geo.submissions import Submission
from tidemill.geo.system import System

_MOST_REVISITED = 2000  # Tasks in one slot, which bounds the time to plan it.
# Tried in turn while a workflow is late: whether to revisit, and how many times their least time
# is kept for the tasks below each task.
_ATTEMPTS = ((True, 1.0), (True, 1.5), (False, 1.5), (True, 3.0), (False, 1e9))


@dataclass(frozen=True, eq=False)
class _Booking:
    """A workflow's placements. A task that has none starts at infinity."""

    placer: Placer
    vms: list[int]
    starts: list[float]
    finishes: list[float]

    @property
    def submission(self) -> Submission:
        return self.placer.problem.submission

    @property
    def is_late(self) -> bool:
        return max(self.finishes) > self.submission.deadline + TOLERANCE

    def runs(self, now: float, before: float) -> Iterator[tuple[int, float, float]]:
        runs = zip(self.vms, self.starts, self.finishes, strict=True)
        return (run for run in runs if run[2] > now and run[1] < before)

    def copy(self) -> "_Booking":
        return _Booking(self.placer, list(self.vms), list(self.starts), list(self.finishes))


class Thrift:
    """`foresight` weighs the haste that a task causes below it against its own cost."""

    def __init__(
        self, system: System, seed: int | Sequence[int] = 0, *, foresight: float = 2.0
    ) -> None:
        self._system, self._foresight = system, foresight
        self._bookings: list[_Booking] = []

    def plan(self, batch: Sequence[Submission], now: float) -> list[Plan]:
        live = [booking for booking in self._bookings if max(booking.finishes) > now]
        new = [self._unplaced(submission) for submission in batch]
        movable = _movable(live, now)
        attempts = []
        for revisits, margin in _ATTEMPTS:
            moving = movable if revisits else []
            kept = [booking for booking in live if booking not in moving]
            runs = [run for booking in kept for run in booking.runs(now, math.inf)]
            runs += [run for booking in moving for run in booking.runs(now, now)]
            placed = [booking.copy() for booking in new + moving]
            _place(placed, Gaps(len(self._system.speed), now, runs), now, margin)
            late = sum(booking.is_late for booking in kept + placed)
            attempts.append((late, kept, placed))
            if late <= sum(booking.is_late for booking in live):
                break
        _, kept, placed = min(attempts, key=lambda attempt: attempt[0])
        self._bookings = kept + placed
        return [Plan(booking.submission, booking.vms, booking.starts) for booking in placed]

    def _unplaced(self, submission: Submission) -> _Booking:
        placer = Placer(Problem(self._system, submission), self._foresight)
        count = len(submission.graph)
        return _Booking(placer, [0] * count, [math.inf] * count, [math.inf] * count)


def _movable(bookings: Sequence[_Booking], now: float) -> list[_Booking]:
    """Those with tasks still to start, soonest first, while there is room."""
    ahead = {each: [start for start in each.starts if start >= now] for each in bookings}
    chosen, room = [], _MOST_REVISITED
    for booking in sorted(filter(ahead.get, ahead), key=lambda each: min(ahead[each])):
        if len(ahead[booking]) <= room:
            chosen.append(booking)
            room -= len(ahead[booking])
    return chosen


def _place(bookings: Sequence[_Booking], gaps: Gaps, now: float, margin: float) -> None:
    """Place every task that has not started."""
    problems = [booking.placer.problem for booking in bookings]
    limits = [(each.submission.deadline - margin * each.placer.tails).tolist() for each in bookings]
    servers = [[each.placer.problem.server_of[vm] for vm in each.vms] for each in bookings]
    awaited = [
        [sum(each.starts[p] >= now for p in parents) for parents in each.submission.graph.parents]
        for each in bookings
    ]
    queue: list[tuple[float, float, float, int, int]] = []

    def enqueue(number: int, task: int) -> None:
        graph, finishes = problems[number].graph, bookings[number].finishes
        ready = max([now, *[finishes[parent] for parent in graph.parents[task]]])
        heapq.heappush(queue, (ready, limits[number][task], -graph.work[task], number, task))

    for number, booking in enumerate(bookings):
        for task, start in enumerate(booking.starts):
            if start >= now and not awaited[number][task]:
                enqueue(number, task)
    while queue:
        ready, limit, _, number, task = heapq.heappop(queue)
        booking, problem = bookings[number], problems[number]
        gap, start, finish = booking.placer.choose(task, servers[number], gaps, ready, limit)
        vm = booking.vms[task] = gaps.vms.item(gap)
        booking.starts[task], booking.finishes[task] = start, finish
        servers[number][task] = problem.server_of[vm]
        gaps.occupy(gap, start, finish)
        for child in problem.graph.children[task]:
            awaited[number][child] -= 1
            if not awaited[number][child]:
                enqueue(number, child)
