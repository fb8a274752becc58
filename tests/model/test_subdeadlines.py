import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidemill.model import subdeadlines

SPLITS = [
    subdeadlines.split_in_proportion,
    subdeadlines.split_by_depth,
    subdeadlines.split_by_bottlenecks,
]


@st.composite
def graphs(draw):
    durations = draw(st.lists(st.floats(0.01, 1000), min_size=1, max_size=8))
    parents = [
        sorted(draw(st.sets(st.integers(0, task - 1)))) if task else []
        for task in range(len(durations))
    ]
    return durations, parents


@given(graphs(), st.floats(1, 10000))
def test_every_split_follows_the_graph_and_stays_within_the_deadline(graph, allowed):
    durations, parents = graph
    for split in SPLITS:
        limits = split(durations, parents, 600, 600 + allowed)
        assert all(600 < limit <= 600 + allowed for limit in limits)
        assert all(limits[p] < limits[task] for task, each in enumerate(parents) for p in each)


def test_two_tasks_that_feed_a_third():
    graph = [10, 30, 10], [[], [], [0, 1]]
    assert subdeadlines.earliest_finishes(*graph) == [10, 30, 40]
    assert subdeadlines.latest_finishes(*graph, 80) == [70, 70, 80]
    assert subdeadlines.split_in_proportion(*graph, 0, 80) == [20, 60, 80]
    assert subdeadlines.split_by_depth(*graph, 0, 80) == [30, 50, 80]
    assert subdeadlines.bottleneck_ranks(*graph, beta=5) == [30, 50, 10]
    assert subdeadlines.split_by_bottlenecks(*graph, 0, 80, beta=5) == pytest.approx([48, 48, 80])


@pytest.mark.parametrize("split", SPLITS)
def test_no_tasks_and_no_work(split):
    assert split([], [], 0, 5) == []
    assert split([0.0], [[]], 0, 5) == [5]
