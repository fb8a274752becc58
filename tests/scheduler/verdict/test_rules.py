"""The verdict's sums and rules, for cases that are hard to bring about on a small machine."""

import dataclasses

import pytest

from tidemill.protocol.messages import Source, WorkerInfo
from tidemill.scheduler.core.durations import Kind
from tidemill.scheduler.core.entities import Options
from tidemill.scheduler.core.state import Rules, SchedulerState
from tidemill.scheduler.core.trace import Trace
from tidemill.scheduler.port import Ceiling, JobWaits
from tidemill.scheduler.verdict.advice import Evidence, SlowRun, advise
from tidemill.scheduler.verdict.critical_path import CriticalPath, Path
from tidemill.scheduler.verdict.symptoms import Symptoms
from tidemill.scheduler.verdict.time_spent import Parts, TimeSpent, Totals


def parts(**seconds):
    return Parts(**{**dict.fromkeys(Parts._fields, 0.0), **seconds})


def causes(symptoms=None, **changes):
    symptoms = symptoms or Symptoms(SchedulerState(Rules()), 8)
    plain = Evidence(
        parts=parts(running=100),
        path=Path([], 0),
        symptoms=symptoms,
        waits=JobWaits(),
        kinds={},
        slowest=[],
        finished=50,
        rounds=1,
        is_elastic=False,
        task_seconds=400,
        handing_out=0,
        wasted_seconds=0,
        wasted_runs=0,
        import_seconds=0,
        reloading="",
    )
    return [each.cause for each in advise(dataclasses.replace(plain, **changes))]


def busy_cluster(cpu, threads, cores, is_local=True, contending=0):
    """Two workers whose threads are all busy, and more tasks in the queue."""
    state = SchedulerState(Rules())
    state.add_node(Source("tcp://h:1", "h", ""), persistent=is_local)
    for name in range(2):
        offer = {"cores": threads, "memory": 1e9}
        info = WorkerInfo(f"tcp://h:1/{name}", "tcp://h:1", name, threads, 0, offer, {}, name, {})
        worker = state.add_worker(info)
        worker.cpu, worker.busy_slots, worker.contending = cpu, threads, contending
    calls = [(f"f-{n}", b"", ()) for n in range(100)]
    state.submit(state.graph.custodian, state.define_function(b"", True), "f", Options(), calls)
    state.settle()
    return Symptoms(state, cores)


def test_time_is_shared_between_threads_at_hand_and_those_that_tasks_wait_for():
    spent = TimeSpent()
    spent.advance(Totals(5, 0), missing=8)  # No tasks yet.
    spent.advance(Totals(65, 60), missing=4)  # A minute without any worker.
    spent.advance(Totals(165, 160, 400, 200, 100, 20, 40), missing=0)  # Half of them have come.
    found = spent.parts(JobWaits(2, queued=90, starting=10))
    assert found == pytest.approx((99, 11 + 5, 12.5, 25, 2.5, 5)) and sum(found) == 160


def test_the_critical_path_is_the_longest_by_time_and_grows_with_the_trace():
    path = CriticalPath(trace := Trace())

    def finish(key, seconds, *inputs):
        trace.add([key, key[0], seconds, 0], {key: inputs}, (), speed=1)

    assert path.find() == ([], 0)
    for step in (("a1", 1), ("a2", 1, "a1"), ("a3", 1, "a2"), ("b", 5)):
        finish(*step)
    assert path.find() == ([("b", "b", 5)], 5)
    finish("c", 2, "a3", "b")
    assert path.find().by_kind() == [("b", 1, 5), ("c", 1, 2)]


@pytest.mark.parametrize(
    ("cpu", "cores", "is_local", "expected"),
    [
        (1, 2, True, []),
        (1, 16, True, ["maximum"]),
        (0, 2, True, ["maximum"]),
        (1, 2, False, ["maximum"]),
    ],
)
def test_a_higher_maximum_is_no_advice_on_a_machine_that_is_full(cpu, cores, is_local, expected):
    symptoms = busy_cluster(cpu, 1, cores, is_local)
    symptoms.observe(100, Ceiling("", 2, 50))
    assert causes(symptoms) == expected


