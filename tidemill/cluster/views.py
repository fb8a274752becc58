"""How a notebook shows a cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tidemill.config.units import format_size
from tidemill.dashboard.cards import card
from tidemill.model.status import Status
from tidemill.runtime.loops import call_on_loop

if TYPE_CHECKING:
    from tidemill.cluster.base import Cluster


def cluster_html(cluster: Cluster) -> str:
    status, scheduler = cluster.status, cluster._own_scheduler
    title, name = type(cluster).__name__, str(cluster.name)
    if status is not Status.running or scheduler is None or cluster._aio is None:
        return card(title, name, status.value, {})

    def compose() -> str:
        state = scheduler._state
        roster = state.roster
        facts = {
            **capacity(len(roster.workers), roster.threads, roster.memory_limit),
            "Tasks": f"{state.runs.finished:,} finished, {state.stages.unfinished:,} to go",
            "Scheduler": scheduler.address,
        }
        notes = cluster._explain().splitlines()
        return card(title, name, status.value, facts, notes, scheduler._dashboard_link)

    return call_on_loop(cluster._aio, compose)


def capacity(workers: int, threads: int, memory: int) -> dict[str, str]:
    facts = {"Workers": f"{workers:,}", "Threads": f"{threads:,}"}
    return facts | {"Memory": format_size(memory)} if memory else facts
