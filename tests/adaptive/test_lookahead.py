"""The default policy on the virtual clock, with the real scheduler state and provisioner."""

import itertools
import math
import random

import pytest

from tests.adaptive.simulated import GPU, Run
from tests.scheduler.simulated import LARGE, Spec
from tidemill.adaptive.limits.budget import parse_budget
from tidemill.adaptive.pools import MAIN
from tidemill.cluster.core.events import AttachScaler
from tidemill.scheduler.core.entities import Constraint, Options
from tidemill.simulation.batch_system import Partition

LAST_STAGE = 6  # Seconds from the first request of a bet to the last.
BIG = Options(constraint=Constraint(needs=(("memory", 1e12),)))


def turns(sizes):
    """How often growing gave way to shrinking, or shrinking to growing."""
    grows = [after > before for before, after in itertools.pairwise([0, *sizes])]
    return sum(first != second for first, second in itertools.pairwise(grows))


@pytest.mark.parametrize("queue_wait", [0, 30, 3600])
def test_untimed_tasks_get_a_worker_each_before_any_ends(queue_wait):
    run = Run(queue_wait=queue_wait)
    assert run.finish(run.stage("long", 10, 7200)) < 7200 + queue_wait + 10
    assert len(run.jobs) == 10


@pytest.mark.parametrize("queue_wait", [30, 3600])
def test_a_bet_is_made_in_stages_and_quick_timings_cancel_the_later_ones(queue_wait):
    run = Run(cores=4, most_jobs=16, queue_wait=queue_wait)
    assert run.finish(run.stage("quick", 100, 0.2)) < queue_wait + 4
    assert run.sizes()[:3] == [3, 6, 16]
    assert sum(job.started is not None for job in run.jobs) == 3


def test_untimed_tasks_at_the_back_of_the_queue_do_not_keep_a_pool_from_growing():
    run = Run(queue_wait=0)
    run.finish(run.stage("quick", 1, 0.2))
    keys = run.stage("quick", 2000, 0.2) + run.stage("new", 1, 1)
    assert run.finish(keys) < 50


@pytest.mark.parametrize(("launch", "jobs"), [(1, 10), (100, 2)])
def test_no_job_is_started_whose_launch_costs_more_than_its_work(launch, jobs):
    run = Run({"step": 10}, queue_wait=0, launch=launch, prefer="time")
    run.finish(run.stage("step", 1, 10))
    run.clock.advance(0.5)
    run.finish(run.stage("step", 35, 10))
    assert len(run.jobs) == jobs


@pytest.mark.parametrize(("durations", "hold"), [({}, 400), ({"total": 7200}, 5)])
def test_the_jobs_of_a_first_map_do_not_idle_through_a_long_reduction(durations, hold):
    run = Run({"part": 300, **durations}, cores=4, most_jobs=16, queue_wait=3600)
    run.finish(run.stage("total", 1, 7200, after=run.stage("part", 128, 300)))
    assert run.bill < 128 * 300 + 4 * 7200 + 64 * hold


def test_jobs_are_held_for_bursts_that_keep_coming_beside_a_long_task():
    run = Run({"long": 5000, "burst": 20}, prefer="time")
    run.stage("long", 1, 5000)
    for _ in range(10):
        run.clock.advance(10)
        run.finish(run.stage("burst", 50, 20))
    assert len(run.jobs) < 20


@pytest.mark.parametrize("queue_wait", [600, 3600])
def test_long_tasks_behind_quick_ones_of_their_kind_cost_no_more_than_a_second_wait(queue_wait):
    run = Run(cores=4, most_jobs=16, queue_wait=queue_wait)
    keys = run.stage("step", 30, 1) + run.stage("step", 64, 1800)
    assert run.finish(keys) < 2.05 * queue_wait + 1800 + 30


def test_quick_workers_come_for_untimed_tasks_as_soon_as_those_prove_slow():
    run = Run(queue_wait=0, launch=0.05, is_local=True)
    assert run.finish(run.stage("new", 8, 10)) < 11.2


def test_the_dial_trades_time_for_cost():
    times, bills = [], []
    for prefer in ("time", "balanced", "cost"):
        run = Run({"step": 1}, cores=4, most_jobs=500, prefer=prefer)
        times.append(run.finish(run.stage("step", 2000, 1)))
        bills.append(run.bill)
    assert times[0] < times[1] < times[2]
    assert bills[0] > bills[1] > bills[2]


