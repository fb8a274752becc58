"""The base rule: how many workers the runnable work calls for. No I/O."""

import math

from tidemill.scheduler.state import SchedulerState

DEFAULT_TARGET_SECONDS = 5.0


def workers_wanted(
    state: SchedulerState,
    now: float,
    target_seconds: float,
    pool_threads: int,
    memory_target: float | None,
    elsewhere: int = 0,
) -> int:
    """``elsewhere`` is how many of the tasks are for pools that scale by themselves."""
    total, seconds = state.durations.demand(now)
    tasks = total - elsewhere
    if tasks <= 0:
        return 0
    seconds *= tasks / total
    roster = state.roster
    live = len(roster.workers)
    threads_each = roster.threads / live if live and not elsewhere else pool_threads
    wanted = max(1, _round_up(min(seconds / target_seconds, tasks) / threads_each))
    if memory_target and roster.memory_used > memory_target * roster.memory_limit > 0:
        # Another worker only relieves the others if there is a task to give it.
        wanted = max(wanted, min(live + 1, _round_up(tasks / threads_each)))
    return wanted


def _round_up(number: float) -> int:
    return math.ceil(round(number, 9))  # Rounding error in a sum must not cost a worker.
