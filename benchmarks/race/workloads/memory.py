"""What a system holds when idle, and for each task that waits."""

import gc

from benchmarks.race import process_tree
from benchmarks.race.trial import Readings, Trial, check
from benchmarks.race.workloads.warm_up import warm_system, workers_held


def idle(trial: Trial) -> Readings:
    with warm_system(trial):
        process_tree.wait_until_quiet()
        return {"idle-memory": sum(process_tree.proportional_bytes().values()) / 2**20}


def queued(trial: Trial) -> Readings:
    arguments = trial.fresh_arguments(trial.size)
    with warm_system(trial) as system:
        with workers_held(trial, system) as workers:
            before = _settled_bytes(excluding=workers)
            futures = [system.submit(trial.tasks.identity, argument) for argument in arguments]
            after = _settled_bytes(excluding=workers)
        check(system.gather(futures), arguments)
        # A helper process that ended meanwhile must not count as a saving.
        growth = sum(size - before.get(pid, 0) for pid, size in after.items())
        return {"queued-memory": growth / trial.size}


def _settled_bytes(excluding: set[int]) -> dict[int, float]:
    process_tree.wait_until_quiet()
    gc.collect()
    # RSS, because PSS also grows when a page that was shared with a forked worker is written.
    sizes = process_tree.resident_bytes()
    return {pid: size for pid, size in sizes.items() if pid not in excluding}
