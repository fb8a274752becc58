"""Books groups of like tasks into the cheapest pools and hours that meet a deadline.

No I/O and no clock: times are seconds from now. Tasks are booked in waves, so the cost of planning
depends on the number of groups and hours, and hardly on the number of tasks.
"""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tidemill.adaptive.deadlines.occupancy import Occupancy
from tidemill.model.resources import SLACK
from tidemill.model.subdeadlines import split_by_bottlenecks, upward_ranks
from tidemill.model.tariffs import Tariff

CAUTION = 1.15  # Tasks are booked for this many times their estimate.
_LEAST_SECONDS = 1e-3
_MOST_BOOKED_GROUPS = 100
_LATE_BEGINNINGS = 4
# Untimed tasks are timed on the cheapest pool first, if there is time for this many queue waits.
_WAITS_TO_TIME_TASKS = 3


@dataclass(eq=False)
class Venue:
    """A pool, as the timetable sees it."""

    name: str
    workers: float  # The most that it may have.
    cores: float  # Of each.
    speed: float
    tariff: Tariff
    wait: float  # For a worker that is asked for now.
    taken: Occupancy = field(default_factory=Occupancy)  # Busy, or not there yet.


@dataclass(eq=False)
class Group:
    count: int  # Tasks that have not started.
    seconds: float  # Each, at a speed of 1. For untimed tasks, the least that it is known to be.
    shares: Mapping[Venue, float]  # Where they fit, and how many workers one takes there.
    parents: Sequence[int] = ()  # Earlier groups.
    release: float = 0.0  # When what they wait for, besides those, will be there.
    running_until: float = 0.0
    is_untimed: bool = False


class Booking(NamedTuple):
    group: Group
    venue: Venue
    start: float
    end: float
    workers: float
    tasks: int
    cost: float


@dataclass
class Timetable:
    bookings: list[Booking]
    finish: float
    begin: float
    is_hurried: bool = False  # Price plays no part in it.

    @property
    def cost(self) -> float:
        return sum(booking.cost for booking in self.bookings)

    def defers(self, booking: Booking) -> bool:
        """Whether it is for a later hour, and so must not take a worker that is free now."""
        is_later = self.begin > 0 or booking.start >= booking.venue.tariff.next_hour(0.0)
        return is_later and not self.is_hurried


def cheapest(groups: Sequence[Group], venues: Sequence[Venue], deadline: float) -> Timetable:
    """The fastest timetable, if none meets the deadline."""
    is_blind = any(group.is_untimed for group in groups)
    usable = [venue for venue in venues if any(venue in group.shares for group in groups)]
    thrifty = min(
        usable or venues, key=lambda v: v.tariff.mean(0, max(deadline, 0)) * v.cores / v.speed
    )
    if deadline <= 0 or (is_blind and deadline < _WAITS_TO_TIME_TASKS * thrifty.wait):
        return fastest(groups, venues)
    parents, timetables = [group.parents for group in groups], []
    for begin in [0.0] if is_blind else _beginnings(venues, deadline):
        # A wide stage needs more of the time if the work is to stay on one pool.
        for reckoned in ([thrifty], venues):
            spans = [_span(group, reckoned, CAUTION) for group in groups]
            first = max(begin, min(venue.wait for venue in reckoned))
            dues = split_by_bottlenecks(spans, parents, min(first, deadline), deadline, beta=0)
            timetables.append(_Draft(groups, venues, CAUTION, is_blind).book(dues, begin))
    in_time = [each for each in timetables if each.finish <= deadline]
    return min(in_time, key=lambda t: _rounded(t.cost)) if in_time else fastest(groups, venues)


def fastest(
    groups: Sequence[Group], venues: Sequence[Venue], caution: float = CAUTION
) -> Timetable:
    spans = [_span(group, venues, caution) for group in groups]
    ranks = upward_ranks(spans, [group.parents for group in groups])
    # Dues that have passed, in the order of urgency.
    timetable = _Draft(groups, venues, caution, True).book([-1 - rank for rank in ranks], 0.0)
    timetable.is_hurried = True
    return timetable


def _beginnings(venues: Sequence[Venue], deadline: float) -> list[float]:
    """Now, and the hours at which prices fall lowest: the whole graph may wait for one of them."""
    falls = [
        (price / venue.speed, hour)
        for venue in venues
        for hour in venue.tariff.hours(0, deadline)
        if (price := venue.tariff.mean(hour + 1, hour + 1)) < venue.tariff.mean(hour - 1, hour - 1)
    ]
    return sorted({0.0, *(hour for _, hour in heapq.nsmallest(_LATE_BEGINNINGS, falls))})


