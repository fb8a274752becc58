"""The policy's one principle: have a job if the waiting that it saves is worth its idle time.

A run that takes 1% longer counts as much as one that costs ``weight`` % more. That gives each
second of delay a price in worker-seconds, to set against those in which a job is paid for and does
no work.
"""

import bisect
import math
from dataclasses import dataclass

from tidemill.adaptive.demand.profile import Profile, Span

WEIGHTS = {"time": 15.0, "balanced": 1.5, "cost": 0.15}
LEAST_WORK_SECONDS = 1.0
_LEAVING_SECONDS = 0.75  # An idle job is not let go in less.
# Of the time that a new job takes to come: how much is at stake in any case, and how much more.
_LEAST_RISK, _RISK_AFTER_WORK = 0.05, 0.3


@dataclass(frozen=True)
class Terms:
    """What a pool's jobs cost, and how large the work is that the cluster is at."""

    weight: float
    step: int  # The workers of its smallest job.
    launch: float  # The seconds that a job is paid for before it works.
    wait: float  # From a request until its workers are at work.
    elapsed: float  # Until the rest of the work can begin.
    done: float  # Worker-seconds.
    rest: Profile
    helpers: float  # Workers of other pools that share it.

    @property
    def least_work(self) -> float:
        """The seconds of work without which no worker is started."""
        return max(LEAST_WORK_SECONDS, self.launch)

    def price(self, workers: float) -> float:
        """Of a second's delay, in worker-seconds, for a pool of this size."""
        seconds = self.elapsed + max(self.rest.seconds, self.rest.work / workers)
        return self.weight * (self.done + self.rest.work) / max(seconds, 1e-9)

    def patience(self, workers: float, at_stake: float) -> float:
        """How long the last of these workers may idle, if its lack would be felt for so long."""
        return self.launch + self.price(workers) * at_stake / workers


def workers_worth_having(profile: Profile, terms: Terms, arrival: float | None) -> int:
    """They come in ``arrival`` seconds, when the profile begins. It is None if they are here."""
    needed = math.ceil(profile.peak - terms.helpers - 1e-6)
    first_in_vain = bisect.bisect_left(
        range(0, needed, terms.step),
        True,
        key=lambda below: not _pays(profile, terms, below + terms.helpers, arrival),
    )
    return max(0, min(needed, terms.step * first_in_vain))


def seconds_in_use(profile: Profile, terms: Terms, below: int) -> float:
    """Until the worker on top of these meets a break in which it would leave."""
    level = below + terms.helpers
    patience, clock, last_used = terms.patience(level + 1, terms.wait), 0.0, 0.0
    for span in profile.spans:
        clock += span.seconds
        if span.workers > level:
            last_used = clock
        elif clock - last_used > patience:
            break
    return last_used


def _pays(profile: Profile, terms: Terms, below: float, arrival: float | None) -> bool:
    """Whether there is a time until which one more job, on top of these workers, is worth it."""
    size, top, is_there = terms.step, below + terms.step, arrival is None
    price, longest_break = terms.price(top), terms.patience(top, terms.wait)
    balance = 0.0 if is_there else -size * (terms.launch + _LEAVING_SECONDS)
    clock = idle = worked = 0.0
    for span in profile.spans:
        if span.workers <= below:
            seconds = span.seconds / math.sqrt(span.upside)  # Untimed tasks may as well be quick.
            clock, idle, balance = clock + seconds, idle + seconds, balance - size * seconds
            if idle > longest_break:
                return False
            continue
        if idle > terms.patience(top, _at_stake(span, terms, clock + (arrival or 0.0))):
            return False
        if not below:
            return True
        # With too few workers, the span lasts longer in proportion.
        busy, length = min(size, span.workers - below), span.seconds * max(1, span.workers / top)
        saved = span.seconds * span.workers / below - length
        if not clock:
            saved = _saved_at_first(profile, saved, below, top)
            worked = busy * max(0.0, profile.queued_seconds - length)  # It ends what it begins.
        balance += price * saved * span.upside - (size - busy) * length
        clock, idle, worked = clock + length, 0.0, worked + busy * length * span.upside
        if balance > 0 and (is_there or worked >= size * terms.least_work):
            return True
    return False


def _at_stake(span: Span, terms: Terms, begins: float) -> float:
    """For how long a job would be missed, if it were only asked for once this span is in sight."""
    least = _LEAST_RISK * terms.wait
    if not span.is_guess:
        return min(terms.wait, least + max(0.0, terms.wait - begins))
    if not span.is_untimed:
        return terms.wait
    # Untimed work may be over in a moment, but less likely so after much work that was not.
    return (
        least + _RISK_AFTER_WORK * terms.wait * (terms.done / (terms.done + terms.rest.work)) ** 2
    )


def _saved_at_first(profile: Profile, saved: float, below: float, top: float) -> float:
    """Tasks that run keep their slots, so those that are queued now wait for whole tasks."""
    span, first_free = profile.spans[0], profile.first_free
    relieved = _share_waiting(span, below) - _share_waiting(span, top)
    saved += max(0.0, first_free - span.seconds) * relieved
    if top < span.workers:
        return saved
    if profile.is_one_stage:  # A last wave takes as long as a full one.
        return max(saved, first_free or span.seconds)
    return max(saved, first_free + span.seconds - profile.seconds)


def _share_waiting(span: Span, workers: float) -> float:
    return min(1.0, max(0.0, span.workers / workers - 1))
