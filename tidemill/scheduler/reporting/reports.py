"""Plain descriptions of the scheduler's state, for clients and the dashboard. No I/O."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from tidemill.model.keys import Key, kind_of
from tidemill.scheduler.core.entities import MEMORY, Blob, Task, WorkerState
from tidemill.scheduler.core.state import SchedulerState
from tidemill.scheduler.core.whereabouts import nbytes_of


def worker_status(worker: WorkerState) -> str:
    return "closing_gracefully" if worker.retiring else "paused" if worker.is_paused else "running"


def worker_info(worker: WorkerState) -> dict[str, Any]:
    return {
        "type": "Worker",
        "id": worker.name,
        "name": worker.name,
        "address": worker.address,
        "host": worker.host,
        "pid": worker.pid,
        "nthreads": worker.nthreads,
        "memory_limit": worker.memory_limit,
        "resources": dict(worker.resources),
        "local_directory": worker.node.source.folder,
        "status": worker_status(worker),
        "metrics": {"cpu": 100 * worker.cpu, "memory": worker.memory},
    }


def totals(state: SchedulerState) -> dict[str, int]:
    roster = state.roster
    return {
        "n_workers": len(roster.workers),
        "total_threads": roster.threads,
        "total_memory": roster.memory_limit,
    }


def scheduler_info(state: SchedulerState, identity: dict[str, Any]) -> dict[str, Any]:
    workers = {address: worker_info(worker) for address, worker in state.roster.workers.items()}
    return {**identity, "type": "Scheduler", **totals(state), "workers": workers}


def status(state: SchedulerState) -> dict[str, Any]:
    workers = state.roster.workers.values()
    return {
        "tasks": {
            "known": len(state.graph.tasks),
            "queued": state.placement.queued,
            "processing": sum(worker.live_runs for worker in workers),
            "finished": state.runs.finished,
            "failed": sum(kind.failed for kind in state.durations.kinds),
            "cancelled": state.graph.cancelled,
        },
        "workers": [{**worker_info(worker), "processing": worker.live_runs} for worker in workers],
    }


def processing(worker: WorkerState) -> list[Key]:
    return [task.key for run, task in worker.runs().items() if task.run == run]


def who_has(
    state: SchedulerState, keys: Sequence[Key] | None, as_dask: bool
) -> dict[Key, list[str]]:
    """A value that no worker has at hand is with the scheduler or the node that keeps it."""
    holders: dict[Key, list[str]] = {key: [] for key in keys or ()}
    for task in _in_memory(state, keys):
        workers = _workers_with(state, task, as_dask)
        if as_dask and workers and keys is not None:
            state.whereabouts.promise(task, workers[0])
        nodes = task.value.holders if isinstance(task.value, Blob) else [state.replicas.spill]
        holders[task.key] = [w.address for w in workers] or [n.source.address for n in nodes]
    return holders


def has_what(
    state: SchedulerState, workers: Sequence[WorkerState], as_dask: bool
) -> dict[str, list[Key]]:
    keys: dict[str, list[Key]] = {worker.address: [] for worker in workers}
    for task in _in_memory(state, None):
        for worker in _workers_with(state, task, as_dask):
            keys.get(worker.address, []).append(task.key)
    return keys


def count_bytes(state: SchedulerState, keys: Sequence[Key] | None, by_kind: bool) -> dict[Key, int]:
    counts = Counter[Key]()
    for task in _in_memory(state, keys):
        counts[kind_of(task.key) if by_kind else task.key] += nbytes_of(task)
    return dict(counts)


def _in_memory(state: SchedulerState, keys: Sequence[Key] | None) -> list[Task]:
    tasks = state.graph.tasks.values() if keys is None else state.known(keys)
    return [task for task in tasks if task.state is MEMORY]


def _workers_with(state: SchedulerState, task: Task, as_dask: bool) -> list[WorkerState]:
    return state.whereabouts.homes(task) if as_dask else state.whereabouts.at_hand(task)
