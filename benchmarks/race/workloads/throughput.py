"""Empty tasks a second, from the first submission until the client has every result."""

import time
from collections.abc import Callable

from benchmarks.race.systems.adapter import Adapter, Task
from benchmarks.race.trial import Readings, Trial, check
from benchmarks.race.workloads.warm_up import WARM_UP_TASKS, warm_system


def by_map(trial: Trial) -> Readings:
    return {"map": _rate(trial, lambda system, task, arguments: system.map(task, arguments))}


def by_submit(trial: Trial) -> Readings:
    return {"submit": _rate(trial, _submit_each)}


def _submit_each(system: Adapter, task: Task, arguments: list[int]) -> list[int]:
    return system.gather([system.submit(task, argument) for argument in arguments])


def _rate(trial: Trial, run: Callable[[Adapter, Task, list[int]], list[int]]) -> float:
    def measure(count: int) -> float:
        arguments = trial.fresh_arguments(count)
        started = time.perf_counter()
        results = run(system, trial.tasks.identity, arguments)
        elapsed = time.perf_counter() - started
        check(results, arguments)
        return count / elapsed

    with warm_system(trial) as system:
        measure(WARM_UP_TASKS)
        return measure(trial.size)
