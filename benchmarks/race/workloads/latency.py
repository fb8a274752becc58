"""One task there and back, with nothing else running."""

import statistics
import time

from benchmarks.race.systems.adapter import Adapter
from benchmarks.race.trial import Readings, Trial, check
from benchmarks.race.workloads.warm_up import WARM_UP_TASKS, warm_system


def round_trip(trial: Trial) -> Readings:
    with warm_system(trial) as system:
        _median_seconds(trial, system, WARM_UP_TASKS)
        return {"round-trip": _median_seconds(trial, system, trial.size) * 1000}


def _median_seconds(trial: Trial, system: Adapter, trips: int) -> float:
    durations = []
    for argument in trial.fresh_arguments(trips):
        started = time.perf_counter()
        result = system.result(system.submit(trial.tasks.identity, argument))
        durations.append(time.perf_counter() - started)
        check(result, argument)
    return statistics.median(durations)
