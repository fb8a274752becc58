import pytest

from benchmarks.race.workloads.granularity import find_crossing


@pytest.mark.parametrize("overhead", [1e-5, 3e-4, 4e-3, 0.05])
def test_half_efficiency_is_found_where_a_task_equals_its_overhead(overhead: float) -> None:
    found = find_crossing(lambda seconds: seconds / (seconds + overhead))
    assert found == pytest.approx(overhead, rel=0.01)


def test_search_ends_when_the_target_is_out_of_reach() -> None:
    with pytest.raises(RuntimeError, match="does not cross 50%"):
        find_crossing(lambda seconds: 0.4)
