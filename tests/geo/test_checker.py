from dataclasses import replace

import pytest

from tests.geo.made_up import graph_of, job, system_of
from tidemill.geo import InvalidSchedule, Plan, Submission, check, load_system, simulate
from tidemill.geo.system import Server

SYSTEM = system_of(0.1, 0.2)
CHAIN = job([900, 100], [(), (0,)], within=1000)
LATER = job([10], release=1200, within=1000)
GOOD = Plan(CHAIN, [0, 0], [600, 1500])
GOOD_LATER = Plan(LATER, [1], [1200])


class Scripted:
    def __init__(self, *answers):
        self._answers = iter(answers)

    def plan(self, batch, now):
        return next(self._answers)


def test_the_bill_is_split_at_the_hour():
    system = system_of(load_system().centres[0].prices.hourly, servers=(Server(1, 100, 1),))
    work = job([3600], within=3600)
    outcome = simulate(system, [work], Scripted([Plan(work, [0], [6.5 * 3600])]))
    assert outcome.cost == pytest.approx(0.012)
    assert check(system, [work], outcome) == pytest.approx(0.012)
    assert outcome.violations == 1


@pytest.mark.parametrize(("vm", "seconds"), [(0, 30), (1, 10 + 1 + 2), (2, 30 + 10 + 20)])
def test_fetching_is_billed_by_distance(vm, seconds):
    graph = replace(graph_of([1, 30]), edges=((), ((0, 1e9),)), external=((), ((0, 2e9),)))
    work = Submission(graph, (0,), 600, 9999)
    outcome = simulate(SYSTEM, [work], Scripted([Plan(work, [0, vm], [600, 601])]))
    rate = [40 * 0.1, 210 * 0.1, 40 * 0.2][vm]
    assert outcome.cost == pytest.approx((40 * 0.1 + rate * seconds) / 3.6e6)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([], [GOOD_LATER], "Workflow 0 got no plan"),
        ([], [GOOD, GOOD_LATER], "Workflow 0 got no plan"),
        ([GOOD, GOOD_LATER], [], "no workflow released by then"),
        ([Plan(CHAIN, [0], [600])], [GOOD_LATER], "each of its 2 tasks once"),
        ([Plan(CHAIN, [0, -1], [600, 1500])], [GOOD_LATER], "only the VMs from 0 to 3"),
        ([Plan(CHAIN, [0, 0.5], [600, 1500])], [GOOD_LATER], "only the VMs"),
        ([Plan(CHAIN, [0, 0], [599, 1500])], [GOOD_LATER], "must start each task"),
        ([Plan(CHAIN, [0, 0], [600, float("nan")])], [GOOD_LATER], "must start each task"),
        ([replace(GOOD, frequencies=[1, 0.6])], [GOOD_LATER], "only the frequencies"),
        ([Plan(CHAIN, [0, 1], [600, 1499.99])], [GOOD_LATER], "before its parent 0"),
        ([GOOD], [Plan(LATER, [0], [1200])], "overlaps"),
        ([GOOD], [GOOD_LATER, Plan(CHAIN, [2, 0], [600, 1500])], "Task 0 .* after its start"),
    ],
)
def test_a_broken_rule_is_found(first, second, message):
    with pytest.raises(InvalidSchedule, match=message):
        simulate(SYSTEM, [CHAIN, LATER], Scripted(first, second))


def test_a_task_may_move_until_it_starts_and_is_billed_once():
    stays = simulate(SYSTEM, [CHAIN, LATER], Scripted([GOOD], [GOOD_LATER]))
    moved = Plan(CHAIN, [0, 2], [600, 1500])
    moves = simulate(SYSTEM, [CHAIN, LATER], Scripted([GOOD], [GOOD_LATER, moved]))
    assert moves.cost - stays.cost == pytest.approx(100 * 40 * 0.1 / 3.6e6)


def test_a_wrong_bill_or_count_is_found():
    outcome = simulate(SYSTEM, [CHAIN], Scripted([GOOD]))
    with pytest.raises(InvalidSchedule, match="The bill is"):
        check(SYSTEM, [CHAIN], replace(outcome, cost=outcome.cost * 1.0001))
    with pytest.raises(InvalidSchedule, match="0 violations, not 1"):
        check(SYSTEM, [CHAIN], replace(outcome, violations=1))
