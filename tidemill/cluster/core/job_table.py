"""Which batch jobs exist, and which to submit or cancel. No I/O and no clock.

Each entry of the cluster's plan is a *seat*, which one job after another fills. A job leaves the
ledger only when the batch system has said that it ended, or has accepted its cancellation, so no
slow or missing answer can cause a duplicate or a forgotten job.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tidemill.adaptive.limits.budget import Spending
from tidemill.cluster.backends.interface import EndCause, JobPhase, JobStatus

LEAST_WAIT_SECONDS = 2.0  # What a job is taken to need to start, until one has.
_FAILED_ROUNDS_ALLOWED = 2
_LONGEST_BACKOFF_SECONDS = 30.0
_MISSES_ALLOWED = 1
_DOUBTS_ALLOWED = 2
_FIRST_POLL_SECONDS = 1.0
_RENEW_IN_LAST = 0.25
_PATIENCE_FOR_WORK = 0.1  # As a share of the walltime.
_EPILOGUE_SECONDS = 60.0
_NOTICE_SECONDS = 30.0  # What a busy batch system may need to notice that a job has died.
_VERDICT_SECONDS = 300.0  # And to clear up after it, and say why.
_MOST_REMEMBERED = 10_000
_EXIT_SECONDS = 1.0  # From the last node's farewell to the end of its job.
_STOP_SECONDS = 4.0


@dataclass(frozen=True)
class Limits:
    poll_interval: float = 10.0
    submit_interval: float = 0.1
    cancel_interval: float = 0.5
    max_pending: int = 100
    max_array_size: int = 100
    command_timeout: float = 60.0


@dataclass
class PoolRecord:
    """How a pool's submissions have been going."""

    walltime: float
    array_size: int
    cores: int = 1  # Of each job.
    core_seconds: float = 0.0  # Of the jobs that have ended.
    has_been_accepted: bool = False
    doubts: int = 0
    last_fault: str = ""
    failed_rounds: int = 0
    last_failure: float = -math.inf
    faults: int = 0
    resume_at: float = -math.inf
    stopped: str = ""
    explaining: bool = False  # The log that says why it stopped is still being read.


@dataclass(eq=False)
class Job:
    token: str
    seat: str
    pool: str
    submitted: float
    is_renewal: bool  # It was submitted only because work remains.
    id: str | None = None
    script: str = ""
    index: int = 0  # Its place in its submission.
    in_flight: bool = True
    phase: JobPhase = JobPhase.PENDING
    state: str = "SUBMITTING"
    reason: str = ""
    not_started_at: float = 0.0  # The last time when it was known not to have started.
    ends: float | None = None
    left_at: float = math.inf  # When it is believed to have ended, until the batch system says.
    misses: int = 0
    nodes: int = 0  # Connected now.
    has_connected: bool = False
    spent: bool = False  # It will run no more tasks, so its seat is free.
    cancel_at: float = math.inf
    overdue_at: float = math.inf  # It lost its nodes, and is cancelled if listed as alive by then.

    @property
    def is_waiting(self) -> bool:
        return self.phase is JobPhase.PENDING and not self.has_connected


@dataclass(frozen=True)
class Submission:
    pool: str
    jobs: list[Job]
    after: str | None  # The ids of the jobs that must end first, joined by colons.


@dataclass(frozen=True)
class Ending:
    job: Job
    blame: EndCause
    died_at_start: bool


@dataclass
class Orders:
    submit: Submission | None = None
    cancel: list[str] = field(default_factory=list)
    poll: bool = False