@pytest.mark.parametrize(
    ("cpu", "contending", "cores", "expected"),
    [
        (1, 4, 8, ["interpreter lock"]),
        (1, 4, 4, ["interpreter lock"]),
        (1, 4, 2, []),
        (1, 0, 8, []),  # One computes, and the others wait for something else.
        (4, 4, 8, []),
        (0.1, 4, 8, []),
    ],
)
def test_the_interpreter_lock_is_blamed_only_if_threads_take_turns_beside_free_cores(
    cpu, contending, cores, expected
):
    symptoms = busy_cluster(cpu, 4, cores, contending=contending)
    symptoms.observe(100, None)
    assert causes(symptoms) == expected


@pytest.mark.parametrize(
    ("steps", "cost", "expected"),
    [
        ([(100, 5_000_000)], 100, ["tiny tasks"]),
        ([(2, 100_000), (98, 1)], 2, []),  # A map, and then one long step.
        ([(100, 100_000)], 6, []),  # The program is slow to submit them.
    ],
)
def test_tiny_tasks_are_blamed_only_for_the_idle_time_that_they_can_account_for(
    steps, cost, expected
):
    spent, kind, elapsed = TimeSpent(), Kind("f", None), 0
    for seconds, finished in steps:
        elapsed, kind.finished = elapsed + seconds, kind.finished + finished
        spent.advance(Totals(elapsed, elapsed, 4 * elapsed, finished=kind.finished), missing=0)
    assert spent.handing_out == pytest.approx(cost, abs=0.01)
    run = {"parts": parts(idle=100), "kinds": {"f": kind}, "finished": kind.finished}
    assert causes(**run, handing_out=spent.handing_out) == expected


@pytest.mark.parametrize(
    ("slow", "usual", "peers", "tail", "expected"),
    [
        ([90], 1, 100, 80, ["stragglers"]),
        ([90, 85, 80], 1, 100, 80, ["stragglers"]),
        ([90] * 4, 1, 10, 80, []),  # Too many to be exceptions.
        ([90], 1, 3, 80, []),  # Too few to say what is usual.
        ([90], 30, 100, 80, []),  # Within an ordinary spread.
        ([90], 1, 100, 0, []),  # No thread was idle meanwhile.
    ],
)
def test_stragglers(slow, usual, peers, tail, expected):
    kind, symptoms = Kind("f", None), Symptoms(SchedulerState(Rules()), 8)
    for seconds in [usual] * peers + slow:
        kind.observe(seconds)
    symptoms.tail.add("f", tail)
    symptoms.most_threads = 8
    slowest = [SlowRun(n, "f", seconds, "OK") for n, seconds in enumerate([*slow, usual, usual])]
    assert causes(symptoms, kinds={"f": kind}, slowest=slowest) == expected


def test_one_long_step_is_advice_only_among_other_tasks():
    kind, symptoms = Kind("merge", None), Symptoms(SchedulerState(Rules()), 8)
    kind.observe(80)
    symptoms.tail.add("merge", 80)
    run = {"slowest": [SlowRun("merge-1", "merge", 80, "OK")], "kinds": {"merge": kind}}
    assert causes(symptoms, **run) == ["lone task"]
    assert causes(symptoms, **run, finished=1) == []


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"parts": parts(queue=60, start_up=40, running=10, idle=1)}, ["queue", "start-up"]),
        ({"parts": parts(queue=20, running=80)}, []),
        ({"parts": parts(start_up=2, running=0.1)}, []),
        ({"parts": parts(start_up=9, running=1), "waits": JobWaits(1, 1, 8, 8)}, ["queue"]),
        ({"parts": parts(loading=40, storing=40, running=20)}, ["moving data"]),
        ({"parts": parts(running=10, idle=90)}, []),
        ({"parts": parts(running=30, idle=70), "rounds": 12}, ["small rounds"]),
        ({"rounds": 12}, []),
        ({"rounds": 50}, []),  # It has only ever one thread.
        ({"rounds": 50, "is_elastic": True}, ["one at a time"]),
    ],
)
def test_rules_that_go_by_where_the_time_went(changes, expected):
    assert causes(**changes) == expected