def _span(group: Group, venues: Sequence[Venue], caution: float) -> float:
    """The least time that a group takes on these pools, or if it fits none, on any."""
    able = [venue for venue in venues if venue in group.shares] or list(group.shares)
    if not group.count or not able:
        return max(group.running_until, _LEAST_SECONDS)
    seconds = max(group.seconds, _LEAST_SECONDS) * caution
    rate = sum(venue.speed * venue.workers / group.shares[venue] for venue in able)
    one = seconds / max(venue.speed for venue in able)
    return max(one, group.count * seconds / rate, group.running_until)


def _rounded(cost: float) -> float:
    """So that equal prices tie, and the earlier start wins."""
    return float(f"{cost:.6g}")


class _Draft:
    def __init__(
        self, groups: Sequence[Group], venues: Sequence[Venue], caution: float, never_defers: bool
    ) -> None:
        self._groups, self._venues = groups, venues
        self._caution, self._never_defers = caution, never_defers
        self._taken = {venue: venue.taken.copy() for venue in venues}
        self._bookings: list[Booking] = []

    def book(self, dues: Sequence[float], begin: float) -> Timetable:
        groups, ends = self._groups, [0.0] * len(self._groups)
        order = sorted(range(len(groups)), key=lambda n: (dues[n], n))
        for turn, index in enumerate(order):
            group, first = groups[index], len(self._bookings)
            start = max(begin, group.release, *(ends[parent] for parent in group.parents))
            if turn < _MOST_BOOKED_GROUPS:
                left = self._fill(group, group.count, start, dues[index])
                self._fill(group, left, start, math.inf)
                booked = (booking.end for booking in self._bookings[first:])
                ends[index] = max(group.running_until, max(booked, default=start))
            else:
                ends[index] = start + _span(group, self._venues, self._caution)
        return Timetable(self._bookings, max(ends, default=0.0), begin)

    def _fill(self, group: Group, count: int, earliest: float, due: float) -> int:
        """Book the cheapest waves that end by ``due``, or with no due, those that end first.

        Returns how many tasks found no room.
        """
        seconds = max(group.seconds, _LEAST_SECONDS) * self._caution
        venues, offers = list(group.shares), list[tuple[float, float, int]]()

        def offer(index: int, start: float) -> None:
            venue = venues[index]
            end = start + seconds / venue.speed
            if end <= due:
                cost = venue.tariff.cost(start, end) * venue.cores * group.shares[venue]
                heapq.heappush(offers, (end if due == math.inf else _rounded(cost), start, index))

        for index, venue in enumerate(venues if count and due > earliest else ()):
            hours = (
                [] if self._never_defers or due == math.inf else venue.tariff.hours(earliest, due)
            )
            for start in {earliest, *hours, *self._taken[venue].changes(earliest, due)}:
                offer(index, start)
        while count and offers:
            _, start, index = heapq.heappop(offers)
            if booking := self._waves(group, count, venues[index], start, seconds, due):
                self._bookings.append(booking)
                count -= booking.tasks
                offer(index, booking.end)
        return count

    def _waves(
        self,
        group: Group,
        count: int,
        venue: Venue,
        start: float,
        seconds: float,
        due: float,
    ) -> Booking | None:
        taken, share, length = self._taken[venue], group.shares[venue], seconds / venue.speed
        width = min(count, int((venue.workers - taken.peak(start, start + length)) / share + SLACK))
        if width <= 0:
            return None
        # No more waves than is fair to the workers that come free later.
        rivals = group.shares if due == math.inf else [venue]
        fair = count * venue.speed / sum(v.speed * v.workers / group.shares[v] for v in rivals)
        crowded = taken.first_above(start, venue.workers - width * share + SLACK)
        repriced = math.inf if due == math.inf else venue.tariff.next_hour(start)
        room = (min(due, crowded, repriced) - start) / length
        waves = max(1, int(min(fair / 2, room)))
        end, workers = start + waves * length, width * share
        taken.add(start, end, workers)
        cost = venue.tariff.cost(start, end) * venue.cores * workers / self._caution
        return Booking(group, venue, start, end, workers, width * waves, cost)
