"""The real ledger and scheduler state on the virtual clock, beside a simulated batch system."""

import itertools
import random

import pytest

from tests.scheduler.simulated import LARGE, Sim, Spec
from tidemill.cluster.backends.interface import EndCause, JobPhase, JobStatus
from tidemill.cluster.core.job_table import JobTable, Limits, PoolRecord
from tidemill.scheduler.core.expiry import expire_nodes
from tidemill.scheduler.core.state import Rules

TICK = 0.1


class Site:
    """Runs a job as soon as its predecessor has ended, and kills it at its limit."""

    def __init__(self, seats, walltime, faults=0.0, seed=0):
        self.sim, self.ledger = Sim(check_invariants=False), JobTable(Limits(poll_interval=1))
        self.ledger.pools["p"] = PoolRecord(walltime, array_size=100)
        self.seats = dict.fromkeys(map(str, range(seats)), "p")
        self.walltime, self.faults, self.chance = walltime, faults, random.Random(seed)
        self.pending, self.running, self.ended, self.scripts = {}, {}, {}, {}
        self.ids, self.worked_at, self.most_running, self.is_down = itertools.count(), 0.0, 0, False

    @property
    def now(self):
        return self.sim.clock.now

    def run(self, seconds):
        for _ in range(round(seconds / TICK)):
            self.sim.clock.advance(TICK)
            self.advance_jobs()
            if self.sim.state.stages.active:
                self.worked_at = self.now
            self.obey(self.ledger.plan(self.now, self.seats, self.now - self.worked_at))
            expire_nodes(self.sim.state, self.now)
            self.sim.settle()
            self.ledger.validate()

    def end(self, job_id, blame):
        self.pending.pop(job_id, None)
        if running := self.running.pop(job_id, None):
            job, node, _ = running
            self.sim.kill_node(node)
            self.ledger.disconnected(job, self.now, expired=node.expired, in_order=not node.workers)
        self.ended.setdefault(job_id, blame)

    def advance_jobs(self):
        for job_id, (_, node, ends) in list(self.running.items()):
            if not node.workers or self.now >= ends:
                self.end(job_id, EndCause.TIME if node.workers else EndCause.ITSELF)
        for job_id, (token, after) in list(self.pending.items()):
            if {*self.running, *self.pending}.isdisjoint((after or "").split(":")):
                del self.pending[job_id]
                if (job := self.ledger.connected(token)) is None:
                    self.ended[job_id] = EndCause.ITSELF
                    continue
                node = self.sim.add_node(job=token)[0].node
                self.running[job_id] = (job, node, self.now + self.walltime)
                self.sim.state.lifetimes.set(node, self.ledger.end_of(job), [node])
        self.most_running = max(self.most_running, len(self.running))

    def fails(self):
        return self.chance.random() < self.faults

    def obey(self, orders):
        if (submission := orders.submit) and (self.is_down or self.fails()):
            self.ledger.not_submitted(submission, self.now)
        elif submission:
            ids, script = [str(next(self.ids)) for _ in submission.jobs], f"/run/{self.now}"
            for job_id, job in zip(ids, submission.jobs, strict=True):
                job.script = script
                self.pending[job_id] = (job.token, submission.after)
                self.scripts[job_id] = {"script": script, "index": job.index}
            self.ledger.submitted(submission, None if self.fails() else ids, self.now)
        if orders.cancel:
            succeeded = not self.fails()
            for job_id in orders.cancel if succeeded else ():
                self.end(job_id, EndCause.OUTSIDE)
            self.ledger.cancelled(orders.cancel, succeeded, self.now)
        if orders.poll:
            listings = [self.listing(job_id) for job_id in self.scripts if not self.fails()]
            self.ledger.listed(None if self.fails() else listings, self.now, self.now, "/run/")

    def listing(self, job_id):
        if job_id in self.ended:
            return JobStatus(
                job_id, JobPhase.ENDED, blame=self.ended[job_id], **self.scripts[job_id]
            )
        if job_id in self.pending:
            return JobStatus(job_id, JobPhase.PENDING, **self.scripts[job_id])
        left = self.running[job_id][2] - self.now
        return JobStatus(job_id, JobPhase.RUNNING, seconds_left=left, **self.scripts[job_id])


def test_work_longer_than_a_job_runs_once_and_then_nothing_is_renewed():
    site = Site(seats=2, walltime=10)
    site.sim.run(*(Spec(n, 1, LARGE) for n in range(60)))
    site.run(40)
    assert all(site.sim.value(n) for n in range(60))
    assert set(site.sim.run_counts.values()) == {1}
    assert site.most_running == 2
    site.run(20)
    generations = len(site.scripts)
    site.run(100)
    assert (len(site.scripts), site.running, site.ledger.jobs) == (generations, {}, {})
    site.sim.run(Spec("later", inputs=(0,)))
    site.run(1)
    assert site.sim.value("later")


