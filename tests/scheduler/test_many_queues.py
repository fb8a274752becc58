"""Tasks that each have needs or a name of their own, on the virtual clock."""

import random
import sys

import pytest

from tests.scheduler.simulated import LARGE, Sim, Spec
from tests.simulation.chaos import Endings
from tidemill.adaptive.arrivals import Arrivals
from tidemill.adaptive.pools import PoolView
from tidemill.adaptive.sizing.planner import Planner
from tidemill.model.resources import parse_needs
from tidemill.scheduler.core.demand import workers_wanted
from tidemill.scheduler.core.entities import Constraint, Options
from tidemill.scheduler.core.placement import placement
from tidemill.scheduler.core.state import Rules
from tidemill.scheduler.port import SchedulerView

GB = 2**30


def calls_made_by(work):
    count = 0

    def note(*_):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


def needing(priority=0, workers=(), loose=False, **resources):
    return Options(priority, constraint=Constraint(parse_needs(resources), workers, loose))


def test_a_task_that_lost_its_input_and_was_set_aside_leaves_its_first_queue_in_order():
    sim = Sim(Rules(durations={"slow": 500, "quick": 1}))
    (holder,) = sim.add_node(ends=1000)
    sim.run(Spec("input", 1, LARGE), Spec("small", 1), kind="quick", options=needing(priority=1))
    sim.clock.advance()
    sim.add_node(ends=1000)
    sim.run(Spec("hog", 500), Spec("other hog", 500), kind="slow", options=needing(priority=2))
    sim.run(Spec("ahead", 1, inputs=("small",)), kind="quick")
    sim.run(Spec("slow", 500, inputs=("input",)), kind="slow")
    sim.run(Spec("quick", 1), kind="quick")
    sim.kill_node(holder.node)
    sim.clock.advance(1)
    sim.add_node(ends=100)
    sim.clock.advance(50)
    assert sim.value("quick") and not sim.run_counts["slow"]
    sim.add_node(2, ends=2000)
    sim.clock.advance()
    assert sim.value("slow") and sim.run_counts["slow"] == 1


SHAPES = {
    "memory for one at a time": lambda _, share: needing(memory=int((0.55 + 0.4 * share) * GB)),
    "any memory and priority": lambda n, share: needing(n % 97, memory=1 + int(share * GB)),
    "disk and walltime": lambda n, share: needing(disk=int(6e11 + share * 1e9), walltime=9 + n),
    "licences or memory": lambda n, share: (
        needing(licence=0.6 + share / 10) if n % 2 else needing(memory=int(0.6 * GB + n))
    ),
    "workers": lambda n, _: needing(workers=("a", f"absent-{n}")),
    "liked workers": lambda n, _: needing(workers=("a", f"absent-{n}"), loose=True),
    "more time than is left": lambda n, _: needing(walltime=5000 + n),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_task_costs_about_the_same_however_many_differ_from_it(shape):
    def cost_each(count):
        sim, chance = Sim(check_invariants=False), random.Random(0)
        sim.add_node(["a", "b", "c"], resources={"licence": 1})
        if "time than" in shape:
            sim.add_node(ends=4000)

        def run():
            for n in range(count):
                sim.run(Spec(n, 1), options=SHAPES[shape](n, chance.random()))
            sim.clock.advance()

        cost = calls_made_by(run)
        assert all(map(sim.value, range(count)))
        return cost / count

    assert cost_each(320) < 1.7 * cost_each(40)


@pytest.mark.parametrize("seed", range(10))
def test_passing_queues_over_changes_nothing(seed, monkeypatch):
    histories = set()
    for misses in (0, float("inf")):
        monkeypatch.setattr(placement, "_MISSES_BEFORE_SIFTING", misses)
        histories.add(Endings(seed).play())
    assert len(histories) == 1


def test_a_wide_task_is_not_starved_behind_many_that_nothing_can_run():
    sim = Sim(check_invariants=False)
    sim.add_node(4)
    for n in range(50):
        sim.run(Spec(("huge", n)), options=needing(memory=2 * GB + n))
    sim.run(*(Spec(n, 1 + n / 7 % 1) for n in range(100)))
    sim.run(Spec("wide"), options=needing(cores=4))
    sim.clock.advance(3)
    assert sim.value("wide")


def waiting(count, options_of):
    sim = Sim(check_invariants=False)
    planner = Planner(SchedulerView(sim.state), Arrivals(1.0))
    planner.main.offer = {"cores": 1, "memory": GB}
    planner.pools["big"] = PoolView("big", Arrivals(1.0), {"cores": 1, "memory": 2 * GB})
    for n in range(count):
        sim.run(Spec(n), kind=f"kind{n}", options=options_of(n))
    sim.state.stages.divide_by(pool.offer for pool in planner.pools.values())
    return sim, planner


@pytest.mark.parametrize("options_of", [lambda _: needing(), lambda n: needing(memory=1 + n)])
def test_a_scaling_step_counts_every_kind_without_visiting_each(options_of):
    def cost(count):
        sim, planner = waiting(count, options_of)

        def step():
            planner.review_reach()
            assert sum(work.runnable for work in planner.advise(planner.main, 0.0).works) == count
            assert workers_wanted(sim.state, 0.0, 5.0, 1) == count / 10

        return calls_made_by(step)

    assert cost(4000) < 1.2 * cost(500)


def test_one_task_among_thousands_gets_the_larger_pool_that_it_just_needs():
    _, planner = waiting(2000, lambda n: needing(memory=GB + 1 if n == 1500 else GB - n))
    assert planner.advise(planner.pools["big"], 0.0).target == 1
