"""Where tasks go, and how many at a time, when their values are large or the cluster is."""

from collections import Counter

import pytest

from tests.scheduler.simulated import LARGE, Sim, Spec
from tidemill.protocol.connections.node import FetchAhead, SpillBlobs
from tidemill.protocol.connections.slot import RUN_TASKS
from tidemill.protocol.messages import FAILED, HELD
from tidemill.scheduler.core.entities import Constraint, Options


def listen(sim):
    """A list that gets every message of the scheduler's."""
    heard, settle = [], sim.state.settle

    def listening():
        instructions = settle()
        heard.extend(message for _, message in instructions)
        return instructions

    sim.state.settle = listening
    return heard


def batch_sizes(heard):
    return [len(message[3]) for message in heard if message[0] == RUN_TASKS]


def on(worker):
    return Options(constraint=Constraint(workers=(worker.name,)))


def where(sim, key):
    return sim.state.graph.tasks[key].slot.worker


def chain(name, length, seconds=0.001):
    inputs = [(), *(((name, n),) for n in range(length - 1))]
    return [Spec((name, n), seconds, LARGE, inputs[n]) for n in range(length)]


def run_for_its_end(sim, specs, **options):
    sim.run(*specs, **options)
    sim.release([spec.key for spec in specs[:-1]])
    value = None
    for spec in specs:
        value = spec.value([value] if spec.inputs else [])
    return value


@pytest.mark.parametrize("needs", [(), (("memory", 1e6),)])
def test_queued_readers_go_to_their_data_in_whatever_order_they_came(needs):
    sim = Sim()
    workers = [sim.add_node()[0] for _ in range(3)]
    for n, worker in enumerate(workers):
        sim.run(*(Spec((n, i), 0.1, LARGE) for i in range(10)), options=on(worker))
    sim.clock.advance()
    readers = [Spec(("read", n, i), 1, 0, ((n, i),)) for n in range(3) for i in range(10)]
    sim.run(*readers, kind="read", options=Options(constraint=Constraint(needs)))
    sim.clock.advance()
    assert [where(sim, each.key) for each in readers] == [w for w in workers for _ in range(10)]


def test_locality_does_not_let_a_task_pass_a_more_urgent_one():
    sim = Sim()
    [here], [there] = sim.add_node(), sim.add_node()
    sim.run(Spec("near", 0, LARGE), Spec("short", 1), options=on(here))
    sim.run(Spec("far", 0, LARGE), Spec("long", 10), options=on(there))
    sim.clock.advance(0.5)
    sim.run(Spec("later", 1, 0, ("near",)))
    sim.run(Spec("urgent", 1, 0, ("far",)), options=Options(priority=1))
    sim.clock.advance()
    assert sim.started[-2:] == ["urgent", "later"]


def test_the_next_tasks_inputs_come_while_the_slot_is_busy():
    sim = Sim()
    [maker] = sim.add_node()
    sim.run(*(Spec(n, 0, LARGE) for n in range(5)))
    sim.clock.advance()
    sim.retire(maker)
    sim.clock.advance()
    heard, [worker] = listen(sim), sim.add_node()
    sim.run(*(Spec(("read", n), 10, 0, (n,)) for n in range(5)), kind="read")
    for running in range(4):
        sim.clock.advance(1 if running == 0 else 10)
        assert {blob.task.key for blob in worker.node.blobs.values()} == set(range(running + 2))
    assert sum(isinstance(message, FetchAhead) for message in heard) == 4


def test_a_store_over_its_budget_spills_its_oldest_values():
    sim = Sim()
    heard, [worker] = listen(sim), sim.add_node()
    worker.node.store_budget = 3 * LARGE
    sim.run(*(Spec(n, 1, LARGE) for n in range(5)))
    sim.clock.advance()
    spilled = [name for each in heard if isinstance(each, SpillBlobs) for name in each.names]
    assert [sim.state.replicas.blobs[name].task.key for name in spilled] == [0, 1]


def test_the_links_of_a_chain_pass_their_values_on_without_storing_them():
    sim = Sim()
    heard, _ = listen(sim), sim.add_node()
    expected = run_for_its_end(sim, chain("a", 200))
    sim.clock.advance()
    assert sim.value(("a", 199)) == expected
    assert set(sim.run_counts.values()) == {1}
    stored = [name for each in heard if each[0] == "DeleteBlobs" for name in each.names]
    assert len(batch_sizes(heard)) < 10
    assert len(stored) < 10


