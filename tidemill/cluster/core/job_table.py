"""Which jobs exist, and which to submit, cancel and poll, whatever the back end.

A job leaves the table only when the back end has said that it ended, or has accepted its
cancellation, so no slow or missing answer can cause a duplicate or a forgotten job.
"""

import itertools
import math
import os
import re
from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tidemill.adaptive.limits.budget import Spending
from tidemill.cluster.core.job_status import (
    DeferredInDoubt,
    EndCause,
    JobDeferred,
    JobPhase,
    JobRefused,
    JobStatus,
    TooMany,
    Uncertain,
    WholeNodesOnly,
)
from tidemill.cluster.core.plan import JobShape, Seat
from tidemill.scheduler.port import WorkerState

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
_MOST_SHOWN = 200
_EXIT_SECONDS = 1.0  # From the last node's farewell to the end of its job.
_WORTH_SHORTENING = 0.75
_CROWDED_SECONDS = 600.0
# Slurm's reasons for a job that waits because its owner has as many others as may run.
_LIMIT_ON_JOBS = re.compile(r"(Max|Grp)Jobs")


@dataclass(frozen=True)
class Limits:
    """How much a site lets us ask of its batch system."""

    poll_interval: float = 10.0
    submit_interval: float = 0.1
    cancel_interval: float = 0.5
    max_pending: int = 100
    max_array_size: int = 100
    command_timeout: float = 60.0


class Traits(NamedTuple):
    """How a back end's jobs behave."""

    name: str
    has_arrays: bool = False
    has_dependencies: bool = False
    keeps_logs: bool = True
    # Its jobs are objects in this process, with no queue and no walltime. It says when one is up,
    # and their workers are known by name. A batch job is up when a node brings its token.
    is_direct: bool = False
    least_wait: float = 2.0  # What a job is taken to need to start, until one has.
    first_backoff: float = 1.0
    stop_seconds: float = 4.0
    waits_for_array_jobs: bool = True  # A dependency may name one job of an array.


# A worker that does not stop when asked is killed after a second.
DIRECT = Traits(
    "", has_arrays=True, is_direct=True, least_wait=0, first_backoff=0.1, stop_seconds=1.5
)
UNLIMITED = Limits(0, 0, 0, max_pending=10**9, max_array_size=10**9)


@dataclass
class PoolRecord:
    """How a pool's submissions have been going."""

    walltime: float
    array_size: int
    core_seconds: float = 0.0  # Of the jobs that have ended.
    cores: int = 0  # What its latest job was given, if the batch system has said.
    launch: float | None = None  # From the start of its latest job until that had a node.
    estimated_start: float | None = None  # The batch system's, for the next of its jobs.
    walltime_needed: float = math.inf
    has_fallen_short: bool = False  # A job that asked for less than the walltime has run out.
    fewest_cores: float = 0  # What the site has given a job that asked for fewer.
    crowded_until: float = -math.inf  # It has lately been at the site's limit on its jobs.
    has_been_accepted: bool = False
    doubts: int = 0
    last_fault: str = ""
    failed_rounds: int = 0
    last_failure: float = -math.inf
    faults: int = 0
    resume_at: float = -math.inf
    stopped: str = ""  # Why it is given up. Direct jobs are still tried, ever less often.
    explaining: bool = False  # The log that says why it stopped is still being read.

    @property
    def keeps_dying(self) -> bool:
        return self.failed_rounds > _FAILED_ROUNDS_ALLOWED

    def fewest_cores_at(self, now: float) -> float:
        """Where the number of jobs is what limits a pool, a small one takes a large one's place."""
        return math.inf if now < self.crowded_until else self.fewest_cores

    def walltime_for(self, shape: JobShape) -> float | None:
        """Of a new job, if that is to be less than the pool's."""
        is_shorter = self.walltime_needed <= _WORTH_SHORTENING * self.walltime < math.inf
        may_ask = shape.may_be_shortened and not self.has_fallen_short
        return self.walltime_needed if is_shorter and may_ask else None


