"""Sorting a cluster's workers into the units that can leave together. No I/O."""

from collections.abc import Callable, Hashable, Iterable, Set

from tidemill.adaptive.policy import Unit
from tidemill.scheduler.entities import WorkerState
from tidemill.scheduler.state import SchedulerState


def group_into_units(
    jobs: Iterable[tuple[Hashable, ...]],
    observed: Set[Hashable],
    state: SchedulerState | None,
    worker_key: Callable[[WorkerState], Hashable] | None,
) -> list[Unit]:
    """``jobs`` holds the names of each job's workers. A key joins whole jobs into one unit."""
    live = state.roster.by_name if state else {}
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
        for name in members:
            if state and (worker := live.get(name)):
                busy |= worker.live_runs > 0
                runs_started += worker.runs_started
                if worker.node.nbytes and not state.retirements.can_hand_over(worker):
                    pinned = True
        arrived = not observed.isdisjoint(members)
        units.append(Unit(members, arrived, busy, runs_started, pinned))
    return units
