"""The scheduler's decisions, one scenario at a time, on the virtual clock."""

import pytest

from tests.scheduler.simulated import LARGE, Sim, Spec
from tidemill.protocol.messages import FAILED
from tidemill.scheduler.core.demand import workers_for_memory, workers_wanted
from tidemill.scheduler.core.entities import Constraint, Options
from tidemill.scheduler.core.invariants import validate
from tidemill.scheduler.core.state import Rules


def needing(**needs):
    return Options(constraint=Constraint(needs=tuple(needs.items())))


def target(sim, seconds=5.0, pool_threads=1):
    wanted = workers_wanted(sim.state, sim.clock.now, seconds, pool_threads)
    return max(wanted, workers_for_memory(sim.state, 0.6))


def test_validate_notices_a_broken_invariant():
    sim = Sim()
    sim.run(Spec("a"), Spec("b", inputs=("a",)))
    sim.state.graph.tasks["a"].needed_by = 0
    with pytest.raises(AssertionError):
        validate(sim.state)


def test_higher_priority_runs_first_and_equals_keep_their_order():
    sim = Sim()
    sim.run(Spec("low"), options=Options(priority=-1))
    sim.run(Spec("first"), Spec("second"))
    sim.run(Spec("gpu"), options=needing(gpus=1)._replace(priority=2))
    sim.run(Spec("high"), options=Options(priority=5))
    sim.add_node(resources={"gpus": 1})
    sim.clock.advance()
    assert sim.started == ["high", "gpu", "first", "second", "low"]


def test_work_in_progress_is_finished_before_new_work_begins():
    sim = Sim()
    sim.run(*(Spec(("load", n), 1) for n in range(3)))
    sim.run(*(Spec(("use", n), 1, inputs=(("load", n),)) for n in range(3)))
    sim.add_node()
    sim.clock.advance()
    assert [name for name, _ in sim.started] == ["load", "use"] * 3


def test_a_task_runs_where_its_large_input_is():
    sim = Sim()
    for _ in range(3):
        sim.add_node()
    sim.run(Spec("big", 1, LARGE), Spec("small", 2), Spec("other", 3))
    sim.clock.advance()
    sim.run(Spec("use", inputs=("small", "big")))
    tasks = sim.state.graph.tasks
    assert tasks["use"].slot is tasks["big"].slot


@pytest.mark.parametrize(
    ("seconds", "saturation", "deep"), [(0, 1.1, True), (0, 1.0, False), (1, float("inf"), False)]
)
def test_only_tasks_known_to_be_short_are_sent_in_batches(seconds, saturation, deep):
    sim = Sim(Rules(saturation=saturation))
    (worker,) = sim.add_node()
    sim.run(*(Spec(n, seconds) for n in range(5)))
    assert worker.live_runs == 1
    sim.clock.advance()
    sim.run(*(Spec(n, seconds) for n in range(5, 105)))
    assert worker.live_runs == (100 if deep else 1)


@pytest.mark.parametrize(("slow", "seconds"), [(8, 1), (400, 0.01)])
def test_slow_calls_among_instant_ones_are_shared_evenly(slow, seconds):
    sim = Sim(check_invariants=False)
    sim.add_node(workers=2)
    sim.run(*(Spec(n, seconds if 1000 <= n < 1000 + slow else 0) for n in range(2000)))
    sim.clock.advance()
    assert set(sim.run_counts.values()) == {1}
    assert sim.clock.now < 1.05 * slow * seconds / 2


@pytest.mark.parametrize("trouble", [{}, {"nbytes": LARGE}, {"raises": True}, {"seconds": 1}])
def test_a_chain_of_short_tasks_is_sent_ahead_but_counts_as_one(trouble):
    sim = Sim(Rules(durations={"task": 1000}))
    (worker,) = sim.add_node()
    sim.run(Spec(0))
    sim.clock.advance()
    chain = [Spec(n, inputs=(n - 1,), **(trouble if n == 5 else {})) for n in range(1, 11)]
    sim.run(*chain)
    assert (worker.live_runs, target(sim)) == (10, 1)
    sim.clock.advance()
    expected = sim.value(0)
    for spec in chain:
        expected = spec.value([expected])
        assert sim.value(spec.key) == expected
    assert set(sim.run_counts.values()) == {1}


def test_resources_are_never_oversubscribed_and_do_not_block_other_tasks():
    sim = Sim()
    sim.add_node(threads=4, resources={"gpus": 2})
    sim.run(*(Spec(n, 10) for n in range(4)), options=needing(gpus=1))
    sim.run(Spec("plain", 10))
    sim.clock.advance(1)
    assert set(sim.started) == {0, 1, "plain"}


def test_a_need_that_no_pool_meets_fails_at_once_and_so_do_dependants():
    sim = Sim()
    sim.state.set_supply([{"gpus": 1}])
    sim.run(Spec("a"), options=needing(gpus=2))
    sim.run(Spec("b", inputs=("a",)))
    tag, failure = sim.outcomes["b"]
    assert (tag, failure.error) == (FAILED, "Unschedulable")
    assert "gpus=2" in failure.message
    assert target(sim) == 0


