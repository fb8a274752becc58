"""The shortest task with which workers still spend half of their time on useful work."""

import math
import time
from collections.abc import Callable

from benchmarks.race.process_tree import wait_until_quiet
from benchmarks.race.systems import WORKERS
from benchmarks.race.trial import Readings, Trial, check
from benchmarks.race.workloads.warm_up import WARM_UP_TASKS, warm_system

TARGET_EFFICIENCY = 0.5
WORK_SECONDS_IN_A_PROBE = 1.5
FIRST_GUESS_SECONDS = 4e-3
SHORTEST_SECONDS, LONGEST_SECONDS = 1e-7, 1.0
STRIDE = 4
BISECTIONS = 2


def shortest_task(trial: Trial) -> Readings:
    def efficiency(seconds: float, most_tasks: int = trial.size) -> float:
        count = max(WORKERS, min(most_tasks, round(WORK_SECONDS_IN_A_PROBE / seconds)))
        arguments, lengths = trial.fresh_arguments(count), [seconds] * count
        wait_until_quiet()  # The last probe's results may still be being freed.
        started = time.perf_counter()
        results = system.map(trial.tasks.spin, arguments, lengths)
        elapsed = time.perf_counter() - started
        check(results, arguments)
        return count * seconds / (WORKERS * elapsed)

    with warm_system(trial) as system:
        efficiency(FIRST_GUESS_SECONDS, WARM_UP_TASKS)
        return {"shortest-task": find_crossing(efficiency) * 1000}


def find_crossing(efficiency: Callable[[float], float]) -> float:
    """Return the task length at the target efficiency: bracket, bisect, then interpolate."""
    # By whether the target was reached: the closest length so far, and its efficiency.
    closest: dict[bool, tuple[float, float]] = {}

    def reaches_target(seconds: float) -> bool:
        measured = efficiency(seconds)
        reached = measured >= TARGET_EFFICIENCY
        closest[reached] = seconds, measured
        return reached

    seconds = FIRST_GUESS_SECONDS
    while len(closest) < 2:
        if not SHORTEST_SECONDS <= seconds <= LONGEST_SECONDS:
            raise RuntimeError(
                f"Efficiency does not cross {TARGET_EFFICIENCY:.0%} with tasks of "
                f"{SHORTEST_SECONDS} to {LONGEST_SECONDS} s. Are {WORKERS} cores free?"
            )
        seconds = seconds / STRIDE if reaches_target(seconds) else seconds * STRIDE
    for _ in range(BISECTIONS):
        reaches_target(math.sqrt(closest[False][0] * closest[True][0]))
    (shorter, below), (longer, above) = closest[False], closest[True]
    return shorter * (longer / shorter) ** ((TARGET_EFFICIENCY - below) / (above - below))
