from hypothesis import given
from hypothesis import strategies as st

from tidemill.adaptive.limits.headroom import Headroom, Load
from tidemill.adaptive.sizing.resize_rule import ResizeRule, Shrink, Situation, Unit

GB = 10**9
units = st.lists(st.tuples(st.integers(1, 3), st.booleans(), st.booleans()), max_size=8)


@given(units, st.integers(0, 6), st.integers(0, 6), st.integers(0, 6), st.integers(0, 3))
def test_shrinking_respects_bounds_units_and_busy_workers(shapes, minimum, more, most, wait_count):
    fleet = [
        Unit(tuple((index, n) for n in range(size)), arrived, arrived and busy, 0)
        for index, (size, arrived, busy) in enumerate(shapes)
    ]
    target, maximum, policy = minimum + more, minimum + more + most, ResizeRule()
    for tick in range(1, 6):
        planned = sum(len(unit.names) for unit in fleet)
        now = Situation(planned, target, minimum, maximum, wait_count, wait_count, ticks=1)
        decision = policy.decide(now, fleet.copy)
        policy.validate(wait_count)
        if isinstance(decision, Shrink):
            leaving = [unit for unit in fleet if unit.names[0] in decision.names]
            assert sum(len(unit.names) for unit in leaving) == len(decision.names)
            assert planned - len(decision.names) >= (minimum if planned > maximum else target)
            assert planned > maximum or tick >= wait_count
            assert planned > maximum or not any(unit.busy for unit in leaving)
            fleet = [unit for unit in fleet if unit not in leaving]


def limit(load, planned, now=0.0, headroom=None, cautious=True):
    headroom = headroom or Headroom(cores=4, memory=16 * GB, threads_each=1)
    return headroom.limit(1000, planned, load, now, cautious=cautious)


def test_from_nothing_a_machine_gets_one_thread_a_core():
    assert limit(Load(0, 0, 0.0, 0), planned=0) == 4


def test_tasks_that_leave_cpus_idle_get_up_to_eight_threads_a_core():
    assert limit(Load(4, 4, 2.0, 0), planned=4) == 8
    assert limit(Load(4, 4, 0.01, 0), planned=4) == 32
    assert limit(Load(0, 0, 0.0, 0), planned=0, cautious=False) == 32


def test_full_cpus_or_memory_stop_the_growth_but_shrink_nothing():
    assert limit(Load(6, 6, 3.9, 0), planned=6, cautious=False) == 6
    assert limit(Load(2, 2, 0.0, 15 * GB), planned=2) == 2
    assert limit(Load(2, 2, 0.0, 4 * GB), planned=2) == 6


def test_a_first_measurement_is_awaited_only_briefly():
    headroom, unmeasured = Headroom(4, 16 * GB, 1), Load(1, 0, 0.0, 0)
    assert [limit(unmeasured, 1, now, headroom) for now in (0, 0.5, 1)] == [1, 1, 4]