@dataclass(eq=False)
class Job:
    token: str
    seat: Seat
    submitted: float
    is_renewal: bool  # It was submitted only because work remains.
    script: str
    index: int  # Its place in its submission.
    cores: int  # Those that it is billed for.
    walltime: float | None = None  # If it has asked for less than its pool's.
    is_in_array: bool = False
    id: str | None = None
    in_flight: bool = True
    phase: JobPhase = JobPhase.PENDING
    state: str = "SUBMITTING"
    reason: str = ""
    not_started_at: float = 0.0  # The last time when it was known not to have started.
    is_start_known: bool = False  # A poll has seen it run.
    has_predecessor: bool = False
    connected_at: float | None = None  # When its first node did, unless it was adopted.
    ends: float | None = None
    left_at: float = math.inf  # When it ended, or is believed to have until the back end says.
    misses: int = 0
    nodes: int = 0  # Connected now.
    workers: dict[WorkerState, None] = field(default_factory=dict)
    is_up: bool = False  # Or has been.
    spent: bool = False  # It will run no more tasks, so its seat is free.
    cancel_at: float = math.inf
    overdue_at: float = math.inf  # It lost its nodes, and is cancelled if listed as alive by then.
    # For one that an earlier scheduler submitted.
    is_adopted: bool = False
    is_awaited: bool = False  # It had nodes then, which may still be at work.
    is_unpolled: bool = False

    @property
    def is_waiting(self) -> bool:
        return self.phase is JobPhase.PENDING and not self.is_up

    def is_planned(self, seats: Mapping[Hashable, Seat]) -> bool:
        seat = seats.get(self.seat.name)
        return seat is not None and seat.pool == self.seat.pool


class Submit(NamedTuple):
    pool: str
    jobs: list[Job]
    script: str
    after: tuple[str, ...]  # The ids of the jobs that must end first.


class Poll(NamedTuple):
    asked: float
    expected: list[str]


class Cancel(NamedTuple):
    ids: list[str]


class Ending(NamedTuple):
    job: Job
    cause: EndCause
    died_at_start: bool