def test_the_critical_path_starts_first():
    run = Run({"side": 10, "first": 10, "long": 200}, cores=2, most_jobs=1)
    side = run.stage("side", 20, 10)
    long = run.stage("long", 1, 200, after=run.stage("first", 1, 10))
    assert run.finish(side + long) < 31 + 210 + 1


def test_the_critical_path_yields_to_a_priority():
    run = Run({"side": 10, "long": 200}, most_jobs=1)
    run.stage("long", 1, 200)
    assert run.finish(run.stage("side", 1, 10, options=Options(priority=1e-6))) < 31 + 10 + 1


def test_many_short_pipelines_keep_the_order_that_frees_memory():
    run = Run({"load": 2, "use": 2}, cores=2, most_jobs=1)
    first, *_ = (run.stage("use", 1, 2, after=run.stage("load", 1, 2)) for _ in range(100))
    assert run.finish(first) < 31 + 4 + 1


def test_long_tasks_share_a_job_so_that_the_others_can_leave():
    run = Run({"short": 20, "long": 1000}, cores=4, most_jobs=4, prefer="time")
    keys = [key for _ in range(4) for key in run.stage("long", 1, 1000) + run.stage("short", 3, 20)]
    run.finish(keys)
    assert run.bill < 4 * (1000 + 3 * 150)


def test_one_task_on_jobs_of_eight_workers_is_one_submission():
    run = Run(cores=8)
    run.finish(run.stage("one", 1, 5))
    assert len(run.jobs) == 1
    assert run.sizes() == [1]


@pytest.mark.parametrize("durations", [{}, {"link": 100}])
def test_a_chain_never_has_more_than_one_job(durations):
    run, link = Run(durations), ()
    for _ in range(10):
        link = run.stage("link", 1, 100, after=link)
    run.finish(link)
    assert len(run.jobs) == 1


def test_workers_arrive_just_as_the_graph_releases_their_work():
    run = Run({"narrow": 500, "wide": 100}, queue_wait=120)
    wide = run.stage("wide", 10, 100, after=run.stage("narrow", 1, 500))
    assert run.finish(wide) < 121 + 500 + 100 + 5
    assert min(job.started for job in run.jobs[1:]) > 121 + 500 - 20


def test_no_job_is_asked_for_whose_work_will_be_gone_when_it_arrives():
    run = Run(queue_wait=600)
    run.finish(run.stage("step", 1, 2))
    run.finish(run.stage("step", 100, 2))
    assert len(run.jobs) == 1


def test_the_estimate_of_tasks_that_run_long_is_revised():
    run = Run()
    began = run.finish(run.stage("step", 1, 0.1))
    assert run.finish(run.stage("step", 10, 1000)) < began + 1000 + 60


def test_the_same_jobs_serve_two_bursts_and_leave_after_about_the_cost_of_a_new_one():
    run = Run()
    run.finish(run.stage("burst", 10, 20))
    run.clock.advance(5)
    ended = run.finish(run.stage("burst", 10, 20))
    run.clock.advance()
    assert len(run.jobs) == 10
    assert all(25 < job.ended - ended < 40 for job in run.jobs)


def test_jobs_stay_through_the_tail_of_a_map_and_its_reduction():
    run = Run(queue_wait=600)
    for _ in range(2):
        run.finish(run.stage("total", 1, 100, after=run.stage("part", 10, 50)))
    assert len(run.jobs) == 10


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize(("narrow", "jobs"), [(20, 10), (300, 19)])
def test_jobs_are_held_through_a_narrow_stage_only_if_it_is_short(known, narrow, jobs):
    run = Run({"narrow": narrow} if known else {})
    middle = run.stage("narrow", 1, narrow, after=run.stage("wide", 10, 100))
    ended = run.finish(run.stage("wide", 10, 100, after=middle))
    assert len(run.jobs) == jobs
    assert ended < 31 + LAST_STAGE + 200 + narrow + (2 if known or jobs == 10 else 33)


def test_workers_that_came_on_a_bet_do_not_wait_long_for_it():
    run = Run(queue_wait=3600)
    run.stage("wide", 10, 1, after=run.stage("narrow", 1, 2000))
    run.clock.advance(3600 + 100)
    assert sum(job.started is not None for job in run.jobs) > 1
    assert run.alive == 1


