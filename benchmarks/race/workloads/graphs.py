"""Tasks that take futures as arguments, from the first submission to the last result."""

import time
from collections.abc import Callable

from benchmarks.race.systems.adapter import Adapter
from benchmarks.race.trial import Readings, Trial, check
from benchmarks.race.workloads.warm_up import WARM_UP_TASKS, warm_system


def chain(trial: Trial) -> Readings:
    return {"chain": _milliseconds(trial, _run_chain)}


def tree(trial: Trial) -> Readings:
    return {"tree": _milliseconds(trial, _run_tree)}


def _run_chain(trial: Trial, system: Adapter, length: int) -> None:
    first = link = trial.fresh_arguments(length)[0]
    for _ in range(length):
        link = system.submit(trial.tasks.increment, link)
    check(system.result(link), first + length)


def _run_tree(trial: Trial, system: Adapter, leaves: int) -> None:
    arguments = trial.fresh_arguments(leaves)
    level = [system.submit(trial.tasks.identity, argument) for argument in arguments]
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=False)
        unpaired = level[-1:] if len(level) % 2 else []
        level = [system.submit(trial.tasks.add, *pair) for pair in pairs] + unpaired
    check(system.result(level[0]), sum(arguments))


def _milliseconds(trial: Trial, run: Callable[[Trial, Adapter, int], None]) -> float:
    with warm_system(trial) as system:
        run(trial, system, WARM_UP_TASKS)
        started = time.perf_counter()
        run(trial, system, trial.size)
        return (time.perf_counter() - started) * 1000