def test_only_the_running_task_is_blamed_for_a_death():
    sim = Sim(Rules(allowed_failures=0))
    (worker,) = sim.add_node()
    sim.run(Spec("warm-up"))
    sim.clock.advance()
    sim.run(Spec("before"), Spec("guilty", 0.02), Spec("after"))
    sim.clock.advance(0.01)
    sim.kill_worker(worker)
    sim.add_node()
    sim.clock.advance()
    assert sim.outcomes["guilty"][1].error == "KilledWorker"
    assert sim.value("before") and sim.value("after")
    assert sim.run_counts["before"] == 1


def test_a_lost_result_is_recomputed_from_released_ancestors():
    sim = Sim()
    (worker,) = sim.add_node()
    sim.run(Spec("a", 1, LARGE), Spec("b", 1, LARGE, ("a",)))
    sim.release(["a"])
    sim.clock.advance()
    before = sim.value("b")
    assert sim.state.graph.tasks["a"].state == "released"
    sim.kill_node(worker.node)
    sim.add_node()
    sim.clock.advance()
    assert sim.value("b") == before
    assert sim.started == ["a", "b", "a", "b"]


def test_a_loop_of_small_results_takes_constant_memory():
    sim = Sim()
    sim.add_node()
    sim.run(Spec(0))
    for n in range(1, 50):
        sim.run(Spec(n, inputs=(n - 1,)))
        sim.release([n - 1])
        sim.clock.advance()
    assert list(sim.state.graph.tasks) == [49]


def test_a_very_long_chain_needs_no_recursion():
    sim = Sim(check_invariants=False)
    sim.run(Spec(0, raises=True), *(Spec(n, inputs=(n - 1,)) for n in range(1, 20_000)))
    sim.release(range(19_999))
    sim.add_node()
    sim.clock.advance()
    assert sim.outcomes[19_999][0] == FAILED
    sim.release([19_999])
    assert not sim.state.graph.tasks


def test_a_retiring_worker_finishes_its_task_and_starts_no_other():
    sim = Sim()
    (worker,) = sim.add_node()
    sim.run(Spec("running", 5), Spec("queued", 5))
    sim.clock.advance(1)
    sim.retire(worker)
    sim.clock.advance(3)
    assert sim.state.roster.workers
    sim.clock.advance()
    assert not sim.state.roster.workers
    assert sim.started == ["running"]
    assert sim.value("running")


def test_results_go_to_a_peer_and_then_to_the_scheduler():
    sim = Sim()
    (first,) = sim.add_node()
    sim.run(Spec("a", 1, LARGE))
    sim.clock.advance()
    (second,) = sim.add_node()
    blob = sim.state.graph.tasks["a"].value
    for leaving, heir in [(first, second.node), (second, sim.state.replicas.spill)]:
        sim.retire(leaving)
        sim.clock.advance()
        assert list(blob.holders) == [heir]


def test_a_worker_stays_if_its_results_would_exceed_the_quota():
    sim = Sim(Rules(spill_quota=LARGE - 1))
    (worker,) = sim.add_node()
    sim.run(Spec("a", 1, LARGE))
    sim.clock.advance()
    assert not sim.state.retirements.can_hand_over(worker)
    sim.retire(worker)
    sim.clock.advance()
    assert worker.accepting
    assert sim.value("a")


def test_small_results_stay_on_nodes_once_the_budget_is_spent():
    sim = Sim(Rules(inline_budget=20))
    sim.add_node()
    sim.run(*(Spec(n, 1, 1000) for n in range(5)))
    sim.clock.advance()
    assert len(sim.state.replicas.blobs) == 3


class TestBaseRule:
    def test_unseen_tasks_count_half_a_second(self):
        sim = Sim()
        sim.run(*(Spec(n, 100) for n in range(100)))
        assert (target(sim), target(sim, 1), target(sim, 1, pool_threads=4)) == (10, 50, 13)

    def test_unseen_tasks_count_more_once_one_has_run_longer(self):
        sim = Sim()
        sim.add_node()
        sim.run(*(Spec(n, 100) for n in range(10)))
        sim.clock.advance(0.4)
        assert target(sim) == 1
        sim.clock.advance(1.6)
        assert target(sim) == 4
        sim.clock.advance(50)
        assert target(sim) == 10

    def test_queued_tasks_count_with_their_learned_duration(self):
        sim = Sim()
        sim.add_node()
        sim.run(*(Spec(n, 2) for n in range(21)))
        sim.clock.advance(2.01)
        assert target(sim) == 8

    def test_blocked_tasks_do_not_count(self):
        sim = Sim(Rules(durations={"task": 1000}))
        sim.run(Spec(0), *(Spec(n, inputs=(n - 1,)) for n in range(1, 10)))
        assert target(sim) == 1

    def test_instant_tasks_still_need_a_worker(self):
        sim = Sim(Rules(durations={"task": 0}))
        sim.run(Spec(0))
        assert target(sim) == 1

    @pytest.mark.parametrize(("limit", "expected"), [(0, 1), (1000, 2)])
    def test_memory_pressure_counts_only_under_a_limit(self, limit, expected):
        sim = Sim()
        (worker,) = sim.add_node()
        worker.memory_limit = sim.state.roster.memory_limit = limit
        sim.run(Spec(0, 1), Spec(1, 1))
        sim.state.roster.measure(worker, 0.0, 900)
        assert target(sim) == expected
