import itertools

import numpy as np
import pytest

from tests.geo.made_up import FAST, SLOW, job, random_graph, system_of
from tidemill.geo import Submission, load_system, lower_bound, make_planner, simulate
from tidemill.geo.planners.catalogue import PLANNERS
from tidemill.geo.planners.queued import swept
from tidemill.geo.submissions import critical_path

DEFAULT = load_system()
CROWDED = system_of([0.1, -0.05, 0.3], [0.2, 0.02], -0.01, frequencies=(1.0, 0.8, 0.6))


def day(system, seed, count=5, rho=0.6):
    """Workflows that overlap, two at a time."""
    graphs = [random_graph([seed, number]) for number in range(count)]
    releases = [600 * (1 + 2 * (number // 2)) for number in range(count)]
    return [
        Submission(graph, (0, 1, 3), release, release + (1 + rho) * critical_path(system, graph))
        for graph, release in zip(graphs, releases, strict=True)
    ]


def run(name, system, submissions, seed=0, **settings):
    return simulate(system, submissions, make_planner(name, system, seed, **settings))


def last_plan(outcome, submission):
    return [plan for _, plan in outcome.history if plan.submission is submission][-1]


@pytest.mark.parametrize("name", PLANNERS)
def test_schedules_pass_the_checker_and_repeat_with_their_seed(name):
    for seed, (system, rho) in enumerate(itertools.product([DEFAULT, CROWDED], [0, 0.6, 9])):
        submissions = day(system, seed, rho=rho)
        first, second = (run(name, system, submissions, seed) for _ in range(2))
        assert first.history == second.history


@pytest.mark.parametrize("seed", range(6))
def test_no_punctual_schedule_beats_the_bound(seed):
    system = [DEFAULT, CROWDED, system_of([0.1, 0.3], 0.2)][seed % 3]
    submissions = day(system, seed, count=3, rho=2)
    outcomes = [run(name, system, submissions) for name in ("tidemill", "dews", "heft")]
    punctual = [outcome.cost for outcome in outcomes if not outcome.violations]
    assert lower_bound(system, submissions) <= min(punctual) + 1e-12


def test_the_bound_knows_that_a_cheap_vm_fills_up():
    system = system_of(0.1, 0.2, servers=(SLOW,))
    submissions = [job([3599] * 2, release=3600, within=3599)]
    best = 3599 * 40 * (0.1 + 0.2) / 3.6e6
    assert 0.97 * best < lower_bound(system, submissions) <= best


@pytest.mark.parametrize("name", ["dews", "ecwsd", "ecmws-reserve", "tidemill"])
@pytest.mark.parametrize(("within", "vm"), [(1000, 2), (400, 3)])
def test_the_cheapest_vm_that_is_in_time_is_taken(name, within, vm):
    work = job([900], within=within)
    assert last_plan(run(name, system_of(0.2, 0.1), [work]), work).vms == (vm,)


@pytest.mark.parametrize("name", ["heft", "dews", "ecwsd", "ecmws-reserve", "tidemill"])
def test_a_hopeless_workflow_runs_as_fast_as_it_can(name):
    work = job([900, 900], [(), (0,)], within=10)
    outcome = run(name, system_of(0.2), [work])
    assert (outcome.violations, last_plan(outcome, work).starts) == (1, (600, 900))


@pytest.mark.parametrize("name", ["dews", "ecwsd"])
def test_the_order_search_can_only_help(name):
    system = system_of(0.1, 0.2, 0.3)
    pairs = [
        [run(name, system, day(system, seed, count=1), max_evals=evals) for evals in (10, 1)]
        for seed in range(12)
    ]
    costs = np.array([(a.cost, b.cost) for a, b in pairs if not b.violations])
    assert all(searched.violations <= plain.violations for searched, plain in pairs)
    assert (costs[:, 0] <= costs[:, 1] + 1e-12).all() and (costs[:, 0] < costs[:, 1]).any()


def test_a_sweep_passes_over_tasks_whose_parents_are_not_placed():
    assert swept([3, 1, 0, 4, 2], [[], [0], [], [1], [0]]) == [0, 4, 2, 1, 3]


def test_dews_slows_down_by_a_fifth_of_the_slack():
    system = system_of(0.1, servers=(SLOW,), frequencies=(1.0, 0.8, 0.6))
    work = job([100], within=300)
    outcome = run("dews", system, [work])
    assert last_plan(outcome, work).frequencies == (0.8,)
    assert outcome.cost == pytest.approx(125 * 40 * (0.3 + 0.7 * 0.8**3) * 0.1 / 3.6e6)


def test_ecmws_takes_tight_small_narrow_workflows_first():
    loose, heavy, wide = job([9], within=900), job([900], within=481), job([1] * 9, within=2)
    for alphas, last in [((1, 0, 0), loose), ((0, 1, 0), heavy), ((0, 0, 1), wide)]:
        planner = make_planner("ecmws-reserve", DEFAULT, alphas=alphas)
        assert planner.in_order([loose, wide, heavy])[-1] is last


def test_the_gate_decides_between_the_policy_and_the_reserve_rule():
    submissions = day(DEFAULT, 0)
    reserve = run("ecmws-reserve", DEFAULT, submissions)
    assert run("ecmws", DEFAULT, submissions, threshold=1.01).history == reserve.history
    unguarded = make_planner("ecmws", DEFAULT, threshold=0, deadline_guard=False)
    assert simulate(DEFAULT, submissions, unguarded).history != reserve.history
    assert unguarded.placed_by_policy == 60
    guarded = make_planner("ecmws", DEFAULT, threshold=0)
    simulate(DEFAULT, [job([900], within=1)], guarded)
    assert guarded.placed_by_policy == 0


def test_ours_waits_for_a_cheaper_hour_and_fills_the_gap_before_it():
    system = system_of([0.3, 0.1], servers=(SLOW,))
    patient, urgent = job([1000], within=6000), job([500], release=1200, within=500)
    outcome = run("tidemill", system, [patient, urgent])
    assert [last_plan(outcome, each).starts for each in (patient, urgent)] == [(3600,), (1200,)]


def test_ours_moves_what_has_not_started_out_of_the_way():
    system = system_of([0.3, 0.1], servers=(SLOW,))
    patient, urgent = job([1000], within=6000), job([500], release=3600, within=500)
    outcome = run("tidemill", system, [patient, urgent])
    assert (outcome.violations, last_plan(outcome, patient).starts) == (0, (4100,))


def test_ours_hurries_a_narrow_layer_for_a_wide_one():
    system = system_of(0.1, servers=(SLOW, FAST) * 8)
    work = job([300] * 9, [()] + [(0,)] * 8, within=450)
    plan = last_plan(run("tidemill", system, [work]), work)
    assert system.speed[list(plan.vms)].tolist() == [3] + [1] * 8


def test_ours_burns_power_when_it_is_paid_to():
    work = job([900], within=9000)
    outcome = run("tidemill", system_of([0.1, -0.1, 0.1]), [work])
    assert outcome.cost == pytest.approx(-0.1 * 210 * 300 / 3.6e6)