def test_lightly_used_jobs_empty():
    run, chance = Run(cores=4, most_jobs=8, queue_wait=0), random.Random(0)
    run.finish(run.stage("step", 32, 10))
    for _ in range(300):  # About five run at any time.
        run.stage("step", 1, chance.uniform(5, 15))
        run.clock.advance(2)
    assert run.alive <= 2


def busy_job_and_more_tasks(expected, really, more):
    """One job's four tasks have run for 100 s when more come."""
    run = Run({"first": expected, "more": 50}, cores=4, queue_wait=0)
    run.stage("first", 4, really)
    run.clock.advance(101)
    keys = run.stage("more", more, 50)
    run.clock.advance(0.5)
    return run, keys


def test_a_task_waits_a_little_for_a_slot_rather_than_get_a_job_to_itself():
    run, keys = busy_job_and_more_tasks(120, 120, more=1)
    assert run.site.provisioner.reports.explain(run.clock.now).startswith(
        "Steady at 4 workers, because the 1 waiting task (about 50 s of work) should start soon"
    )
    assert run.finish(keys) == pytest.approx(121 + 50, abs=1)
    assert len(run.jobs) == 1


@pytest.mark.parametrize(("seconds", "more"), [(120, 4), (200, 1)])
def test_tasks_that_fill_a_job_or_would_wait_long_get_one_at_once(seconds, more):
    run, keys = busy_job_and_more_tasks(seconds, seconds, more)
    assert run.finish(keys) < 101 + 50 + 2


def test_a_task_does_not_go_on_waiting_for_a_slot_that_is_overdue():
    run, keys = busy_job_and_more_tasks(120, 5000, more=1)
    assert run.finish(keys) < 2 * 121 + 50


def test_a_request_keeps_its_place_through_a_lull_but_not_for_long():
    run = Run(queue_wait=7200)
    keys = run.stage("step", 1, 300)
    run.clock.advance(600)
    run.sim.release(keys)
    run.clock.advance(60)
    keys = run.stage("step", 1, 300)
    run.clock.advance(1)
    assert (len(run.jobs), run.alive) == (1, 1)
    run.sim.release(keys)
    run.clock.advance(300)
    assert (run.alive, run.jobs[0].started) == (0, None)


@pytest.mark.parametrize("queue_wait", [0, 30, 600])
@pytest.mark.parametrize("seed", range(8))
def test_one_batch_of_work_grows_the_pool_and_then_shrinks_it(queue_wait, seed):
    run, chance = Run(cores=4, queue_wait=queue_wait), random.Random(seed)
    usual = 10 ** chance.uniform(-1, 3)
    count = chance.choice([5, 50, 500])
    run.sim.run(*(Spec(n, usual * chance.uniform(0.5, 1.5)) for n in range(count)))
    run.clock.advance()
    assert len(run.sim.outcomes) == count
    assert turns(run.sizes()) == 1


def test_a_steady_stream_of_work_keeps_a_steady_pool():
    run = Run(most_jobs=50)
    for _ in range(1000):
        run.stage("step", 1, 10)
        run.clock.advance(1)
    assert not [when for when, *_ in run.site.log if when > 300]
    assert 10 <= run.alive <= 12


@pytest.mark.parametrize("durations", [{}, {"cpu": 300, "gpu": 300}])
def test_gpu_jobs_come_for_their_stage_only(durations):
    run = Run(durations, {"gpu": Partition(1, 4, 30, resources={"gpus": 1})}, most_jobs=4)
    middle = run.stage("gpu", 4, 300, after=run.stage("cpu", 4, 300), options=GPU)
    last = run.stage("cpu", 40, 20, after=middle)
    gpu_ended = run.finish(middle)
    run.finish(last)
    assert len(run.jobs_of("gpu")) == 4
    assert all(job.started > 320 and job.ended < gpu_ended + 60 for job in run.jobs_of("gpu"))
    assert all(job.ended < gpu_ended - 200 for job in run.jobs_of(MAIN)[:4])


def test_big_memory_work_does_not_take_gpus_that_it_has_no_use_for():
    pools = {
        "gpu": Partition(1, 4, resources={"gpus": 1, "memory": 1e12}),
        "big": Partition(1, 4, resources={"memory": 1e12}),
    }
    run = Run(pools=pools)
    run.finish(run.stage("big", 3, 100, options=BIG))
    assert [job.job.seat.pool for job in run.jobs] == ["big"] * 3


