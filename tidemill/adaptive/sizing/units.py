"""Sorting a cluster's workers into the units that can leave together."""

from collections.abc import Callable, Hashable, Iterable, Set
from typing import TypeAlias

from tidemill.adaptive.sizing.resize_rule import Unit
from tidemill.model.resources import Needs
from tidemill.scheduler.port import SchedulerView, WorkerState

WorkerKey: TypeAlias = Callable[[WorkerState], Hashable]


def group_into_units(
    jobs: Iterable[tuple[Hashable, ...]],
    observed: Set[Hashable],
    view: SchedulerView,
    worker_key: WorkerKey | None = None,
    is_own: Callable[[Needs], bool] | None = None,
) -> list[Unit]:
    """``jobs`` holds the names of each job's workers. A key joins whole jobs into one unit.

    Tasks that fail ``is_own`` are another pool's, and no reason for a job to stay.
    """
    live = view.workers
    if worker_key is not None:
        groups: dict[Hashable, tuple[Hashable, ...]] = {}
        for names in jobs:
            first = next((live[name] for name in names if name in live), None)
            key = (True, worker_key(first)) if first else (False, names)
            groups[key] = groups.get(key, ()) + names
        jobs = groups.values()
    units = []
    for members in jobs:
        busy, runs_started, pinned = False, 0, False
        for worker in filter(None, map(live.get, members)):
            is_busy, runs, is_pinned = view.activity(worker, is_own)
            busy, runs_started, pinned = busy or is_busy, runs_started + runs, pinned or is_pinned
        arrived = not observed.isdisjoint(members)
        units.append(Unit(members, arrived, busy, runs_started, pinned))
    return units
