"""The real provisioner and scheduler state on the virtual clock, with a simulated batch system."""

import math

import pytest

from tests.scheduler.simulated import LARGE, Sim, Spec
from tests.simulation.unreliable import UnreliableSite
from tidemill.adaptive.pools import MAIN
from tidemill.cluster.core.events import Refresh
from tidemill.cluster.core.job_status import EndCause, JobPhase, JobStatus
from tidemill.cluster.core.job_table import (
    DIRECT,
    UNLIMITED,
    Cancel,
    JobTable,
    Limits,
    Poll,
    Submit,
    Traits,
)
from tidemill.cluster.core.plan import JobShape, Seat
from tidemill.scheduler.core.state import Rules
from tidemill.simulation.batch_system import Partition
from tidemill.simulation.rules import fixed


def site_of(seats, walltime, **faults):
    sim, partition = Sim(check_invariants=False), Partition(1, seats, launch=0, walltime=walltime)
    return sim, UnreliableSite(sim, {MAIN: partition}, fixed(seats), **faults)


def most_running(site):
    """Of the jobs that were let in."""
    spans = [(e.started, e.ended or math.inf) for e in site.jobs.history if e.job.is_up]
    return max(sum(start <= when < end for start, end in spans) for when, _ in spans)


def test_work_longer_than_a_job_runs_once_and_then_nothing_is_renewed():
    sim, site = site_of(seats=2, walltime=10)
    sim.run(*(Spec(n, 1, LARGE) for n in range(60)))
    sim.clock.advance(40)
    assert all(sim.value(n) for n in range(60))
    assert set(sim.run_counts.values()) == {1}
    assert most_running(site) == 2
    sim.clock.advance(20)
    generations = len(site.jobs.history)
    sim.clock.advance(100)
    assert len(site.jobs.history) == generations
    assert max(each.ended - each.started for each in site.jobs.history if each.job.is_up) < 10
    assert not site.jobs.alive and not site.provisioner.table.jobs
    sim.run(Spec("later", inputs=(0,)))
    sim.clock.advance(2)
    assert sim.value("later")


def test_unreliable_answers_cause_no_duplicate_and_no_forgotten_job():
    uncertain = 0
    for seed in range(20):
        sim, site = site_of(seats=3, walltime=20, faults=0.25, seed=seed)
        sim.run(*(Spec(n, 1) for n in range(100)))
        sim.clock.advance(300)
        assert all(sim.value(n) for n in range(100))
        assert most_running(site) <= 3
        site.scalers[MAIN].settings.maximum = 0
        site.handle(Refresh())
        sim.clock.advance(400)
        assert not site.jobs.alive and not site.provisioner.table.jobs
        uncertain += site.uncertain
    assert uncertain


def test_preemption_and_a_minute_without_sbatch_count_against_nothing():
    sim, site = site_of(seats=1, walltime=3600)
    sim.state.blame.allowed_failures = 0
    sim.run(Spec("task", 30))
    for _ in range(20):
        sim.clock.advance(2)
        site.jobs.end(next(iter(site.jobs.alive.values())), EndCause.OUTSIDE)
    site.is_down = True
    sim.clock.advance(60)
    site.is_down = False
    sim.clock.advance(70)
    assert sim.value("task")


@pytest.mark.parametrize("cause", [EndCause.ITSELF, EndCause.MACHINE])
def test_a_job_that_fails_counts_against_the_task_that_it_ran(cause):
    sim, site = site_of(seats=1, walltime=3600)
    sim.state.blame.allowed_failures = 0
    sim.run(Spec("task", 30))
    sim.clock.advance(5)
    site.jobs.end(next(iter(site.jobs.alive.values())), cause)
    sim.clock.advance(5)
    assert "its job 0 ended" in sim.outcomes["task"][1].message


def table_with(names, limits, traits=None):
    table = JobTable(limits, traits or Traits("Batch", has_arrays=True), "/run")
    table.add_pool("p", math.inf if traits else 3600)
    return table, {name: Seat(name, "p", (name,), JobShape(None, 1), {}) for name in names}


def test_failed_starts_back_off():
    (table, seats), now, waits = table_with("ab", UNLIMITED, DIRECT), 1.0, []
    for _ in range(12):
        (submission,) = table.orders(now, seats, 0)
        table.submitted(submission, ["1", "2"], now)
        table.polled([JobStatus(each, JobPhase.ENDED) for each in "12"], now, now)
        waits.append(table.pools["p"].resume_at - now)
        assert not table.orders(now + 0.9 * waits[-1], seats, 0)
        now += waits[-1] + 1e-9
    assert waits[:3] == pytest.approx([0.1, 0.2, 0.4])
    assert waits[-1] == pytest.approx(30)


def lose_a_job(was_silent=False):
    table, seats = table_with("a", Limits(poll_interval=1))
    (submission,) = table.orders(0, seats, 0)
    table.submitted(submission, ["7"], 0)
    job = table.connected(submission.jobs[0].token)
    table.disconnected(job, 0, expired=False, in_order=False, was_silent=was_silent)
    return table, seats


def first_cancellation(table, seats, phase, seconds):
    """When it is cancelled, if each poll gives this phase, or no answer."""
    for now in range(seconds):
        table.polled(phase and [JobStatus("7", phase)], now, now)
        if Cancel(["7"]) in table.orders(now, seats, 0):
            return now
    return None


@pytest.mark.parametrize(
    ("phase", "seconds"), [(JobPhase.RUNNING, 25), (JobPhase.ENDING, 200), (None, 200)]
)
def test_a_slow_verdict_on_a_lost_job_is_not_hidden_by_cancelling_it(phase, seconds):
    table, seats = lose_a_job()
    assert first_cancellation(table, seats, phase, seconds) is None
    verdict = JobStatus("7", JobPhase.ENDED, "OUT_OF_MEMORY", cause=EndCause.ITSELF)
    (ending,) = table.polled([verdict], seconds, seconds)
    assert (ending.job.state, ending.cause) == ("OUT_OF_MEMORY", EndCause.ITSELF)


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
    assert first_cancellation(*lose_a_job(was_silent), phase, 400) == expected


def test_a_task_that_outlasts_a_whole_job_twice_fails():
    sim, _ = site_of(seats=1, walltime=10)
    sim.run(Spec("first", 6), kind="other")
    sim.run(Spec("endless", 1000))
    sim.clock.advance(60)
    assert "outlasted a whole job twice" in sim.outcomes["endless"][1].message
    assert sim.run_counts["endless"] == 3  # The first time, it did not have a whole job.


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
    (table, seats), polls = table_with("abc", Limits()), []
    for now in range(35):
        for order in table.orders(now, seats, idle_for=0):
            if isinstance(order, Submit):
                table.submitted(order, ["1_0", "1_1", "1_2"], now)
            elif isinstance(order, Poll):
                polls.append(now)
                table.polled(None, now, now)
    assert polls == [1, 11, 21, 31]


def test_a_job_that_is_put_back_in_the_queue_is_replaced_at_once():
    table, seats = table_with("a", Limits(poll_interval=1))
    (submission,) = table.orders(0, seats, 0)
    table.submitted(submission, ["7"], 0)
    job = table.connected(submission.jobs[0].token)
    assert first_cancellation(table, seats, JobPhase.PENDING, 5) is None
    table.disconnected(job, 0, expired=False, in_order=True)
    assert first_cancellation(table, seats, JobPhase.PENDING, 5) == 0
