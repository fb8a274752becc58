"""Jobs of flexible size and length, on the virtual clock."""

import math
import random

import pytest

from tests.adaptive.simulated import Run
from tests.scheduler.simulated import Spec
from tidemill.adaptive.pools import MAIN
from tidemill.cluster.core import events
from tidemill.cluster.core.job_status import JobPhase, JobStatus, TooMany
from tidemill.model.resources import parse_needs
from tidemill.scheduler.core.entities import Constraint, Options


class Flexible(Run):
    def __init__(self, durations=None, **options):
        super().__init__(durations, **{"cores": 8, "min_cores": 1, "most_jobs": 4, **options})

    def started(self):
        return [job.cores for job in self.jobs if job.started is not None]

    def chain(self, links, seconds, after=()):
        for _ in range(links):
            after = self.stage("link", 1, seconds, after=after)
        return after

    def most_cores_at_once(self):
        ran = [job for job in self.jobs if job.started is not None]
        return max(
            sum(job.cores for job in ran if job.started <= each.started < (job.ended or math.inf))
            for each in ran
        )


def needing(**needs):
    return Options(constraint=Constraint(needs=parse_needs(needs)))


@pytest.mark.parametrize("least", [1, 3])
def test_a_chain_gets_the_smallest_job(least):
    run = Flexible(min_cores=least)
    run.finish(run.chain(5, 100))
    assert run.started() == [least]


def test_a_wide_stage_gets_few_large_jobs_and_the_maximum_counts_whole_ones():
    run = Flexible({"wide": 100})
    assert run.finish(run.stage("wide", 320, 100)) < 31 + 1000 + 10
    assert run.started() == [8, 8, 8, 8]


def test_a_request_is_for_no_more_cores_than_there_are_tasks():
    run = Flexible({"wide": 100})
    run.finish(run.stage("wide", 11, 100))
    assert sum(run.started()) == 11


@pytest.mark.long
@pytest.mark.parametrize("durations", [{}, {"wide": 100, "link": 500}])
@pytest.mark.parametrize("is_submitted_later", [False, True])
def test_a_chain_after_a_wide_stage_moves_to_a_small_job(durations, is_submitted_later):
    run = Flexible(durations)
    wide = run.stage("wide", 32, 100)
    if is_submitted_later:
        run.finish(wide)
    assert run.finish(run.chain(10, 500, after=wide)) < 31 + 100 + 5000 + 10
    assert run.bill < 32 * 100 + 5000 + 8 * 1100  # A whole job would cost 40,000 for the chain.


@pytest.mark.parametrize(
    "needs", [{"cores": 8}, {"cores": 3}, {"memory": 0.9 * 2**30}, {"ranks": 5}]
)
@pytest.mark.long
@pytest.mark.parametrize("others", [0, 1, 1000])
def test_a_wide_task_gets_a_job_that_it_fits_even_at_the_maximum(needs, others):
    run = Flexible(most_jobs=1)
    for _ in range(8 if others else 0):  # One at a time, so that they get small jobs.
        run.stage("small", others, 400)
        run.clock.advance(40)
    wide = run.stage("wide", 2, 10, options=needing(**needs)._replace(priority=1))
    began = run.clock.now
    assert run.finish(wide) < began + 400 + 100
    assert all(run.sim.value(key) for key in wide)
    assert run.most_cores_at_once() <= 8


@pytest.mark.parametrize("needs", [{"cores": 3}, {"ranks": 3}, {"memory": 0.3 * 2**30}])
@pytest.mark.parametrize("maximum", [3, 32])
def test_a_wide_task_gets_a_job_that_is_just_large_enough(needs, maximum):
    run = Flexible()
    run.site.scalers[MAIN].settings.maximum = maximum
    run.site.handle(events.Refresh())
    run.finish(run.stage("wide", 1, 10, options=needing(**needs)))
    assert run.started() == [3]


def test_a_task_that_is_wider_than_the_maximum_says_so():
    run = Flexible()
    run.site.scalers[MAIN].settings.maximum = 2
    run.site.handle(events.Refresh())
    run.stage("wide", 1, 10, options=needing(cores=4))
    run.clock.advance(100)
    assert not run.jobs
    assert "its maximum is 2" in run.site.provisioner.reports.explain(run.clock.now)


def test_a_task_gets_a_job_with_the_memory_that_its_kind_has_taken():
    run = Flexible()
    run.sim.state.durations.kind("link").peak_memory = 0.3 * 2**30
    run.finish(run.chain(3, 100))
    assert run.started() == [3]


@pytest.mark.long
@pytest.mark.parametrize("queue_wait", [0, 30, 600])
@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_finish_within_the_maximum_and_in_good_time(queue_wait, seed):
    chance = random.Random(seed)
    levels = [
        (f"level{n}", chance.choice([1, 1, 3, 40]), 10 ** chance.uniform(0, 2.5)) for n in range(5)
    ]
    known = {name: seconds for name, _, seconds in levels if seed % 2}
    run, keys = Flexible(known, queue_wait=queue_wait, min_cores=chance.choice([1, 2, 3])), ()
    for name, count, seconds in levels:
        keys = run.stage(name, count, seconds, after=keys)
    best = queue_wait + sum(math.ceil(count / 32) * seconds for _, count, seconds in levels)
    assert run.finish(keys) < 1.5 * best + 2 * queue_wait + 10
    assert run.most_cores_at_once() <= 32
    assert len(run.jobs) < 60


