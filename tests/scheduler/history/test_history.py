"""The history of a long run is bounded, and still covers all of it."""

from itertools import pairwise
from types import SimpleNamespace

import pytest

from tidemill.protocol.messages import Failure
from tidemill.scheduler.core.durations import Kind
from tidemill.scheduler.core.entities import Options, Task
from tidemill.scheduler.history.errors import Errors
from tidemill.scheduler.history.profile import Profile, flame_graph
from tidemill.scheduler.history.run_log import RunLog
from tidemill.scheduler.history.stream import Stream
from tidemill.scheduler.history.timeline import Decision, Decisions, Point, Timeline

WEEK = 7 * 86400


def widest_gap(times):
    return max(later - earlier for earlier, later in pairwise([0, *sorted(times), WEEK]))


def test_a_weeks_timeline_keeps_its_start_a_brief_peak_and_its_latest_minutes():
    timeline = Timeline()
    for time in range(0, WEEK, 20):
        timeline.add(Point(time, 1, 1, 500 if time == 86_420 else 1, 0, time, time, time))
    points = timeline.points()
    assert len(points) <= 1200
    assert widest_gap(point.time for point in points) < 3600
    (peak,) = (point for point in points if point.running == 500)
    assert 0 <= 86_420 - peak.time < 3600
    assert all(point.finished == point.time for point in points)
    assert [point.time for point in points[-600:]] == list(range(WEEK - 12_000, WEEK, 20))


def test_a_weeks_decisions_are_thinned_evenly_and_the_latest_all_stay():
    decisions = Decisions()
    for time in range(0, WEEK, 20):
        decisions.add(Decision(time, "default", 0, 1, "why"))
    times = [decision.time for decision in decisions.kept]
    assert len(times) <= 1000 and decisions.count == WEEK // 20
    assert times[0] == 0 and widest_gap(times) < 3 * 3600
    assert times[-500:] == list(range(WEEK - 10_000, WEEK, 20))


def test_a_weeks_stream_loses_no_task_though_workers_come_and_go():
    stream, count = Stream(), 0
    for hour in range(168):
        slots = [(hour, index) for index in range(4)]
        for slot in slots:
            stream.join(slot)
        for minute in range(1, 61):
            for slot in slots:
                count += 1
                stream.add(
                    slot,
                    (hour, slot[1]),
                    "step",
                    minute,
                    3600 * hour + 60 * minute,
                    50,
                    1,
                    minute == 7,
                )
        for slot in slots:
            stream.leave(slot)
    spans = stream.spans
    assert len(spans) <= 6000 < count and {span.lane for span in spans} == {0, 1, 2, 3}
    assert sum(span.tasks for span in spans) == count
    assert sum(span.failed for span in spans) == 4 * 168
    assert sum(span.seconds for span in spans) == pytest.approx(50 * count)
    assert widest_gap(span.start for span in spans if span.lane == 3) < 3600
    assert all(span.tasks == 1 for span in spans[-2000:])


def test_quick_tasks_share_a_span_and_slots_past_the_last_lane_are_left_out():
    stream = Stream()
    for slot in range(300):
        stream.join(slot)
    for step in range(1, 1001):
        stream.add(0, ("w", 0), "ab"[step % 2], step, step / 1000, 0.0005, 70, 0)
        stream.add(299, ("w", 299), "a", step, step / 1000, 0.0005, 70, 0)
    assert stream.is_partial and len(stream.spans) <= 11
    assert sum(span.tasks for span in stream.spans) == 70_000


def test_errors_are_grouped_and_the_first_outlast_a_flood_of_others():
    errors = Errors()
    for number in range(1000):
        task = Task(number, Kind(f"kind{number // 2}", None), None, None, (), Options())
        errors.add(task, Failure("raised", f"ValueError: {number // 2}"), 3, number)
    groups = list(errors.groups.values())
    assert (len(groups), errors.failed) == (100, 4000)
    assert (groups[0].message, groups[0].count) == ("ValueError: 0", 2)
    assert groups[-1].row()["kind"] == "kind499"


@pytest.mark.parametrize(
    ("messages", "counts"),
    [
        (["bad row 1", "bad row 2", "bad row 1", "no header"], [2, 1, 1]),
        (["no header", *(f"bad row {n} of '/a/{n}'" for n in range(500))], [1, 500]),
        ([f"no sample {a}{b}" for a in "abcdefgh" for b in "abcdefgh"], [64]),
    ],
)
def test_messages_from_one_line_stay_apart_unless_they_are_many(messages, counts):
    errors = Errors()
    for number, message in enumerate(messages):
        task = Task(number, Kind(f"kind{number}", None), None, None, (), Options())
        errors.add(
            task, Failure("raised", f"ValueError: {message}", place="a.py, line 3"), 0, number
        )
    assert [group.count for group in errors.groups.values()] == counts
    assert [len(group.tasks) for group in errors.groups.values()] == [min(n, 50) for n in counts]


def test_a_task_that_comes_after_its_input_has_failed_counts_as_a_dependant():
    errors, failure = Errors(), Failure("raised", "ValueError", origin="first")
    for key in ("first", "late"):
        errors.add(Task(key, Kind(key, None), None, None, (), Options()), failure, 1, 0)
    [group] = errors.groups.values()
    assert (errors.failed, group.count, group.dependents) == (4, 1, 3)


def test_the_log_keeps_the_latest_runs_and_the_slowest_of_all():
    log, slot = RunLog(), SimpleNamespace(worker=SimpleNamespace(name="w", address="a"), index=0)
    for first in range(0, 300_000, 100):
        batch = [(n, "step", 9.0 if n == 12_345 else 0.01, 8) for n in range(first, first + 100)]
        log.add(slot, [field for run in batch for field in run], now=first + 100)
    runs = list(log.newest_first())
    assert log.count == 300_000 and 100_000 <= len(runs) <= 105_000
    assert (
        [run.key for run in runs]
        == [run.number for run in runs]
        == [*range(299_999, 299_999 - len(runs), -1)]
    )
    assert (runs[0].start, runs[1].start) == pytest.approx((299_999.99, 299_999.98))
    assert (log.slowest()[0].key, log.slowest()[0].seconds) == (12_345, 9)
    assert [run.key for run in log.with_keys({5, 250_099, 250_100}.__contains__)] == [
        250_100,
        250_099,
    ]


@pytest.mark.long
def test_a_weeks_profile_is_bounded_and_keeps_its_time_and_its_common_stack():
    profile, common = Profile(), (("a.py", "solve", 3, 1),)
    for step in range(60_000):
        profile.add(10 * step, f"w{step % 500}", "fit", common, 1)
        profile.add(10 * step, f"w{step % 500}", "fit", (("a.py", "rare", step, 9),), 0.01)
    samples = profile.select()
    assert len(samples) <= 20_000 and sum(each[3] for each in samples) == pytest.approx(60_600)
    assert flame_graph(samples)[:2] == [
        (0, 0, 60_600, "fit", ""),
        (1, 0, 60_000, "solve", "a.py, mostly at line 3"),
    ]
