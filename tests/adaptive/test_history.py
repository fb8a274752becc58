"""What the policy makes of earlier runs, on the virtual clock."""

import pytest

from tests.adaptive.simulated import Run
from tidemill.adaptive.demand.estimates import Estimates
from tidemill.adaptive.history import MOST_KINDS, History, KindHistory, PoolHistory
from tidemill.scheduler.core.durations import Kind


def remembering(version="", wait=None, **seconds):
    kinds = {name: KindHistory(each, 0.1 * each, 0, version) for name, each in seconds.items()}
    return History(kinds, {"default": PoolHistory(wait, 1, 0)} if wait else {})


def fan_out(history=None):
    run = Run(history=history, queue_wait=600)
    ended = run.finish(run.stage("wide", 10, 300, after=run.stage("narrow", 1, 1000)))
    return run, ended


def test_a_second_run_has_its_workers_there_when_the_wide_stage_begins():
    first, first_ended = fan_out()
    second, ended = fan_out(first.site.planner.learned())
    assert ended < 601 + 1000 + 300 + 10 < first_ended - 500
    assert second.bill < 1.15 * (1000 + 10 * 300)


def test_a_run_learns_durations_their_spread_and_the_wait():
    run = Run(queue_wait=45, launch=7)
    run.finish(run.stage("step", 5, 100) + run.stage("step", 5, 200))
    learned = run.site.planner.learned()
    assert learned.kinds["step"][:2] == pytest.approx((150, 50))
    assert learned.pools["default"][:2] == pytest.approx((52, 7), abs=0.1)


def test_quick_tasks_that_are_remembered_bring_one_job():
    run = Run(history=remembering(step=0.1, wait=600), queue_wait=600, cores=4)
    run.finish(run.stage("step", 100, 0.1))
    assert len(run.jobs) == 1


def test_an_edited_function_is_bet_on_like_a_new_one():
    run = Run(history=remembering(version="01", step=0.1, wait=600), queue_wait=600)
    assert run.finish(run.stage("step", 10, 3000)) < 601 + 3000 + 10


def test_the_same_function_is_soon_believed_when_it_takes_far_longer():
    run = Run(history=remembering(step=0.1, wait=30))
    assert run.finish(run.stage("step", 10, 3000)) < 2 * 31 + 3000 + 10


def test_a_wide_spread_in_history_is_not_overruled_by_the_quick_tasks_that_come_first():
    history = None
    for _ in range(2):
        run = Run(history=history, cores=4, most_jobs=16, queue_wait=600)
        ended = run.finish(run.stage("step", 30, 1) + run.stage("step", 64, 1800))
        history = run.site.planner.learned()
    assert ended < 600 + 1800 + 30


def timed(name, *seconds, unfinished=0):
    kind = Kind(name, None)
    kind.unfinished = unfinished
    for each in seconds:
        kind.observe(each)
    return kind


def estimate(estimates, kind):
    estimates.of(kind, 0)
    estimates.review()
    return estimates.of(kind, 0).seconds


@pytest.mark.parametrize("really", [10, 1000])
def test_three_measurements_overrule_history(really):
    estimates = Estimates(0.5)
    estimates.history = remembering(step=100)
    assert estimate(estimates, timed("step", unfinished=9)) == 100
    assert estimate(estimates, timed("step", *[really] * 3, unfinished=6)) == pytest.approx(
        really, rel=0.6
    )


def test_kinds_that_all_take_longer_raise_the_estimates_of_those_to_come():
    estimates = Estimates(0.5)
    estimates.history = remembering(first=10, second=10, third=100)
    for name in ("first", "second"):
        estimate(estimates, timed(name, 100))
    assert 500 < estimate(estimates, timed("third", unfinished=1)) < 1000


def test_a_configured_duration_comes_before_history():
    estimates = Estimates(0.5)
    estimates.history = remembering(step=100)
    assert estimate(estimates, Kind("step", 7.0)) == 7


def test_one_odd_task_moves_history_less_than_many_do_and_an_edit_replaces_it():
    history = remembering(step=100)
    assert history.of_kind(timed("step", 400)).seconds == pytest.approx(200)
    assert history.of_kind(timed("step", *[400] * 100)).seconds > 390
    assert remembering(version="01", step=100).of_kind(timed("step", 400)).seconds == 400


def test_history_keeps_the_latest_kinds_and_of_one_run_the_weightiest():
    kinds = [timed(f"kind{n}", n + 1) for n in range(2 * MOST_KINDS)]
    history = remembering(old=1e6).updated(History(History().learned_from(reversed(kinds))))
    assert list(history.kinds) == [kind.name for kind in kinds[MOST_KINDS:]]
