"""Plain descriptions of the scheduler's state, for clients and the dashboard. No I/O."""

from collections.abc import Sequence
from typing import Any

from tidemill.model.keys import Key
from tidemill.scheduler.core.entities import MEMORY, Blob, Held, Task, WorkerState
from tidemill.scheduler.core.state import SchedulerState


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


def scheduler_info(state: SchedulerState, identity: dict[str, Any]) -> dict[str, Any]:
    roster = state.roster
    return {
        **identity,
        "type": "Scheduler",
        "n_workers": len(roster.workers),
        "total_threads": roster.threads,
        "total_memory": roster.memory_limit,
        "workers": {address: worker_info(worker) for address, worker in roster.workers.items()},
    }


def status(state: SchedulerState) -> dict[str, Any]:
    workers = state.roster.workers.values()
    return {
        "tasks": {
            "known": len(state.graph.tasks),
            "queued": state.placement.queued,
            "processing": sum(worker.live_runs for worker in workers),
            "finished": state.runs.finished,
        },
        "workers": [{**worker_info(worker), "processing": worker.live_runs} for worker in workers],
    }


def processing(worker: WorkerState) -> list[Key]:
    return [task.key for run, task in worker.runs().items() if task.run == run]


def who_has(state: SchedulerState, keys: Sequence[Key] | None) -> dict[Key, list[str]]:
    tasks = state.graph.tasks
    if keys is None:
        keys = [key for key, task in tasks.items() if task.state is MEMORY]
    return {key: _holders(state, tasks[key]) if key in tasks else [] for key in keys}


def _holders(state: SchedulerState, task: Task) -> list[str]:
    """The workers that have a value at hand, or else the scheduler or node that keeps it."""
    if task.state is not MEMORY:
        return []
    live, placed = state.roster.workers, task.options.constraint
    if isinstance(task.value, Blob):
        nodes = list(task.value.holders)
        workers = [worker for node in nodes for worker in node.workers]
    elif isinstance(task.value, Held):
        return [task.value.worker.address]
    else:
        nodes = [state.replicas.spill]
        if task.slot is not None:
            workers = [task.slot.worker]
        else:  # Scattered, and small enough to go with every task that needs it.
            workers = [w for w in live.values() if placed.loose or w.answers_to(placed.workers)]
    addresses = [worker.address for worker in workers if worker.address in live]
    return addresses or [node.source.address for node in nodes]
