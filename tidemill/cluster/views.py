"""How a notebook shows a cluster."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tidemill.config.units import format_size
from tidemill.dashboard.cards import card
from tidemill.model.status import Status
from tidemill.runtime.loops import call_on_loop

if TYPE_CHECKING:
    from tidemill.cluster.base import Cluster
    from tidemill.scheduler.server import Scheduler


def cluster_html(cluster: Cluster) -> str:
    status, scheduler = cluster.status, cluster._own_scheduler
    title, name = type(cluster).__name__, str(cluster.name)
    if status is not Status.running or scheduler is None or cluster._aio is None:
        return card(title, name, status.value, {})

    def compose() -> str:
        state = scheduler._state
        facts = {
            **capacity_of(scheduler),
            "Tasks": f"{state.runs.finished:,} finished, {state.stages.unfinished:,} to go",
            "Scheduler": scheduler.address,
        }
        notes = cluster._explain().splitlines()
        return card(title, name, status.value, facts, notes, scheduler._dashboard_link)

    return call_on_loop(cluster._aio, compose)


def capacity(workers: Sequence[tuple[int, int]]) -> dict[str, str]:
    """From each worker's threads and memory limit. Limits may overlap, so they are not added."""
    facts = {"Workers": f"{len(workers):,}", "Threads": f"{sum(each[0] for each in workers):,}"}
    if limits := [limit for _, limit in workers if limit]:
        ends = dict.fromkeys(map(format_size, (min(limits), max(limits))))
        facts["Memory limit"] = f"{' to '.join(ends)} each"
    return facts


def capacity_of(scheduler: Scheduler) -> dict[str, str]:
    workers = list(scheduler._state.roster.workers.values())
    return capacity([(worker.nthreads, worker.memory_limit) for worker in workers])
