"""Packing on the virtual clock. The invariants, checked after each event, rule out any overlap."""

import random

import pytest

from tests.scheduler.simulated import Sim, Spec
from tidemill.model.resources import parse_needs
from tidemill.scheduler.core.entities import Constraint, Options


def needing(**resources):
    return Options(constraint=Constraint(needs=parse_needs(resources)))


def finishing_time(sim, key):
    sim.clock.advance_until(lambda: key in sim.outcomes)
    return sim.clock.now


@pytest.mark.parametrize(
    ("small", "wide"),
    [
        ({}, {"cores": 4}),
        ({}, {"ranks": 8}),
        ({"cores": 2}, {"cores": 4}),
        ({"memory": 2**28}, {"memory": 2**30}),
        ({"gpus": 0.5}, {"gpus": 2}),
        ({"gpus": 1}, {"gpus": 1, "cores": 4}),
    ],
)
@pytest.mark.parametrize("seconds", [0.001, 1])
def test_small_tasks_never_starve_a_wide_one(small, wide, seconds):
    sim, chance = Sim(check_invariants=seconds == 1), random.Random(0)
    for _ in range(2):
        sim.add_node(2, 2, {"gpus": 2} if "gpus" in wide else {}, job="a", nodes=2)
    count = 200 if seconds == 1 else 5000
    sim.run(
        *(Spec(n, seconds * chance.uniform(0.5, 1.5)) for n in range(count)),
        options=needing(**small),
    )
    sim.clock.advance(3.3 * seconds)
    sim.run(Spec("wide", 0), kind="wide", options=needing(**wide))
    assert finishing_time(sim, "wide") < 6.5 * seconds + 0.02
    sim.clock.advance()
    assert len(sim.outcomes) == count + 1


def test_waiting_for_a_device_leaves_the_cores_to_others():
    sim = Sim()
    sim.add_node(1, 4, {"gpus": 1})
    sim.run(Spec("first", 100), options=needing(gpus=1))
    sim.run(Spec("second", 1), options=needing(gpus=1, cores=2))
    sim.run(*(Spec(n, 1) for n in range(30)))
    assert finishing_time(sim, 29) < 11


def test_ranks_stay_within_one_job_and_use_as_few_nodes_as_they_can():
    sim = Sim()
    for job in "aab":
        sim.add_node(4, job=job, nodes=2)
    sim.run(Spec("spread", 10), options=needing(ranks=3, cores=2))
    sim.run(Spec("compact", 10), options=needing(ranks=4))
    holdings = sim.state.placement.packing.holdings.values()
    layouts = [
        [(node.job, share.ranks) for node, share in each.shares.items()] for each in holdings
    ]
    assert layouts == [[("a", 2), ("a", 1)], [("b", 4)]]


def test_a_node_that_lends_its_cores_leaves_only_when_the_task_has_ended():
    sim = Sim()
    workers = [worker for _ in range(2) for worker in sim.add_node(2, job="a", nodes=2)]
    sim.run(Spec("mpi", 10), options=needing(ranks=4))
    for worker in workers:
        sim.retire(worker)
    sim.clock.advance(9)
    assert len(sim.state.roster.workers) == 4
    sim.clock.advance()
    assert sim.value("mpi") and not sim.state.roster.workers


@pytest.mark.parametrize("seed", range(40))
def test_mixed_tasks_all_finish_while_workers_and_nodes_fail(seed):
    sim, chance = Sim(seed=seed), random.Random(seed)
    sim.state.blame.allowed_failures = 100
    shapes = [
        {},
        {"cores": 3},
        {"ranks": 5},
        {"ranks": 2, "gpus": 1},
        {"gpus": 0.25},
        {"memory": 6e8},
    ]
    shapes += [{"licence": 1, "cores": 2}, {"gpus": 2, "disk": 6e11}]
    cancelled = set()

    def add_job(name):
        for _ in range(2):
            sim.add_node(2, 2, {"gpus": 2, "licence": 1}, job=str(name), nodes=2)

    add_job("first")
    for step in range(60):
        options = needing(**chance.choice(shapes))._replace(is_program=chance.random() < 0.5)
        sim.run(Spec(step, chance.choice([0.001, 0.5, 3])), options=options)
        workers, fate = list(sim.state.roster.workers.values()), chance.random()
        if fate < 0.05 and workers:
            sim.kill_worker(chance.choice(workers))
        elif fate < 0.1 and workers:
            sim.kill_node(chance.choice(workers).node)
        elif fate < 0.15 and workers:
            sim.retire(*chance.choice(workers).node.workers, force=True, wait=chance.random() < 0.5)
        elif fate < 0.25:
            cancelled.add(key := chance.randint(max(0, step - 5), step))
            sim.state.cancel(sim.client, [key], False, "")
            sim.settle()
        elif fate < 0.33:
            add_job(step)
        sim.clock.advance(chance.uniform(0, 0.5))
    add_job("last")
    sim.clock.advance()
    assert all(sim.value(step) for step in range(60) if step not in cancelled)
    assert not sim.state.placement.packing.holdings
