"""From before the system is imported until its first result arrives."""

import time

from benchmarks.race.trial import Readings, Trial, check


def first_result(trial: Trial) -> Readings:
    (argument,) = trial.fresh_arguments(1)
    started = time.perf_counter()
    with trial.start() as system:
        result = system.result(system.submit(trial.tasks.identity, argument))
        elapsed = time.perf_counter() - started
        check(result, argument)
        return {"start-up": elapsed * 1000}