def test_a_task_that_no_pool_fits_fails_at_once_and_brings_no_job():
    run = Run(pools={"gpu": Partition(resources={"gpus": 1}, walltime=3600)}, walltime=3600)
    for need in (("gpus", 2.0), ("walltime", 7200.0)):
        (key,) = run.stage("odd", 1, 1, options=Options(constraint=Constraint(needs=(need,))))
        assert f"needs {need[0]}=" in run.sim.outcomes[key][1].message
    run.clock.advance()
    assert not run.jobs


def test_a_pool_that_stays_pending_falls_back_and_withdraws_its_request():
    pools = {"gpu": Partition(1, 4, resources={"gpus": 1}), "spare": Partition(1, 10, 5)}
    run = Run(pools=pools, queue_wait=math.inf)
    keys = run.stage("step", 4, 1000)
    run.clock.advance(59)
    assert {job.job.seat.pool for job in run.jobs} == {MAIN}
    run.clock.advance(30)
    assert [job.job.seat.pool for job in run.site.jobs.alive.values()] == ["spare"] * 4
    run.finish(keys)
    assert len(run.jobs) == 8


def test_requests_that_a_fallback_has_not_made_good_keep_their_place():
    run = Run(pools={"spare": Partition(1, 2, 5)}, most_jobs=4, queue_wait=math.inf)
    run.finish(run.stage("step", 100, 10))
    assert len(run.jobs_of(MAIN)) == 4
    assert turns(run.sizes()) == 1


def test_the_preferred_pool_keeps_the_work_if_it_comes_first():
    run = Run(pools={"spare": Partition(1, 10, 600)}, queue_wait=90)
    assert run.finish(run.stage("step", 4, 1000)) < 1100
    assert [job.started for job in run.jobs_of("spare")] == [None] * 4


@pytest.mark.parametrize("seed", range(30))
def test_a_budget_is_never_exceeded_and_is_put_to_use(seed):
    chance = random.Random(seed)
    cores, seconds = chance.choice([1, 2, 4]), chance.choice([0.5, 5, 5000])
    pools = {"gpu": Partition(1, 3, chance.choice([0, 20]), resources={"gpus": 1})}
    run = Run(pools=pools, cores=cores, queue_wait=chance.choice([0, 3, 30]))
    limit = chance.choice([100, 1000])
    run.site.handle(AttachScaler(run.site.scalers[MAIN], budget=limit))
    run.stage("step", max(10, int(10 * limit / seconds)), seconds)
    run.stage("gpu", seed % 2 * 5, seconds, options=GPU)
    run.clock.advance(2000)
    assert not run.alive
    assert 0.4 * limit < sum(job.core_seconds(math.inf) for job in run.jobs) <= limit


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("500 core-hours", 1.8e6),
        ("1,000 CPU hours", 3.6e6),
        ("100 core-s", 100),
        ("1.5core_min", 90),
    ],
)
def test_budgets_as_people_write_them(text, seconds):
    assert parse_budget(text) == seconds


@pytest.mark.parametrize(
    "value", [500, "500", "5 hours", "1,5 core-hours", "-1 core-hours", "2 core-furlongs"]
)
def test_a_budget_that_could_mean_several_things_is_refused(value):
    with pytest.raises(ValueError, match="500 core-hours"):
        parse_budget(value)


@pytest.mark.parametrize("work_comes", [False, True])
def test_reserved_workers_stay_until_the_work_comes_or_the_time_is_up(work_comes):
    run = Run(queue_wait=5)
    run.site.scalers[MAIN].reserve(10, until=300)
    run.clock.advance(200)
    assert run.alive == 10
    if work_comes:
        assert run.finish(run.stage("step", 10, 20)) < 221
    run.clock.advance(30 if work_comes else 140)
    assert (len(run.jobs), run.alive) == (10, 0)


def test_idle_jobs_hand_their_results_over_and_end():
    run = Run()
    keys = run.stage("small", 5, 5) + run.stage("large", 5, 5, nbytes=LARGE)
    run.clock.advance()
    assert (len(run.jobs), run.alive) == (10, 0)
    assert all(run.sim.value(key) for key in keys)
    assert set(run.sim.run_counts.values()) == {1}


def test_work_whose_tasks_all_have_names_of_their_own_is_counted():
    run = Run(most_jobs=1000, queue_wait=0)
    run.sim.submit_all((f"file{n}.txt", Options(), [Spec(n, 100).call]) for n in range(250))
    run.clock.advance(10)
    assert run.alive == 250