@pytest.mark.parametrize("options", [Options(), Options(retries=1)], ids=["plain", "retries"])
def test_a_crash_repeats_only_links_whose_values_were_passed_on(options):
    sim = Sim()
    [worker, _] = sim.add_node(2)
    expected = run_for_its_end(sim, chain("a", 400), options=options)
    sim.clock.advance(0.25)
    [worker] = [each for each in worker.node.workers if each.live_runs]
    sim.kill_worker(worker)
    sim.clock.advance()
    assert sim.value(("a", 399)) == expected
    assert Counter(sim.run_counts.values())[2] <= (1 if options.retries else 100)


def test_tasks_of_a_graph_are_batched_and_chained_though_each_has_its_own_priority():
    sim = Sim()
    heard = listen(sim)
    for n in range(1000):
        spec = Spec(n, 1e-5, 0, (n - 1,) if n % 2 else ())
        sim.run(spec, options=Options(priority=-n * 2.0**-32))
    sim.add_node()
    sim.clock.advance()
    assert sum(abs(key - place) > 1 for place, key in enumerate(sim.started)) < 5
    assert len(batch_sizes(heard)) < 20


def test_batches_grow_with_the_cluster_and_all_slots_end_together():
    sim = Sim(check_invariants=False)
    for _ in range(20):
        sim.add_node(threads=100)
    heard, specs = listen(sim), [Spec(n, 0.01 * (1 + n * 7 % 10)) for n in range(100_000)]
    sim.run(*specs)
    sim.clock.advance()
    assert sum(batch_sizes(heard)) > 5 * len(batch_sizes(heard))
    assert set(sim.run_counts.values()) == {1}
    assert sim.clock.now < 1.15 * sum(spec.seconds for spec in specs) / 2000


def test_a_long_batch_is_recalled_when_its_tasks_are_cancelled():
    sim = Sim(check_invariants=False)
    sim.add_node(threads=400)
    sim.run(*(Spec(n, 0.02) for n in range(20_000)))
    sim.clock.advance(0.11)
    started = len(sim.started)
    assert sum(len(slot.runs) for slot in sim._slots) > 2000
    sim.state.cancel(sim.client, range(20_000), False, "a test")
    sim.settle()
    sim.clock.advance()
    assert len(sim.started) == started


def test_readers_of_an_unpicklable_result_follow_it_when_it_is_made_again():
    sim = Sim()
    workers = [sim.add_node()[0] for _ in range(3)]
    sim.run(Spec("open", can_be_pickled=False))
    sim.run(*(Spec(n, 1, 0, ("open",)) for n in range(6)), kind="read")
    sim.clock.advance(2.5)
    first = where(sim, "open")
    sim.kill_node(first.node)
    sim.clock.advance()
    second = where(sim, "open")
    assert second in workers
    assert [where(sim, n) for n in range(6)] == [first] * 2 + [second] * 4
    assert sim.outcomes["open"][0] == HELD


def test_an_unpicklable_result_that_keeps_losing_its_worker_is_given_up():
    sim = Sim()
    sim.add_node()
    sim.run(Spec("open", can_be_pickled=False))
    for _ in range(4):
        sim.clock.advance()
        sim.kill_worker(where(sim, "open"), restart=True)
    sim.clock.advance()
    assert sim.outcomes["open"][0] == FAILED
    assert "lost with 4 workers" in sim.outcomes["open"][1].message


def test_a_long_loop_keeps_a_bounded_ancestry_and_survives_its_node():
    sim = Sim(check_invariants=False)
    [worker] = sim.add_node()
    value, most = None, 0
    for n in range(3000):
        spec = Spec(n, 1, LARGE, (n - 1,) if n else ())
        value = spec.value([value] if n else [])
        sim.submit([(n, spec.call[1] + bytes(30_000), spec.inputs)])
        sim.release([n - 1])
        sim.clock.advance()
        most = max(most, len(sim.state.graph.tasks))
    assert most < 600
    sim.kill_node(worker.node)
    sim.add_node()
    sim.clock.advance()
    assert sim.value(2999) == value