def test_small_jobs_stop_where_they_are_given_whole_nodes():
    run = Flexible(queue_wait=5)
    poll = run.site.jobs.poll
    run.site.jobs.poll = lambda: [JobStatus(**{**vars(each), "cores": 8}) for each in poll()]
    run.finish(run.chain(1, 100))
    run.finish(run.stage("wide", 12, 1000))
    assert run.started() == [1, 8, 8]


@pytest.mark.parametrize("refuses", [False, True], ids=["held", "refused"])
def test_under_a_limit_on_the_number_of_jobs_small_ones_make_way(refuses):
    run = Flexible(queue_wait=0, prefer="time")
    system, ask, start = run.site.jobs, run.site.ask_batch_system, run.site.jobs._start

    def start_two(job):
        if sum(each.started is not None for each in system.alive.values()) < 2:
            start(job)
        elif job.id in system.alive:
            run.clock.after(1, lambda: start_two(job))

    def ask_within_limit(order):
        if refuses and isinstance(order, events.Submit) and len(system.alive) + len(order.jobs) > 2:
            return events.Submitted(order, TooMany("QOSMaxSubmitJobPerUserLimit"))
        answer = ask(order)
        if isinstance(answer, events.Polled):
            held = {"reason": "QOSMaxJobsPerUserLimit"}
            answer.outcome[:] = [
                JobStatus(**{**vars(each), **held}) if each.phase is JobPhase.PENDING else each
                for each in answer.outcome
            ]
        return answer

    system._start, run.site.ask_batch_system = start_two, ask_within_limit
    for _ in range(2):
        run.stage("step", 1, 20)
        run.clock.advance(5)
    assert run.started() == [1, 1]
    assert run.finish(run.stage("step", 800, 20)) < 800 * 20 / 16 + 100


def walltimes(run):
    return [job.walltime for job in run.jobs]


def test_timed_work_asks_for_the_walltime_that_it_needs_with_a_margin():
    run = Flexible({"link": 300}, walltime=86400)
    run.finish(run.chain(3, 300))
    assert walltimes(run) == [3000]


@pytest.mark.parametrize(
    "options", [{"durations": {}}, {"durations": {"link": 300}, "min_cores": None}]
)
def test_untimed_work_and_whole_jobs_ask_for_all_of_the_walltime(options):
    run = Flexible(**options, walltime=86400)
    run.finish(run.chain(3, 300))
    assert walltimes(run) == [86400]


def test_a_declared_walltime_counts():
    run = Flexible({"step": 1}, walltime=86400)
    run.finish(run.stage("step", 1, 3000, options=needing(walltime=3600)))
    assert run.sim.run_counts == {"step0": 1}
    assert 3600 < walltimes(run)[0] < 86400 / 4


def test_a_task_that_outlasts_a_shortened_job_gets_a_whole_one_and_no_blame():
    run = Flexible({"step": 10}, walltime=7200)
    run.sim.run(Spec("slow", 5000), kind="step")
    run.finish(["slow"])
    assert run.sim.value("slow")
    run.clock.advance()
    run.finish(run.stage("step", 1, 10))
    assert walltimes(run)[0] == 600
    assert set(walltimes(run)[1:]) == {7200}


@pytest.mark.parametrize("known", [{}, {"long": 3000}])
def test_a_long_or_untimed_task_is_not_started_in_a_shortened_job(known):
    run = Flexible({"short": 10, **known}, walltime=7200)
    run.finish(run.stage("short", 1, 10))
    (key,) = run.stage("long", 1, 3000)
    assert run.finish([key]) < 41 + 31 + 3000 + 10
    assert run.sim.run_counts[key] == 1


def test_remembered_tasks_start_in_the_job_that_was_shortened_for_them():
    history = None
    for _ in range(2):
        run = Flexible(history=history, walltime=7200)
        run.finish(run.chain(2, 50))
        history = run.site.planner.learned()
    assert walltimes(run) == [600]


@pytest.mark.long
@pytest.mark.parametrize("seconds", [0, 20])
@pytest.mark.parametrize("known", [{}, {"wide": 0, "link": 0}])
@pytest.mark.parametrize("site", [{}, {"queue_wait": 0, "launch": 0}, {"min_cores": None}])
def test_durations_of_zero_are_planned_with_like_any_others(seconds, known, site):
    history = None
    for _ in range(2):
        run = Flexible(known, unknown=0, history=history, **site)
        lone = [key for n in range(201) for key in run.stage(f"lone{n}x", 1, seconds / 20)]
        last = run.chain(2, seconds, after=run.stage("wide", 40, seconds))
        assert run.finish([*lone, *last]) < 300
        history = run.site.planner.learned()