class JobTable:
    def __init__(self, limits: Limits, traits: Traits, folder: str = "") -> None:
        """``folder`` is where the jobs' scripts go."""
        self.limits, self.traits, self.folder = limits, traits, folder
        self.pools: dict[str, PoolRecord] = {}
        self.jobs: dict[str, Job] = {}
        self.ended: deque[Job] = deque(maxlen=_MOST_SHOWN)  # The latest first.
        self.dormant: set[Hashable] = set()  # Seats that are filled again only for work.
        self.strays: set[str] = set()
        self.may_have_strays = False
        self.may_submit_more = False
        self.is_suspended = False  # It is to have no jobs for now, whatever the plan.
        self.has_news = False  # The back end has asked to be polled.
        self._ended_ids: dict[str | None, None] = {}  # A poll may still show these as alive.
        self._cancelling: set[str] = set()
        self._serials, self._scripts = itertools.count(), itertools.count()
        # When each kind of command may next be run. For a submission in flight, never.
        self._submit_at = self._cancel_at = self._poll_at = -math.inf
        self._is_polling = False

    def add_pool(self, name: str, walltime: float) -> None:
        size = self.limits.max_array_size if self.traits.has_arrays else 1
        self.pools.setdefault(name, PoolRecord(walltime, size)).walltime = walltime

    def count_from(self, first: int) -> None:
        """So that no token or script is named like one of an earlier scheduler's."""
        self._serials, self._scripts = itertools.count(first), itertools.count(first)

    def orders(
        self, now: float, seats: Mapping[Hashable, Seat], idle_for: float
    ) -> list[Submit | Cancel | Poll]:
        """``idle_for`` is how long there has been no work."""
        self.dormant &= seats.keys()
        for job in self.jobs.values():
            is_wanted = job.is_planned(seats) and not self.is_suspended
            if not job.spent and (not is_wanted or self._is_vain(job, idle_for)):
                self._give_up(job, now)
        submit = None if self.is_suspended else self._next_submission(now, seats, not idle_for)
        return [each for each in (submit, self._next_cancel(now), self._next_poll(now)) if each]

    def revive(self, pools: Iterable[str]) -> None:
        """More workers have been asked of these pools, so they get another chance."""
        for record in () if self.traits.is_direct else map(self.pools.__getitem__, pools):
            record.stopped, record.failed_rounds, record.doubts = "", 0, 0

    def rest(self, now: float, seats: Iterable[Hashable]) -> None:
        """End all jobs, and fill no seat until there is work."""
        self.dormant.update(seats)
        for job in self.jobs.values():
            if not job.spent:
                self._give_up(job, now)

    def submitted(self, submission: Submit, outcome: Sequence[str] | Exception, now: float) -> str:
        """Returns what the user should be told. Polls settle an outcome that is uncertain."""
        self._submit_at = now + self.limits.submit_interval
        record = self.pools[submission.pool]
        for index, job in enumerate(submission.jobs):
            job.in_flight, job.submitted, job.state = False, now, "UNCONFIRMED"
            job.is_in_array = len(submission.jobs) > 1
            if not isinstance(outcome, Exception):
                job.id, job.state = outcome[index], "PENDING"
            elif isinstance(outcome, (JobRefused, JobDeferred)):
                del self.jobs[job.token]
        if isinstance(outcome, TooMany) and len(submission.jobs) == 1:
            record.crowded_until = now + _CROWDED_SECONDS
        if not isinstance(outcome, Exception):
            record.faults, record.has_been_accepted = 0, True
        elif isinstance(outcome, JobRefused):
            record.stopped = f"The last job was refused: {outcome}"
        elif isinstance(outcome, WholeNodesOnly):
            record.fewest_cores = math.inf
            return str(outcome)
        elif isinstance(outcome, TooMany) and len(submission.jobs) > 1:
            record.array_size = len(submission.jobs) // 2
        else:
            return self._note_fault(record, outcome, now)
        return ""

    def cancelled(self, ids: Sequence[str], succeeded: bool, now: float) -> list[Ending]:
        interval = self.limits.cancel_interval
        self._cancel_at = now + (interval if succeeded else 4 * (interval or 0.5))
        self._cancelling.difference_update(ids)
        if not succeeded:
            return []
        self.strays.difference_update(ids)
        cancelled, endings = set(ids), []
        for job in [job for job in self.jobs.values() if job.id in cancelled]:
            has_vanished = job.misses > _MISSES_ALLOWED
            if not has_vanished:
                job.state = "COMPLETED" if self.traits.is_direct else "CANCELLED"
            cause = EndCause.ITSELF if has_vanished else EndCause.OUTSIDE
            endings.append(self._end(job, cause, now))
        return endings

    def polled(
        self, statuses: Sequence[JobStatus] | None, asked: float, now: float
    ) -> list[Ending]:
        """Take the answer to a poll, or None if there was none."""
        self._is_polling, self._poll_at = False, now + self.limits.poll_interval
        if statuses is None:
            return []
        by_id = {status.id: status for status in statuses}
        self._recognise([s for s in statuses if s.script.startswith(self.folder + os.sep)])
        endings = []
        for record in self.pools.values():
            record.estimated_start = None
        for job in list(self.jobs.values()):
            status, job.is_unpolled = by_id.get(job.id or ""), False
            if status is not None:
                self._update(job, status, asked)
                if status.phase is JobPhase.ENDED:
                    endings.append(self._end(job, status.cause, now))
                elif asked >= job.overdue_at and status.phase is not JobPhase.ENDING:
                    job.cancel_at = now
            elif not job.in_flight and job.submitted < asked and not job.nodes:
                job.misses += 1
                if job.misses > _MISSES_ALLOWED and job.id is None and job.is_up:
                    job.state = "no longer connected"
                    endings.append(self._end(job, EndCause.ITSELF, now))
                elif job.misses > _MISSES_ALLOWED and job.id is None:
                    del self.jobs[job.token]
                elif job.misses > _MISSES_ALLOWED:
                    job.state, job.cancel_at = "no longer listed", now
        return endings

    def connected(self, token: str) -> Job | None:
        """A node of this job has arrived. None if it is not wanted."""
        job = self.jobs.get(token)
        if job is None or (job.spent and not job.is_awaited):
            return None
        job.nodes, job.misses = job.nodes + 1, 0
        job.cancel_at = job.overdue_at = math.inf
        if job.phase is JobPhase.PENDING:
            job.phase, job.state, job.reason = JobPhase.RUNNING, "RUNNING", ""
        self._come_up(job)
        return job

    def disconnected(
        self, job: Job, now: float, *, expired: bool, in_order: bool, was_silent: bool = False
    ) -> None:
        job.nodes -= 1
        job.is_awaited, job.spent = False, True  # Its nodes are released, and replaced, as one.
        if expired:
            self._note_expiry(job)
        if job.nodes or job.phase is JobPhase.ENDED:
            return
        if in_order:
            job.cancel_at = min(job.cancel_at, now + _EPILOGUE_SECONDS)
            job.left_at = now + _EXIT_SECONDS
        else:  # Cancelling it would hide why it ended, which decides what its tasks deserve.
            job.overdue_at = now if was_silent else now + _NOTICE_SECONDS
            job.cancel_at = min(job.cancel_at, now + _VERDICT_SECONDS + self.limits.poll_interval)
            job.left_at = math.inf

    def latest_ids(self, count: int) -> list[str]:
        return [i for i in (*self._ended_ids, *(job.id for job in self.jobs.values())) if i][
            -count:
        ]

    def end_of(self, job: Job) -> float:
        """Until the batch system has said, the earliest time at which the job can end."""
        if job.is_unpolled and not job.is_waiting and not job.ends:
            return math.inf  # It may have started at any time since its scheduler died.
        return job.ends or job.not_started_at + self._walltime_of(job)

    def renewal_of(self, job: Job) -> float:
        """When its successor is queued, if there is work then."""
        walltime = self._walltime_of(job)
        return math.inf if walltime == math.inf else self.end_of(job) - _RENEW_IN_LAST * walltime

    def spending(self, now: float) -> Spending:
        """An upper bound: a job counts from when it was last known not to have started."""
        spent, cores, unconfirmed = sum(self.core_seconds(now).values()), 0, 0.0
        for job in self.jobs.values():
            cores += job.cores * (now < job.left_at)
            unconfirmed += job.cores * (now - job.not_started_at) * job.is_waiting
        stop, blind = self.traits.stop_seconds, self.limits.poll_interval
        return Spending(spent, cores, unconfirmed, stop, blind)

    def core_seconds(self, now: float) -> dict[str, float]:
        spent = {pool: record.core_seconds for pool, record in self.pools.items()}
        for job in self.jobs.values():
            spent[job.seat.pool] += billed(job, now)
        return spent

    def validate(self) -> None:
        by_seat: dict[Hashable, list[Job]] = {}
        for job in self.jobs.values():
            if not job.spent:
                by_seat.setdefault(job.seat.name, []).append(job)
        for seat, (first, *rest) in by_seat.items():
            assert len(rest) <= first.is_up, f"{seat} has a duplicate"
            assert all(job.is_renewal for job in rest), seat
        assert sum(job.is_waiting for job in self.jobs.values()) <= self.limits.max_pending

    def _walltime_of(self, job: Job) -> float:
        return job.walltime or self.pools[job.seat.pool].walltime

    def _is_vain(self, job: Job, idle_for: float) -> bool:
        is_needless = idle_for > _PATIENCE_FOR_WORK * self.pools[job.seat.pool].walltime
        if job.is_renewal and job.is_waiting and is_needless:
            self.dormant.add(job.seat.name)
            return True
        return False

    @staticmethod
    def _give_up(job: Job, now: float) -> None:
        """A job that has nodes ends by itself, once its workers have retired."""
        job.spent, job.cancel_at = True, math.inf if job.nodes or job.is_awaited else now

    def _next_submission(
        self, now: float, seats: Mapping[Hashable, Seat], has_work: bool
    ) -> Submit | None:
        self.may_submit_more = now < self._submit_at
        if self.may_submit_more:
            return None
        by_seat: dict[Hashable, list[Job]] = {}
        for job in self.jobs.values():
            by_seat.setdefault(job.seat.name, []).append(job)
        room = self.limits.max_pending - sum(job.is_waiting for job in self.jobs.values())
        submission, traits = None, self.traits
        for seat in seats.values():
            record, earlier = self.pools[seat.pool], by_seat.get(seat.name, [])
            if room <= 0 or (record.stopped and not traits.is_direct) or now < record.resume_at:
                continue
            live = [job for job in earlier if not job.spent]
            is_renewal = bool(live) or seat.name in self.dormant
            if (is_renewal and not has_work) or (live and not self._is_ending(live, now)):
                continue
            if not all(map(self._can_be_waited_for, earlier)):
                continue
            after = tuple(str(job.id) for job in earlier)
            walltime = None if is_renewal else record.walltime_for(seat.shape)
            if submission is None:
                script = os.path.join(self.folder, f"job-{next(self._scripts)}.sh")
                submission = Submit(seat.pool, [], script, after)
            elif after or submission.after or not _is_like(submission.jobs[0], seat, walltime):
                continue
            token, index = f"{seat.name}.{next(self._serials)}", len(submission.jobs)
            cores = (0 if seat.shape.is_part else record.cores) or seat.shape.cores
            job = Job(token, seat, now, is_renewal, submission.script, index, cores, walltime)
            self.jobs[token], job.not_started_at, job.has_predecessor = job, now, bool(live)
            submission.jobs.append(job)
            room = min(room - 1, record.array_size - len(submission.jobs))
        if submission is not None:
            self._submit_at, self.may_submit_more = math.inf, True
        return submission

    def _next_cancel(self, now: float) -> Cancel | None:
        due = (j.id for j in self.jobs.values() if j.id and now >= j.cancel_at and not j.workers)
        ids = [each for each in (*due, *sorted(self.strays)) if each not in self._cancelling]
        if not ids or now < self._cancel_at:
            return None
        self._cancelling.update(ids)
        if self.limits.cancel_interval:  # Without one, a slow cancellation holds up no other.
            self._cancel_at = math.inf
        return Cancel(ids)

    def _next_poll(self, now: float) -> Poll | None:
        settled = (job for job in self.jobs.values() if not job.in_flight)
        is_time = not self.traits.is_direct and now >= self._poll_at
        is_due = is_time and any(now >= job.submitted + _FIRST_POLL_SECONDS for job in settled)
        if self._is_polling or not (is_due or self.has_news):
            return None
        self._is_polling, self.has_news = True, False
        return Poll(now, [job.id for job in self.jobs.values() if job.id and not job.nodes])

    def _can_be_waited_for(self, job: Job) -> bool:
        is_named = job.id is not None and (self.traits.waits_for_array_jobs or not job.is_in_array)
        return self.traits.has_dependencies and is_named

    def _is_ending(self, live: list[Job], now: float) -> bool:
        return len(live) == 1 and live[0].is_up and now > self.renewal_of(live[0])

    def _note_fault(self, record: PoolRecord, error: Exception, now: float) -> str:
        self._back_off(record, record.faults, now)
        record.faults += 1
        is_deferred = isinstance(error, JobDeferred)
        self.may_have_strays |= not is_deferred
        if is_deferred and not str(error):
            return ""
        what = "A job could not be submitted" if is_deferred else "A submission got no clear answer"
        record.last_fault = f"{what}: {error}"
        if isinstance(error, DeferredInDoubt) or not isinstance(error, (JobDeferred, Uncertain)):
            record.doubts += 1  # Words that we do not know mean no, if nothing ever worked.
            if record.doubts > _DOUBTS_ALLOWED and not record.has_been_accepted:
                record.stopped = f"A job was refused {record.doubts} times: {error}"
        return f"{what}, and will be tried again if no job came of it: {error}"

    def _recognise(self, ours: Sequence[JobStatus]) -> None:
        """Find the jobs of submissions that were never confirmed, even if given up since."""
        known = {job.id for job in self.jobs.values()}
        for status in (each for each in ours if each.id not in known):
            siblings = [job for job in self.jobs.values() if job.script == status.script]
            match = [job for job in siblings if job.id is None and job.index == status.index]
            if match and not match[0].in_flight:
                match[0].id = status.id
            elif not (match or status.phase is JobPhase.ENDED or status.id in self._ended_ids):
                self.strays.add(status.id)

    def _update(self, job: Job, status: JobStatus, asked: float) -> None:
        job.misses, record = 0, self.pools[job.seat.pool]
        if status.phase is JobPhase.PENDING and job.is_up:
            if job.spent and not job.nodes:  # It is back in the queue, but would be turned away.
                job.cancel_at = asked
            return  # Or else the answer is older than the connection.
        job.state, job.reason = status.state or status.phase.name, status.reason
        if status.cores and (status.phase is JobPhase.RUNNING or job.is_up):
            job.cores = status.cores
            if not job.seat.shape.is_part:
                record.cores = status.cores
            elif status.cores > job.seat.shape.cores:
                record.fewest_cores = max(record.fewest_cores, status.cores)
        if job.is_adopted and status.phase is JobPhase.ENDED and status.seconds_used is not None:
            job.left_at = min(job.left_at, job.not_started_at + status.seconds_used + 1)
        if status.phase is not JobPhase.UNKNOWN:
            job.phase = status.phase
        if status.phase is JobPhase.PENDING:
            job.not_started_at = asked
            if _LIMIT_ON_JOBS.search(status.reason):
                record.crowded_until = asked + _CROWDED_SECONDS
            if status.seconds_to_start is not None and not (job.is_renewal or job.spent):
                start = asked + status.seconds_to_start
                record.estimated_start = min(record.estimated_start or start, start)
        elif status.phase is JobPhase.RUNNING:
            job.left_at = math.inf if asked > job.left_at else job.left_at
            job.is_start_known = True
            if status.seconds_used is not None:  # In whole seconds, rounded down.
                job.not_started_at = max(job.not_started_at, asked - status.seconds_used - 1)
                if job.connected_at is not None:
                    record.launch = job.connected_at - (asked - status.seconds_used)
            if status.seconds_left is not None:
                job.ends = asked + status.seconds_left
                if job.walltime is None:
                    record.walltime = status.limit or record.walltime
            if self.traits.is_direct and not job.is_up:
                self._come_up(job)
                record.resume_at = -math.inf

    def _come_up(self, job: Job) -> None:
        record = self.pools[job.seat.pool]
        job.is_up = record.has_been_accepted = True
        record.failed_rounds, record.stopped, record.last_fault = 0, "", ""
        self.dormant.discard(job.seat.name)

    def _end(self, job: Job, cause: EndCause, now: float) -> Ending:
        record = self.pools[job.seat.pool]
        del self.jobs[job.token]
        if job.is_adopted:  # It may have ended long ago.
            job.left_at = min(job.left_at, self.end_of(job))
        record.core_seconds += billed(job, now)
        job.phase, job.left_at = JobPhase.ENDED, now
        self.ended.appendleft(job)
        self._ended_ids[job.id] = None
        if len(self._ended_ids) > _MOST_REMEMBERED:
            del self._ended_ids[next(iter(self._ended_ids))]
        is_own_fault = cause in (EndCause.ITSELF, EndCause.TIME)
        died_at_start = is_own_fault and not (job.is_up or job.spent or job.is_adopted)
        if cause is EndCause.TIME and job.is_up and not job.spent:
            self._note_expiry(job)
        if died_at_start and job.submitted > record.last_failure:  # Side by side, they are one.
            self._back_off(record, record.failed_rounds, now)
            record.failed_rounds, record.last_failure = record.failed_rounds + 1, now
            if record.keeps_dying:
                record.stopped = "Its jobs keep ending before a worker connects."
        return Ending(job, cause, died_at_start)

    def _note_expiry(self, job: Job) -> None:
        self.dormant.add(job.seat.name)
        self.pools[job.seat.pool].has_fallen_short |= job.walltime is not None

    def _back_off(self, record: PoolRecord, earlier_failures: int, now: float) -> None:
        seconds = self.traits.first_backoff * 2 ** min(earlier_failures, 20)
        record.resume_at = now + min(seconds, _LONGEST_BACKOFF_SECONDS)


def _is_like(job: Job, seat: Seat, walltime: float | None) -> bool:
    """Whether one script can serve both."""
    is_as_large = len(job.seat.workers) == len(seat.workers)
    return job.seat.pool == seat.pool and is_as_large and job.walltime == walltime


def billed(job: Job, now: float) -> float:
    seconds = 0.0 if job.is_waiting else min(now, job.left_at) - job.not_started_at
    return float(job.cores * seconds)