class JobTable:
    def __init__(self, limits: Limits, has_dependencies: bool = True) -> None:
        self.limits = limits
        self._has_dependencies = has_dependencies
        self.pools: dict[str, PoolRecord] = {}
        self.jobs: dict[str, Job] = {}
        self.dormant: set[str] = set()  # Seats that are filled again only for work.
        self.strays: set[str] = set()
        self._ended: dict[str | None, None] = {}  # A listing may still show these as alive.
        self._serials = itertools.count()
        # When each kind of command may next be run; never, while one is in flight.
        self._next = {"submit": -math.inf, "cancel": -math.inf, "poll": -math.inf}

    def plan(self, now: float, seats: Mapping[str, str], idle_for: float) -> Orders:
        """``seats`` maps each to its pool. ``idle_for`` is how long there has been no work."""
        orders = Orders()
        self.dormant &= seats.keys()
        by_seat: dict[str, list[Job]] = {}
        for job in self.jobs.values():
            by_seat.setdefault(job.seat, []).append(job)
            is_needless = idle_for > _PATIENCE_FOR_WORK * self.pools[job.pool].walltime
            if job.seat not in seats and job.nodes:
                job.spent = True  # It ends by itself once its workers have retired.
            elif not job.spent and (job.seat not in seats or self._is_vain(job, is_needless)):
                job.spent, job.cancel_at = True, now
        if now >= self._next["submit"]:
            orders.submit = self._next_submission(now, seats, by_seat, has_work=not idle_for)
        due = [job.id for job in self.jobs.values() if job.id and now >= job.cancel_at]
        if (due or self.strays) and now >= self._next["cancel"]:
            orders.cancel, self._next["cancel"] = [*due, *self.strays], math.inf
        settled = (job for job in self.jobs.values() if not job.in_flight)
        if now >= self._next["poll"] and any(
            now >= j.submitted + _FIRST_POLL_SECONDS for j in settled
        ):
            orders.poll, self._next["poll"] = True, math.inf
        return orders

    def revive(self, pools: Iterable[str]) -> None:
        """More workers have been asked of these pools, so they get another chance."""
        for health in map(self.pools.__getitem__, pools):
            health.stopped, health.failed_rounds, health.doubts = "", 0, 0

    def rest(self, now: float, seats: Iterable[str]) -> None:
        """End all jobs, and fill no seat until there is work."""
        self.dormant.update(seats)
        for job in self.jobs.values():
            if not job.spent:
                job.spent, job.cancel_at = True, math.inf if job.nodes else now

    def submitted(self, submission: Submission, ids: Sequence[str] | None, now: float) -> None:
        """Without ids the outcome is uncertain, and the next listings will settle it."""
        self._next["submit"] = now + self.limits.submit_interval
        for index, job in enumerate(submission.jobs):
            job.id, job.in_flight, job.submitted = ids[index] if ids else None, False, now
            job.state = "PENDING" if ids else "UNCONFIRMED"
        if ids:
            health = self.pools[submission.pool]
            health.faults, health.has_been_accepted = 0, True
        else:
            self._back_off(submission.pool, now)

    def not_submitted(
        self, submission: Submission, now: float, refusal: str = "", too_many: bool = False
    ) -> None:
        self._next["submit"] = now + self.limits.submit_interval
        health = self.pools[submission.pool]
        for job in submission.jobs:
            del self.jobs[job.token]
        health.stopped = refusal
        if too_many and len(submission.jobs) > 1:
            health.array_size = len(submission.jobs) // 2
        elif not refusal:
            self._back_off(submission.pool, now)

    def doubt(self, pool: str, text: str) -> None:
        """A submission failed in words that we do not know. If none ever worked, they mean no."""
        health = self.pools[pool]
        health.doubts += 1
        if health.doubts > _DOUBTS_ALLOWED and not health.has_been_accepted:
            health.stopped = f"Its job was refused {health.doubts} times: {text}"

    def cancelled(self, ids: Sequence[str], succeeded: bool, now: float) -> list[Ending]:
        self._next["cancel"] = now + self.limits.cancel_interval * (1 if succeeded else 4)
        if not succeeded:
            return []
        self.strays.difference_update(ids)
        cancelled = set(ids)
        gone = [job for job in self.jobs.values() if job.id in cancelled]
        vanished = {job for job in gone if job.misses > _MISSES_ALLOWED}
        for job in gone:
            job.state = job.state if job in vanished else "CANCELLED"
        return [
            self._end(j, EndCause.ITSELF if j in vanished else EndCause.OUTSIDE, now) for j in gone
        ]

    def listed(
        self, listings: Sequence[JobStatus] | None, asked: float, now: float, folder: str
    ) -> list[Ending]:
        """Take the answer to a poll, or None if there was none. Our scripts are in ``folder``."""
        self._next["poll"] = now + self.limits.poll_interval
        if listings is None:
            return []
        by_id = {listing.id: listing for listing in listings}
        self._recognise([each for each in listings if each.script.startswith(folder)])
        endings = []
        for job in list(self.jobs.values()):
            listing = by_id.get(job.id or "")
            if listing is not None:
                self._update(job, listing, asked)
                if listing.phase is JobPhase.ENDED:
                    endings.append(self._end(job, listing.blame, now))
                elif asked >= job.overdue_at and listing.phase is not JobPhase.ENDING:
                    job.cancel_at = now
            elif not job.in_flight and job.submitted < asked and not job.nodes:
                job.misses += 1
                if job.misses > _MISSES_ALLOWED and job.id is None:
                    del self.jobs[job.token]
                elif job.misses > _MISSES_ALLOWED:
                    job.state, job.cancel_at = "no longer listed", now
        return endings

    def connected(self, token: str) -> Job | None:
        """A node of this job has arrived. None if it is not wanted."""
        job = self.jobs.get(token)
        if job is None or job.spent:
            return None
        job.nodes += 1
        job.has_connected, job.misses, job.cancel_at = True, 0, math.inf
        if job.phase is JobPhase.PENDING:
            job.phase, job.state, job.reason = JobPhase.RUNNING, "RUNNING", ""
        health = self.pools[job.pool]
        health.failed_rounds, health.stopped, health.last_fault = 0, "", ""
        health.has_been_accepted = True
        self.dormant.discard(job.seat)
        return job

    def disconnected(
        self, job: Job, now: float, *, expired: bool, in_order: bool, was_silent: bool = False
    ) -> None:
        job.nodes -= 1
        job.spent = True  # Its nodes are released, and replaced, as one.
        if expired:
            self.dormant.add(job.seat)
        if job.nodes:
            return
        if in_order:
            job.cancel_at = min(job.cancel_at, now + _EPILOGUE_SECONDS)
            job.left_at = now + _EXIT_SECONDS
        else:  # Cancelling it would hide why it ended, which decides what its tasks deserve.
            job.overdue_at = now if was_silent else now + _NOTICE_SECONDS
            job.cancel_at = min(job.cancel_at, now + _VERDICT_SECONDS + self.limits.poll_interval)
            job.left_at = math.inf

    def end_of(self, job: Job) -> float:
        """Until the batch system has said, the earliest time at which the job can end."""
        return job.ends or job.not_started_at + self.pools[job.pool].walltime

    def renewal_of(self, job: Job) -> float:
        """When its successor is queued, if there is work then."""
        walltime = self.pools[job.pool].walltime
        return math.inf if walltime == math.inf else self.end_of(job) - _RENEW_IN_LAST * walltime

    def spending(self, now: float) -> Spending:
        """An upper bound: a job counts from when it was last known not to have started."""
        spent, cores, unconfirmed = sum(self.core_seconds(now).values()), 0, 0.0
        for job in self.jobs.values():
            each = self.pools[job.pool].cores
            cores += each * (now < job.left_at)
            unconfirmed += each * (now - job.not_started_at) * job.is_waiting
        return Spending(spent, cores, unconfirmed, _STOP_SECONDS, self.limits.poll_interval)

    def core_seconds(self, now: float) -> dict[str, float]:
        spent = {pool: health.core_seconds for pool, health in self.pools.items()}
        for job in self.jobs.values():
            spent[job.pool] += self._billed(job, now)
        return spent

    def validate(self) -> None:
        live = [job for job in self.jobs.values() if not job.spent]
        for seat, jobs in itertools.groupby(sorted(live, key=lambda j: j.seat), lambda j: j.seat):
            first, *rest = jobs
            assert len(rest) <= first.has_connected, f"{seat} has a duplicate"
            assert all(job.is_renewal for job in rest), seat
        assert sum(job.is_waiting for job in self.jobs.values()) <= self.limits.max_pending

    def _billed(self, job: Job, now: float) -> float:
        seconds = 0.0 if job.is_waiting else min(now, job.left_at) - job.not_started_at
        return self.pools[job.pool].cores * seconds

    def _is_vain(self, job: Job, is_needless: bool) -> bool:
        if job.is_renewal and job.is_waiting and is_needless:
            self.dormant.add(job.seat)
            return True
        return False

    def _next_submission(
        self, now: float, seats: Mapping[str, str], by_seat: Mapping[str, list[Job]], has_work: bool
    ) -> Submission | None:
        room = self.limits.max_pending - sum(job.is_waiting for job in self.jobs.values())
        submission = None
        for seat, pool in seats.items():
            health, earlier = self.pools[pool], by_seat.get(seat, [])
            if room <= 0 or health.stopped or now < health.resume_at:
                continue
            live = [job for job in earlier if not job.spent]
            is_renewal = bool(live) or seat in self.dormant
            if (is_renewal and not has_work) or (live and not self._is_ending(live, now)):
                continue
            if earlier and not (self._has_dependencies and all(job.id for job in earlier)):
                continue
            after = ":".join(str(job.id) for job in earlier) or None
            if submission is None:
                submission = Submission(pool, [], after)
            elif after or submission.after or pool != submission.pool:
                continue
            token = f"{seat}.{next(self._serials)}"
            job = self.jobs[token] = Job(token, seat, pool, now, is_renewal, not_started_at=now)
            job.index = len(submission.jobs)
            submission.jobs.append(job)
            room = min(room - 1, health.array_size - len(submission.jobs))
        if submission is not None:
            self._next["submit"] = math.inf
        return submission

    def _is_ending(self, live: list[Job], now: float) -> bool:
        return len(live) == 1 and live[0].has_connected and now > self.renewal_of(live[0])

    def _recognise(self, ours: Sequence[JobStatus]) -> None:
        """Find the jobs of submissions that were never confirmed, even if given up since."""
        known = {job.id for job in self.jobs.values()}
        for listing in (each for each in ours if each.id not in known):
            siblings = [job for job in self.jobs.values() if job.script == listing.script]
            match = [job for job in siblings if job.id is None and job.index == listing.index]
            if match and not match[0].in_flight:
                match[0].id = listing.id
            elif (
                not match and listing.phase is not JobPhase.ENDED and listing.id not in self._ended
            ):
                self.strays.add(listing.id)

    def _update(self, job: Job, listing: JobStatus, asked: float) -> None:
        job.misses = 0
        if listing.phase is JobPhase.PENDING and job.has_connected:
            return  # The answer is older than the connection.
        job.state, job.reason = listing.state, listing.reason
        if listing.phase is not JobPhase.UNKNOWN:
            job.phase = listing.phase
        if listing.phase is JobPhase.PENDING:
            job.not_started_at = asked
        elif listing.phase is JobPhase.RUNNING:
            job.left_at = math.inf if asked > job.left_at else job.left_at
            if listing.seconds_used is not None:  # In whole seconds, rounded down.
                job.not_started_at = max(job.not_started_at, asked - listing.seconds_used - 1)
        if listing.seconds_left is not None and listing.phase is JobPhase.RUNNING:
            job.ends = asked + listing.seconds_left
            self.pools[job.pool].walltime = listing.limit or self.pools[job.pool].walltime

    def _end(self, job: Job, blame: EndCause, now: float) -> Ending:
        del self.jobs[job.token]
        self.pools[job.pool].core_seconds += self._billed(job, now)
        self._ended[job.id] = None
        if len(self._ended) > _MOST_REMEMBERED:
            del self._ended[next(iter(self._ended))]
        job.phase = JobPhase.ENDED
        health = self.pools[job.pool]
        died_at_start = (
            not job.has_connected and not job.spent and blame in (EndCause.ITSELF, EndCause.TIME)
        )
        if blame is EndCause.TIME and job.has_connected and not job.spent:
            self.dormant.add(job.seat)
        if died_at_start and job.submitted > health.last_failure:  # Side by side, they are one.
            health.failed_rounds, health.last_failure = health.failed_rounds + 1, now
            if health.failed_rounds > _FAILED_ROUNDS_ALLOWED:
                health.stopped = "Its jobs keep ending before a worker connects."
        return Ending(job, blame, died_at_start)

    def _back_off(self, pool: str, now: float) -> None:
        health = self.pools[pool]
        health.resume_at = now + min(2.0 ** min(health.faults, 10), _LONGEST_BACKOFF_SECONDS)
        health.faults += 1