@pytest.mark.parametrize("seed", range(20))
def test_unreliable_answers_cause_no_duplicate_and_no_forgotten_job(seed):
    site = Site(seats=3, walltime=20, faults=0.25, seed=seed)
    site.sim.run(*(Spec(n, 1) for n in range(100)))
    site.run(200)
    assert all(site.sim.value(n) for n in range(100))
    assert site.most_running <= 3
    site.seats.clear()
    site.run(100)
    assert not site.pending and not site.running and not site.ledger.jobs


def test_preemption_and_a_minute_without_sbatch_count_against_nothing():
    site = Site(seats=1, walltime=3600)
    site.sim.state.blame.allowed_failures = 0
    site.sim.run(Spec("task", 30))
    for _ in range(20):
        site.run(2)
        site.end(next(iter(site.running)), EndCause.OUTSIDE)
    site.is_down = True
    site.run(60)
    site.is_down = False
    site.run(70)
    assert site.sim.value("task")


def lose_a_job(was_silent=False):
    ledger = JobTable(Limits(poll_interval=1))
    ledger.pools["p"] = PoolRecord(3600, array_size=1)
    submission = ledger.plan(0, {"seat": "p"}, 0).submit
    ledger.submitted(submission, ["7"], 0)
    job = ledger.connected(submission.jobs[0].token)
    ledger.disconnected(job, 0, expired=False, in_order=False, was_silent=was_silent)
    return ledger


def first_cancellation(ledger, phase, seconds):
    """When it is cancelled, if each poll gives this phase, or no answer."""
    for now in range(seconds):
        ledger.listed(phase and [JobStatus("7", phase)], now, now, "/run/")
        if ledger.plan(now, {"seat": "p"}, 0).cancel:
            return now
    return None


@pytest.mark.parametrize(
    ("phase", "seconds"), [(JobPhase.RUNNING, 25), (JobPhase.ENDING, 200), (None, 200)]
)
def test_a_slow_verdict_on_a_lost_job_is_not_hidden_by_cancelling_it(phase, seconds):
    ledger = lose_a_job()
    assert first_cancellation(ledger, phase, seconds) is None
    verdict = JobStatus("7", JobPhase.ENDED, "OUT_OF_MEMORY", blame=EndCause.ITSELF)
    (ending,) = ledger.listed([verdict], seconds, seconds, "/run/")
    assert (ending.job.state, ending.blame) == ("OUT_OF_MEMORY", EndCause.ITSELF)


@pytest.mark.parametrize(
    ("phase", "was_silent", "expected"),
    [
        (JobPhase.RUNNING, False, 30),
        (JobPhase.UNKNOWN, False, 30),
        (JobPhase.RUNNING, True, 0),
        (JobPhase.ENDING, True, 301),
        (None, False, 301),
    ],
)
def test_a_lost_job_that_does_not_end_is_cancelled(phase, was_silent, expected):
    assert first_cancellation(lose_a_job(was_silent), phase, 400) == expected


def test_a_task_that_outlasts_a_whole_job_twice_fails():
    site = Site(seats=1, walltime=10)
    site.sim.run(Spec("first", 6), kind="other")
    site.sim.run(Spec("endless", 1000))
    site.run(60)
    assert "outlasted a whole job twice" in site.sim.outcomes["endless"][1].message
    assert site.sim.run_counts["endless"] == 3  # The first time, it did not have a whole job.


def test_long_tasks_avoid_a_job_that_ends_soon_and_short_ones_fill_it():
    sim = Sim(Rules(durations={"long": 20, "short": 1}))
    (roomy,), (ending,) = sim.add_node(), sim.add_node()
    for worker, seconds in ((roomy, 60), (ending, 5)):
        sim.state.lifetimes.set(worker.node, seconds, sim.state.nodes.values())
    sim.run(Spec("a", 20), Spec("b", 20), kind="long")
    sim.run(*(Spec(n, 1) for n in range(3)), kind="short")
    sim.clock.advance()
    places = {key: task.slot.worker for key, task in sim.state.graph.tasks.items()}
    assert places == {"a": roomy, "b": roomy, 0: ending, 1: ending, 2: ending}


def test_by_default_slurm_is_polled_once_in_ten_seconds_for_all_jobs():
    ledger, polls = JobTable(Limits()), []
    ledger.pools["p"] = PoolRecord(3600, array_size=100)
    for now in range(35):
        orders = ledger.plan(now, dict.fromkeys("abc", "p"), idle_for=0)
        if orders.submit:
            ledger.submitted(orders.submit, ["1_0", "1_1", "1_2"], now)
        if orders.poll:
            polls.append(now)
            ledger.listed(None, now, now, "/run/")
    assert polls == [1, 11, 21, 31]
