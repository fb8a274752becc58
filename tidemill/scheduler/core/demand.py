"""The base rule: how many workers the runnable work calls for. No I/O."""

import math
from collections import Counter
from collections.abc import Callable

from tidemill.model.resources import Needs, per_rank, ranks_of
from tidemill.scheduler.core.durations import Kind
from tidemill.scheduler.core.state import SchedulerState

DEFAULT_TARGET_SECONDS = 5.0


def workers_wanted(
    state: SchedulerState,
    now: float,
    target_seconds: float,
    threads_each: float,
    counts: Callable[[Needs], bool] | None = None,
) -> int:
    """``counts`` leaves out the tasks of pools that scale by themselves."""
    runnable = Counter[Kind]()
    widest = 1.0
    for stage, count in state.stages.sample().items():
        if counts is None or counts(stage.needs):
            slots = (ranks_of(stage.needs) or 1) * int(per_rank(stage.needs)["cores"])
            runnable[stage.kind] += count * slots
            widest = max(widest, slots)
    seconds = 0.0
    for kind, count in runnable.items():
        each = kind.revised(now, state.durations.unknown)
        seconds += max(each, kind.longest_run(now)) + each * (count - 1)
    tasks = runnable.total()
    return tasks and round_up(max(widest, min(seconds / target_seconds, tasks)) / threads_each)


def workers_for_memory(state: SchedulerState, memory_target: float | None) -> int:
    """One more than there are, while they are short of memory and there is a task to give it."""
    roster = state.roster
    if not memory_target or not roster.memory_used > memory_target * roster.memory_limit > 0:
        return 0
    live, tasks = len(roster.workers), sum(state.stages.sample().values())
    return min(live + 1, round_up(tasks * live / roster.threads))


def round_up(number: float) -> int:
    return math.ceil(round(number, 9))  # Rounding error in a sum must not cost a worker.
