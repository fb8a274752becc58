"""Brings a system to a known state before it is measured."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.race.systems import WORKERS
from benchmarks.race.systems.adapter import Adapter
from benchmarks.race.trial import Trial, check

WARM_UP_TASKS = 64


@contextmanager
def warm_system(trial: Trial) -> Iterator[Adapter]:
    """Start the system, and see every worker run a task."""
    with trial.start() as system:
        with workers_held(trial, system):
            pass
        arguments = trial.fresh_arguments(WARM_UP_TASKS)
        check(system.map(trial.tasks.identity, arguments), arguments)
        yield system


@contextmanager
def workers_held(trial: Trial, system: Adapter, payload: object = None) -> Iterator[set[int]]:
    """Keep every worker inside a sleeping task that was sent `payload`; yield their ids."""
    arrivals = tempfile.mkdtemp(prefix="held-")
    release = Path(f"{arrivals}.release")
    arguments = trial.fresh_arguments(WORKERS)
    futures = [
        system.submit(trial.tasks.hold, n, arrivals, str(release), payload) for n in arguments
    ]
    while len(os.listdir(arrivals)) < WORKERS:
        time.sleep(0.01)
    yield {int(pid) for pid in os.listdir(arrivals)}
    release.touch()
    check(system.gather(futures), arguments)
